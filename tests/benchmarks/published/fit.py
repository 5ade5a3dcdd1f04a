"""Fits the unit costs of a current server to the published runs.

A forecast is linear in the unit costs. So all that the fit needs of a rerun is its `Counts`: how many
events of each fitted cost an operation has, and the seconds of all its other events. counts.json has
those of the rerun from which core/costs.toml was fitted.
"""

from pathlib import Path

import msgspec
import numpy
from scipy.optimize import least_squares

from sgxprof.core.costs import Costs
from sgxprof.core.statistics import Estimate

from .runs import RUNS

COUNTS_PATH = Path(__file__).with_name("counts.json")
FITTED = ("ocall", "file_write", "libos_call", "hash_byte", "decrypt_byte", "build_gib")
# Nearly all runs are from one machine, so their scatter says little about the next one. These factors
# are a judgement. With the counts' own 10% they keep a forecast's range within a factor of five.
RANGE = Estimate(low=1 / 2, value=1, high=4 / 3)
# A run that is off by more than this share pulls on the fit no harder than one that is off by it.
OUTLIER_SHARE = 0.1


class Counts(msgspec.Struct):
    events: dict[str, float]
    other_s: float

    def seconds(self, costs):
        return self.other_s + sum(count * costs[name] for name, count in self.events.items())


def stored_counts():
    return msgspec.json.decode(COUNTS_PATH.read_bytes(), type=dict[str, Counts])


def store_counts(counts):
    COUNTS_PATH.write_bytes(msgspec.json.format(msgspec.json.encode(counts), indent=1) + b"\n")


def fit(counts, *, without=None):
    """Returns the costs that make the forecasts' ratios to the published times closest to 1."""
    runs = [run for run in RUNS if run.is_fitted and run is not without]

    def costs_of(logarithms):
        return dict(zip(FITTED, map(float, numpy.exp(logarithms)), strict=True))

    def errors(logarithms):
        costs = costs_of(logarithms)
        return numpy.log([counts[run.name].seconds(costs) * 1e6 / run.added_us for run in runs])

    # No cost can exceed that at which its events alone would take all of some run's time.
    start = [
        min(
            run.added_us / 1e6 / counts[run.name].events[name]
            for run in runs
            if name in counts[run.name].events
        )
        for name in FITTED
    ]
    found = least_squares(errors, numpy.log(start), loss="huber", f_scale=OUTLIER_SHARE)
    costs = costs_of(found.x)
    return {name: _with_range(name, costs, runs, counts) for name in FITTED}


def _with_range(name, costs, runs, counts):
    """An OCALL's range begins at the bare cost. Any other also holds each run that it dominates."""
    judged = RANGE * costs[name]
    if name == "ocall":
        bare_s = Costs("skylake")["ocall"].seconds.value
        return Estimate(low=bare_s, value=judged.value, high=judged.high)
    implied_s = []
    for run in runs:
        events = counts[run.name].events.get(name, 0)
        others_s = counts[run.name].seconds(costs | {name: 0})
        if events * costs[name] > others_s:
            implied_s.append((run.added_us / 1e6 - others_s) / events)
    return Estimate.spanning(judged.value, judged.low, judged.high, *implied_s)
