"""What a forecast says beside its budget."""

from __future__ import annotations

from collections import defaultdict

from .....core.costs import Costs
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

_NO_SYSCALLS = ("cpuid", "rdtsc", "malloc")


def _unsupported(trace: Trace) -> list[Unsupported]:
    rows: dict[str, list[Samples]] = defaultdict(list)
    frames = Frames(trace.profile, SYMBOLS)
    for call in trace.calls:
        if call.name not in gramine_figures().supported and call.name not in _NO_SYSCALLS:
            rows[call.name].append(Samples(frames, call.stack))
    found = []
    for name, callers in rows.items():
        busiest = max(callers, key=lambda row: row.count)
        by_libc = all(
            row.frames[-1].module.startswith(("libc.so", "ld-")) or row.under("__libc_setup_tls")
            for row in callers
        )
        direct = any(row.under("syscall") for row in callers)
        found.append(
            Unsupported(
                name,
                sum(row.count for row in callers),
                culprits.place(busiest.blamed[0]) if busiest.blamed else None,
                name in gramine_figures().optional and by_libc and not direct,
            )
        )
    return sorted(found, key=lambda one: (one.harmless, -one.calls, one.syscall))


def describe(
    span: Span, costs: Costs, enclave: EnclaveFacts, threads: int | None, split: Split
) -> Forecast:
    recording = span.recording
    trace = recording.trace()
    if trace:
        unsupported = _unsupported(trace)
    else:
        logged = max((run.log.unsupported_syscalls for run in span.runs), key=len, default={})
        unsupported = [
            Unsupported(n, c, None, n in gramine_figures().optional) for n, c in logged.items()
        ]
    working_set_bytes = trace.working_set_bytes if trace else None
    template = recording.facts.template
    return Forecast(
        enclave_bytes=enclave.size_bytes,
        epc_bytes=costs.epc_bytes,
        peak_bytes=enclave.peak_bytes,
        working_set_bytes=working_set_bytes,
        threads=threads,
        unsupported=unsupported,
        template=str(recording.path / template) if recording.path and template else None,
        port=port.judge(costs, working_set_bytes, split),
    )
