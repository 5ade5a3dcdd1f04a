"""Compares a native program's runs with and without speculative store bypass.

A CPU normally lets a load run ahead of older stores whose addresses are not known yet. An enclave
always runs with that disabled, which is called SSBD. A native process can ask for the same, so the
cost is measured without SGX. Only user time counts: the kernel also slows down in such a process,
but it does not when it serves an enclave.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...core.compare import TimeComparison, compare_times
from ...core.facts import Run
from ...core.statistics import ZERO, Estimate, average
from ..result import Unjudged
from .runs import settled, values
from .samples import Samples

# A difference counts only if all of its interval is above both of these. The share is of the native
# CPU time. They keep out the one interval in forty that lies above zero by chance.
_SMALLEST_SHARE = 0.03
_SMALLEST_S = 0.01
# A cost is ruled out if all of its interval is below either of these.
_NEGLIGIBLE_SHARE = 0.1
_NEGLIGIBLE_S = 0.03


def user_times_s(runs: Sequence[Run]) -> list[float]:
    """Return the CPU time outside the kernel of each run in which it is known."""
    return [
        run.cpu_s - run.system_s
        for run in runs
        if run.cpu_s is not None and run.system_s is not None
    ]


@dataclass(frozen=True, kw_only=True)
class SsbdComparison:
    """The times with store bypass (`before`) against those without it (`after`)."""

    user: TimeComparison
    cpu: TimeComparison
    wall: TimeComparison

    @property
    def _smallest_s(self) -> float:
        return max(_SMALLEST_SHARE * average(self.cpu.before), _SMALLEST_S)

    @property
    def has_interval(self) -> bool:
        return min(len(self.user.before), len(self.user.after)) >= 2

    @property
    def seems_slower(self) -> bool:
        """Whether the means differ by enough to matter, which may still be noise."""
        return min(self.user.difference.value, self.cpu.difference.value) > self._smallest_s

    @cached_property
    def cost(self) -> Estimate | None:
        """The user CPU seconds that SSBD adds, or None unless they are surely more than noise."""
        added = self.user.difference
        if not self.has_interval or added.low <= self._smallest_s:
            return None
        # The kernel divides CPU time into user and system time by its ticks, and so only roughly.
        # Their sum is exact, and must have grown too.
        in_all = self.cpu.difference
        if in_all.low <= self._smallest_s:
            return None
        return added.clipped(high=in_all.high)

    @property
    def is_negligible(self) -> bool:
        """Whether the runs rule out a cost that would matter."""
        if not self.has_interval:
            return not self.seems_slower
        most_s = min(self.user.difference.high, self.cpu.difference.high)
        return most_s < max(_NEGLIGIBLE_SHARE * average(self.cpu.before), _NEGLIGIBLE_S)


def compare(
    native: list[Run], with_ssbd: list[Run], *, sampled_s: tuple[float, float] | None = None
) -> SsbdComparison | None:
    """Compare the two sets of runs, or return None unless each has a run with all its times.

    `sampled_s` has the user time of a profiled run of each kind. A long program is timed only once
    each way, and this second pair then shows how much its times vary.
    """
    # The runs with SSBD can end early, and only the native runs that took turns with them count.
    before, after = settled(native[: len(with_ssbd)]), settled(with_ssbd)
    if not all(user_times_s(runs) and values(runs, "wall_s") for runs in (before, after)):
        return None
    user_before_s, user_after_s = user_times_s(before), user_times_s(after)
    if sampled_s and min(len(user_before_s), len(user_after_s)) < 2:
        user_before_s.append(sampled_s[0])
        user_after_s.append(sampled_s[1])
    return SsbdComparison(
        user=compare_times(before=user_before_s, after=user_after_s),
        cpu=compare_times(before=values(before, "cpu_s"), after=values(after, "cpu_s")),
        wall=compare_times(before=values(before, "wall_s"), after=values(after, "wall_s")),
    )


@dataclass(frozen=True, kw_only=True)
class SsbdEvidence:
    """What a recording shows about the cost of SSBD."""

    comparison: SsbdComparison | None = None
    # Stacks that were taken at timer ticks in a native run with SSBD.
    stacks: Sequence[Samples] = ()
    # What would settle the cost, if the runs neither show one nor rule it out.
    unjudged: Unjudged | None = None
    # Whether all native runs had SSBD, so that its cost is part of the baseline.
    is_in_baseline: bool = False

    @property
    def cost(self) -> Estimate:
        """The user CPU seconds that SSBD was shown to add, which are zero if none were."""
        return (self.comparison.cost if self.comparison else None) or ZERO
