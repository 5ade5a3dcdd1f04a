"""Reruns the published runs, fits the costs, and scores each run with a fit that left it out."""

import tempfile
from pathlib import Path

from sgxprof.analyzers.priced import price
from sgxprof.core.costs import Cost, Costs
from sgxprof.core.facts import CALIBRATION_FORMAT, Calibration, Gramine, Machine
from sgxprof.core.statistics import ZERO, Estimate, total

from . import fit
from .runs import RUNS

LARGEST_ERROR, WIDEST_RANGE, SHARE_TO_HOLD = 1.5, 5, 0.8
SERVER_RERUNS = 3


def forecast(run, rerun, changes):
    """Returns the CPU seconds that the budget adds to an operation, with some unit costs changed."""
    # This calibration has no costs, and only names the Gramine.
    gramine = Gramine(version=run.gramine, build="release")
    target = Calibration(
        format=CALIBRATION_FORMAT, created="", machine=Machine(), gramine=gramine, costs={}
    )
    # With a calibration that has no cost for it, RDTSC would be taken not to trap.
    costs = Costs(run.platform, epc_bytes=run.epc_bytes)
    if not costs.traps_rdtsc:
        costs = Costs(run.platform, target, epc_bytes=run.epc_bytes)
    costs = costs.changed(
        {name: Cost(seconds=seconds, basis="published") for name, seconds in changes.items()}
    )

    def added(recording):
        return total(charge.cpu for charge in price(recording, costs).budget.charges)

    whole = added(rerun.recording)
    start = added(rerun.smaller) if rerun.smaller else ZERO
    return less(whole, start) * (1 / rerun.operations)


def less(whole, part):
    """Subtracts end from end, since both were priced at the same costs."""
    return Estimate(whole.low - part.low, whole.value - part.value, whole.high - part.high)


def count(run, rerun):
    # A forecast takes the teardown out of the building, which it cannot do while that is free.
    free = dict.fromkeys((*fit.FITTED, "teardown_gib"), ZERO)
    other_s = forecast(run, rerun, free).value
    events = {}
    for name in fit.FITTED:
        found = forecast(run, rerun, free | {name: Estimate.exact(1)}).value - other_s
        if round(found, 3) > 0:
            events[name] = round(found, 3)
    return fit.Counts(events=events, other_s=float(f"{other_s:.4g}"))


def held_out_forecast(run, rerun, counts):
    if run.is_exitless_gain:
        exitless = {"ocall": Estimate.exact(Costs(run.platform)["switchless"].seconds.value)}
        return less(forecast(run, rerun, {}), forecast(run, rerun, exitless))
    return forecast(run, rerun, fit.fit(counts, without=run))


def figure(microseconds):
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.3g}"


def score(reruns, *, store):
    """Prints the table and the fit, and returns whether a target was missed."""
    counts = {run.name: count(run, reruns[run.name]) for run in RUNS}
    print("| Run | Source | OCALLs | Added (µs) | Forecast (µs) | Ratio | Range (µs) | Span |")
    print("|---" * 8 + "|")
    close = held = 0
    for run in RUNS:
        found = held_out_forecast(run, reruns[run.name], counts) * 1e6
        ratio, span = found.value / run.added_us, found.high / found.low
        is_close = 1 / LARGEST_ERROR <= ratio <= LARGEST_ERROR
        is_held, is_narrow = found.low <= run.added_us <= found.high, span <= WIDEST_RANGE
        close += is_close
        held += is_held and is_narrow
        judged = {
            f"{ratio:.2f}": is_close,
            f"{figure(found.low)} to {figure(found.high)}": is_held,
            f"{span:.1f}x": is_narrow,
        }
        cells = [run.name, run.source, figure(counts[run.name].events.get("ocall", 0))]
        cells += [figure(run.added_us), figure(found.value)]
        cells += [text if is_met else f"**{text}**" for text, is_met in judged.items()]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nWithin {LARGEST_ERROR}x: {close} of {len(RUNS)}.", end=" ")
    print(f"Held by a range of at most {WIDEST_RANGE}x: {held}.\n\nThe fit to all runs:")
    for name, cost in fit.fit(counts).items():
        print(f"{name}: range_s = [{cost.low:.3g}, {cost.value:.3g}, {cost.high:.3g}]")
    if store:
        fit.store_counts(counts)
    return min(close, held) < SHARE_TO_HOLD * len(RUNS)


def median_rerun(run, scratch):
    """A server's polls for each request vary, so its rerun is the one with the median of OCALLs."""

    def rerun():
        return run.rerun(Path(tempfile.mkdtemp(dir=scratch)))

    first = rerun()
    if first.recording.facts.window != "load":
        return first
    reruns = [first, *(rerun() for _ in range(SERVER_RERUNS - 1))]
    reruns.sort(key=lambda each: count(run, each).events["ocall"])
    return reruns[SERVER_RERUNS // 2]


def published(*, store=False):
    """With `store`, the counts replace those in counts.json."""
    with tempfile.TemporaryDirectory() as scratch:
        reruns = {run.name: median_rerun(run, scratch) for run in RUNS}
        return score(reruns, store=store)
