"""The counts of a running program at one moment, as `ProbeSession.snapshot` returns them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...core.probed import Calls

_COUNTER_NAMES = ("ocalls", "ecalls", "eenters", "aexs", "traps")


@dataclass(frozen=True, kw_only=True)
class LiveCounts:
    """Running totals since a session began. A counter that the session cannot see is None."""

    # These count only the calls that crossed the enclave's boundary, and so no exitless or
    # switchless ones. ECALLs are counted for Intel's SDK alone.
    ocalls: int
    ecalls: int | None = None
    # Gramine's loader counts entries into the enclave, asynchronous exits from it, and the
    # exceptions (traps) among those exits.
    eenters: int | None = None
    aexs: int | None = None
    traps: int | None = None
    # This has every call by its name, such as "pwrite" or "ecall add", with exitless and switchless
    # ones. It is empty without a probe, which alone can tell calls apart.
    calls: Mapping[str, Calls] = field(default_factory=dict)

    def not_below(self, earlier: LiveCounts | None) -> LiveCounts:
        """Return these counts, with any counter that is below its earlier value raised to that."""
        if earlier is None:
            return self
        raised = {}
        for name in _COUNTER_NAMES:
            value = getattr(self, name)
            if value is not None:
                raised[name] = max(value, getattr(earlier, name))
        return replace(self, **raised)


@dataclass(frozen=True, kw_only=True)
class CounterSnapshot:
    """What a session has counted from its start until one moment."""

    elapsed_s: float
    # The total includes the processes that have ended.
    total: LiveCounts
    # This has the processes that are still alive. It is empty for Intel's SDK, whose probe passes
    # its records on from one process to the next, and so cannot say which made a call.
    by_pid: Mapping[int, LiveCounts]
    # This says why the counts are incomplete, if they are.
    problem: str | None
