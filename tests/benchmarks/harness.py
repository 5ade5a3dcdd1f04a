"""`make harness`: whether `bench` finds what was planted, and nothing else.

usage: python -m tests.benchmarks.harness [round_trip] [knee] [same] [quick]
"""

import json
import time

from .. import rig
from .targets import main, report

ROUND_TRIP_S, EPC_MIB = 7e-6, 80


def bench(machine, folder, *arguments, knobs=None):
    argv = [rig.SGXPROF, "bench", "--format=json", *arguments]
    return json.loads(machine.run(argv, folder, knobs=knobs, check=True, timeout=1800).stdout)


def round_trip(machine, scratch):
    planted = f"planted=env SOFTSGX_ROUND_TRIP_NS={ROUND_TRIP_S * 1e9:.0f} gramine-sgx"
    summary = bench(
        machine, scratch, "syscalls", "cpu", "--runner=gramine-sgx", "--runner", planted
    )
    rows = {(ratio["module"], ratio["runner"]): ratio for ratio in summary["ratios"]}
    for module in ("write", "getppid", "sort", "fourier", "huffman", "lu"):
        slowed = rows[module, "planted"]
        added_s = 1 / slowed["ops_per_s"] - 1 / rows[module, "gramine-sgx"]["ops_per_s"]
        figure = f"{added_s * 1e6:+.2f} µs, {slowed['slowdown']:.2f}x ({slowed['low']:.2f} to {slowed['high']:.2f})"
        if module == "write":
            report(
                "a planted 7 µs in `write`",
                figure,
                "within 20%",
                abs(added_s / ROUND_TRIP_S - 1) <= 0.2,
            )
        else:
            report(
                f"in `{module}`",
                figure,
                "the interval holds 1",
                slowed["low"] <= 1 <= slowed["high"],
            )


def knee(machine, scratch):
    knobs = {"EPC_MIB": EPC_MIB, "EPC_FAULT_NS": 2000}
    summary = bench(machine, scratch, "memory", "--runner=gramine-sgx", "--rounds=3", knobs=knobs)
    knees = [knee for knee in summary["knees"] if knee["kind"] == "epc"]
    spans = {(knee["below_bytes"] >> 20, knee["above_bytes"] >> 20) for knee in knees}
    figure = f"{len(knees)} of 5 modules, between {sorted(spans)} MiB"
    found = spans and all(below < EPC_MIB < above for below, above in spans)
    report(f"a planted EPC of {EPC_MIB} MiB", figure, "found", found)


def same(machine, scratch):
    summaries = [bench(machine, scratch, "--runner=native", "--runner=native") for _ in range(2)]
    ratios = [ratio for summary in summaries for ratio in summary["ratios"] if ratio["slowdown"]]
    held = sum(ratio["low"] <= 1 <= ratio["high"] for ratio in ratios)
    report(
        "native against native",
        f"{held} of {len(ratios)} intervals hold 1",
        "90%",
        held >= 0.9 * len(ratios),
    )


def quick(machine, scratch):
    started = time.monotonic()
    bench(machine, scratch, knobs={"ROUND_TRIP_NS": 7000})
    seconds = time.monotonic() - started
    report("the quick set, with three runners", f"{seconds:.0f} s", "under 180 s", seconds < 180)


if __name__ == "__main__":
    main("release", round_trip, knee, same, quick)
