"""Gives advice on what SGX hardware itself makes expensive, whichever runtime is in the enclave.

Each function is a rule, which yields advice only if its cause has cost time.
"""

from collections.abc import Iterator

from ...core.units import format_size
from ..causes import emulation, epc_paging, memory_encryption
from ..result import Advice
from .context import AdviceContext


def working_set(context: AdviceContext) -> Iterator[Advice]:
    """Advises using less memory at once, if pages are swapped out of the EPC.

    The EPC (enclave page cache) is the part of RAM that the CPU keeps for enclaves.
    """
    if seconds := context.seconds(epc_paging.ID):
        epc_bytes = context.observations.machine.epc_bytes
        limit = f"the EPC's {format_size(epc_bytes)}" if epc_bytes else "the EPC"
        yield Advice(
            id="working_set",
            cause="epc_paging",
            text=f"Work in pieces that fit {limit}{context.location(epc_paging.ID)}, or move to a "
            "CPU with a larger EPC (servers since Ice Lake).",
            saving_s=seconds,
            evidence=context.evidence(epc_paging.ID),
        )


def memory_locality(context: AdviceContext) -> Iterator[Advice]:
    """Advises fewer cache misses, if the program's own code is slowed by memory encryption."""
    if seconds := context.seconds(memory_encryption.ID):
        yield Advice(
            id="locality",
            cause="memory_encryption",
            text=f"Make memory access more sequential{context.location(memory_encryption.ID)}: "
            "cache and TLB misses cost more in an enclave. First check that --native does the "
            "same work.",
            saving_s=seconds,
            evidence=context.evidence(memory_encryption.ID),
        )


def cpuid(context: AdviceContext) -> Iterator[Advice]:
    """Advises caching the result of CPUID, which is illegal in an enclave and must be emulated."""
    if seconds := context.seconds(emulation.CPUID):
        yield Advice(
            id="cache_cpuid",
            cause="emulation",
            text=f"Run CPUID once and keep the answer{context.location(emulation.CPUID)}: it "
            "traps each time.",
            saving_s=seconds,
            evidence=context.evidence(emulation.CPUID),
        )
