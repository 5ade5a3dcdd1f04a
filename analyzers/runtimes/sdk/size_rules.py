"""Advice on an enclave's heap, stacks and TCSs, from what a run used of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ....core.probed import SdkEnclave
from ....core.units import MIB, counted, format_size, power_of_two_above
from ...advice.context import AdviceContext
from ...causes import startup
from ...result import Advice
from .config_rules import FILE, more_slots

_HEADROOM = 1.5
_MUCH_OF_IT = 0.25  # of the enclave
_NEW_IDENTITY = "MRENCLAVE changes, so what is sealed to it cannot be read."


def _shrinking(case: AdviceContext, enclave: SdkEnclave, whole_bytes: int) -> Iterator[Advice]:
    def saving_s(freed_bytes: int) -> float:
        return case.seconds(startup.BUILDING) * freed_bytes * enclave.created / whole_bytes

    heap, peak = enclave.heap_bytes, enclave.peak_heap_bytes
    enough = max(power_of_two_above(round(_HEADROOM * (peak or 1))), MIB)
    if heap and peak is not None and enough < heap:
        yield Advice(
            "heap_size",
            startup.ID,
            f"Shrink the heap of {enclave.name}: at most {format_size(peak)} of its "
            f"{format_size(heap)} was in use.",
            {"HeapMaxSize": hex(enough)},
            saving_s(heap - enough),
            price=f"a larger input may not fit. {_NEW_IDENTITY}",
            file=FILE,
        )
    slots, stack, threads = (
        enclave.slots or 0,
        enclave.stack_bytes or 0,
        case.observations.program.threads or 0,
    )
    if 0 < threads < slots and not enclave.out_of_tcs:
        yield Advice(
            "fewer_tcs",
            startup.ID,
            f"Give {enclave.name} fewer TCSs: it has {slots}, each with a stack of {format_size(stack)}, "
            f"and {counted(threads, 'thread')} called it.",
            {"TCSNum": threads},
            saving_s((slots - threads) * stack),
            price=f"more threads than that are refused. {_NEW_IDENTITY}",
            file=FILE,
        )
    used = min(slots, threads) * stack
    if used * enclave.created >= _MUCH_OF_IT * whole_bytes and case.is_large(saving_s(used)):
        yield Advice(
            "stack_size",
            startup.ID,
            f"If its deepest call allows, halve the stacks of {enclave.name}: they take {format_size(used)}. "
            "sgx_emmt shows how deep they get.",
            {"StackMaxSize": hex(stack // 2)},
            saving_s(used // 2),
            price=f"a stack that overflows ends the enclave. {_NEW_IDENTITY}",
            file=FILE,
        )


def advise(
    case: AdviceContext, enclaves: list[SdkEnclave], refused: Mapping[str, int]
) -> Iterator[Advice]:
    """`refused` has the ECALLs that found no TCS, by enclave."""
    for enclave in enclaves:
        if count := refused.get(enclave.name):
            needed = max(case.observations.program.threads or 0, (enclave.slots or 0) + 1)
            because = (
                f"{counted(count, 'ECALL')} to {enclave.name} failed with SGX_ERROR_OUT_OF_TCS"
            )
            yield more_slots(needed, because)
        elif whole_bytes := case.observations.enclave.size_bytes:
            yield from _shrinking(case, enclave, whole_bytes)
