"""Lists the system calls of a program that Gramine lacks, and says whether it can do without them.

Such a call fails with ENOSYS. figures.toml knows calls that programs shrug off, and calls that they
need. Any other call is listed as neither.
"""

from __future__ import annotations

from collections import defaultdict

from .....core.facts import Run
from .....core.trace import Trace, TracedCall
from ....budget import culprits
from ....observations.samples import Frames, Samples
from ....result import Unsupported
from ..figures import gramine_figures
from ..symbols import SYMBOLS

# A trace lists these among its calls, although they are not system calls.
_NOT_SYSCALLS = ("cpuid", "rdtsc", "malloc")


def in_logs(runs: list[Run]) -> list[Unsupported]:
    """Returns the unsupported system calls from that run's log in which Gramine names the most."""
    counts = max((run.log.unsupported_syscalls for run in runs), key=len, default={})
    harmless = gramine_figures().optional | gramine_figures().shrugged_off
    return [
        Unsupported(syscall=name, calls=count, caller=None, harmless=name in harmless)
        for name, count in counts.items()
    ]


def in_trace(trace: Trace) -> list[Unsupported]:
    """Returns the unsupported system calls of a native run, those that it needs first."""
    calls_by_name: dict[str, list[TracedCall]] = defaultdict(list)
    for call in trace.calls:
        if call.name not in gramine_figures().supported and call.name not in _NOT_SYSCALLS:
            calls_by_name[call.name].append(call)
    frames = Frames(trace.profile, SYMBOLS)
    entries = []
    for name, calls in calls_by_name.items():
        # A row is one distinct call stack with the number of calls that were made from it.
        rows = [Samples(frames, call.stack) for call in calls]
        # A call that failed natively too is one that the program has been seen to do without.
        successful = [row for row, call in zip(rows, calls, strict=True) if not call.failed]
        needing = [row for row in successful if _is_needed(name, row)]
        busiest = max(needing or rows, key=lambda row: row.count)
        entries.append(
            Unsupported(
                syscall=name,
                calls=sum(row.count for row in rows),
                caller=culprits.place(busiest.blamed[0]) if busiest.blamed else None,
                harmless=all(_is_harmless(name, row) for row in successful),
                needed=bool(needing),
            )
        )
    return sorted(
        entries, key=lambda entry: (not entry.needed, entry.harmless, -entry.calls, entry.syscall)
    )


def _is_needed(name: str, row: Samples) -> bool:
    figures = gramine_figures()
    programs = figures.needed_by.get(name, "").split()
    return name in figures.needed or any(frame.module in programs for frame in row.frames)


def _is_harmless(name: str, row: Samples) -> bool:
    figures = gramine_figures()
    # The C library does without an optional call. The program itself may not.
    return name in figures.shrugged_off or (name in figures.optional and _is_made_by_libc(row))


def _is_made_by_libc(row: Samples) -> bool:
    """Says whether the C library chose to make a call, and was not told to through syscall()."""
    if row.under("syscall"):
        return False
    # In a static program, only a function's name shows that it is the C library's.
    return row.leaf.module.startswith(("libc.so", "ld-")) or row.under("__libc_setup_tls")
