"""What a piece of a log, a list of hotspots or a size can say, where there is no more."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ....core.facts import Log, Machine
from ....core.stacks import GRAMINE_OWNERS, Profile
from ....core.units import PAGE_BYTES, counted, format_size
from ...causes import crypto, edmm, emulation, epc_paging, libos, startup, transitions

# By the start of a function's name, in Linux's SGX drivers and in Gramine. The first that fits.
_CAUSES_OF_FUNCTIONS = {
    startup.ID: ("sgx_ioc_enclave_add_page", "sgx_encl_add_page", "sgx_add_page", "__sgx_encl_ext"),
    edmm.ID: ("sgx_encl_eaug", "sgx_enclave_modify_", "sgx_enclave_re", "sgx_edmm_"),
    epc_paging.ID: ("sgx_encl_eldu", "__sgx_encl_eldu", "sgx_eldu", "sgx_reclaim", "sgx_encl_ewb"),
    crypto.ID: ("mbedtls_", "lib_SHA256", "lib_AESGCM"),
    emulation.ID: ("handle_ud", "emulate_rdtsc", "_PalExceptionHandler", "handle_sync_signal"),
    transitions.ID: ("sgx_ocall_", "sgx_ecall", "sgx_entry", "ocall_"),
    libos.ID: ("libos_", "_libos_", "shim_"),
}
_NOTABLE = 0.2  # of the samples


def is_excerpt(log: Log) -> bool:
    """A whole trace has Gramine's first lines, and ends with the program's exit."""
    has_start = log.load_times_s or {"starting", "debug"} & log.messages.keys()
    return bool(log.app_syscalls) and not (has_start and "exit_group" in log.app_syscalls)


def hotspot_signs(profile: Profile) -> dict[str, str]:
    found: dict[str, Counter[str]] = {}
    for stack in profile.stacks:
        frame = profile.frames[stack.frames[-1]]
        fitting = (
            cause
            for cause, starts in _CAUSES_OF_FUNCTIONS.items()
            if frame.function.startswith(starts)
            # The program may have its own copy of Mbed TLS.
            and (cause != crypto.ID or frame.owner in GRAMINE_OWNERS)
        )
        if cause := next(fitting, None):
            found.setdefault(cause, Counter())[frame.function] += stack.samples
    shares = {cause: spots.total() / profile.samples for cause, spots in found.items()}
    return {
        cause: f"{share:.0%} of the profile is in {found[cause].most_common(1)[0][0]}"
        + " and its like" * (len(found[cause]) > 1)
        for cause, share in shares.items()
        if share >= _NOTABLE
    }


def fault_sign(faults: float, epc_bytes: int | None) -> dict[str, str]:
    """Whether they built the enclave, touched it or reloaded it, so many pages cannot all stay."""
    if not epc_bytes or faults * PAGE_BYTES <= 2 * epc_bytes:
        return {}
    covered, epc = format_size(round(faults * PAGE_BYTES)), format_size(epc_bytes)
    return {epc_paging.ID: f"the page faults cover {covered}, and the EPC has {epc}"}


def fit(size_bytes: int, processes: int, machine: Machine) -> Iterator[str]:
    whole = size_bytes * processes
    rooms = {"the EPC": machine.epc_bytes, "the RAM": machine.ram_bytes}
    verdicts = [
        f"{'fits in' if whole <= room else 'exceeds'} {name} ({format_size(room)})"
        for name, room in rooms.items()
        if room
    ]
    subject = f"The enclave of {format_size(size_bytes)}"
    if processes > 1:
        subject = (
            f"If all {counted(processes, 'process', 'processes')} live at once, their enclaves of "
            f"{format_size(size_bytes)} come to {format_size(whole)}, which"
        )
    if machine.ram_bytes and whole > machine.ram_bytes + (machine.epc_bytes or 0):
        then = " Pages that leave the EPC go to the RAM, so Linux will swap or kill the program."
    else:
        then = ""
    if verdicts:
        yield f"{subject} {' and '.join(verdicts)}.{then}"
    else:
        yield f"{subject} may not fit the machine. Import with --epc and --ram to check."
