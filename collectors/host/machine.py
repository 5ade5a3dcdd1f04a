"""Describes the machine that sgxprof runs on: its CPU, kernel and memory, and its support for SGX.

The bits that are read with the CPUID instruction are defined in Intel's Software Developer's Manual.
"""

import os
import re
import time
from pathlib import Path

from ...core.facts import Machine
from .._native import cpuid
from . import cpu_setup

# The SGX device has one of these paths, depending on the driver.
DEVICES = ("/dev/sgx_enclave", "/dev/sgx/enclave", "/dev/isgx")

_NUMA_NODES = Path("/sys/devices/system/node")
# Of the CPU's flags, only these are stored, since some advice depends on them.
_FLAGS = ("avx", "avx512f", "amx_tile", "sha_ni", "hypervisor")
_FEATURES_LEAF = 7
_SGX_LEAF = 0x12
_FIRST_EPC_SUBLEAF = 2
_CLOCK_MONOTONIC_COARSE = 6  # This clock advances once for each of the kernel's timer interrupts.


def kernel_version() -> tuple[int, ...]:
    """Returns the major and the minor version of the running kernel."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def _has_sgx() -> bool:
    _, ebx, _, _ = cpuid(_FEATURES_LEAF, 0)
    return bool(ebx & (1 << 2))


def sgx_level() -> int:
    """Returns 2 for a CPU with SGX2, 1 for one with SGX1 only, and 0 for one without SGX."""
    if not _has_sgx():
        return 0
    eax, _, _, _ = cpuid(_SGX_LEAF, 0)
    if eax & 0b10:
        return 2
    return eax & 0b01


def _epc_bytes_by_cpuid() -> int:
    """Adds up the sections of the EPC, each of which has a subleaf of its own."""
    total = 0
    subleaf = _FIRST_EPC_SUBLEAF
    while True:
        eax, _, ecx, edx = cpuid(_SGX_LEAF, subleaf)
        is_section = eax & 0xF == 1
        if not is_section:
            return total
        total += (ecx & 0xFFFFF000) + ((edx & 0xFFFFF) << 32)
        subleaf += 1


def epc_bytes(nodes: Path = _NUMA_NODES) -> int | None:
    """Returns the size of the EPC, which is the memory for enclaves, or None if there is none."""
    size_files = list(nodes.glob("node*/x86/sgx_total_bytes"))
    if size_files:
        return sum(int(path.read_text()) for path in size_files) or None
    # Older kernels do not have those files.
    if _has_sgx():
        return _epc_bytes_by_cpuid() or None
    return None


def describe(epc_override_bytes: int | None = None) -> Machine:
    """Returns the facts about this machine. The user may override the size of the EPC."""
    first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    cpu = dict(re.findall(r"^(.*?)\s*: (.*)$", first_cpu, re.MULTILINE))
    return Machine(
        cpu=cpu.get("model name"),
        microcode=cpu.get("microcode"),
        kernel=os.uname().release,
        cores=len(os.sched_getaffinity(0)),
        numa_nodes=len(list(_NUMA_NODES.glob("node[0-9]*"))) or None,
        cpu_flags=[flag for flag in _FLAGS if flag in cpu.get("flags", "").split()],
        tick_s=time.clock_getres(_CLOCK_MONOTONIC_COARSE),
        sgx_level=sgx_level(),
        sgx_device=next(filter(os.path.exists, DEVICES), None),
        epc_bytes=epc_override_bytes or epc_bytes(),
        ram_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        cpu_setup=cpu_setup.describe(os.sched_getaffinity(0)),
    )
