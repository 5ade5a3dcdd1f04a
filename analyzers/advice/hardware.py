"""Advice on what SGX itself makes expensive, in any runtime."""

from collections.abc import Iterator

from ...core.units import format_size
from ..causes import (
    emulation,
    epc_paging,
    memory_encryption,
)
from ..result import Advice
from .context import AdviceContext


def working_set(case: AdviceContext) -> Iterator[Advice]:
    if seconds := case.seconds(epc_paging.ID):
        epc = case.observations.machine.epc_bytes
        limit = f"the EPC's {format_size(epc)}" if epc else "the EPC"
        yield Advice(
            "working_set",
            "epc_paging",
            f"Work in pieces that fit {limit}{case.where(epc_paging.ID)}, or move to a CPU with a "
            "larger EPC (servers since Ice Lake).",
            saving_s=seconds,
            evidence=case.because(epc_paging.ID),
        )


def slower_code(case: AdviceContext) -> Iterator[Advice]:
    if not (seconds := case.seconds(memory_encryption.ID)):
        return
    yield Advice(
        "locality",
        "memory_encryption",
        f"Make memory access more sequential{case.where(memory_encryption.ID)}: cache and TLB "
        "misses cost more in an enclave. First check that --native does the same work.",
        saving_s=seconds,
        evidence=case.because(memory_encryption.ID),
    )


def cpuid(case: AdviceContext) -> Iterator[Advice]:
    if seconds := case.seconds(emulation.CPUID):
        yield Advice(
            "cache_cpuid",
            "emulation",
            f"Run CPUID once and keep the answer{case.where(emulation.CPUID)}: it traps each time.",
            saving_s=seconds,
            evidence=case.because(emulation.CPUID),
        )
