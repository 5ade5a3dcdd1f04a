"""Draws hints from scraps of evidence about Gramine, where there is too little to size a cause.

The scraps are a piece of a log, a list of hot functions without their callers, a count of page faults,
or the enclave's size. A sign is a sentence that points at a cause of overhead, keyed by the cause's
id. The EPC is the limited part of the RAM that holds enclaves.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ....core.facts import Log, Machine
from ....core.stacks import GRAMINE_OWNERS, Frame, Profile
from ....core.units import PAGE_BYTES, counted, format_size
from ...causes import crypto, edmm, emulation, epc_paging, libos, startup, transitions

# How the names of each cause's functions begin, in Linux's SGX drivers and in Gramine.
_FUNCTION_PREFIXES = {
    startup.ID: ("sgx_ioc_enclave_add_page", "sgx_encl_add_page", "sgx_add_page", "__sgx_encl_ext"),
    edmm.ID: ("sgx_encl_eaug", "sgx_enclave_modify_", "sgx_enclave_re", "sgx_edmm_"),
    epc_paging.ID: ("sgx_encl_eldu", "__sgx_encl_eldu", "sgx_eldu", "sgx_reclaim", "sgx_encl_ewb"),
    crypto.ID: ("mbedtls_", "lib_SHA256", "lib_AESGCM"),
    emulation.ID: ("handle_ud", "emulate_rdtsc", "_PalExceptionHandler", "handle_sync_signal"),
    transitions.ID: ("sgx_ocall_", "sgx_ecall", "sgx_entry", "ocall_"),
    libos.ID: ("libos_", "_libos_", "shim_"),
}
# A cause's functions are mentioned only if they have this share of the samples.
_SMALLEST_NOTABLE_SHARE = 0.2


def is_excerpt(log: Log) -> bool:
    """Tell whether a trace of system calls lacks Gramine's first lines or the program's exit."""
    if not log.app_syscalls:
        return False
    has_start = log.load_times_s or "starting" in log.messages or "debug" in log.messages
    return not (has_start and "exit_group" in log.app_syscalls)


def _cause_of(frame: Frame) -> str | None:
    for cause, prefixes in _FUNCTION_PREFIXES.items():
        if cause == crypto.ID and frame.owner not in GRAMINE_OWNERS:
            # The program may have its own copy of Mbed TLS.
            continue
        if frame.function.startswith(prefixes):
            return cause
    return None


def hotspot_signs(profile: Profile) -> dict[str, str]:
    """Return a sign for each cause whose functions take a notable share of the profile."""
    samples_by_cause: dict[str, Counter[str]] = {}
    for stack in profile.stacks:
        leaf = profile.frames[stack.frames[-1]]
        if cause := _cause_of(leaf):
            samples_by_cause.setdefault(cause, Counter())[leaf.function] += stack.samples
    signs = {}
    for cause, samples_by_function in samples_by_cause.items():
        share = samples_by_function.total() / profile.samples
        if share < _SMALLEST_NOTABLE_SHARE:
            continue
        hottest, _ = samples_by_function.most_common(1)[0]
        signs[cause] = f"{share:.0%} of the profile is in {hottest}"
        if len(samples_by_function) > 1:
            signs[cause] += " and its like"
    return signs


def fault_sign(faults: float, epc_bytes: int | None) -> dict[str, str]:
    """Return a sign of paging if the page faults cover more than twice the EPC.

    A page can fault once when it is built and once when it is touched. Beyond that, not all fit.
    """
    if not epc_bytes or faults * PAGE_BYTES <= 2 * epc_bytes:
        return {}
    covered = format_size(round(faults * PAGE_BYTES))
    epc = format_size(epc_bytes)
    return {epc_paging.ID: f"the page faults cover {covered}, and the EPC has {epc}"}


def fit(size_bytes: int, processes: int, machine: Machine) -> Iterator[str]:
    """Yield a remark on whether the enclaves of all the processes fit into the EPC and the RAM."""
    total_bytes = size_bytes * processes
    subject = f"The enclave of {format_size(size_bytes)}"
    if processes > 1:
        subject = (
            f"If all {counted(processes, 'process', 'processes')} live at once, their enclaves of "
            f"{format_size(size_bytes)} come to {format_size(total_bytes)}, which"
        )
    comparisons = []
    for name, capacity_bytes in (("the EPC", machine.epc_bytes), ("the RAM", machine.ram_bytes)):
        if capacity_bytes:
            verb = "fits in" if total_bytes <= capacity_bytes else "exceeds"
            comparisons.append(f"{verb} {name} ({format_size(capacity_bytes)})")
    if not comparisons:
        yield f"{subject} may not fit the machine. Import with --epc and --ram to check."
        return
    remark = f"{subject} {' and '.join(comparisons)}."
    if machine.ram_bytes and total_bytes > machine.ram_bytes + (machine.epc_bytes or 0):
        remark += " Pages that leave the EPC go to the RAM, so Linux will swap or kill the program."
    yield remark
