"""Works out how much slower a whole run is under SGX, and which causes account for that.

The overhead is the time under SGX less the baseline. The baseline is the time of the native runs, or
an estimate of it where there were none. A forecast is made without SGX, so there it is the other way
round: the time under SGX is the baseline plus the causes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..core.compare import compare_times
from ..core.statistics import Estimate
from . import cause_list
from .observations.runs import idle_s, mean_of, values
from .observations.uses import OWN_TIME
from .priced import PricedRecording
from .result import Cause


@dataclass(frozen=True, kw_only=True)
class Slowdown:
    """The times of a run, or of a part of it, in seconds. None means unknown."""

    # The time under SGX.
    wall: Estimate | None
    baseline: Estimate | None
    baseline_is_measured: bool
    # The time in the runtime without SGX: under gramine-direct, or in the SDK's simulation mode.
    direct: Estimate | None
    overhead: Estimate | None
    # The overhead has no interval if either side was run only once.
    overhead_has_interval: bool
    # The causes that are large enough to list, with the largest first.
    causes: list[Cause]

    @property
    def unexplained_s(self) -> float | None:
        if not self.overhead:
            return None
        return self.overhead.value - cause_list.total_of(self.causes).value


def of_whole_run(priced: PricedRecording, *, with_culprits: bool = True) -> Slowdown:
    model = priced.model
    runs = priced.observations.runs
    wall = priced.observations.wall
    native = mean_of(runs.native, "wall_s")
    direct = mean_of(model.direct_runs, "wall_s")

    baseline = native
    # If the native runs did other work, an estimate must not quietly take their place.
    if not native and not model.unequal_work:
        baseline = _estimate_native_time(priced)

    overhead = None
    has_interval = True
    if wall and native:
        sgx_times = values(runs.sgx, "wall_s")
        native_times = values(runs.native, "wall_s")
        overhead = compare_times(before=native_times, after=sgx_times).difference.clipped(
            low=-math.inf, high=wall.high
        )
        has_interval = min(len(sgx_times), len(native_times)) > 1
    elif wall and baseline:
        overhead = Estimate.exact(wall.value) - baseline

    causes = _list_causes(priced, overhead, with_culprits=with_culprits)
    if model.is_forecast:
        overhead = cause_list.total_of(causes)
        without_sgx = baseline or direct
        wall = without_sgx + overhead if without_sgx else None

    return Slowdown(
        wall=wall,
        baseline=baseline,
        baseline_is_measured=native is not None,
        direct=direct,
        overhead=overhead,
        overhead_has_interval=has_interval,
        causes=causes,
    )


def _estimate_native_time(priced: PricedRecording) -> Estimate | None:
    """Sum the application's own time in the enclave, its host calls, and the time that was idle."""
    budget = priced.budget
    runs = priced.model.enclave_runs
    wall = mean_of(runs, "wall_s")
    waiting_s = idle_s(runs)
    if not wall or not budget.inside or waiting_s is None or priced.observations.program.unfinished:
        return None
    own_time = next((c for c in budget.inside.charges if c.account == OWN_TIME), None)
    threads = budget.threads(own_time) if own_time else None
    working = budget.spread(budget.inside.own + budget.host, threads)
    return (working + Estimate.exact(waiting_s)).clipped(high=wall.value)


def _list_causes(
    priced: PricedRecording, overhead: Estimate | None, *, with_culprits: bool
) -> list[Cause]:
    observations = priced.observations
    charges = cause_list.timed_charges(priced.budget)
    limit = cause_list.upper_limit(wall=observations.wall, overhead=overhead)
    smallest_s = observations.runs.undisturbed_share * cause_list.smallest_listed_s(
        charges, wall=observations.wall, overhead=overhead, is_forecast=priced.model.is_forecast
    )
    share_that_fits = cause_list.share_that_fits(charges, wall=observations.wall)
    causes = []
    for group in cause_list.group_by_cause(charges).values():
        seconds = min(cause_list.fitted_s(group, share_that_fits=share_that_fits), limit.value)
        if cause_list.is_worth_listing(
            group, seconds=seconds, smallest_s=smallest_s, parallelism=priced.budget.parallelism
        ):
            causes.append(
                cause_list.describe(
                    group, seconds=seconds, highest_s=limit.high, with_culprits=with_culprits
                )
            )
    return cause_list.largest_first(causes)
