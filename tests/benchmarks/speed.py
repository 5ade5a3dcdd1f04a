"""`make benchmark`: sgxprof's speed and memory beside perf's, on profiles that Gramine just made.

Needs about 12 GB of disk.
usage: python -m tests.benchmarks.speed [files] [disk] [timing_pass] [commands] [many_stacks]
"""

import compileall
import contextlib
import os
import random
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from sgxprof.core import Recording
from sgxprof.core.statistics import ratio

from .. import builders, rig
from ..arms import interleave
from . import perf_reference
from .accuracy import SETTINGS
from .targets import main, report

MIB = 1 << 20
MANY_STACKS = 50_000
COLLAPSER = (
    r"""awk '/^\t/ {s = $2 ";" s; next} s {n[s]++; s = ""} END {for (s in n) print s, n[s]}'"""
)


def cost(command, runs=5):
    """The median CPU seconds of a shell command, and its peak MiB by GNU time."""
    times, peak = [], 0
    for _ in range(runs):
        argv = ["/usr/bin/time", "-f", "%M", "sh", "-c", command]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            peak = max(peak, int(process.stderr.read().split()[-1]) / 1024)
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        times.append(usage.ru_utime + usage.ru_stime)
    return statistics.median(times), peak


def ours(path):
    return cost(f"{rig.SGXPROF} flame --format folded {path}")


def perf_report(path):
    return cost(f"perf report -f --stdio --no-inline --no-children -g folded -i {path}", runs=1)[0]


def profile(machine, example, mode, *arguments, changes=None):
    keys = {"enable": "main", "mode": mode, "with_stack": True, "frequency": 250}
    folder = machine.example(
        example, changes={"sgx.debug": True, "sgx.profile": keys} | (changes or {})
    )
    shutil.copy(Path(__file__).with_name("python_load.py"), folder)
    machine.run(["gramine-sgx", example, *arguments], folder)  # exits 1 after 2 GiB of profile
    return next(folder.glob("sgx-perf*.data"))


def files(machine, scratch):
    made = profile(machine, "small_writes", "ocall_inner", "500000")
    large = perf_reference.rewrite(
        made, scratch / "large.data"
    )  # for the trailer, which perf needs
    made.unlink()
    small = perf_reference.rewrite(large, scratch / "small.data", samples=50_000)
    os.sync()
    (own_s, own_mib), cat_s, report_s = ours(large), cost(f"cat {large}")[0], perf_report(large)
    script_s = cost(f"perf script -f --no-inline -i {large} | {COLLAPSER}", runs=1)[0]
    report("ocall_inner, 500k samples: sgxprof", f"{own_s:.2f} s")
    report(
        "against `perf report`",
        f"{report_s / own_s:.0f}x ({report_s:.1f} s)",
        "20x",
        report_s / own_s >= 20,
    )
    report(
        "against `perf script` and awk",
        f"{script_s / own_s:.0f}x ({script_s:.1f} s)",
        "40x",
        script_s / own_s >= 40,
    )
    report(
        "as a multiple of `cat`",
        f"{own_s / cat_s:.2f} ({cat_s:.2f} s)",
        "at most 1.5",
        own_s / cat_s <= 1.5,
    )
    growth = own_s / ours(small)[0]
    report("ten times the samples", f"{growth:.1f} times the time", "at most 10", growth <= 10)
    large.unlink()

    made = profile(
        machine,
        "python",
        "aex",
        "python_load.py",
        "60",
        changes={"sgx.allowed_files": ["file:python_load.py"]},
    )
    distinct = sum(kind == perf_reference.SAMPLE for kind, _ in perf_reference.records(made))
    plain = perf_reference.rewrite(made, scratch / "python.data", samples=100_000)
    repaired = perf_reference.rewrite(
        made, scratch / "repaired.data", samples=100_000, repaired=True
    )
    os.sync()
    (python_s, python_mib), report_s = ours(plain), perf_report(repaired)
    report(f"aex of Python, {distinct:,} samples repeated to 100k: sgxprof", f"{python_s:.2f} s")
    report(
        "against `perf report`",
        f"{report_s / python_s:.0f}x ({report_s:.1f} s)",
        "25x",
        report_s / python_s >= 25,
    )
    report(
        "peak memory on the two files",
        f"{own_mib:.0f} and {python_mib:.0f} MiB",
        "under 100",
        max(own_mib, python_mib) < 100,
    )
    for name, path in (
        ("aex", made),
        ("ocall_inner", perf_reference.rewrite(small, scratch / "few.data", samples=5000)),
    ):
        share = perf_reference.agreement(path, scratch)
        report(f"{name} stacks that agree with perf's", f"{share:.2%}", "99%", share >= 0.99)


def disk(machine, scratch):
    folder = machine.example("small_writes")
    output = scratch / "disk"
    peak = 0
    argv = [rig.SGXPROF, "record", "-o", output, "--passes", "ocall_inner"]
    argv += ["--", "gramine-sgx", "small_writes", "1000000"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(argv, cwd=folder, env=machine.environment(), **quiet) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):  # the profile is unlinked, but sgxprof has it open
                held = (
                    fd
                    for fd in Path(f"/proc/{process.pid}/fd").iterdir()
                    if "sgx-perf" in str(fd.readlink())
                )
                peak = max(
                    peak,
                    sum({fd.stat().st_ino: fd.stat().st_blocks * 512 for fd in held}.values()),
                )
            time.sleep(0.002)
    recording = Recording.load(output)
    stacks = recording.stacks
    kept = stacks[stacks["function"] == "ocall_pwrite"]["samples"].sum()
    figure = f"{peak / MIB:.0f} MiB, {1_000_001 - kept} lost, {recording.runs['wall_s'][0]:.0f} s"
    report(
        "recording 1M OCALLs with ocall_inner",
        figure,
        "under 200 MiB, none lost",
        peak < 200 * MIB and kept == 1_000_001,
    )


def wall_s(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def timing_pass(machine, scratch):
    """Planted delays make most of this run, so the machine's drift moves it little."""
    folder, command = machine.example("small_writes"), ["gramine-sgx", "small_writes", "250000"]
    knobs, bare, timed = SETTINGS["middle"], [], []
    for number, times in enumerate(interleave([bare, timed], 25)):
        if times is bare:
            bare.append(wall_s(lambda: machine.run(command, folder, knobs=knobs, check=True)))
        else:
            output = scratch / f"once{number}"
            machine.record(folder, "-o", output, "--once", "--", *command, knobs=knobs)
            timed.append(Recording.load(output).facts.runs[0].wall_s)
    found = ratio(timed, bare)
    report(
        f"the timing pass against the bare command ({statistics.median(bare):.1f} s)",
        f"{found.value - 1:+.1%} ({found.low - 1:+.1%} to {found.high - 1:+.1%})",
        "within 2%",
        abs(found.value - 1) <= 0.02,
    )


def commands(machine, scratch):
    folder = machine.example("python")
    machine.record(
        folder, "-o", scratch / "python", "--repeat", "3", "--", "gramine-sgx", "python", "job.py"
    )
    for argv, limit in ((["explain", scratch / "python"], 1.5), (["--help"], 0.15)):
        seconds = statistics.median(
            wall_s(
                lambda argv=argv: subprocess.run(
                    [rig.SGXPROF, *argv], capture_output=True, check=True
                )
            )
            for _ in range(7)
        )
        report(
            f"`sgxprof {argv[0]}`, wall time",
            f"{seconds:.2f} s",
            f"under {limit} s",
            seconds < limit,
        )


def large_recording(folder, with_ocalls, factor):
    """Of its distinct stacks, `with_ocalls` make OCALLs, and the rest are samples of time. Each is
    20 to 60 of 5,000 functions. `factor` multiplies the OCALLs and the samples."""
    choose, names = random.Random(1), [f"function_{number}" for number in range(5000)]

    def stacks(count, ends, most):
        for _ in range(count):
            path = ["main", *choose.choices(names, k=choose.randint(20, 60)), choose.choice(ends)]
            yield builders.stack(";".join(path), factor * choose.randint(1, most))

    ends = ["compute", "c:memcpy", builders.MMAP, builders.HASH]
    aex = list(stacks(MANY_STACKS - with_ocalls, ends, 3))
    write = builders.WRITE.removeprefix("main;append_log;")
    ocalls = list(stacks(with_ocalls, [write, write.replace("write", "read")], 100))
    inside_s = 0.005 * sum(samples for _, samples, _ in aex)
    wall_s = 0.25 + inside_s + 8e-6 * sum(samples for _, samples, _ in ocalls)
    made = builders.recording(wall_s, native_s=0.1 + inside_s / 4, aex=aex, ocalls=ocalls)
    return builders.saved(made, folder)


def many_stacks(machine, scratch):
    """The recordings differ, so that `diff` has to look for the stacks that grew."""
    for label, with_ocalls in (("time", 0), ("OCALLs", MANY_STACKS), ("both", MANY_STACKS // 2)):
        before, after = (large_recording(scratch / f"{label}{n}", with_ocalls, n) for n in (1, 2))
        for command, folders, limit in (("explain", before, 2), ("diff", f"{before} {after}", 4)):
            seconds, peak_mib = cost(f"{rig.SGXPROF} {command} {folders}")
            report(
                f"`sgxprof {command}`, {MANY_STACKS:,} distinct stacks of {label}",
                f"{seconds:.2f} s, {peak_mib:.0f} MiB",
                f"under {limit} s",
                seconds < limit,
            )


if __name__ == "__main__":
    for package in ("analyzers", "collectors", "core", "manifests", "tools"):
        compileall.compile_dir(rig.ROOT / package, quiet=1)  # as pip does when it installs
    main("debug", files, disk, timing_pass, commands, many_stacks)
