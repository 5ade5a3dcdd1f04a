"""Splits the page faults inside enclaves into first touches and reloads.

A page faults when it is first touched. It faults again if the kernel has evicted it from the EPC,
the limited memory that holds enclaves, and must reload it. Both look alike, as a minor fault and an
exit from the enclave (AEX), so other evidence has to tell them apart. With EDMM, an enclave's pages
are added while it runs, and a first touch is the adding of a page.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...core.statistics import ZERO, Estimate
from ...core.units import PAGE_BYTES, format_size, format_time
from .faults import excludes_building
from .observed import Observations
from .runs import mean_of

# ksgxd is the kernel thread that evicts pages. Its CPU time is counted in hundredths of a second, so
# two of those are no sign of eviction.
_KSGXD_NOISE_S = 0.02
# Interrupts other than the timer's cause AEXs too, and the host's own faults are known only to within
# a few thousand (faults.HOST_FAULTS). So a remainder below either of these limits means nothing.
_NOISE_PAGES_PER_PROCESS = 4096
_NOISE_SHARE = 0.1
# Every start maps some memory outside the enclave. Fewer mappings than this are not corrected for.
_FEWEST_OUTSIDE_MAPPINGS = 100


@dataclass(frozen=True, kw_only=True)
class Paging:
    """The page faults of a run, by their kind."""

    touches: Estimate
    # None means that the evidence cannot tell whether any page was reloaded.
    reloads: Estimate | None
    # The evidence for the reloads, in words for the user.
    reason: str = ""
    # Whether the kernel counted the reloads. If not, they are faults, of which some may be retries.
    is_counted: bool = False


def judge(observations: Observations) -> Paging | None:
    """Return the first touches and the reloads, or None if the page faults are unknown."""
    faults = _faults_inside(observations)
    if not faults:
        return None
    faults = _without_outside_mappings(observations, faults)
    paging = _split(observations, faults.value)
    # The uncertainty of the total goes to whichever kind was found by subtraction.
    uncertainty = faults - Estimate.exact(faults.value)
    if paging.reloads and paging.reloads.value and not paging.is_counted:
        return replace(paging, reloads=(paging.reloads + uncertainty).clipped())
    return replace(paging, touches=(paging.touches + uncertainty).clipped())


def _faults_inside(observations: Observations) -> Estimate | None:
    """Return the runs' own count of faults if it is reliable, or else what is left of the AEXs."""
    tally = observations.tally
    runs = observations.runs.faulting
    if reliable_runs := [run for run in runs if excludes_building(run)]:
        return observations.faults(reliable_runs)
    if tally.aex is None:
        return observations.faults(runs)
    running = observations.cpu or observations.wall
    ticks = running.value / observations.tick_s if running else 0
    # Only the timer ticks that find a thread inside are among the AEXs.
    return (Estimate.exact(tally.aex - tally.signals) - Estimate(0, ticks, ticks)).clipped()


def _without_outside_mappings(observations: Observations, faults: Estimate) -> Estimate:
    """Leave out the faults on memory that is mapped outside the enclave and touched from inside.

    Gramine maps a page for its locks again and again. Each mapping faults once, or twice if it is
    read before it is written.
    """
    mappings = observations.tally.by_kind.get("mmap_untrusted", 0)
    if mappings < _FEWEST_OUTSIDE_MAPPINGS:
        return faults
    remaining = (faults - Estimate(mappings, mappings, 2 * mappings)).clipped()
    peaks = observations.enclave.peaks
    pages_in_use = sum(peaks) / PAGE_BYTES if peaks else remaining.value
    likely = min(max(pages_in_use, faults.value - 2 * mappings), remaining.value)
    return Estimate(remaining.low, likely, remaining.high)


def _exceeds_noise(surplus: float, *, touches: float, processes: int) -> bool:
    """Tell whether so many faults beyond the first touches are too many to be chance."""
    return surplus > max(_NOISE_PAGES_PER_PROCESS * processes, _NOISE_SHARE * touches)


def _split(observations: Observations, faults: float) -> Paging:
    enclave = observations.enclave
    epc_bytes = observations.machine.epc_bytes
    processes = 1 + observations.program.children

    # Without EDMM a page is first touched once. With it, a page can be added again and again.
    most_touches = faults
    if enclave.size_bytes and not enclave.edmm:
        most_touches = min(faults, enclave.size_bytes / PAGE_BYTES * processes)
    expected_touches = most_touches
    if enclave.peaks and not enclave.preheated:
        expected_touches = min(sum(enclave.peaks) / PAGE_BYTES, most_touches)
    no_reloads = Paging(touches=Estimate.exact(most_touches), reloads=ZERO)

    if counted_reloads := mean_of(observations.runs.all, "reloads"):
        by_count = _split_by_kernel_count(
            observations, counted_reloads, faults=faults, expected_touches=expected_touches
        )
        return by_count or no_reloads
    if enclave.peaks and not _exceeds_noise(
        faults - expected_touches, touches=expected_touches, processes=processes
    ):
        return no_reloads

    # There are faults to spare. They are reloads only if something shows that pages were evicted.
    ksgxd_cpu = mean_of(observations.runs.sgx, "ksgxd_cpu_s")
    if ksgxd_cpu and ksgxd_cpu.value > _KSGXD_NOISE_S:
        reason = f"ksgxd spent {format_time(ksgxd_cpu.value)} evicting pages"
    elif ksgxd_cpu or _fits_into_epc(observations):
        return no_reloads
    elif epc_bytes and enclave.peak_bytes:
        reason = f"{format_size(enclave.peak_bytes)} in use, in an EPC of {format_size(epc_bytes)}"
    elif _exceeds_noise(faults - most_touches, touches=most_touches, processes=processes):
        reason = "more page faults than the enclave has pages"
    else:
        fewest_touches = expected_touches if enclave.peaks else 0
        return Paging(touches=Estimate(fewest_touches, most_touches, most_touches), reloads=None)

    if enclave.peaks:
        touches = Estimate(expected_touches, expected_touches, most_touches)
    else:
        # The touches are anywhere between what fills the EPC and the whole enclave.
        fewest_touches = min((epc_bytes or 0) / PAGE_BYTES, most_touches)
        touches = Estimate(fewest_touches, (fewest_touches + most_touches) / 2, most_touches)
    reloads = (Estimate.exact(faults) - touches).clipped()
    return Paging(touches=touches, reloads=reloads, reason=reason)


def _fits_into_epc(observations: Observations) -> bool:
    """Tell whether the memory in use is known to fit, with a parent and one child alive at a time."""
    enclave = observations.enclave
    epc_bytes = observations.machine.epc_bytes
    used_bytes = enclave.peak_bytes
    if not used_bytes and not enclave.edmm:
        used_bytes = enclave.size_bytes
    if not (epc_bytes and used_bytes):
        return False
    return used_bytes * min(1 + observations.program.children, 2) <= epc_bytes


def _split_by_kernel_count(
    observations: Observations, counted: Estimate, *, faults: float, expected_touches: float
) -> Paging | None:
    """Split the faults by the kernel's count of reloads, or return None if that shows no paging."""
    if not counted.value:
        return None
    enclave = observations.enclave
    epc_bytes = observations.machine.epc_bytes or 0
    processes = 1 + observations.program.children

    # An enclave that exceeds the EPC loses pages while it is built, so the kernel reloads them for
    # their first touch. At most as many as fill the EPC can have stayed.
    was_built_within_epc = enclave.edmm or (enclave.size_bytes or math.inf) * processes <= epc_bytes
    for_first_touches = ZERO
    if not was_built_within_epc:
        fewest = max(expected_touches - epc_bytes / PAGE_BYTES, 0)
        for_first_touches = Estimate(fewest, expected_touches, expected_touches)
    reloads = (counted.clipped(high=faults) - for_first_touches).clipped()
    if not was_built_within_epc and not _exceeds_noise(
        reloads.value, touches=expected_touches, processes=processes
    ):
        return None

    # The other faults are first touches as far as memory was in use, and beyond that they are the
    # driver's retries. Only with EDMM can they all be touches, of pages that were added again.
    other_faults = faults - reloads.value
    touches = min(expected_touches, other_faults)
    return Paging(
        touches=Estimate(touches, touches, other_faults if enclave.edmm else touches),
        reloads=reloads,
        reason="counted by a kernel probe, on the whole machine",
        is_counted=True,
    )
