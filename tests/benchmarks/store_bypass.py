"""`make bypass`: the size and the place of `store_bypass`, and what the advised cure gains.

usage: python -m tests.benchmarks.store_bypass [forecast] [emulator]

The true cost is timed without sgxprof: natively with the prctl and without it, and on the emulator
with SOFTSGX_SSBD on and off. SGXPROF_LOOPS names some of the loops, with commas between them.
"""

import os
import statistics
import subprocess
import time

from .. import store_bypass
from ..arms import interleave
from . import targets
from .targets import report

ROUNDS = 3
# For each loop of the example: the function that suffers, and the loop that has the cure.
LOOPS = {
    "count": ("count_keys", "count8"),
    "join": ("build_table", "join8"),
    "mixed": ("count_keys", None),
    "checksum": (None, None),
}
CHOSEN = os.environ.get("SGXPROF_LOOPS", ",".join(LOOPS)).split(",")


def median_times(run, arms):
    """Each arm is a loop's name, and whether store bypass is disabled."""
    times = {arm: [] for arm in arms}
    for arm in interleave(arms, ROUNDS):
        started = time.monotonic()
        run(*arm)
        times[arm].append(time.monotonic() - started)
    return {arm: statistics.median(seconds) for arm, seconds in times.items()}


def judge(title, loop, result, run):
    function, cured = LOOPS[loop]
    causes = {cause["id"]: cause for cause in result["causes"]}
    found = causes.get("store_bypass")
    title = f"{title}, {loop}"
    if not function:
        is_open = any(cause["id"] == "store_bypass" for cause in result["unjudged"])
        figure = f"{found['seconds']:.2f} s" if found else "not judged" if is_open else "none"
        report(title, figure, "none", figure == "none")
        return
    if not found:
        report(title, "none", "the cause", met=False)
        return

    arms = [(loop, False), (loop, True), *([(cured, True)] if cured else [])]
    times = median_times(run, arms)
    true_s = times[loop, True] - times[loop, False]
    error = found["seconds"] / true_s - 1
    figure = f"{found['seconds']:.2f} s for {true_s:.2f} s, {error:+.0%}"
    report(f"{title}: size", figure, "20%", abs(error) <= 0.2)
    culprit = found["culprits"][0] if found["culprits"] else {"function": None, "share": 0}
    figure = f"{culprit['function']}, {culprit['share']:.0%}"
    report(f"{title}: function", figure, function, culprit["function"] == function)
    twice_s = causes.get("memory_encryption", {"seconds": 0})["seconds"]
    report(f"{title}: memory_encryption", f"{twice_s:.2f} s", "none", not twice_s)
    if not cured:
        hottest = result["hotspots"][0]["function"]
        report(f"{title}: hottest", hottest, f"not {function}", hottest != function)
        return
    rank = list(causes).index("store_bypass") + 1
    report(f"{title}: rank", rank, 1, rank == 1)
    promised_s = sum(
        piece["saving_s"] for piece in result["advice"] if piece.get("function") == function
    )
    gained_s = times[loop, True] - times[cured, True]
    figure = f"{gained_s:.2f} s for {promised_s:.2f} s"
    report(f"{title}: gain", figure, "half the promise", 0 < promised_s <= 2 * gained_s)


def forecast(machine, _):
    folder = machine.example("histogram")

    def run(loop, is_disabled):
        before_exec = store_bypass.disable if is_disabled else None
        argv = ["./histogram", loop]
        subprocess.run(argv, cwd=folder, preexec_fn=before_exec, capture_output=True, check=True)

    for loop in CHOSEN:
        machine.record(folder, "--", "./histogram", loop, emulated=False)
        judge("Forecast", loop, machine.explain(folder), run)


def emulator(machine, _):
    folder = machine.example("histogram")

    def run(loop, is_disabled):
        knobs = {"SSBD": int(is_disabled)}
        machine.run(["gramine-sgx", "histogram", loop], folder, knobs=knobs, check=True)

    for loop in CHOSEN:
        options = ["--repeat", ROUNDS, "--native", f"./histogram {loop}"]
        machine.record(folder, *options, "--", "gramine-sgx", "histogram", loop)
        judge("Emulator", loop, machine.explain(folder), run)


if __name__ == "__main__":
    targets.main("release", forecast, emulator)
