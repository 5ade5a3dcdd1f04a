"""Gives advice on instructions that are illegal in an enclave, and that Gramine has to emulate.

Such an instruction traps: the CPU leaves the enclave, and Gramine's signal handler does the work,
which takes microseconds. SYSCALL always traps, and RDTSC does on older CPUs. Gramine's own builds
of glibc and libgomp avoid SYSCALL by jumping straight into its library OS (the LibOS).
"""

from collections.abc import Iterator

from ....advice.context import location_of, main_culprit_of, total_seconds
from ....advice.fewer_calls import seconds_apart_from_file_calls
from ....causes import emulation
from ....observations.samples import distinct_frames, is_go_library
from ....result import Advice
from .calls import HARDWARE_DISCOUNT
from .context import GramineAdviceContext

_USE_PATCHED_LIBGOMP = (
    "Use Gramine's patched libgomp (build it with -Dlibgomp=enabled, and put its runtime folder "
    "first in LD_LIBRARY_PATH), or preload Intel's libiomp5: the stock one makes raw SYSCALLs"
)


def rdtsc(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises reading the time-stamp counter less often, or moving to a CPU that allows it."""
    seconds = context.seconds(emulation.RDTSC)
    if not seconds:
        return
    evidence = context.evidence(emulation.RDTSC)
    yield Advice(
        id="avoid_rdtsc",
        cause="emulation",
        text=f"Run RDTSC less often{context.location(emulation.RDTSC)}: here it traps, makes an "
        "OCALL, and returns microseconds rather than cycles.",
        saving_s=seconds,
        evidence=evidence,
        price="coarser timestamps.",
    )
    yield Advice(
        id="newer_cpu",
        cause="emulation",
        text="Move to a CPU since Ice Lake, which allows RDTSC in enclaves.",
        saving_s=HARDWARE_DISCOUNT * seconds,
        evidence=evidence,
    )


def raw_syscalls(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises on SYSCALL instructions, according to whose code runs them."""
    seconds = context.seconds(emulation.SYSCALL)
    if not seconds:
        if not context.has_time_samples:
            yield from _suspected_traps(context)
        return
    culprit = context.main_culprit(emulation.SYSCALL)
    if culprit and culprit.module.startswith("libgomp"):
        yield Advice(
            id="patched_libgomp",
            cause="emulation",
            text=f"{_USE_PATCHED_LIBGOMP}{location_of(culprit)}.",
            saving_s=seconds,
            evidence=context.evidence(emulation.SYSCALL),
        )
    elif any(map(is_go_library, distinct_frames(context.rows(emulation.SYSCALL)))):
        yield from _go_syscalls(context)
    else:
        yield Advice(
            id="libc_syscalls",
            cause="emulation",
            text=f"Call the C library instead of running SYSCALL{location_of(culprit)}, and link "
            "it dynamically: Gramine's glibc enters the LibOS without a trap.",
            saving_s=seconds,
            evidence=context.evidence(emulation.SYSCALL),
        )


def _go_syscalls(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises fewer system calls in each function, since in Go every one of them traps."""
    for function, seconds_by_stack in seconds_apart_from_file_calls(context, emulation.SYSCALL):
        location = location_of(main_culprit_of(seconds_by_stack))
        yield Advice(
            id="go_syscalls",
            cause="emulation",
            text=f"Make fewer system calls{location}: Go does not use the C library for them, so "
            "each traps.",
            saving_s=total_seconds(seconds_by_stack),
            evidence=context.evidence(emulation.SYSCALL),
            function=function,
        )


def _suspected_traps(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises from the manifest, the log and the count of traps, where there are no stacks."""
    manifest = context.manifest
    stock_libgomp_uris = [
        uri for uri in manifest.trusted_files if "libgomp" in uri and "/gramine/" not in uri
    ]
    may_use_openmp = context.logged("raw_syscall") or manifest.env("OMP_NUM_THREADS")
    preloads_other_openmp = "omp" in (manifest.env("LD_PRELOAD") or "")
    if stock_libgomp_uris and may_use_openmp and not preloads_other_openmp:
        yield Advice(
            id="patched_libgomp",
            cause="emulation",
            text=f"{_USE_PATCHED_LIBGOMP}.",
            evidence=f"the manifest trusts {stock_libgomp_uris[0]}",
        )
    elif seconds := context.seconds(emulation.UNKNOWN):
        yield Advice(
            id="find_traps",
            cause="emulation",
            text=f"Find out which function traps: {context.observations.record_command({})}",
            saving_s=seconds,
            evidence=context.evidence(emulation.ID),
        )
