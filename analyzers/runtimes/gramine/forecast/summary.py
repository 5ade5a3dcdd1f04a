"""Assembles what a forecast reports besides times.

That is the memory that the enclave would need, the system calls that Gramine does not support, the
path of a manifest to start from, and whether a hand port to Intel's SDK could be faster.
"""

from __future__ import annotations

from collections import defaultdict

from .....core.costs import Costs
from .....core.facts import Run
from .....core.trace import Trace
from ....budget import culprits
from ....observations.observed import EnclaveFacts
from ....observations.samples import Frames, Samples
from ....result import Forecast, Unsupported
from ...span import Span
from ...split import Split
from ..figures import gramine_figures
from ..symbols import SYMBOLS
from . import port

# A trace lists these among its calls, although they are not system calls.
_NOT_SYSCALLS = ("cpuid", "rdtsc", "malloc")


def describe(
    span: Span, *, costs: Costs, enclave: EnclaveFacts, threads: int | None, split: Split
) -> Forecast:
    """Returns the summary for the part of a recording that `span` selects.

    `split` has the user's figures on how a hand port would divide the program.
    """
    recording = span.recording
    trace = recording.trace()
    working_set_bytes = trace.working_set_bytes if trace else None
    template_path = None
    if recording.path and recording.facts.template:
        template_path = str(recording.path / recording.facts.template)
    return Forecast(
        enclave_bytes=enclave.size_bytes,
        epc_bytes=costs.epc_bytes,
        peak_bytes=enclave.peak_bytes,
        working_set_bytes=working_set_bytes,
        threads=threads,
        unsupported=_unsupported_in_trace(trace) if trace else _unsupported_in_logs(span.runs),
        template=template_path,
        port=port.judge(costs, working_set_bytes, split),
    )


def _unsupported_in_logs(runs: list[Run]) -> list[Unsupported]:
    """Returns the unsupported system calls from that run's log in which Gramine names the most."""
    counts = max((run.log.unsupported_syscalls for run in runs), key=len, default={})
    optional = gramine_figures().optional
    return [
        Unsupported(syscall=name, calls=count, caller=None, harmless=name in optional)
        for name, count in counts.items()
    ]


def _unsupported_in_trace(trace: Trace) -> list[Unsupported]:
    """Returns the unsupported system calls of a native run, those that may do harm first."""
    # A row is one distinct call stack with the number of calls that were made from it.
    rows_by_syscall: dict[str, list[Samples]] = defaultdict(list)
    frames = Frames(trace.profile, SYMBOLS)
    for call in trace.calls:
        if call.name not in gramine_figures().supported and call.name not in _NOT_SYSCALLS:
            rows_by_syscall[call.name].append(Samples(frames, call.stack))
    entries = []
    for name, rows in rows_by_syscall.items():
        busiest_row = max(rows, key=lambda row: row.count)
        entries.append(
            Unsupported(
                syscall=name,
                calls=sum(row.count for row in rows),
                caller=culprits.place(busiest_row.blamed[0]) if busiest_row.blamed else None,
                # The C library does without an optional call. The program itself may not.
                harmless=name in gramine_figures().optional and all(map(_is_made_by_libc, rows)),
            )
        )
    return sorted(entries, key=lambda entry: (entry.harmless, -entry.calls, entry.syscall))


def _is_made_by_libc(row: Samples) -> bool:
    """Says whether the C library chose to make a call, and was not told to through syscall()."""
    if row.under("syscall"):
        return False
    # In a static program, only a function's name shows that it is the C library's.
    return row.leaf.module.startswith(("libc.so", "ld-")) or row.under("__libc_setup_tls")
