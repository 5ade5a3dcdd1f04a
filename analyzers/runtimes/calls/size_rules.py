"""Gives advice on the heap, the stacks and the TCSs of an enclave, from what a run used of them.

A TCS (thread control structure) is the slot that one thread needs to run in the enclave, and each
has its own stack. All this memory is built each time the enclave is created, so what is never used
only makes the start slower. In a piece of advice, `set` has the enclave's settings to
change, and `price` is what the user gives up by that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from ....core.probed import CountedEnclave
from ....core.units import KIB, MIB, counted, format_size, power_of_two_above
from ...advice.context import AdviceContext
from ...advice.ranking import saves_enough
from ...causes import startup
from ...result import Advice
from .enclaves import by_settings, describe_failure, merged
from .terms import RuntimeTerms

# An advised size is at least this many times the peak, since the next input may be larger.
_HEADROOM = 1.5
# A heap or a stack of which this share was used is nearly full.
NEARLY_FULL_SHARE = 0.9
# A stack must also have room for the handler of an exception, which saves all of the CPU's
# registers there. With AMX those take 11 KiB.
_EXCEPTION_BYTES = 16 * KIB
# Unless it was measured how deep the stacks get, halving them is a risk. It is then advised only if
# they take this share of all enclave memory.
_MIN_SHARE_OF_STACKS = 0.25
PRICE_OF_ANY_CHANGE = "MRENCLAVE changes, so what is sealed to it cannot be read."
_PRICE_OF_GROWING = f"the enclave takes longer to create. {PRICE_OF_ANY_CHANGE}"

# This returns the seconds that are saved if an enclave is smaller by a number of bytes.
_Saving = Callable[[int], float]


def advise(
    context: AdviceContext, enclaves: Sequence[CountedEnclave], terms: RuntimeTerms
) -> Iterator[Advice]:
    """Advises more room for an enclave that ran short of it, and less where that is safe.

    Enclaves with the same sizes may share their settings file, so they shrink only together. If an
    ECALL to one of them failed, or the run was stopped, their peaks say too little.
    """
    wall_s = context.observations.wall.value if context.observations.wall else None
    built_bytes = context.observations.enclave.size_bytes
    for group in by_settings(enclaves):
        for enclave in group:
            yield from _larger_heap(enclave, terms)
            yield from _larger_stacks(enclave, terms)
            yield from _more_slots_if_refused(context, enclave, terms)
        has_failed = any(each.out_of_tcs or each.failed_ecalls for each in group)
        if not built_bytes or has_failed or context.observations.program.unfinished:
            continue
        together = merged(group)
        for advice in _shrink(context, together, terms, built_bytes=built_bytes):
            # A user who has asked about memory wants the size, even if it saves little time.
            if together.stack_peaks and not saves_enough(advice, context, wall_s):
                advice = replace(advice, saving_s=None)
            yield advice


def _more_slots_if_refused(
    context: AdviceContext, enclave: CountedEnclave, terms: RuntimeTerms
) -> Iterator[Advice]:
    if enclave.out_of_tcs:
        needed = max(context.observations.program.threads or 0, (enclave.slots or 0) + 1)
        reason = describe_failure(enclave, error=terms.out_of_tcs_error, count=enclave.out_of_tcs)
        yield more_slots(needed, terms, reason=reason)


def more_slots(needed: int, terms: RuntimeTerms, *, reason: str) -> Advice:
    """Returns the advice to give an enclave this many TCSs."""
    return Advice(
        id="more_tcs",
        cause=startup.ID,
        text=f"Add TCSs: {reason}.",
        set={terms.tcs_key: needed},
        price="each has a stack, and lets the host run one more thread inside at a time.",
        error=True,
        file=terms.settings_file,
    )


def _deepest_stack_bytes(enclave: CountedEnclave) -> int:
    return max((peak.bytes for peak in enclave.stack_peaks if peak), default=0)


def _larger_heap(enclave: CountedEnclave, terms: RuntimeTerms) -> Iterator[Advice]:
    """Advises more room for a heap that was nearly full, or that had none for an ECALL."""
    # Simulation has no EDMM, without which the heap stays at its first size.
    heap_bytes = enclave.heap_bytes
    if enclave.uses_edmm or not (enclave.simulated or enclave.events):
        heap_bytes = enclave.most_heap_bytes or heap_bytes
    if not heap_bytes:
        return
    peak_bytes = enclave.peak_heap_bytes or 0
    failed_calls = enclave.failed_ecalls.get(terms.out_of_memory_code, 0)
    if failed_calls:
        error = terms.error_names[terms.out_of_memory_code]
        reason = f"its {format_size(heap_bytes)} ran out, and ECALLs failed with {error}. "
        reason += "How much they need is unknown, so record again afterwards."
        peak_bytes = heap_bytes
    elif peak_bytes >= NEARLY_FULL_SHARE * heap_bytes:
        reason = f"{format_size(peak_bytes)} of its {format_size(heap_bytes)} was in use, "
        reason += "and malloc fails beyond that."
    else:
        return
    enough_bytes = power_of_two_above(round(_HEADROOM * peak_bytes))
    most_bytes = enclave.most_heap_bytes or heap_bytes
    settings: dict[str, str | int] = {}
    if enough_bytes > most_bytes:
        settings |= terms.heap.of(enough_bytes)
    if terms.initial_heap and heap_bytes < most_bytes:
        settings |= terms.initial_heap.of(enough_bytes)
    yield Advice(
        id="larger_heap",
        cause=startup.ID,
        text=f"Enlarge the heap of {enclave.name}: {reason}",
        set=settings,
        price=_PRICE_OF_GROWING,
        error=failed_calls > 0,
        file=terms.settings_file,
    )


def _larger_stacks(enclave: CountedEnclave, terms: RuntimeTerms) -> Iterator[Advice]:
    """Advises more room for stacks of which one was nearly full."""
    deepest_bytes = _deepest_stack_bytes(enclave)
    if enclave.stack_bytes and deepest_bytes >= NEARLY_FULL_SHARE * enclave.stack_bytes:
        yield Advice(
            id="larger_stack",
            cause=startup.ID,
            text=f"Enlarge the stacks of {enclave.name}: a thread used "
            f"{format_size(deepest_bytes)} of its {format_size(enclave.stack_bytes)}, and an "
            "overflow ends the enclave.",
            set=terms.stack.of(enough_stack_bytes(deepest_bytes)),
            price=_PRICE_OF_GROWING,
            file=terms.settings_file,
        )


def enough_heap_bytes(peak_bytes: int) -> int:
    return power_of_two_above(max(round(_HEADROOM * peak_bytes), MIB))


def enough_stack_bytes(deepest_bytes: int) -> int:
    return power_of_two_above(round(_HEADROOM * deepest_bytes) + _EXCEPTION_BYTES)


def _smaller_heap(
    enclave: CountedEnclave, terms: RuntimeTerms, size_bytes: int
) -> dict[str, str | int]:
    """Returns the settings for a heap of this size, which none of its other sizes may exceed."""
    settings = terms.heap.of(size_bytes)
    if terms.initial_heap and enclave.uses_edmm:
        settings |= terms.initial_heap.of(size_bytes)
    if terms.least_heap and (enclave.least_heap_bytes or 0) > size_bytes:
        settings |= terms.least_heap.of(size_bytes)
    return settings


def _shrink(
    context: AdviceContext, enclave: CountedEnclave, terms: RuntimeTerms, *, built_bytes: int
) -> Iterator[Advice]:
    """Advises a smaller heap, fewer TCSs or smaller stacks.

    `built_bytes` is the size of all the enclaves that the run created, taken together.
    """

    def saving_s(freed_bytes: int) -> float:
        return context.seconds(startup.BUILDING) * freed_bytes * enclave.created / built_bytes

    yield from _shrink_heap(enclave, terms, saving_s)
    yield from _fewer_slots(context, enclave, terms, saving_s)
    yield from _shrink_stacks(context, enclave, terms, saving_s, built_bytes=built_bytes)


def _shrink_heap(
    enclave: CountedEnclave, terms: RuntimeTerms, saving_s: _Saving
) -> Iterator[Advice]:
    heap_bytes = enclave.heap_bytes
    peak_bytes = enclave.peak_heap_bytes
    enough_bytes = enough_heap_bytes(peak_bytes or 0)
    if heap_bytes and peak_bytes is not None and enough_bytes < heap_bytes:
        used = f"at most {format_size(peak_bytes)}" if peak_bytes else "none"
        yield Advice(
            id="heap_size",
            cause=startup.ID,
            text=f"Shrink the heap of {enclave.name}: {used} of its "
            f"{format_size(heap_bytes)} was in use.",
            set=_smaller_heap(enclave, terms, enough_bytes),
            saving_s=saving_s(heap_bytes - enough_bytes),
            price=f"a larger input may not fit. {PRICE_OF_ANY_CHANGE}",
            file=terms.settings_file,
        )


def _fewer_slots(
    context: AdviceContext, enclave: CountedEnclave, terms: RuntimeTerms, saving_s: _Saving
) -> Iterator[Advice]:
    slots = enclave.slots or 0
    stack_bytes = enclave.stack_bytes or 0
    threads = context.observations.program.threads or 0
    # With EDMM, the runtime keeps one for itself, and removes those beyond its pool.
    if 0 < threads < slots and not enclave.uses_edmm:
        yield Advice(
            id="fewer_tcs",
            cause=startup.ID,
            text=f"Give {enclave.name} fewer TCSs: there are {slots}, each with a stack of "
            f"{format_size(stack_bytes)}, and {counted(threads, 'thread')} made ECALLs.",
            set={terms.tcs_key: threads},
            saving_s=saving_s((slots - threads) * stack_bytes),
            price=f"more threads than that are refused. {PRICE_OF_ANY_CHANGE}",
            file=terms.settings_file,
        )


def _shrink_stacks(
    context: AdviceContext,
    enclave: CountedEnclave,
    terms: RuntimeTerms,
    saving_s: _Saving,
    *,
    built_bytes: int,
) -> Iterator[Advice]:
    stack_bytes = enclave.stack_bytes or 0
    stacks_kept = min(enclave.slots or 0, context.observations.program.threads or 0)
    used_stacks_bytes = stacks_kept * stack_bytes
    price = f"a stack that overflows ends the enclave. {PRICE_OF_ANY_CHANGE}"
    if enclave.stack_peaks:
        deepest_bytes = _deepest_stack_bytes(enclave)
        enough_bytes = enough_stack_bytes(deepest_bytes)
        is_known = all(peak and peak.is_exact for peak in enclave.stack_peaks)
        if is_known and enough_bytes < stack_bytes:
            yield Advice(
                id="stack_size",
                cause=startup.ID,
                text=f"Shrink the stacks of {enclave.name}: no thread used more than "
                f"{format_size(deepest_bytes)} of its {format_size(stack_bytes)}.",
                set=terms.stack.of(enough_bytes),
                saving_s=saving_s(stacks_kept * (stack_bytes - enough_bytes)),
                price=price,
                file=terms.settings_file,
            )
        return
    are_stacks_large = used_stacks_bytes * enclave.created >= _MIN_SHARE_OF_STACKS * built_bytes
    if are_stacks_large and context.is_large(saving_s(used_stacks_bytes)):
        yield Advice(
            id="stack_size",
            cause=startup.ID,
            text=f"If its deepest call allows, halve the stacks of {enclave.name}: they take "
            f"{format_size(used_stacks_bytes)}. `sgxprof record --memory` shows how deep they get.",
            set=terms.stack.of(stack_bytes // 2),
            saving_s=saving_s(used_stacks_bytes // 2),
            price=price,
            file=terms.settings_file,
        )
