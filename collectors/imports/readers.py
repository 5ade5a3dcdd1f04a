"""The list of the tools whose text output `sgxprof import` can read, with a reader for each.

A reader is given text in which its tool's output may be mixed with anything else, or be absent.
It ignores the lines that are not its own. Its `name` is shown to the user.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from ...core.facts import EvidenceKind, Machine, Run
from ...core.stacks import Profile
from ..host import perf_stat, strace, vtune_report
from ..stacks.owners import Modules
from . import epc_size, free_output, occlum_log, perf_report, sgx_available, time_output

# Once the padding between its columns is removed, a line of perf stat's is under half this long.
_LONGEST_PERF_LINE = 512
_PADDING = re.compile(r"\s{3,}")
_QUOTE_OR_SPACE_AT_A_CELL = re.compile(r'"|(?<=[,;]) ')
_OVERLONG_NUMBER = re.compile(r"\d{21}")  # A 64-bit counter has at most 20 digits.


class RunReader(NamedTuple):
    """Its `read` fills in a run from one command's output, and says whether it found figures."""

    name: str
    read: Callable[[str, Run], bool]


class MachineReader(NamedTuple):
    """Its `read` fills in facts about the machine from a file, and says whether it found any."""

    name: str
    read: Callable[[str, Machine], bool]


class ProfileReader(NamedTuple):
    """Its `read` returns the profile in one command's output, or None.

    The second argument of `read` says which libraries belong to the enclave's runtime.
    """

    name: str
    read: Callable[[str, Modules], Profile | None]
    stored_as: str  # The name of the profile in the recording.
    kind: EvidenceKind = "hotspots"


def _read_pasted_perf_stat(text: str, run: Run) -> bool:
    """Cleans a text for the reader of perf stat, which expects only what perf itself wrote."""
    lines = []
    for line in text.splitlines():
        line = _PADDING.sub("  ", line)
        if "{" not in line:
            # This is not JSON, and a spreadsheet may have saved the CSV of `perf stat -x` again.
            line = _QUOTE_OR_SPACE_AT_A_CELL.sub("", line)
        if line and len(line) <= _LONGEST_PERF_LINE and not _OVERLONG_NUMBER.search(line):
            lines.append(line)
    return perf_stat.read("\n".join(lines), run)


# If two readers find the same figure, the earlier one's is used.
READERS: tuple[RunReader | MachineReader | ProfileReader, ...] = (
    RunReader(name="perf stat", read=_read_pasted_perf_stat),
    RunReader(name="time", read=time_output.read),
    RunReader(name="Occlum log", read=occlum_log.read),
    RunReader(name="strace -c", read=strace.read),
    MachineReader(name="is-sgx-available", read=sgx_available.read),
    MachineReader(name="dmesg", read=epc_size.read_kernel_log),
    MachineReader(name="oesgx", read=epc_size.read_oesgx),
    MachineReader(name="sgx-detect", read=epc_size.read_sgx_detect),
    MachineReader(name="free", read=free_output.read),
    ProfileReader(name="perf report", read=perf_report.parse, stored_as="host_profile"),
    ProfileReader(name="VTune report", read=vtune_report.parse, stored_as="vtune"),
)
