"""`bench`: its kernels under sanitizers, its analysis on built results, and each suite in Gramine."""

import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sgxprof.core.units import MIB
from sgxprof.tools.workflows import kernel_programs
from sgxprof.tools.workflows.bench import kernels

from .. import rig
from ..commands import FAST, rows_in

MODULE = """#include <stdio.h>
#include "harness.h"
void *prepare(long parameter) { printf("noise"); return (void *)parameter; }
long run(void *state) { for (volatile long i = 0; i < 1000; i++); return 1 + (long)state; }
void clean_up(void *state) { sgxprof_require((long)state != 13, "the answer"); }
"""


@pytest.mark.parametrize(
    "program",
    [
        "probes",
        "cpu",
        pytest.param("crypto", marks=pytest.mark.packages("libssl-dev")),
        pytest.param("mbedtls", marks=pytest.mark.packages("libmbedtls-dev")),
    ],
)
def test_every_kernel_passes_its_check_under_sanitizers(tmp_path, program):
    names, libraries = kernel_programs.PROGRAMS[program]
    sources = [kernel_programs.SOURCES / f"{name}.c" for name in ("harness", *names)]
    subprocess.run([*rig.SANITIZED, "-pthread", "-o", program, *sources, *libraries], check=True)
    kernel_programs.furnish(tmp_path)
    modules = [m for own, found in kernels.SUITES.values() if own == program for m in found]
    labels = [f"{m.kernel or m.name}:{m.values[0]}:{m.file}" for m in modules]
    if program == "probes":
        labels += ["yield", "syscall", "cpuid", "rdtsc", "signal"]
        labels += [f"{name}:65536" for name in ("map_fresh", "map_again", "scan")]
        kernel_programs.make_trusted_file(tmp_path, 8 * MIB)
        labels += [f"random_read:{5 * MIB}:{kind}:{8 * MIB}" for kind in ("trusted", "allowed")]
    if program == "cpu":
        labels += [f"{m.name}:{value}" for m in modules for value in (1, 2, 13)]
        labels += ["float_emulation:100000"]
    done = subprocess.run([f"./{program}", "-w1", "-t2", *labels], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(kernel_programs.parse(done.stdout)) == labels


def test_threads_that_outnumber_the_batches_still_have_work_to_check(tmp_path):
    argv = [kernel_programs.build(tmp_path, "probes"), "-b1", "-t3", "memory_zero:16384"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_kernel_notices_wrong_data(tmp_path):
    kernel_programs.furnish(tmp_path)
    Path(kernel_programs.TRUSTED_FILE).write_bytes(bytes(4 * MIB))
    argv = [kernel_programs.build(tmp_path, "probes"), "random_read:4096:trusted"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, kernel_programs.parse(done.stdout)) == (1, {})


@pytest.mark.parametrize(
    ("label", "right", "wrong", "check"),
    [
        ("string_sort:8192", "text) < 0", "text) > 0", "the order that qsort gives"),
        ("bitfield:64", "^= mask", "|= mask", "each bit has its value"),
        ("float_emulation:1000", " && kept % 2", "", "the CPU's own"),
        ("float_emulation:1000", " | (remainder != 0)", "", "the CPU's own"),
        ("assignment:20", "job->price -= amount;", "", "no assignment is cheaper"),
        ("idea:64", "#define ROUNDS 8", "#define ROUNDS 7", "test vector"),
        ("idea:64", "to[4] = from[-2]", "to[4] = from[-1]", "the blocks decrypt"),
        ("neural_net", " * (1 - seen.hidden[i])", "", "the slope of the loss"),
        ("neural_net", "#define PASSES 300", "#define PASSES 1", "names each letter"),
    ],
)
def test_a_kernel_notices_a_mistake_in_its_algorithm(label, right, wrong, check):
    folder = kernel_programs.SOURCES
    source = (folder / f"{label.partition(':')[0]}.c").read_text()
    assert source.count(right) == 1
    Path("wrong.c").write_text(source.replace(right, wrong))
    sources = ["wrong.c", folder / "harness.c", folder / "state.c"]
    subprocess.run(["cc", "-D_GNU_SOURCE", "-pthread", f"-I{folder}", *sources, "-lm"], check=True)
    done = subprocess.run(["./a.out", "-b1", label], capture_output=True, text=True, timeout=60)
    assert (done.returncode, check in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize(
    ("sweep", "endings"),
    [
        ("4K,4M", {"size=4K", "size=4M"}),
        ("4K,16M", {"length=64M size=4K", "length=64M size=16M"}),
    ],
)
def test_the_blocks_of_a_sweep_share_one_length_of_file(cli, sweep, endings):
    outcome = cli("bench", "files", "--runner", "native", "--sweep", sweep, "-o", "out", *FAST)
    assert outcome.status == 0, outcome.err
    assert {row["parameters"].partition(" ")[2] for row in rows_in("out")} == endings


@pytest.mark.parametrize(
    ("suite", "sweep", "expected"),
    [
        ("cpu", "64,4K", {"sort": ["size=64", "size=4K"], "lu": ["order=64"]}),
        ("cpu", "8,16", {"sort": ["size=8", "size=16"], "lu": ["order=8", "order=16"]}),
        ("syscalls", "1K", {"work": ["steps=1024"]}),
    ],
)
def test_sizes_go_only_to_the_modules_that_take_a_size(cli, suite, sweep, expected):
    outcome = cli("bench", suite, "--runner", "native", "--sweep", sweep, "-o", "out", *FAST)
    assert outcome.status == 0, outcome.err
    for module, parameters in expected.items():
        assert [
            row["parameters"] for row in rows_in("out") if row["module"] == module
        ] == parameters


def test_without_mbed_tls_only_its_own_suite_says_so(cli, without_gramine, monkeypatch):
    monkeypatch.setattr(kernel_programs, "MBEDTLS_ARCHIVE", "libabsent.a")
    assert "Install libmbedtls-dev" in cli("bench", "mbedtls", *FAST).err
    assert "mbedtls" not in cli("bench", *FAST).err


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_window_holds_no_call_of_the_harness(tmp_path):
    def calls(batches):
        argv = ["strace", "-f", kernel_programs.build(tmp_path, "cpu"), f"-b{batches}", "lu:8"]
        return subprocess.run(argv, capture_output=True, text=True).stderr.count("\n")

    assert calls(1) == calls(5000) > 10


@pytest.fixture
def without_gramine(monkeypatch):
    folders = os.environ["PATH"].split(":")
    monkeypatch.setenv(
        "PATH", ":".join(f for f in folders if not Path(f, "gramine-direct").exists())
    )


def test_without_gramine_it_runs_natively_and_says_so(cli, without_gramine):
    outcome = cli("bench", "-o", "out", *FAST)
    assert (outcome.status, "everything runs natively" in outcome.out) == (0, True)
    rows = rows_in("out")
    assert {row["runner"] for row in rows} == {"native"}
    assert {"cpu", "memory", "syscalls", "files", "processes"} <= {row["suite"] for row in rows}
    assert all(row["cpu"] and row["kernel"] and float(row["ops_per_s"]) for row in rows)
    assert ElementTree.parse("out/syscalls.svg").getroot().tag.endswith("svg")


def test_a_module_with_threads_a_sweep_and_a_prefix(cli):
    Path("=my kernel.c").write_text(MODULE)
    runners = ["--runner", "again=env A=hunter2", "--runner", "native"]
    options = ["--threads", "1,3", "--sweep", "0,13,1K", "--window", "1", "--rounds", "2"]
    outcome = cli("bench", "-o", "out", "--module", "=my kernel.c", *runners, *options)
    assert outcome.status == 1
    assert (
        "parameter=13 failed under again: it exited with status 1 (a check failed: the answer)"
        in outcome.err
    )
    rows = rows_in("out")
    assert {(r["module"], r["parameters"], r["threads"]) for r in rows} == {
        ("my_kernel", f"parameter={value}", threads) for value in (0, 1024) for threads in "13"
    }
    assert "env A=(redacted) ./" in rows[2]["record"]
    assert not any("hunter2" in row["record"] for row in rows)
    assert [r["runner"] for r in rows[:8:2]] == ["native", "again", "again", "native"]


def test_the_module_in_the_manual_runs(cli):
    page = (rig.ROOT / "docs/bench.md").read_text()
    Path("search.c").write_text(page.partition("```c\n")[2].partition("```")[0])
    options = ["--module", "search.c", "--runner", "native", "--sweep", "4K,1M", "--format", "json"]
    short, long = cli("bench", *options, *FAST).json["ratios"]
    assert (short["parameters"], long["parameters"]) == ("parameter=4096", "parameter=1048576")


def test_a_suite_without_its_program_names_the_package(cli, monkeypatch):
    real = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **k: None if "bowtie2" in name else real(name, **k)
    )
    outcome = cli("bench", "bowtie2", "cpu", "--runner", "native", *FAST)
    assert (outcome.status, "Install bowtie2" in outcome.out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("nope", 2, "no suite 'nope'"),
        ("--runner nope", 2, "no runner 'nope'"),
        ("--runner =cmd", 2, "cannot name a runner"),
        ("--runner a=no-such-program", 1, "not a program"),
        ("--runner gramine-sgx", 1, "not installed"),
        ("--threads 1,x", 2, "not a whole number"),
        ("--threads 9999", 2, "largest"),
        ("--sweep 200G --threads 500", 2, "free memory"),
        ("--module absent.c", 1, "no file absent.c"),
        ("--module empty.c", 1, "must define prepare"),
        ("-o /usr", 1, "never overwritten"),
    ],
)
def test_bad_usage(cli, without_gramine, arguments, status, message):
    Path("empty.c").touch()
    outcome = cli("bench", *arguments.split())
    assert (outcome.status, message in outcome.err) == (status, True), outcome.err
    assert not Path("sgxprof-runs").exists()
