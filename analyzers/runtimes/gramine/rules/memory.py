"""Advice on the enclave's size and its pages."""

from collections.abc import Iterator

from .....core.units import (
    GIB,
    KIB,
    MIB,
    PAGE_BYTES,
    format_size,
    format_time,
    manifest_size,
    power_of_two_above,
)
from ....causes import (
    crypto,
    edmm,
    first_touch,
    fork,
    malloc_arena,
    memory_encryption,
    startup,
)
from ....observations import evidence
from ....observations.runs import mean_of
from ....observations.tags import Tag
from ....result import Advice
from ..figures import GRAMINE_BYTES, room_for
from .context import GramineAdviceContext

# A thread slot's stacks and SSA frames, which the LibOS does not count.
_SLOT_BYTES = 384 * KIB
_EXINFO_PRICE = (
    "sgx.use_exinfo changes the seal keys, and lets a runtime's fault handler print stacks and "
    "registers"
)
_DOMINATES = 0.75  # of the overhead
_LARGE_ENCLAVE_BYTES = 4 * GIB
_LARGE_BLOCK_BYTES = 32 * MIB  # the most that glibc will take from its heap rather than from mmap


def needed_bytes(case: GramineAdviceContext) -> int | None:
    """The enclave size for the measured peak."""
    peak = case.observations.enclave.peak_bytes
    # A program that was stopped, or that found no room for its arenas, has not shown its need.
    if not peak or case.observations.program.unfinished or case.seconds(malloc_arena.ID):
        return None
    has_aslr = case.manifest.find("loader.insecure__disable_aslr") is not True
    gramines_own = case.manifest.max_threads * _SLOT_BYTES + GRAMINE_BYTES
    return power_of_two_above(room_for(peak, has_aslr=has_aslr) + gramines_own)


def _building_s(case: GramineAdviceContext) -> float:
    return case.seconds(startup.BUILDING, startup.PREHEATING) + case.seconds(fork.BUILDING)


def enclave_size(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, size, needed = case.observations, case.observations.enclave.size_bytes, needed_bytes(case)
    if case.logged("out_of_memory") or case.logged("refused_memory"):
        yield Advice(
            "enclave_size",
            "startup",
            "Give the enclave more memory." if size else "Double sgx.enclave_size until it runs.",
            {"sgx.enclave_size": manifest_size(2 * power_of_two_above(size))} if size else {},
            evidence="it ran out of memory" + (f" in {format_size(size)}" if size else ""),
            price="a larger enclave takes longer to build.",
            error=True,
        )
        return
    if (
        not size
        or not (case.knows() or not evidence.runs_were_watched(case.facts))
        or case.manifest.edmm
    ):
        return
    if needed and needed < size:
        yield Advice(
            "enclave_size",
            "fork" if case.seconds(fork.BUILDING) > case.seconds(startup.BUILDING) else "startup",
            f"Shrink the enclave: at most {format_size(seen.enclave.peak_bytes or 0)} of its "
            f"{format_size(size)} was in use.",
            {"sgx.enclave_size": manifest_size(needed)},
            _building_s(case) * (1 - needed / size),
            evidence=case.because(startup.BUILDING),
            price="a larger input may run out of memory.",
        )
    epc = seen.machine.epc_bytes
    is_large = size >= _LARGE_ENCLAVE_BYTES and not (
        seen.program.in_load and not evidence.runs_were_watched(case.facts)
    )
    if not seen.enclave.peak_bytes and (is_large or (epc and size > epc)):
        beyond = f", and it exceeds the EPC of {format_size(epc)}" if epc and size > epc else ""
        yield Advice(
            "enclave_size",
            "startup",
            f"Check that the program needs {format_size(size)}: all of it is built at each start "
            f"and each fork{beyond}. The stacks pass of `sgxprof record` measures the peak.",
            evidence=case.because(startup.BUILDING),
            price="too small an enclave runs out of memory.",
        )


def edmm_on(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, costs = case.observations, case.observations.costs
    supported = seen.machine.sgx_level == 2 or costs["edmm_page"].basis == "calibrated"
    size = seen.enclave.size_bytes
    if case.manifest.edmm or not (supported and size and seen.enclave.peaks and case.knows()):
        return
    # With EDMM each mapping adds and removes pages, also one that the LibOS makes for a buffer of its
    # own and that samples hardly show. That cost `make advice` seconds in trusted reads and in forks.
    mapping_s = seen.stacks.period_s * sum(
        row.count for row in seen.stacks.time if row.has(Tag.ZEROING) and not row.is_starting
    )
    mapping_s += case.seconds(first_touch.ZEROING, malloc_arena.ID, crypto.ID)
    dominates = case.seconds(startup.BUILDING) > _DOMINATES * case.seconds(*case.causes)
    if not dominates or seen.program.children or mapping_s > _building_s(case) / 4:
        return
    if case.manifest.get("sgx.preheat_enclave", False):
        return
    pages = sum(seen.enclave.peaks) / PAGE_BYTES
    saving_s = _building_s(case) - pages * costs["edmm_page"].seconds.high
    shrinking_s = _building_s(case) * (1 - min(needed_bytes(case) or size, size) / size)
    if saving_s > shrinking_s / 2:
        exinfo = {"sgx.use_exinfo": True} if case.version >= (1, 8) else {}
        yield Advice(
            "edmm_on",
            "startup",
            "Add pages on demand rather than at the start, if the size must stay large.",
            {"sgx.edmm_enable": True, **exinfo},
            min(saving_s, 0.99 * shrinking_s) if shrinking_s else saving_s,
            evidence=case.because(startup.BUILDING),
            price="needs SGX2 and Linux 6.0; mmap gets more expensive"
            + (f"; {_EXINFO_PRICE}." if exinfo else "."),
        )


def edmm_off(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, needed = case.observations, needed_bytes(case)
    if not (seconds := case.seconds(edmm.ID)):
        return
    saving_s = None
    if needed:
        building_s = (
            seen.costs["build_gib"].seconds.value * needed / GIB * (1 + seen.program.children)
        )
        touching_s = seen.costs["first_touch"].seconds.value * sum(seen.enclave.peaks) / PAGE_BYTES
        saving_s = seconds - building_s - touching_s
    yield Advice(
        "edmm_off",
        "edmm",
        f"Turn EDMM off and give the enclave a fixed size: it keeps adding pages{case.where(edmm.ID)}.",
        {"sgx.edmm_enable": False}
        | ({"sgx.enclave_size": manifest_size(needed)} if needed else {}),
        saving_s,
        evidence=case.because(edmm.ID),
        price="the whole enclave is built at each start and fork, and pages lose their permissions.",
    )


def _outweighs_the_work(case: GramineAdviceContext, size_bytes: int) -> str | None:
    """Without samples, what touching each page costs is all there is to go by."""
    seen = case.observations
    touching_s = seen.costs["first_touch"].seconds.value * size_bytes / PAGE_BYTES
    native, left_s = mean_of(seen.runs.native, "wall_s"), touching_s
    if seen.wall:
        left_s = seen.wall.value - case.seconds(startup.BUILDING)
    work_s = native.value if native else max(left_s - touching_s, 0)
    if not (native or seen.wall) or min(touching_s, left_s - work_s) <= work_s:
        return None
    text = f"touching {format_size(size_bytes)} takes about {format_time(touching_s)}"
    return text + (f", and the native run {format_time(work_s)}" if native else "")


def preheating(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, size = case.observations, case.observations.enclave.size_bytes
    if case.manifest.edmm or not size:
        return
    if not case.manifest.get("sgx.preheat_enclave", False):
        fits = size <= (seen.machine.epc_bytes or 0)
        if fits and case.seconds(first_touch.FAULTS):
            yield Advice(
                "preheat_on",
                "first_touch",
                "If latency after start-up is what counts, take the first faults during start-up.",
                {"sgx.preheat_enclave": True},
                case.seconds(first_touch.FAULTS) if seen.program.in_load else None,
                evidence=case.because(first_touch.FAULTS),
                price="the whole run gets no shorter, since unused pages are touched too.",
            )
        return
    epc, seconds = seen.machine.epc_bytes, case.seconds(startup.PREHEATING)
    wasted_s = seconds * (1 - (seen.enclave.peak_bytes or size) / size)
    if wasted_s <= 0 and not case.profiled and (because := _outweighs_the_work(case, size)):
        yield Advice(
            "preheat_off",
            "startup",
            "Stop preheating: touching the whole enclave at each start outweighs the program's work.",
            {"sgx.preheat_enclave": False},
            evidence=because,
            price="each page in use takes one fault later.",
        )
    elif wasted_s > 0 or (epc and size > epc):
        yield Advice(
            "preheat_off",
            "startup",
            "Stop preheating: it touches pages that are never used, or are evicted before they are.",
            {"sgx.preheat_enclave": False},
            wasted_s or None,
            evidence=case.because(startup.PREHEATING) or "the enclave is larger than the EPC",
            price="each page in use takes one fault later.",
        )


def large_allocations(case: GramineAdviceContext) -> Iterator[Advice]:
    """Memory that is zeroed again and again, rather than once."""
    seconds, touches_s = (
        case.seconds(first_touch.ZEROING),
        case.seconds(first_touch.FAULTS),
    )
    rows = case.stacks(first_touch.ZEROING)
    small = (
        rows
        and max(row.mean_request_bytes for row in rows)
        < (case.observations.enclave.peak_bytes or 0) / 4
    )
    # With one large block, the samples could also be faults that cost more than was assumed.
    most_s = sum(charge.cpu.high for charge in case.charges(first_touch.FAULTS))
    beyond_faults = case.facts.trace is not None or seconds + touches_s > most_s
    if seconds > 2 * touches_s and (small or beyond_faults):
        by_malloc = any(
            row.under("sysmalloc") and row.mean_request_bytes < _LARGE_BLOCK_BYTES for row in rows
        )
        yield Advice(
            "reuse_memory",
            "first_touch",
            f"Reuse large blocks{case.where(first_touch.ZEROING)}: Gramine zeroes each mapping in full.",
            {
                f"loader.env.MALLOC_{name}_THRESHOLD_": str(_LARGE_BLOCK_BYTES)
                for name in ("MMAP", "TRIM")
            }
            if by_malloc
            else {},
            seconds,
            evidence=case.because(first_touch.ZEROING),
            price="freed memory stays with the program.",
        )


def numa(case: GramineAdviceContext) -> Iterator[Advice]:
    facts = case.facts
    if not case.seconds(memory_encryption.ID):
        return
    if (facts.machine.numa_nodes or 1) > 1 and not any("numactl" in word for word in facts.command):
        yield Advice(
            "numa",
            "memory_encryption",
            "Pin the enclave to one socket: numactl --cpunodebind=0 --membind=0 gramine-sgx ...",
            evidence=f"{facts.machine.numa_nodes} NUMA nodes, whose link is encrypted too",
            price="only that socket's cores and EPC are used.",
        )
