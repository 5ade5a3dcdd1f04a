"""First touches against reloads. Both are minor faults and AEXs, so neither count proves paging."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...core.statistics import ZERO, Estimate
from ...core.units import PAGE_BYTES, format_size, format_time
from .faults import is_known
from .observed import Observations
from .runs import mean_of

# ksgxd's CPU time is counted in ticks; less than this is no sign of eviction.
_RECLAIMER_NOISE_S = 0.02
# Interrupts other than the timer's cause AEXs too, so a small remainder means nothing.
_NOISE_PAGES, _NOISE_SHARE = 4096, 0.1
_FEW_MAPPINGS = 100  # every start makes some


@dataclass(frozen=True)
class Paging:
    touches: Estimate  # first touches, or with EDMM the pages added
    reloads: Estimate | None  # None where the evidence cannot tell
    reason: str = ""
    # The kernel counted the reloads. Otherwise they are faults, some of which may be retries.
    is_counted: bool = False


def _faults(seen: Observations) -> Estimate | None:
    """Page faults inside enclaves: the timed runs' own, or else what is left of the AEXs."""
    tally, runs = seen.tally, seen.runs.faulting
    if known := list(filter(is_known, runs)):
        return seen.faults(known)
    if tally.aex is None:
        return seen.faults(runs)
    busy = seen.cpu or seen.wall
    ticks = busy.value / seen.tick_s if busy else 0
    # Only the ticks that find a thread inside are among the AEXs.
    return (Estimate.exact(tally.aex - tally.signals) - Estimate(0, ticks, ticks)).clipped()


def _in_enclave_pages(seen: Observations, faults: Estimate) -> Estimate:
    """Memory that is mapped outside faults too, when the enclave touches it. Gramine maps a page for
    its locks again and again, which faults once, or twice if it is read before it is written."""
    maps = seen.tally.by_kind.get("mmap_untrusted", 0)
    if maps < _FEW_MAPPINGS:
        return faults
    left = (faults - Estimate(maps, maps, 2 * maps)).clipped()
    in_use = sum(seen.enclave.peaks) / PAGE_BYTES if seen.enclave.peaks else left.value
    return Estimate(left.low, min(max(in_use, faults.value - 2 * maps), left.value), left.high)


def judge(seen: Observations) -> Paging | None:
    if not (faults := _faults(seen)):
        return None
    faults = _in_enclave_pages(seen, faults)
    found = _split(seen, faults.value)
    doubt = faults - Estimate.exact(faults.value)
    if found.reloads and found.reloads.value and not found.is_counted:
        return replace(found, reloads=(found.reloads + doubt).clipped())
    return replace(found, touches=(found.touches + doubt).clipped())


def _split(seen: Observations, faults: float) -> Paging:
    enclave, size_bytes = seen.enclave, seen.enclave.size_bytes
    processes = 1 + seen.program.children
    # Without EDMM a page is first touched once; with it, pages can be added again and again.
    most = (
        min(faults, size_bytes / PAGE_BYTES * processes)
        if size_bytes and not enclave.edmm
        else faults
    )
    expected = (
        min(sum(enclave.peaks) / PAGE_BYTES, most)
        if enclave.peaks and not enclave.preheated
        else most
    )
    spare = faults - expected

    epc_bytes = seen.machine.epc_bytes
    counted = mean_of(seen.runs.all, "reloads")
    if counted and counted.value:
        # An enclave that exceeds the EPC loses pages as it is built, so that the kernel reloads
        # them for their first touch. At most an EPC's worth can have stayed.
        resident = (epc_bytes or 0) / PAGE_BYTES
        fits = enclave.edmm or (size_bytes or math.inf) * processes <= (epc_bytes or 0)
        first = ZERO if fits else Estimate(max(expected - resident, 0), expected, expected)
        reloads = (counted.clipped(high=faults) - first).clipped()
        if fits or reloads.value > max(_NOISE_PAGES * processes, _NOISE_SHARE * expected):
            # The other faults are first touches as far as memory was in use, and beyond that they
            # are the driver's retries. Only with EDMM can a page be added again and again.
            others = min(most, faults - reloads.value)
            touched = min(expected, others)
            touches = Estimate(touched, touched, others if enclave.edmm else touched)
            reason = "counted by a kernel probe, on the whole machine"
            return Paging(touches, reloads, reason, is_counted=True)

    untroubled = Paging(Estimate.exact(most), ZERO)
    if counted or (
        enclave.peaks and spare <= max(_NOISE_PAGES * processes, _NOISE_SHARE * expected)
    ):
        return untroubled

    reclaimer = mean_of(seen.runs.sgx, "ksgxd_cpu_s")
    in_use = enclave.peak_bytes or (None if enclave.edmm else size_bytes)
    if reclaimer and reclaimer.value > _RECLAIMER_NOISE_S:
        reason = f"ksgxd spent {format_time(reclaimer.value)} evicting pages"
    elif reclaimer or (epc_bytes and in_use and in_use * min(processes, 2) <= epc_bytes):
        return untroubled
    elif epc_bytes and enclave.peak_bytes:
        reason = f"{format_size(enclave.peak_bytes)} in use, in an EPC of {format_size(epc_bytes)}"
    elif faults - most > max(_NOISE_PAGES * processes, _NOISE_SHARE * most):
        reason = "more page faults than the enclave has pages"
    else:
        return Paging(Estimate(0 if not enclave.peaks else expected, most, most), None)

    # Without peak use, the touches are anywhere between what fills the EPC and the whole enclave.
    fewest = expected if enclave.peaks else min((epc_bytes or 0) / PAGE_BYTES, most)
    touches = Estimate(fewest, expected if enclave.peaks else (fewest + most) / 2, most)
    return Paging(touches, (Estimate.exact(faults) - touches).clipped(), reason)
