"""Assembles what a forecast reports besides times.

That is the memory that the enclave would need, the system calls that Gramine does not support, the
path of a manifest to start from, and whether a hand port to Intel's SDK could be faster.
"""

from __future__ import annotations

from msgspec import UNSET

from .....core.costs import Costs
from ....observations.observed import EnclaveFacts
from ....result import Forecast
from ...span import Span
from ...split import Split
from . import port, temporary, unsupported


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
    obstacles = []
    if trace and not recording.facts.manifest:
        obstacles = temporary.obstacles(temporary.temporary_folders(trace))
    return Forecast(
        enclave_bytes=enclave.size_bytes,
        epc_bytes=costs.epc_bytes,
        peak_bytes=enclave.peak_bytes,
        working_set_bytes=working_set_bytes,
        threads=threads,
        unsupported=unsupported.in_trace(trace) if trace else unsupported.in_logs(span.runs),
        template=template_path,
        port=port.judge(costs, working_set_bytes, split),
        obstacles=obstacles,
        lower_bound=True if recording.facts.runtime == "native" and not trace else UNSET,
    )
