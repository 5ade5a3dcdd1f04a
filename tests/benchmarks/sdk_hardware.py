"""The parts of `make sdk` that are about hardware mode, which is emulated."""

import csv
import json
import statistics

from sgxprof.analyzers import explanation
from sgxprof.core.costs import Costs
from sgxprof.core.units import MIB, PAGE_BYTES

from .. import rig, sdk_plants, sdk_rig
from ..arms import interleave
from ..unit import test_sdk_hardware as built
from .targets import report

DELAYS = {
    "ROUND_TRIP_NS": 8000,
    "AEX_NS": 5000,
    "PAGE_ADD_NS": 10000,
    "EPC_FAULT_NS": 10000,
    "EPC_MIB": 32,
}
REPEATS = 3
# Each has its cause, the work, the enclave, and work with all but that cause, if there is any.
PLANTS = (
    ("transitions", "calls 100000", "fixed", None),
    ("emulation", "cpuid 50000", "fixed", None),
    ("edmm", "regrow 8 16", "growing", None),
    ("epc_paging", "scan 48 4", "large", "scan 48 0"),
)
JOIN = rig.SHARED / "casebook/outputs/sgxv2-query-benchmarks/slow-malloc.csv"
# The join writes 12 bytes for each row of its larger table.
JOIN_OUTPUT_MIB = 600


def is_runnable(what):
    if problem := sdk_rig.missing_hardware():
        report(what, f"not run: it {problem}")
    return not problem


def _calibrated_calls_ns(folder, *, planted_ns):
    """Returns the median cost of each kind of call."""
    plants = sdk_plants.Plants(folder, {"ROUND_TRIP_NS": planted_ns})
    calibrations = []
    for number in range(REPEATS):
        path = folder / f"calibration-{number}.json"
        plants.run(rig.SGXPROF, "calibrate", "--sdk", "-o", path)
        calibrations.append(json.loads(path.read_text())["costs"])
    return {
        name: statistics.median(costs[name]["value"] for costs in calibrations) * 1e9
        for name in ("ecall", "sdk_ocall")
    }


def round_trip(scratch):
    """A call also runs the runtime's own code, which a calibration without a delay shows."""
    if not is_runnable("The calibrated round trip"):
        return
    planted_ns = DELAYS["ROUND_TRIP_NS"]
    undelayed = _calibrated_calls_ns(scratch / "undelayed", planted_ns=0)
    delayed = _calibrated_calls_ns(scratch / "delayed", planted_ns=planted_ns)
    for name, whole_ns in delayed.items():
        for what, found_ns in (("calibrated", whole_ns), ("added", whole_ns - undelayed[name])):
            error = found_ns / planted_ns - 1
            figure = f"{found_ns / 1000:.1f} µs ({error:+.0%})"
            report(f"`{name}`, {what}", figure, "the planted delay, within 20%", abs(error) <= 0.2)


def planted(scratch):
    """The true seconds are by the program's own clock, in runs without sgxprof."""
    if not is_runnable("Planted causes"):
        return
    plants = sdk_plants.Plants(scratch / "plants", DELAYS)
    calibration = scratch / "calibration.json"
    plants.run(rig.SGXPROF, "calibrate", "--sdk", "--epc", sdk_plants.EPC, "-o", calibration)

    def explained(command):
        return plants.explain(plants.record(command), "--calibration", calibration)

    for cause, work, enclave, baseline in PLANTS:
        command = plants.command(work, enclave=enclave)
        true_s, found_s, firsts = [], [], []
        for _ in range(REPEATS):
            true_s.append(float(plants.run(*command)))
            if baseline:
                true_s[-1] -= float(plants.run(*plants.command(baseline, enclave=enclave)))
            causes = explained(command)["causes"]
            found_s.append(sum(each["seconds"] for each in causes if each["id"] == cause))
            firsts.append(causes[0])
        found, true = statistics.median(found_s), statistics.median(true_s)
        times_first = sum(first["id"] == cause for first in firsts)
        blamed = {culprit["function"] for first in firsts for culprit in first["culprits"][:1]}
        report(
            f"Planted `{cause}`",
            f"{found:.2f} s, truly {true:.2f} s ({found / true - 1:+.0%}); first in {times_first} of "
            f"{REPEATS}; blames {', '.join(sorted(blamed))}",
            "first, within 20%",
            times_first == REPEATS and abs(found / true - 1) <= 0.2,
        )
    healthy = explained(plants.command("compute 500000000", enclave="growing"))
    found = [
        each["id"] for each in healthy["causes"] + healthy["advice"] if each["id"] != "startup"
    ]
    report("A healthy program", ", ".join(found) or "nothing but its start", "none", not found)


def each_crossing(scratch):
    """Without planted delays, so that the probe's own time shows."""
    if not is_runnable("An ECALL on hardware"):
        return
    plants = sdk_plants.Plants(scratch / "crossings", {"TIMER_HZ": 0})
    for what, work, calls in (
        ("an ECALL in hardware mode", "calls 500000", 500_000),
        ("one beside a page fault", "host_faults 200", 200 * MIB // PAGE_BYTES),
    ):
        times = {"timing": [], "probe": []}
        for number, passes in enumerate(interleave(list(times), 5)):
            options = ["-o", f"r{calls}-{number}", "--repeat=1", "--passes", passes]
            output = plants.run(rig.SGXPROF, "record", *options, "--", *plants.command(work))
            times[passes].append(float(output))
        added_s = statistics.median(times["probe"]) - statistics.median(times["timing"])
        report(f"`probe` adds to {what}", f"{added_s / calls * 1e6:.2f} µs")


def _join_s(rows, *, grows):
    """Returns the median time of the join that allocates its output as it goes."""
    times_s = [
        (float(row["size_r"]) + float(row["size_s"])) / (float(row["value"]) * 1e6)
        for row in rows
        if (row["mode"], row["measurement"]) == ("sgx", "throughput")
        and row["dynamic_enclave"] == str(grows)
        and "PREALLOC" not in row["flags"]
    ]
    return statistics.median(times_s)


def published_join(scratch):
    """Prices the pages of the join's output, in a run that is too long for any clipping."""
    if not JOIN.is_file():
        report("The published join", f"not run: it needs {JOIN}")
        return
    with JOIN.open(newline="") as file:
        rows = list(csv.DictReader(file))
    fixed_s, growing_s = _join_s(rows, grows=False), _join_s(rows, grows=True)
    events = {"faults": JOIN_OUTPUT_MIB * MIB // PAGE_BYTES}
    recording = built.recording(built.GROWING, events, peak_mib=JOIN_OUTPUT_MIB, wall_s=60.0)
    causes = explanation.build(recording, Costs("icelake")).causes
    growth = next(cause for cause in causes if cause.id == "edmm")
    report(
        "The published join's growth",
        f"{growth.seconds:.2f} s ({growth.low_s:.2f} to {growth.high_s:.2f}), published "
        f"{growing_s - fixed_s:.2f} s: a ratio of {growth.seconds / (growing_s - fixed_s):.2f}. "
        f"{1 + growth.seconds / fixed_s:.1f} times slower, published {growing_s / fixed_s:.1f}",
    )
