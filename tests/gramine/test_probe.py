"""The passes `probe` and `stacks` on a release build, against the ledger and Gramine's profiler."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.runtimes.gramine import layout
from sgxprof.manifests.install import Install

from .. import rig
from ..enclaves import (
    DELAYS,
    TRAPS_UNDER_RELEASE,
    WAITS_THEN_WORKS,
    contents,
    folded,
    newest,
    under,
)

NO_TSC = {"TRAP_RDTSC": 1}
EDMM = {"sgx.edmm_enable": True, "sgx.use_exinfo": True}


@pytest.mark.parametrize(
    ("example", "arguments", "changes"),
    [
        ("small_writes", "20000", {}),
        ("thread_pool", "10000", {}),
        ("thread_pool", "10000", EDMM),
        ("forking", "2", {}),
        ("hot_cpuid", "5000", {}),
        ("python", "job.py 200", {}),
    ],
)
def test_counts_equal_the_ledgers(release, example, arguments, changes):
    found, truth = release.probe_and_ledger(example, arguments, changes)
    # Each thread's last exit is no OCALL.
    assert 0 <= truth["ocalls"] - found.ocalls <= found.threads
    assert (found.aex, found.sync_signals) == (truth["aex"], truth["traps"])


def test_exitless_calls_are_counted_apart(release):
    changes = {"sgx.insecure__rpc_thread_num": 4}
    found, truth = release.probe_and_ledger("small_writes", "3000", changes)
    (run,) = newest(release.latest).facts.runs
    assert run.probe.workers.calls["pwrite"].count >= 3000
    assert 0 <= truth["ocalls"] - found.ocalls <= found.threads


def test_the_users_enclave_gives_files_bytes_and_times_and_no_data(release):
    folder = release.example("small_writes")
    release.run(["./small_writes", "5000"], folder)
    before, (log,) = contents(folder), folder.glob("*.log")
    release.record(folder, "--once", "--", "gramine-sgx", "small_writes", "5000")
    recording = newest(folder)
    (run,) = recording.facts.runs
    (use,) = (use for use in run.probe.files if use.path == log.name)
    # Gramine opens it once more, to look it up.
    assert (use.opens, use.written_bytes) == (2, log.stat().st_size)
    assert sum(run.probe.whole.calls["pwrite"].bins.values()) == 5001
    assert (contents(folder), recording.facts.profiles) == (before, {})
    stored = b"".join(path.read_bytes() for path in recording.path.rglob("*") if path.is_file())
    assert log.read_bytes().splitlines()[-1] not in stored


def test_once_takes_stacks_of_a_debug_enclave(release):
    # The enclave is small, so that the advice to shrink it cannot come first.
    changes = {"sgx.debug": True, "sgx.enclave_size": "32M"}
    folder = release.example("small_writes", changes=changes)
    release.record(folder, "--once", "--", "gramine-sgx", "small_writes", "20000", knobs=DELAYS)
    assert len(newest(folder).facts.runs) == 1
    assert "append_log" in release.explain(folder)["advice"][0]["text"]


@pytest.mark.parametrize(
    ("example", "arguments", "view", "path", "count"),
    [
        ("thread_pool", "20000", "ocalls", "log_item;write;", 40000),
        pytest.param(
            "hot_cpuid",
            "20000",
            "traps",
            "main;has_wide_registers",
            20000,
            marks=TRAPS_UNDER_RELEASE,
        ),
        pytest.param(
            "hot_clock", "20000 rdtsc", "traps", "RDTSC;_start", 20000, marks=TRAPS_UNDER_RELEASE
        ),
        ("raw_syscalls", "20000", "traps", "main;current_thread", 20000),
    ],
)
def test_weighted_stacks_add_up(release, example, arguments, view, path, count):
    folder, command = release.example(example), ["gramine-sgx", example, *arguments.split()]
    release.record(folder, "--passes", "stacks", "--repeat=1", "--", *command, knobs=NO_TSC)
    assert under(folded(release, folder, "--view", view), path) == pytest.approx(count, rel=0.05)


RARE = """#include <sched.h>
#include <unistd.h>
#define OWN __attribute__((noinline))
OWN void often(void) { usleep(1); __asm__(""); /* no tail call */ }
OWN void rarely(void) { usleep(50000); __asm__(""); }
OWN void working(void) { for (volatile long i = 0; i < 3200000; i++); }
OWN void yielding(int times) { while (times--) sched_yield(); }
int main(void) {
    for (int i = 0; i < 3000; i++) i == 2000 ? rarely() : often(), yielding(10), working();
}
"""
SLEEP_AND_YIELD = ("clock_nanosleep", "sched_yield")


def test_stacks_agree_with_gramines_own_profiler_and_miss_no_slow_call(release):
    folder = release.example("rare", source=RARE)
    counts = {}
    for passes in ("ocall_inner", "stacks"):
        release.record(folder, "--passes", passes, "--repeat=1", "--", "gramine-sgx", "rare")
        paths = folded(release, folder, "--view", "ocalls")
        counts[passes] = [under(paths, f"libos_syscall_{call}") for call in SLEEP_AND_YIELD]
    assert counts["stacks"] == pytest.approx(counts["ocall_inner"], rel=0.05)
    assert min(counts["stacks"]) >= 2850
    assert under(paths, "main;rarely;") > 0


def test_a_killed_run_keeps_its_counts_and_where_it_was(release):
    folder = release.example("small_writes")
    command = ["gramine-sgx", "small_writes", "100000000"]
    done = release.record(folder, "--timeout=2", "--", *command, check=False, knobs=DELAYS)
    result = release.explain(folder)
    assert (done.returncode, result["counts"]["ocalls"] > 1000) == (124, True)
    assert any("main" in stuck["stack"] for stuck in result["stuck"])


SHOWS_ENVIRONMENT = """#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
extern char **environ;
int main(void) { if (fork()) wait(0); for (char **entry = environ; *entry; entry++) puts(*entry); }
"""


def test_the_application_never_sees_the_probe(release):
    inherits = "loader.insecure__use_host_env = true\n"
    folder = release.example("shows", source=SHOWS_ENVIRONMENT, template=lambda t: t + inherits)
    done = release.record(folder, "--once", "--", "gramine-sgx", "shows")
    bare = release.run(["gramine-sgx", "shows"], folder)
    assert sorted(done.stdout.splitlines()) == sorted(bare.stdout.splitlines())
    assert release.explain(folder)["counts"]["processes"] == 2


def test_a_stripped_loader_is_said_so_and_the_host_stands_in(release, tmp_path):
    install = Install.at(release.prefix / "bin/gramine-sgx")
    copy = shutil.copytree(release.prefix, tmp_path / "stripped", symlinks=True)
    loader = copy / install.loader.relative_to(release.prefix)
    # The emulator needs most of the other symbols.
    subprocess.run(["strip", "--strip-symbol=rpc_thread_loop", loader], check=True)
    launcher = copy / "bin/gramine-sgx"
    launcher.write_text(launcher.read_text().replace(str(release.prefix), str(copy)))
    folder = release.example("small_writes")
    done = release.record(folder, "--repeat=1", "--", launcher, "small_writes", "5000")
    assert "stripped or altered" in done.stderr
    truth = release.ledger([launcher, "small_writes", "5000"], folder)["ocalls"]
    assert release.explain(folder)["counts"]["ocalls"] == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize("wrong", ["tcb_tcs", "tcb_counters", "info_aep", "info_tcs"])
def test_wrong_offsets_are_found_out_and_harm_nothing(release, cli, monkeypatch, wrong):
    table = layout.table()
    table["usual"][wrong][2] += 24
    monkeypatch.setattr(layout, "table", lambda: table)
    monkeypatch.chdir(release.example("healthy"))
    for name, value in release.environment().items():
        monkeypatch.setenv(name, value)
    done = cli("record", "--once", "--", "gramine-sgx", "healthy", "10")
    assert (done.status, "not laid out as those of 1.4 to 1.9" in done.err) == (0, True)
    assert newest(Path()).facts.runs[0].probe is None


def test_the_table_of_offsets_is_what_the_debug_info_says():
    install = Install.at(rig.PREFIXES["debug"] / "bin/gramine-sgx")
    usual = {key: offset for key, (_, _, offset) in layout.table()["usual"].items()}
    described = layout.offsets_from_debug_info(install)
    assert {key: described[key] for key in usual} == usual


def test_a_long_job_is_measured_for_a_duration(release):
    folder = release.example("small_writes")
    command = ["gramine-sgx", "small_writes", "1000000000"]
    release.record(folder, "--duration=1", "--passes=stacks", "--", *command, knobs=DELAYS)
    result = release.explain(folder)
    assert (result["window"], result["causes"][0]["id"]) == ("load", "transitions")
    assert result["causes"][0]["culprits"][0]["function"] == "append_log"


@pytest.mark.parametrize("is_debug", [False, True])
def test_a_running_enclave_gives_exact_counts_and_if_it_is_a_debug_one_stacks(release, is_debug):
    folder = release.example("pesters", source=WAITS_THEN_WORKS, changes={"sgx.debug": is_debug})
    result = release.observe(folder, "pesters")
    assert result["counts"]["ocalls"] == 30001
    if is_debug:
        assert under(folded(release, folder), "main;pester") > 0
        (cause,) = (cause for cause in result["causes"] if cause["id"] == "transitions")
        assert cause["culprits"][0]["function"] == "pester"
    else:
        assert newest(folder).facts.profiles == {}


@pytest.mark.alone
def test_the_self_test_passes_and_writes_its_file(release):
    done = release.run(
        [rig.SGXPROF, "doctor", "--self-test", "-o", "t.json"], Path(), emulated=False
    )
    saved = json.loads(Path("t.json").read_text())
    failed = [finding for finding in saved["findings"] if not finding["passed"]]
    assert (failed, len(saved["findings"]), saved["emulated"]) == ([], 13, True)
    assert "ran on an emulator" in done.stderr
