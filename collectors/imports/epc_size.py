"""Reads the size of the EPC, the machine's protected memory, from the kernel's log or from a tool.

The tools are Fortanix's `sgx-detect` and Open Enclave's `oesgx`.
"""

import re

from ...core.facts import Machine
from ...core.units import GIB, MIB, PAGE_BYTES
from ..running import numbers

# Linux logs the last address of each section, and the old driver the first after each "bank".
_SECTION = re.compile(r"\bEPC (?:section|bank) 0x([0-9a-f]{1,16})-0x([0-9a-f]{1,16})\b")
_SIZE = re.compile(r"(\d{1,9}[.,]\d) ?([MG])iB")
_BYTES_BY_UNIT = {"M": MIB, "G": GIB}
# A machine with two kinds of protection has a size for each.
_DETECTED = re.compile(rf"Total EPC size:(?:[^\d\n]{{0,60}}{_SIZE.pattern}){{1,3}}")
_SGX2 = re.compile(r"(?:([\u2714\u2713])|[\u2718\u2717])\ufe0f? +SGX2\b")
_OESGX = re.compile(r"EPC size on the platform: (\d{1,20})\b")

# These match only fixed words and numbers, so a recording may keep what they match.
SAFE_TEXT = (_SECTION.pattern, rf"Total EPC size: {_SIZE.pattern}", _OESGX.pattern)


def _set_size(machine: Machine, size_bytes: int) -> bool:
    machine.epc_bytes = machine.epc_bytes or size_bytes or None
    return size_bytes > 0


def read_kernel_log(text: str, machine: Machine) -> bool:
    """Adds up the sections in `dmesg` or a journal, and says whether there were any."""
    ranges = {(int(start, 16), int(end, 16)) for start, end in _SECTION.findall(text)}
    size_bytes = 0
    counted_up_to = 0
    # A journal lists the same memory again at each boot.
    for start, last in sorted(ranges):
        end = (last + 1) // PAGE_BYTES * PAGE_BYTES
        size_bytes += max(end - max(start, counted_up_to), 0)
        counted_up_to = max(counted_up_to, end)
    return _set_size(machine, size_bytes)


def read_sgx_detect(text: str, machine: Machine) -> bool:
    """Sets the EPC's size and the level of SGX, and says whether the text had the tool's output."""
    detected = _DETECTED.search(text)
    if not detected:
        return False
    if sgx2 := _SGX2.search(text):
        machine.sgx_level = 2 if sgx2[1] else 1
    sizes = (
        numbers.decimal(number) * _BYTES_BY_UNIT[unit]
        for number, unit in _SIZE.findall(detected[0])
    )
    # Old versions print 0.0MiB for a kind of EPC that they do not know.
    _set_size(machine, round(sum(sizes)))
    return True


def read_oesgx(text: str, machine: Machine) -> bool:
    """Sets the EPC's size, and says whether the text had the tool's output."""
    size = _OESGX.search(text)
    return size is not None and _set_size(machine, int(size[1]))
