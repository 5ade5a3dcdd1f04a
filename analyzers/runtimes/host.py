"""Estimates an enclave's OCALLs from the system calls that the host saw.

An enclave cannot make system calls. It asks the host through an OCALL, which usually makes one. So
a table of system calls, such as strace prints, counts the OCALLs of any runtime, even of one that
sgxprof cannot see into.
"""

import functools
from collections.abc import Mapping
from pathlib import Path

import tomli

from ...core.statistics import ZERO, Estimate, total
from ...core.units import PAGE_BYTES, format_size, power_of_two_above
from ..observations.observed import Tally

# Some OCALLs make no system call (cpuid), and some make several. So a count that is made from the
# host's calls is blurred: it may be off by this share, plus this number of OCALLs.
BLUR = 0.1
BLUR_OCALLS = 300


@functools.cache
def ocall_names(through_libc: bool) -> dict[str, str]:
    """Return the name of the OCALL for each system call that one makes.

    Runtimes other than Gramine call the host `through_libc`, which uses further system calls.
    """
    table = tomli.loads(Path(__file__).with_name("host_calls.toml").read_text(encoding="utf-8"))
    names = dict(table["host"])
    if through_libc:
        names |= {call: call for call in table["other_runtimes"]["host"]}
    return names


def count(syscalls: dict[str, int], through_libc: bool, launch: Mapping[str, Estimate]) -> Tally:
    """Count OCALLs and traps. `launch` has the calls that were made before the enclave ran."""
    names = ocall_names(through_libc)
    by_kind = {
        names[call]: (Estimate.exact(calls) - launch.get(call, ZERO)).clipped()
        for call, calls in syscalls.items()
        if call in names
    }
    ocalls = total(by_kind.values())
    error = BLUR * ocalls.value + BLUR_OCALLS
    return Tally(
        source="host",
        ocalls=(ocalls + Estimate(low=-error, value=0, high=error)).clipped(),
        by_kind={kind: round(calls.value) for kind, calls in by_kind.items()},
        # A trap reaches the host as a signal, whose handler ends with this call.
        traps=syscalls.get("rt_sigreturn", 0),
        processes=1 + round(by_kind.get("create_process", ZERO).value),
    )


def count_for_other_runtime(
    syscalls: dict[str, int], size_bytes: int | None, has_start: bool
) -> Tally:
    """Count the OCALLs of a runtime other than Gramine.

    `size_bytes` is the enclave's size. `has_start` tells whether the calls that built it are included.
    """
    # None of these runtimes forks an enclave, so each vfork is that of a script that starts it.
    launch = {"vfork": Estimate.exact(syscalls.get("vfork", 0))}
    ioctls = syscalls.get("ioctl", 0)
    if has_start:
        launch["ioctl"] = _building_ioctls(ioctls, size_bytes)
    tally = count(syscalls, through_libc=True, launch=launch)
    tally.by_kind = {kind: calls for kind, calls in tally.by_kind.items() if calls}
    if has_start and not size_bytes and ioctls > BLUR_OCALLS:
        tally.warnings.append(
            f"The {ioctls:,} ioctls are taken for those that build an enclave of "
            f"{format_size(ioctls * PAGE_BYTES)}, one for each page. If it is smaller, the rest are "
            "OCALLs, for which the range allows."
        )
    return tally


def _building_ioctls(ioctls: int, size_bytes: int | None) -> Estimate:
    """Return how many ioctls built the enclave. Intel's runtime makes one for each page.

    A configured size leaves the code out, and a mapped one includes pages that were never added.
    What is certain is that the pages fit into the enclave's address range, a power of two.
    """
    if not size_bytes:
        return Estimate(low=0, value=ioctls, high=ioctls)
    most = min(ioctls, power_of_two_above(size_bytes) / PAGE_BYTES)
    fewest = min(ioctls, power_of_two_above(size_bytes) / 2 / PAGE_BYTES)
    return Estimate(low=fewest, value=most, high=most)
