"""Divides the figures of a whole run among periods of it, such as its phases.

The run is priced once. A period gets the share of each count, stack and charge that the timeline
puts into it, so the periods add up to the run and none exceeds it. A charge is the time that one
kind of event cost, and belongs to a cause of overhead.

A *progress* is an array with a number for each edge of the periods: the share of an item that lies
before that edge.
"""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from ..core.stacks import effective_share
from ..core.statistics import Estimate
from . import cause_list, tables
from .advice.context import AdviceContext
from .advice.ranking import rank
from .cause_list import TimedCharge
from .observations.samples import Samples
from .priced import PricedRecording
from .result import Advice, Call, Cause, Counts, Hotspot, OcallKind, Slice
from .runtimes.aligned_timeline import AlignedTimeline
from .slowdown import Slowdown
from .timeline.progress import Progress, divide_count

if TYPE_CHECKING:
    from .runtimes.aligned_timeline import Amounts

# From this share on, a period has all of a charge as far as a percentage can say.
_ALL_OF_IT = 0.995


class DividedRun:
    """A priced run that is cut at the given edges. Each period lies between two neighbours."""

    def __init__(
        self,
        priced: PricedRecording,
        *,
        whole: Slowdown,
        timeline: AlignedTimeline,
        edges_s: Sequence[float],
    ) -> None:
        self.priced = priced
        self.whole = whole
        self.edges_s = list(edges_s)
        self.progress = Progress(timeline, edges_s, load_only=priced.model.span.in_load)
        stacks = priced.observations.stacks
        self.stack_progress = {
            **self.progress.of_stacks("time", stacks.time),
            **self.progress.of_stacks("calls", stacks.calls),
            **self.progress.of_stacks("traps", stacks.traps),
        }
        self.charges = [
            (timed, self.progress.of_charge(timed.charge, self.stack_progress))
            for timed in cause_list.timed_charges(priced.budget)
        ]

    @cached_property
    def stack_counts(self) -> dict[Samples, list[int]]:
        """The samples of each stack in each period."""
        return {
            row: divide_count(row.count, progress) for row, progress in self.stack_progress.items()
        }

    @cached_property
    def cause_seconds(self) -> dict[str, Amounts]:
        """The seconds in each period of each cause that is listed for the whole run."""
        divided = {}
        for cause in self.whole.causes:
            charged_s = 0.0
            by_period = np.zeros(len(self.edges_s) - 1)
            for timed, progress in self.charges:
                if timed.charge.account.cause == cause.id:
                    charged_s += timed.wall.value
                    by_period += timed.wall.value * np.diff(progress)
            divided[cause.id] = by_period * (cause.seconds / charged_s)
        return divided

    @cached_property
    def explained_s(self) -> Amounts:
        """The seconds of all those causes together, in each period."""
        return sum(self.cause_seconds.values(), np.zeros(len(self.edges_s) - 1))

    @cached_property
    def ocalls_by_kind(self) -> dict[str, list[int]]:
        return {
            kind: divide_count(count, self.progress.of_call("ocall", kind))
            for kind, count in self.priced.observations.tally.by_kind.items()
        }

    def periods(self, walls_s: Sequence[float]) -> list[Period]:
        """Return the periods. `walls_s` has the part of the time under SGX that each one takes."""
        return [Period(self, index=index, wall_s=wall_s) for index, wall_s in enumerate(walls_s)]


class Period:
    """The sections of an explanation for one period of a divided run."""

    def __init__(self, run: DividedRun, *, index: int, wall_s: float) -> None:
        self._run = run
        self._index = index
        self._priced = run.priced
        self.wall_s = wall_s

    def _share(self, progress: Amounts) -> float:
        return float(progress[self._index + 1] - progress[self._index])

    def _count(self, count: int | None, progress: Amounts) -> int | None:
        if count is None:
            return None
        return divide_count(count, progress)[self._index]

    @cached_property
    def _rows(self) -> dict[Samples, Samples]:
        """This period's part of each stack that has samples in it, by the whole run's stack."""
        return {
            row: _part_of_stack(row, counts[self._index])
            for row, counts in self._run.stack_counts.items()
            if counts[self._index] > 0
        }

    def _rows_among(self, rows: Sequence[Samples]) -> list[Samples]:
        return [self._rows[row] for row in rows if row in self._rows]

    @cached_property
    def _charges(self) -> list[TimedCharge]:
        """This period's part of each charge."""
        parts = []
        for timed, progress in self._run.charges:
            share = self._share(progress)
            if share * timed.wall.value <= 0:
                continue
            whole = timed.charge
            rows = [
                (self._rows[row], weight * self._rows[row].count / row.count)
                for row, weight in whole.rows
                if row in self._rows
            ]
            charge = dataclasses.replace(
                whole,
                cpu=whole.cpu * share,
                count=None if whole.count is None else whole.count * share,
                rows=rows,
                evidence=_part_of_evidence(whole.evidence, share),
            )
            parts.append(TimedCharge(charge=charge, wall=timed.wall * share, threads=timed.threads))
        return parts

    @cached_property
    def causes(self) -> list[Cause]:
        """This period's part of each cause that is listed for the whole run."""
        charges = cause_list.group_by_cause(self._charges)
        causes = []
        for cause in self._run.whole.causes:
            seconds = float(self._run.cause_seconds[cause.id][self._index])
            if seconds > 0 and cause.id in charges:
                highest_s = min(cause.high_s, self._longest_cause_s)
                causes.append(
                    cause_list.describe(
                        charges[cause.id],
                        seconds=seconds,
                        highest_s=highest_s,
                        name_every_part=True,
                    )
                )
        return cause_list.largest_first(causes)

    @property
    def _longest_cause_s(self) -> float:
        # A forecast's time grows with its causes, so it does not bound them.
        return np.inf if self._priced.model.is_forecast else self.wall_s

    def _further_causes(self) -> list[Cause]:
        """Return the causes that are negligible in the whole run, but not in this period."""
        if self._priced.model.is_forecast:
            return []
        listed = {cause.id for cause in self._run.whole.causes}
        smallest_s = cause_list.smallest_listed_s(
            self._charges, wall=Estimate.exact(self.wall_s), overhead=None, is_forecast=False
        )
        room_s = self.wall_s - cause_list.total_of(self.causes).value
        causes = []
        for cause_id, charges in cause_list.group_by_cause(self._charges).items():
            seconds = min(cause_list.sum_of_walls(charges).value, room_s)
            if cause_id not in listed and cause_list.is_worth_listing(
                charges,
                seconds=seconds,
                smallest_s=smallest_s,
                parallelism=self._priced.budget.parallelism,
            ):
                room_s -= seconds
                causes.append(
                    cause_list.describe(
                        charges, seconds=seconds, highest_s=self.wall_s, name_every_part=True
                    )
                )
        return causes

    def slowdown(self) -> Slowdown:
        """Return the times of this period, with the causes that matter only in it too."""
        whole = self._run.whole
        causes = cause_list.largest_first([*self.causes, *self._further_causes()])
        overhead = self._overhead(causes)
        without_sgx = None
        if overhead:
            without_sgx = (Estimate.exact(self.wall_s) - overhead).clipped()
        is_simulated = self._priced.model.is_forecast and not whole.baseline
        return Slowdown(
            wall=Estimate.exact(self.wall_s),
            baseline=None if is_simulated else without_sgx,
            baseline_is_measured=False,
            direct=without_sgx if is_simulated else None,
            overhead=overhead,
            overhead_has_interval=True,
            causes=causes,
        )

    def _overhead(self, causes: list[Cause]) -> Estimate | None:
        explained = cause_list.total_of(causes)
        if self._priced.model.is_forecast:
            return explained
        unexplained_s = self._run.whole.unexplained_s
        if unexplained_s is None:
            return None
        # Nothing says when the unexplained overhead arose. It is taken to follow the CPU time, and
        # the range allows for none of it and for all of it.
        likely_s = float(self._run.explained_s[self._index])
        if unexplained_s >= 0:
            likely_s += unexplained_s * self._share(self._run.progress.of_cpu_time)
            likely_s = max(likely_s, explained.value)
        elif likely_s:
            # The causes exceed the overhead, so each period falls short in proportion to its own.
            likely_s += unexplained_s * likely_s / float(self._run.explained_s.sum())
        lowest_s = explained.low + min(unexplained_s, 0)
        highest_s = explained.high + max(unexplained_s, 0)
        return Estimate.spanning(likely_s, lowest_s, highest_s).clipped(high=self.wall_s)

    @cached_property
    def _ocalls_by_kind(self) -> dict[str, int]:
        return {
            kind: counts[self._index]
            for kind, counts in self._run.ocalls_by_kind.items()
            if counts[self._index]
        }

    def ocalls_by_kind(self) -> list[OcallKind]:
        return tables.ocalls_by_kind(self._ocalls_by_kind)

    def counts(self) -> Counts:
        whole = self._priced.model.counts()
        progress = self._run.progress
        ocalls = None
        if whole.ocalls is not None:
            of_unknown_kind = whole.ocalls - sum(self._priced.observations.tally.by_kind.values())
            ocalls = sum(self._ocalls_by_kind.values())
            ocalls += divide_count(of_unknown_kind, progress.of_ocalls)[self._index]
        return Counts(
            ocalls=ocalls,
            aex=self._count(whole.aex, progress.of_counters(["aex"])),
            traps=self._count(whole.traps, progress.of_counters(["traps"])),
            processes=None,
            ecalls=self._count(whole.ecalls, progress.of_ecalls),
            switchless=self._count(whole.switchless, progress.of_switchless_calls),
            fallbacks=self._count(whole.fallbacks, progress.of_switchless_calls),
            lower_bound=whole.lower_bound,
        )

    def _share_of_call(self, kind: str, name: str) -> float:
        return self._share(self._run.progress.of_call(kind, name))

    def calls(self) -> list[Call]:
        """Return the calls that were made. Their times and callers are known only for the run."""
        calls = []
        for call in self._priced.model.calls():
            progress = self._run.progress.of_call(call.kind, call.name)
            if count := self._count(call.count, progress):
                calls.append(
                    Call(
                        kind=call.kind,
                        name=call.name,
                        count=count,
                        self_s=None,
                        p50_s=None,
                        p99_s=None,
                        culprits=[],
                        switchless=self._count(call.switchless, progress) or 0,
                    )
                )
        return sorted(calls, key=lambda call: -call.count)

    def _hotspot_samples(self) -> Counter[tuple[str, str]]:
        samples: Counter[tuple[str, str]] = Counter()
        profile = self._priced.model.span.profile("time")
        for row in self._priced.observations.stacks.time:
            counts = self._run.stack_counts.get(row)
            if profile and counts and counts[self._index]:
                samples[tables.hotspot_of(profile, row.stack)] += counts[self._index]
        return samples

    def hotspots(self) -> list[Hotspot]:
        profile = self._priced.model.span.profile("time")
        return tables.rank_hotspots(self._hotspot_samples(), profile) if profile else []

    def advice(self, causes: list[Cause]) -> list[Advice]:
        """Return the advice on these causes of the period, with what it saves in the period."""
        whole = self._priced.observations
        stacks = dataclasses.replace(
            whole.stacks,
            time=self._rows_among(whole.stacks.time),
            calls=self._rows_among(whole.stacks.calls),
            traps=self._rows_among(whole.stacks.traps),
        )
        tally = dataclasses.replace(whole.tally, by_kind=self._ocalls_by_kind)
        charges = [timed.charge for timed in self._charges]
        context = AdviceContext(
            observations=dataclasses.replace(whole, stacks=stacks, tally=tally),
            budget=dataclasses.replace(self._priced.budget, charges=charges),
            causes={cause.id: cause for cause in causes},
        )
        # Advice that has neither a saving nor a function is a suspicion about the whole program.
        pieces = [
            piece
            for piece in self._priced.model.advise_on_period(context, self._share_of_call)
            if piece.cause in context.causes and (piece.saving_s is not None or piece.function)
        ]
        return rank(pieces, context, self.wall_s)

    def as_slice(self) -> Slice:
        samples = self._hotspot_samples()
        stacks = (row.stack for row in self._priced.observations.stacks.time)
        return Slice(
            start_s=self._run.edges_s[self._index],
            end_s=self._run.edges_s[self._index + 1],
            wall_s=self.wall_s,
            causes={
                cause_id: float(seconds[self._index])
                for cause_id, seconds in self._run.cause_seconds.items()
            },
            ocalls_by_kind=self._ocalls_by_kind,
            hotspot_samples=dict(samples),
            effective_stacks=samples.total() * effective_share(stacks),
        )


def _part_of_stack(row: Samples, count: int) -> Samples:
    """Return a copy of a stack's row that has only so many of its samples."""
    share = count / row.count
    stack = row.stack
    part = copy.copy(row)
    part.count = count
    part.stack = replace(
        stack,
        samples=count,
        request_bytes=round(stack.request_bytes * share),
        host_s=stack.host_s * share,
        support=stack.support.part(share) if stack.support else None,
    )
    return part


def _part_of_evidence(evidence: str, share: float) -> str:
    """The evidence gives the whole run's figures, so a period says which share of them it has."""
    if not evidence or share >= _ALL_OF_IT:
        return evidence
    if share < 1 - _ALL_OF_IT:
        return f"under 1% of the run's {evidence}"
    return f"{share:.0%} of the run's {evidence}"
