"""Gives advice on the size of a Gramine enclave, and on when its pages are added and touched.

By default the whole enclave is built at each start and each fork, in a time that grows with
sgx.enclave_size. With EDMM, pages are instead added and removed as the program maps them, at a
higher cost for each. The first touch of a page takes a fault, and "preheating" takes all these
faults during start-up. The EPC is the part of RAM that the CPU keeps for enclaves. In a piece of
advice, `set` has the manifest keys to change, and `price` is what the user gives up by that.
"""

from collections.abc import Iterator
from typing import Any

from .....core import machine_checks
from .....core.units import (
    GIB,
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
    teardown,
)
from ....observations import evidence
from ....observations.runs import mean_of
from ....observations.tags import Tag
from ....result import Advice
from ..figures import room_for, uncounted_bytes
from .context import GramineAdviceContext

# At the published costs in docs/costs.md, an enclave of this size takes seconds to build.
_LARGE_ENCLAVE_BYTES = 4 * GIB
# glibc takes larger blocks from mmap, however it is configured (mallopt(3)).
_MAX_MMAP_THRESHOLD_BYTES = 32 * MIB

# EDMM can make a program much slower, so it is advised only with these wide margins. They are
# shares of the run's own times. Building and teardown must be most of the overhead, mapping memory
# must take little time beside it, and EDMM must save a fair part of what a smaller enclave would.
_MIN_BUILDING_SHARE_FOR_EDMM = 0.75
_MAX_MAPPING_TO_BUILDING_FOR_EDMM = 0.25
_MIN_EDMM_TO_SHRINKING_SAVING = 0.5
# EDMM is credited with at most this share of what shrinking saves, so that it is ranked below that.
_MAX_EDMM_TO_SHRINKING_SAVING = 0.99


def _needed_enclave_bytes(context: GramineAdviceContext) -> int | None:
    """Returns the enclave size that the measured peak of memory calls for, if that can be told."""
    peak_bytes = context.observations.enclave.peak_limit_bytes
    # A program that was stopped, or that found no room for its arenas, has not shown its need.
    if not peak_bytes or context.observations.program.unfinished:
        return None
    if context.seconds(malloc_arena.ID):
        return None
    return enclave_bytes_for(context, peak_bytes)


def enclave_bytes_for(context: GramineAdviceContext, peak_bytes: int) -> int:
    """Returns the size of the smallest enclave that always has room for this peak."""
    has_aslr = context.manifest.find("loader.insecure__disable_aslr") is not True
    gramine_bytes = uncounted_bytes(context.manifest.max_threads)
    return power_of_two_above(room_for(peak_bytes, has_aslr=has_aslr) + gramine_bytes)


def _size_dependent_s(context: GramineAdviceContext) -> float:
    """Returns the time that is in proportion to the enclave's size, in all processes."""
    building = (startup.BUILDING, startup.EVICTING, fork.BUILDING, fork.EVICTING)
    return context.seconds(*building, startup.PREHEATING, teardown.ID)


def _evidence_of_size(context: GramineAdviceContext) -> str:
    texts = (context.evidence(startup.BUILDING), context.evidence(teardown.ID))
    return "; ".join(texts) if all(texts) and context.seconds(teardown.ID) else texts[0]


def _is_preheated(context: GramineAdviceContext) -> bool:
    return context.manifest.get("sgx.preheat_enclave", False)


def enclave_size(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises a larger enclave if memory ran out, or else a smaller one if much of it is unused."""
    size_bytes = context.observations.enclave.size_bytes
    if context.logged("out_of_memory") or context.logged("refused_memory"):
        yield _grow_enclave(size_bytes)
        return
    # With EDMM the size costs nothing. Without its manifest, an enclave that sgxprof watched may
    # have had EDMM.
    may_have_edmm = not context.has_manifest and evidence.runs_were_watched(context.facts)
    if not size_bytes or context.manifest.edmm or may_have_edmm:
        return
    if peak_bytes := context.observations.enclave.peak_bytes:
        yield from _shrink_enclave(context, size_bytes=size_bytes, peak_bytes=peak_bytes)
    else:
        yield from _question_large_enclave(context, size_bytes)


def _grow_enclave(size_bytes: int | None) -> Advice:
    if size_bytes:
        text = "Give the enclave more memory."
        changes = {"sgx.enclave_size": manifest_size(2 * power_of_two_above(size_bytes))}
        evidence_text = f"it ran out of memory in {format_size(size_bytes)}"
    else:
        text = "Double sgx.enclave_size until it runs."
        changes = {}
        evidence_text = "it ran out of memory"
    return Advice(
        id="enclave_size",
        cause="startup",
        text=text,
        set=changes,
        evidence=evidence_text,
        price="a larger enclave takes longer to build.",
        error=True,
    )


def _shrink_enclave(
    context: GramineAdviceContext, *, size_bytes: int, peak_bytes: int
) -> Iterator[Advice]:
    """Advises a smaller enclave, of a size that is safe even if the samples have missed a peak.

    `peak_bytes` is the peak that was seen. A fork can hide a higher one, unless memory was recorded.
    Where only that doubt prevents a smaller size, the advice is to measure the peak exactly.
    """
    safe_size_bytes = _needed_enclave_bytes(context)
    if not safe_size_bytes:
        return
    was_memory_recorded = context.memory.peak_bytes is not None
    if was_memory_recorded:
        size_for_seen_peak_bytes = safe_size_bytes
    else:
        size_for_seen_peak_bytes = enclave_bytes_for(context, peak_bytes)
    if size_for_seen_peak_bytes >= size_bytes:
        return

    size = format_size(size_bytes)
    if safe_size_bytes < size_bytes:
        limit_bytes = context.observations.enclave.peak_limit_bytes
        text = f"Shrink the enclave: at most {format_size(limit_bytes)} of its {size} was in use."
        changes = {"sgx.enclave_size": manifest_size(safe_size_bytes)}
        new_size_bytes = safe_size_bytes
    else:
        text = f"Check that the program needs an enclave of {size}."
        changes = {}
        new_size_bytes = size_for_seen_peak_bytes
    if size_for_seen_peak_bytes < safe_size_bytes:
        text += (
            f" Only {format_size(peak_bytes)} was seen in use outside forks, which can hide a "
            "short peak. `sgxprof record --memory` measures it exactly."
        )
    largest = max((startup.BUILDING, fork.BUILDING, teardown.REMOVING), key=context.seconds)
    yield Advice(
        id="enclave_size",
        cause=largest.cause,
        text=text,
        set=changes,
        saving_s=_size_dependent_s(context) * (1 - new_size_bytes / size_bytes),
        evidence=_evidence_of_size(context),
        price="a larger input may run out of memory.",
    )


def _question_large_enclave(context: GramineAdviceContext, size_bytes: int) -> Iterator[Advice]:
    """Asks the user to check the size of a large enclave, whose use of memory was not measured."""
    epc_bytes = context.observations.machine.epc_bytes or 0
    exceeds_epc = 0 < epc_bytes < size_bytes
    # Figures of a server under load that the user supplied are not about its start.
    is_start_irrelevant = context.observations.program.in_load and not evidence.runs_were_watched(
        context.facts
    )
    is_slow_to_build = size_bytes >= _LARGE_ENCLAVE_BYTES and not is_start_irrelevant
    if not (is_slow_to_build or exceeds_epc):
        return
    text = (
        f"Check that the program needs {format_size(size_bytes)}: all of it is built at each start "
        "and each fork"
    )
    if exceeds_epc:
        text += f", and it exceeds the EPC of {format_size(epc_bytes)}"
    yield Advice(
        id="enclave_size",
        cause="startup",
        text=f"{text}. The stacks pass of `sgxprof record` measures the peak.",
        evidence=context.evidence(startup.BUILDING),
        price="too small an enclave runs out of memory.",
    )


def _mapping_s(context: GramineAdviceContext) -> float:
    """Returns the time of the work that maps memory after start-up, which EDMM would slow down."""
    stacks = context.observations.stacks
    zeroing_samples = sum(
        row.count for row in stacks.time if row.has(Tag.ZEROING) and not row.is_starting
    )
    # Hashing and encrypting count too. Gramine maps buffers for them, which samples hardly show.
    charged_s = context.seconds(first_touch.ZEROING, malloc_arena.ID, crypto.ID)
    return stacks.period_s * zeroing_samples + charged_s


def edmm_on(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises EDMM for a program that uses little of a large enclave, and seldom maps memory."""
    observations = context.observations
    page_cost = observations.costs["edmm_page"]
    is_supported = observations.machine.sgx_level == 2 or page_cost.basis == "calibrated"
    size_bytes = observations.enclave.size_bytes
    if not (is_supported and size_bytes and observations.enclave.peaks and context.has_manifest):
        return
    if context.manifest.edmm or _is_preheated(context) or observations.program.children:
        return
    overhead_s = context.seconds(*context.causes)
    if context.seconds(startup.BUILDING, teardown.ID) <= _MIN_BUILDING_SHARE_FOR_EDMM * overhead_s:
        return
    building_s = _size_dependent_s(context)
    if _mapping_s(context) > _MAX_MAPPING_TO_BUILDING_FOR_EDMM * building_s:
        return

    used_pages = sum(observations.enclave.peaks) / PAGE_BYTES
    # The pages that are in use still have to be added, and to be removed at the end.
    removing_s = context.seconds(teardown.ID) * used_pages * PAGE_BYTES / size_bytes
    saving_s = building_s - used_pages * page_cost.seconds.high - removing_s
    shrunk_bytes = min(_needed_enclave_bytes(context) or size_bytes, size_bytes)
    shrinking_saves_s = building_s * (1 - shrunk_bytes / size_bytes)
    if saving_s <= _MIN_EDMM_TO_SHRINKING_SAVING * shrinking_saves_s:
        return
    if shrinking_saves_s:
        saving_s = min(saving_s, _MAX_EDMM_TO_SHRINKING_SAVING * shrinking_saves_s)
    changes = {"sgx.edmm_enable": True}
    price = "needs SGX2 and Linux 6.0; mmap gets more expensive"
    if context.version >= (1, 8):
        changes["sgx.use_exinfo"] = True
        price += (
            "; sgx.use_exinfo changes the seal keys, and lets a runtime's fault handler print "
            "stacks and registers"
        )
    yield Advice(
        id="edmm_on",
        cause="startup",
        text="Add pages on demand rather than at the start, if the size must stay large.",
        set=changes,
        saving_s=saving_s,
        evidence=_evidence_of_size(context),
        price=f"{price}.",
    )


def edmm_off(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises an enclave of fixed size, if adding and removing pages costs time."""
    seconds = context.seconds(edmm.ID)
    if not seconds:
        return
    changes: dict[str, Any] = {"sgx.edmm_enable": False}
    saving_s = None
    if needed_bytes := _needed_enclave_bytes(context):
        changes["sgx.enclave_size"] = manifest_size(needed_bytes)
        observations = context.observations
        enclaves = 1 + observations.program.children
        building_s = observations.costs["build_gib"].seconds.value * needed_bytes / GIB * enclaves
        touching_s = _first_touch_s(context, sum(observations.enclave.peaks))
        saving_s = seconds - building_s - touching_s
    yield Advice(
        id="edmm_off",
        cause="edmm",
        text="Turn EDMM off and give the enclave a fixed size: it keeps adding pages"
        f"{context.location(edmm.ID)}.",
        set=changes,
        saving_s=saving_s,
        evidence=context.evidence(edmm.ID),
        price="the whole enclave is built at each start and fork, and pages lose their "
        "permissions.",
    )


def _first_touch_s(context: GramineAdviceContext, size_bytes: int) -> float:
    """Estimates the time that it takes to touch this much memory for the first time."""
    return context.observations.costs["first_touch"].seconds.value * size_bytes / PAGE_BYTES


def preheat_on(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises preheating, if first touches cost time and the whole enclave fits into the EPC."""
    size_bytes = context.observations.enclave.size_bytes
    if not size_bytes or context.manifest.edmm or _is_preheated(context):
        return
    seconds = context.seconds(first_touch.FAULTS)
    if seconds and size_bytes <= (context.observations.machine.epc_bytes or 0):
        yield Advice(
            id="preheat_on",
            cause="first_touch",
            text="If latency after start-up is what counts, take the first faults during start-up.",
            set={"sgx.preheat_enclave": True},
            # The faults only move to start-up, which is left out only of a server's time.
            saving_s=seconds if context.observations.program.in_load else None,
            evidence=context.evidence(first_touch.FAULTS),
            price="the whole run gets no shorter, since unused pages are touched too.",
        )


def preheat_off(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises against preheating, if it touches pages to no purpose."""
    enclave = context.observations.enclave
    size_bytes = enclave.size_bytes
    if not size_bytes or context.manifest.edmm or not _is_preheated(context):
        return
    unused_share = 1 - (enclave.peak_bytes or size_bytes) / size_bytes
    wasted_s = context.seconds(startup.PREHEATING) * unused_share
    exceeds_epc = 0 < (context.observations.machine.epc_bytes or 0) < size_bytes
    estimate = None
    if wasted_s <= 0 and not context.has_time_samples:
        estimate = _evidence_that_preheating_dominates(context, size_bytes)
    if estimate:
        yield Advice(
            id="preheat_off",
            cause="startup",
            text="Stop preheating: touching the whole enclave at each start outweighs the "
            "program's work.",
            set={"sgx.preheat_enclave": False},
            evidence=estimate,
            price="each page in use takes one fault later.",
        )
    elif wasted_s > 0 or exceeds_epc:
        yield Advice(
            id="preheat_off",
            cause="startup",
            text="Stop preheating: it touches pages that are never used, or are evicted before "
            "they are.",
            set={"sgx.preheat_enclave": False},
            saving_s=wasted_s or None,
            evidence=context.evidence(startup.PREHEATING) or "the enclave is larger than the EPC",
            price="each page in use takes one fault later.",
        )


def _evidence_that_preheating_dominates(
    context: GramineAdviceContext, size_bytes: int
) -> str | None:
    """Estimates from unit costs whether preheating takes longer than the program's own work.

    Returns the figures in words if it does, and None if it does not or no time is known.
    """
    wall = context.observations.wall
    native = mean_of(context.observations.runs.native, "wall_s")
    if not wall and not native:
        return None
    touching_s = _first_touch_s(context, size_bytes)
    after_building_s = wall.value - context.seconds(startup.BUILDING) if wall else touching_s
    work_s = native.value if native else max(after_building_s - touching_s, 0)
    # Preheating cannot have taken longer than the part of the run that the work leaves.
    if min(touching_s, after_building_s - work_s) <= work_s:
        return None
    text = f"touching {format_size(size_bytes)} takes about {format_time(touching_s)}"
    if native:
        text += f", and the native run {format_time(work_s)}"
    return text


def large_allocations(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises reusing memory, if the program maps it, and so has it zeroed, again and again."""
    zeroing_s = context.seconds(first_touch.ZEROING)
    faults_s = context.seconds(first_touch.FAULTS)
    # Memory that is mapped only once is zeroed once for each fault, so zeroing must far outweigh them.
    if zeroing_s <= 2 * faults_s:
        return
    # With one large block, the samples in zeroing could also be faults that cost more than was
    # assumed. Blocks far below the peak rule that out, as does more time than faults could take. A
    # forecast from a trace has no such doubt, since it counts the mappings.
    rows = context.rows(first_touch.ZEROING)
    peak_bytes = context.observations.enclave.peak_bytes or 0
    are_blocks_small = bool(rows) and all(row.mean_request_bytes < peak_bytes / 4 for row in rows)
    max_faults_s = sum(charge.cpu.high for charge in context.charges(first_touch.FAULTS))
    exceeds_faults = zeroing_s + faults_s > max_faults_s
    if not (are_blocks_small or exceeds_faults or context.facts.trace is not None):
        return
    changes = {}
    if any(
        row.under("sysmalloc") and row.mean_request_bytes < _MAX_MMAP_THRESHOLD_BYTES
        for row in rows
    ):
        # These make glibc's malloc keep freed blocks, so that the program need not change.
        changes["loader.env.MALLOC_MMAP_THRESHOLD_"] = str(_MAX_MMAP_THRESHOLD_BYTES)
        changes["loader.env.MALLOC_TRIM_THRESHOLD_"] = str(_MAX_MMAP_THRESHOLD_BYTES)
    yield Advice(
        id="reuse_memory",
        cause="first_touch",
        text=f"Reuse large blocks{context.location(first_touch.ZEROING)}: Gramine zeroes each "
        "mapping in full.",
        set=changes,
        saving_s=zeroing_s,
        evidence=context.evidence(first_touch.ZEROING),
        price="freed memory stays with the program.",
    )


def numa(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises staying on one socket, if memory access is slow on a machine that has several."""
    nodes = machine_checks.spanned_nodes(context.facts.machine, context.facts.command)
    if context.seconds(memory_encryption.ID) and nodes > 1:
        yield Advice(
            id="numa",
            cause="memory_encryption",
            text=f"Pin the enclave to one socket: {machine_checks.PIN_TO_ONE_NODE} gramine-sgx ...",
            evidence=f"{nodes} NUMA nodes, whose link is encrypted too",
            price="only that socket's cores and EPC are used.",
            command=f"{machine_checks.PIN_TO_ONE_NODE} gramine-sgx APP",
        )
