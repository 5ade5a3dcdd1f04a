"""`make sdk`: what recording a program of Intel's SDK costs, and how well its causes are sized.

usage: python -m tests.benchmarks.sdk [each_call] [each_call_of_open_enclave] [shared_lock]
                                      [ten_million] [switchless_sample] [planted]
                                      [round_trip] [each_crossing] [published_join]
"""

import json
import os
import shutil
import statistics
import subprocess
import time

from sgxprof.core import Recording

from .. import rig, sdk_rig
from ..arms import interleave
from ..open_enclave import rig as open_enclave_rig
from .sdk_hardware import each_crossing, planted, published_join, round_trip
from .targets import main_without_gramine, report

CALLS = 1_000_000
ROUNDS = 7


def run(folder, *argv):
    """Returns the seconds and the output."""
    started, environment = time.monotonic(), os.environ | sdk_rig.ENVIRONMENT
    done = subprocess.run(
        list(map(str, argv)),
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return time.monotonic() - started, done.stdout


def record(folder, output, passes, *command):
    run(
        folder,
        rig.SGXPROF,
        "record",
        "-o",
        output,
        "--repeat=1",
        "--passes",
        passes,
        "--",
        *command,
    )
    return Recording.load(output).facts.runs[0].wall_s


def median_times(folder, *command):
    """Returns the median seconds of a run under each of the passes timing, probe and stacks."""
    times = {"timing": [], "probe": [], "stacks": []}
    for passes in interleave(list(times), ROUNDS):
        output = folder / "recording"
        times[passes].append(record(folder, output, passes, *command))
        shutil.rmtree(output)
    return {passes: statistics.median(seconds) for passes, seconds in times.items()}


def report_empty_calls(runtime, times, *, calls):
    bare_s = times["timing"]
    added_us = (times["probe"] - bare_s) / calls * 1e6
    report(f"A simulated call of {runtime}", f"{bare_s / calls * 1e6:.2f} µs")
    report("`probe` adds to a call", f"{added_us:.2f} µs", "under 0.2 µs", added_us < 0.2)
    slower = times["stacks"] / bare_s - 1
    report("`stacks` adds to the run", f"{slower:+.1%}", "under 10%", slower < 0.1)


def each_call(scratch):
    times = median_times(sdk_rig.mixed(scratch / "mixed"), "./app", "calls", CALLS)
    report_empty_calls("the SDK", times, calls=CALLS)


def each_call_of_open_enclave(scratch):
    """The host makes one ECALL and two OCALLs for each of its count."""
    if not open_enclave_rig.OESIGN.is_file():
        report("Open Enclave", "not installed")
        return
    folder = open_enclave_rig.mixed(scratch / "open_enclave")
    times = median_times(folder, "./host", "enclave.signed", "calls", 150_000)
    report_empty_calls("Open Enclave", times, calls=450_000)


def shared_lock(scratch):
    folder = sdk_rig.mixed(scratch / "lock")
    for turns in (1000, 20_000):
        times = median_times(folder, "./app", "share", turns)
        slower = times["stacks"] / times["timing"] - 1
        what = f"`stacks` adds to four threads at a lock, in a run of {times['timing']:.2f} s"
        report(what, f"{slower:+.1%}", "under 10%", slower < 0.1)


def ten_million(scratch):
    output = scratch / "long"
    record(sdk_rig.example(scratch / "tally"), output, "stacks", "./app", 6_666_667)
    seconds, text = run(scratch, rig.SGXPROF, "explain", output, "--format=json")
    calls = sum(call["count"] for call in json.loads(text)["calls"])
    size_mib = sum(path.stat().st_size for path in output.rglob("*") if path.is_file()) / (1 << 20)
    report(f"{calls:,} calls: the recording", f"{size_mib:.2f} MiB", "5 MiB", size_mib < 5)
    report("`explain` of it", f"{seconds:.1f} s", "2 s", seconds < 2)


def switchless_sample(scratch):
    """It has four spinning workers, and makes 500,000 calls of each kind."""
    output = scratch / "sample"
    record(sdk_rig.sample("Switchless", scratch / "Switchless"), output, "probe", "./app")
    result = json.loads(run(scratch, rig.SGXPROF, "explain", output, "--format=json")[1])
    counts = {call["name"]: call["count"] for call in result["calls"] if "empty" in call["name"]}
    is_exact = list(counts.values()) == [500_000] * 4
    report("The SDK's Switchless sample", str(counts), "500,000 of each", is_exact)


if __name__ == "__main__":
    on_hardware = (round_trip, planted, each_crossing, published_join)
    overheads = (each_call, each_call_of_open_enclave, shared_lock)
    main_without_gramine(
        sdk_rig.missing(), *overheads, ten_million, switchless_sample, *on_hardware
    )
