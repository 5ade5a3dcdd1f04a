"""Gives advice on what SGX hardware itself makes expensive, whichever runtime is in the enclave.

Each function is a rule, which yields advice only if its cause has cost time.
"""

from collections.abc import Iterator

from ...core.units import format_size
from ..causes import edmm, emulation, epc_paging, interrupts, memory_encryption, store_bypass
from ..result import Advice
from .context import AdviceContext
from .packaged import packaged_name


def working_set(context: AdviceContext) -> Iterator[Advice]:
    """Advises using less memory at once, if pages are swapped out of the EPC.

    The EPC (enclave page cache) is the part of RAM that the CPU keeps for enclaves.
    """
    if seconds := context.seconds(epc_paging.ID):
        epc_bytes = context.observations.machine.epc_bytes
        limit = f"the EPC's {format_size(epc_bytes)}" if epc_bytes else "the EPC"
        users_part = context.without(lambda row: packaged_name(row) is not None)
        location = ""
        if users_part.seconds(epc_paging.ID) > seconds / 2:
            location = users_part.location(epc_paging.ID)
        yield Advice(
            id="working_set",
            cause="epc_paging",
            text=f"Work in pieces that fit {limit}{location}, or move to a CPU with a larger EPC "
            "(servers since Ice Lake).",
            saving_s=seconds,
            evidence=context.evidence(epc_paging.ID),
        )


def memory_locality(context: AdviceContext) -> Iterator[Advice]:
    """Advises fewer cache misses, if the program's own code is slowed by memory encryption."""
    seconds = context.seconds(memory_encryption.ID)
    if seconds and (doubt := store_bypass.may_explain_slower_code(context.observations)):
        yield Advice(
            id="measure_store_bypass",
            cause="memory_encryption",
            text=f"Find out why the code is slower{context.location(memory_encryption.ID)}: store "
            f"bypass and cache misses need different cures. To settle it: {doubt.command}",
            evidence=context.evidence(memory_encryption.ID),
        )
    elif seconds:
        yield Advice(
            id="locality",
            cause="memory_encryption",
            text=f"Make memory access more sequential{context.location(memory_encryption.ID)}: "
            "cache and TLB misses cost more in an enclave. First check that --native does the "
            "same work.",
            saving_s=seconds,
            evidence=context.evidence(memory_encryption.ID),
        )


def fewer_interrupts(context: AdviceContext) -> Iterator[Advice]:
    """Advises keeping interrupts away, if many come from devices or from other cores (IPIs)."""
    seconds = context.seconds(interrupts.OTHERS)
    # Evicting and removing pages interrupts the enclave's other threads. Those have their own cure.
    if not seconds or context.seconds(epc_paging.ID, edmm.ID) > seconds:
        return
    yield Advice(
        id="fewer_interrupts",
        cause="interrupts",
        text="Keep interrupts off the enclave's cores. See which rows of /proc/interrupts grow. "
        "Move a device's to other cores in /proc/irq/N/smp_affinity_list, and pin the enclave with "
        "taskset. TLB and RES come from the program's own munmaps and wake-ups, and LOC from timers.",
        saving_s=seconds,
        evidence=context.evidence(interrupts.OTHERS),
        price="a core is set aside for the devices, and irqbalance must leave them there.",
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
