"""Gives advice on the heap, the stacks and the TCSs of an SDK enclave, from what a run used of them.

A TCS (thread control structure) is the slot that one thread needs to run in the enclave, and each
has its own stack. All this memory is built each time the enclave is created, so what is never used
only makes the start slower. In a piece of advice, `set` has the settings of Enclave.config.xml to
change, and `price` is what the user gives up by that.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ....core.probed import SdkEnclave
from ....core.units import MIB, counted, format_size, power_of_two_above
from ...advice.context import AdviceContext
from ...causes import startup
from ...result import Advice
from .config_rules import FILE, more_slots

# The advised heap is at least this many times the peak, since the next input may be larger.
_HEAP_HEADROOM = 1.5
# How deep the stacks get is not measured, so halving them is a risk. It is advised only if they
# take this share of all enclave memory.
_MIN_SHARE_OF_STACKS = 0.25
_PRICE_OF_ANY_CHANGE = "MRENCLAVE changes, so what is sealed to it cannot be read."


def advise(
    context: AdviceContext, enclaves: list[SdkEnclave], refused: Mapping[str, int]
) -> Iterator[Advice]:
    """Advises more TCSs for an enclave that ran out of them, and less memory for any other.

    `refused` counts, by an enclave's name, the calls into it (ECALLs) that found no free TCS.
    """
    for enclave in enclaves:
        if refused_calls := refused.get(enclave.name):
            needed = max(context.observations.program.threads or 0, (enclave.slots or 0) + 1)
            ecalls = counted(refused_calls, "ECALL")
            reason = f"{ecalls} to {enclave.name} failed with SGX_ERROR_OUT_OF_TCS"
            yield more_slots(needed, reason=reason)
        elif built_bytes := context.observations.enclave.size_bytes:
            yield from _shrink(context, enclave, built_bytes=built_bytes)


def _shrink(context: AdviceContext, enclave: SdkEnclave, *, built_bytes: int) -> Iterator[Advice]:
    """Advises a smaller heap, fewer TCSs or smaller stacks.

    `built_bytes` is the size of all the enclaves that the run created, taken together.
    """

    def saving_s(freed_bytes: int) -> float:
        return context.seconds(startup.BUILDING) * freed_bytes * enclave.created / built_bytes

    heap_bytes = enclave.heap_bytes
    peak_bytes = enclave.peak_heap_bytes
    enough_bytes = max(power_of_two_above(round(_HEAP_HEADROOM * (peak_bytes or 1))), MIB)
    if heap_bytes and peak_bytes is not None and enough_bytes < heap_bytes:
        used = f"at most {format_size(peak_bytes)}" if peak_bytes else "none"
        yield Advice(
            id="heap_size",
            cause=startup.ID,
            text=f"Shrink the heap of {enclave.name}: {used} of its "
            f"{format_size(heap_bytes)} was in use.",
            set={"HeapMaxSize": hex(enough_bytes)},
            saving_s=saving_s(heap_bytes - enough_bytes),
            price=f"a larger input may not fit. {_PRICE_OF_ANY_CHANGE}",
            file=FILE,
        )

    slots = enclave.slots or 0
    stack_bytes = enclave.stack_bytes or 0
    threads = context.observations.program.threads or 0
    if 0 < threads < slots and not enclave.out_of_tcs:
        yield Advice(
            id="fewer_tcs",
            cause=startup.ID,
            text=f"Give {enclave.name} fewer TCSs: it has {slots}, each with a stack of "
            f"{format_size(stack_bytes)}, and {counted(threads, 'thread')} called it.",
            set={"TCSNum": threads},
            saving_s=saving_s((slots - threads) * stack_bytes),
            price=f"more threads than that are refused. {_PRICE_OF_ANY_CHANGE}",
            file=FILE,
        )

    used_stacks_bytes = min(slots, threads) * stack_bytes
    are_stacks_large = used_stacks_bytes * enclave.created >= _MIN_SHARE_OF_STACKS * built_bytes
    if are_stacks_large and context.is_large(saving_s(used_stacks_bytes)):
        yield Advice(
            id="stack_size",
            cause=startup.ID,
            text=f"If its deepest call allows, halve the stacks of {enclave.name}: they take "
            f"{format_size(used_stacks_bytes)}. sgx_emmt shows how deep they get.",
            set={"StackMaxSize": hex(stack_bytes // 2)},
            saving_s=saving_s(used_stacks_bytes // 2),
            price=f"a stack that overflows ends the enclave. {_PRICE_OF_ANY_CHANGE}",
            file=FILE,
        )
