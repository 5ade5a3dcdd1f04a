"""Puts times, budget and advice together."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from ..core.costs import Costs
from ..core.facts import Run
from ..core.recording import Recording
from ..core.statistics import ZERO, Estimate, difference, total
from ..core.units import format_time
from . import caveats, tables, unexplained
from .advice.context import AdviceContext
from .advice.ranking import rank
from .budget import culprits, files
from .budget.stages import Budget, build_budget
from .causes import startup
from .observations.observed import Observations
from .observations.runs import idle_s, mean_of, values
from .observations.uses import OWN_TIME, Charge
from .result import Cause, Culprit, Explanation, Interval, Times
from .runtimes import models, span
from .runtimes.model import RuntimeModel
from .runtimes.split import Split
from .timeline import stuck

# A cause is listed if it is this share of the run, or this share of the overhead and long enough
# for a few samples. Smaller ones are within the noise, and stay in `unexplained`.
_SHARE_OF_RUN, _SHARE_OF_OVERHEAD, _SHORTEST_S = 0.02, 0.1, 0.03
_SHARE_OF_FORECAST = 0.01
_MOST_EVIDENCE, _NOTABLE, _NOTABLE_FILE = 4, 0.1, 0.05


@dataclass(frozen=True)
class PricedRecording:
    """A recording, read and priced."""

    model: RuntimeModel
    seen: Observations
    budget: Budget


def read(recording: Recording, costs: Costs | None = None) -> PricedRecording:
    model = models.read(recording, costs)
    seen = model.observe()
    return PricedRecording(model, seen, build_budget(seen, model.causes))


def explain(
    reading: PricedRecording, split: Split | None = None, brief: bool = False
) -> Explanation:
    """A `brief` one lacks all that names functions: culprits, advice and hotspots."""
    model, seen, budget = reading.model, reading.seen, reading.budget
    facts, tally, costs = model.facts, seen.tally, model.costs
    native, wall = mean_of(seen.runs.native, "wall_s"), seen.wall
    direct = mean_of(model.direct_runs, "wall_s")
    # The user asked for a measured slowdown, so an estimate must not quietly take its place.
    estimated = None if native or model.unequal_work else _estimate_native(reading)

    overhead, has_range = None, True
    if wall and native:
        after, before = values(seen.runs.sgx, "wall_s"), values(seen.runs.native, "wall_s")
        overhead = difference(after, before).clipped(-math.inf, wall.high)
        has_range = min(len(after), len(before)) > 1
    elif wall and estimated:
        overhead = Estimate.exact(wall.value) - estimated

    causes, negligible = _causes(reading, overhead, brief)
    explained = total(Estimate(cause.low_s, cause.seconds, cause.high_s) for cause in causes)
    if model.is_forecast:
        overhead = explained
        wall = start + explained if (start := native or estimated or direct) else None
    unjudged = [found for cause in model.causes if (found := cause.left_open(seen))]
    checks, reason = [*tally.checks, *budget.checks], None
    if overhead and not model.is_forecast:
        reason = unexplained.diagnose(model, seen, overhead, causes, unjudged)
        checks += unexplained.checks(seen, overhead, overhead.value - explained.value)
        unjudged += unexplained.waiting(model, seen, overhead)
    if caveats.is_faster(seen, overhead):  # the two runs did different work, which is said instead
        checks = tally.checks
    case = AdviceContext(seen, budget, {cause.id: cause for cause in causes})

    pieces = [] if brief else list(model.advise(case))
    if facts.is_stretch:  # a suspicion is about the whole program
        pieces = [piece for piece in pieces if piece.saving_s is not None or piece.function]
    baseline = native or estimated

    return Explanation(
        schema=1,
        kind="forecast" if model.is_forecast else "imported" if facts.imported else "recorded",
        emulated=facts.emulated,
        command=facts.command,
        baseline="native" if native else "estimated" if estimated else None,
        window=facts.window,
        wall_s=Times(*(time.value if time else None for time in (baseline, direct, wall))),
        intervals=_intervals(model),
        overhead_s=overhead.value if overhead else None,
        overhead_low_s=overhead.low if overhead and has_range else None,
        overhead_high_s=overhead.high if overhead and has_range else None,
        unexplained_s=overhead.value - explained.value
        if overhead and not model.is_forecast
        else None,
        counts=model.counts(),
        per_request=_per_request(reading, overhead),
        causes=causes,
        negligible=[name for name in negligible if name not in {one.id for one in unjudged}],
        advice=rank(pieces, case, wall.value if wall else None),
        unjudged=sorted(unjudged, key=lambda one: one.hint is None),
        ocalls_by_kind=tables.ocalls_by_kind(tally),
        hotspots=[] if brief else tables.hotspots(model.span),
        load=tables.served(model.recording),
        processes=tables.processes(model.span, tally),
        stuck=stuck.find(model),
        costs="calibrated" if costs.calibration else costs.platform_name,
        warnings=list(dict.fromkeys(caveats.warnings(model, seen, budget, causes, overhead))),
        created=facts.created,
        machine=facts.machine,
        gramine=facts.gramine,
        forecast=model.forecast(split or Split()),
        disturbance=model.disturbance,
        unexplained=reason,
        checks=checks,
        runtime=model.name,
        failure=model.failure,
        files=[] if brief else tables.files(model, seen, budget),
    )


def _per_request(reading: PricedRecording, overhead: Estimate | None) -> dict[str, float] | None:
    if not (requests := span.requests(reading.model.recording)):
        return None
    seen = reading.seen
    totals = {
        "ocalls": (seen.tally.ocalls, 1),
        "wall_us": (seen.wall, 1e6),
        "cpu_us": (seen.cpu, 1e6),
        "overhead_us": (overhead, 1e6),
    }
    return {name: one.value * unit / requests for name, (one, unit) in totals.items() if one}


def _estimate_native(reading: PricedRecording) -> Estimate | None:
    """The application's own time inside, its host calls, and the time in which nothing ran."""
    runs, budget = reading.model.enclave_runs, reading.budget
    wall, waiting_s = mean_of(runs, "wall_s"), idle_s(runs)
    if not (wall and budget.inside) or waiting_s is None or reading.seen.program.unfinished:
        return None
    own = next((charge for charge in budget.inside.charges if charge.account == OWN_TIME), None)
    working = budget.spread(budget.inside.own + budget.host, budget.threads(own) if own else None)
    return (working + Estimate.exact(waiting_s)).clipped(high=wall.value)


def _causes(
    reading: PricedRecording, overhead: Estimate | None, brief: bool
) -> tuple[list[Cause], list[str]]:
    model, seen, budget = reading.model, reading.seen, reading.budget
    by_cause: dict[str, list[Charge]] = defaultdict(list)
    for charge in budget.charges:
        by_cause[charge.account.cause].append(charge)
    container = overhead or seen.wall
    limit = container.clipped() if container else Estimate.exact(math.inf)
    if seen.wall and overhead:
        floor_s = max(_SHARE_OF_OVERHEAD * overhead.value, _SHORTEST_S)
        floor_s = min(floor_s, _SHARE_OF_RUN * seen.wall.value)
    elif model.is_forecast:
        floor_s = _SHARE_OF_FORECAST * sum(budget.wall(charge).value for charge in budget.charges)
    else:
        floor_s = _SHARE_OF_RUN * seen.wall.value if seen.wall else 0

    floor_s *= seen.runs.undisturbed_share

    causes = []
    for name, charges in by_cause.items():
        charges.sort(key=lambda charge: -charge.cpu.value)
        asked = total(map(budget.wall, charges))
        value = min(asked.value, limit.value)
        # A handful of samples is no finding, however long each is taken to be.
        doubtful = all(charge.sampled for charge in charges) and value < _SHORTEST_S
        serial_s = value * budget.parallelism.value / budget.parallelism.low
        if value <= 0 or (name != startup.ID and (serial_s < floor_s or doubtful)):
            continue
        parts: dict[str, float] = defaultdict(float)
        for charge in charges:
            parts[charge.account.part] += budget.wall(charge).value * value / asked.value
        texts = _evidence(charges)
        if name == startup.ID and not brief:
            texts[1:1] = _by_file(budget, charges, asked.value)
        threads = budget.threads(charges[0])
        if not charges[0].serial and threads.high > threads.value:
            texts.append(f"spread over an unknown share of {threads.high:.0f} threads")
        elif not charges[0].serial and threads.value >= 1.1:
            texts.append(f"spread over {threads.value:.1f} threads at a time")
        causes.append(
            Cause(
                name,
                *(value, min(asked.low, value), max(min(asked.high, limit.high), value)),
                *(charges[0].basis, texts, dict(parts)),
                [] if brief else _culprits(budget, charges, asked.value),
            )
        )
    listed = {cause.id for cause in causes}
    negligible = [cause.id for cause in model.causes if cause.id not in listed]
    return sorted(causes, key=lambda cause: -cause.seconds), negligible


def _culprits(budget: Budget, charges: list[Charge], whole_s: float) -> list[Culprit]:
    if charges[0].account.cause == startup.ID:
        return files.imports(budget.by_stack(charges), whole_s)
    return culprits.find(charges)


def _by_file(budget: Budget, charges: list[Charge], whole_s: float) -> list[str]:
    found = files.by_file(budget.by_stack(charges))
    sums = ((path, sum(part for _, part in parts)) for path, parts in found.items())
    notable = [
        f"{format_time(seconds)} for {files.short_path(path)}"
        for path, seconds in sums
        if seconds >= max(_NOTABLE_FILE * whole_s, _SHORTEST_S)
    ]
    return [", ".join(notable[:_MOST_EVIDENCE])] if notable else []


def _evidence(charges: list[Charge]) -> list[str]:
    """Of the largest. Counts of one kind are told apart by what they are for."""
    notable = [c for c in charges if c.evidence and c.cpu.value >= _NOTABLE * charges[0].cpu.value]
    kinds = [charge.evidence.partition(" ")[2] for charge in notable]
    return [
        charge.evidence + f" ({charge.account.part.replace('_', ' ')})" * (kinds.count(kind) > 1)
        for charge, kind in zip(notable[:_MOST_EVIDENCE], kinds, strict=False)
    ]


def _intervals(model: RuntimeModel) -> dict[str, Interval]:
    def interval(runs: list[Run]) -> Interval:
        count, wall = len(values(runs, "wall_s")), mean_of(runs, "wall_s") or ZERO
        return Interval(count, wall.low, wall.high) if count > 1 else Interval(count, None, None)

    sides = {
        "native": model.native_runs,
        "direct": model.direct_runs,
        "sgx": model.sgx_runs,
    }
    return {name: interval(runs) for name, runs in sides.items() if values(runs, "wall_s")}
