"""Advice on instructions that trap."""

from collections.abc import Iterator

from ....advice.context import place, total
from ....advice.fewer_calls import without_files
from ....budget import culprits
from ....causes import (
    emulation,
)
from ....observations.samples import distinct_frames, is_go_library
from ....result import Advice
from .context import GramineAdviceContext

_LIBGOMP = (
    "Use Gramine's patched libgomp (build it with -Dlibgomp=enabled, and put its runtime folder "
    "first in LD_LIBRARY_PATH), or preload Intel's libiomp5: the stock one makes raw SYSCALLs"
)


def rdtsc(case: GramineAdviceContext) -> Iterator[Advice]:
    if seconds := case.seconds(emulation.RDTSC):
        yield Advice(
            "avoid_rdtsc",
            "emulation",
            f"Run RDTSC less often{case.where(emulation.RDTSC)}: here it traps, makes an "
            "OCALL, and returns microseconds rather than cycles.",
            saving_s=seconds,
            evidence=case.because(emulation.RDTSC),
            price="coarser timestamps.",
        )
        yield Advice(
            "newer_cpu",
            "emulation",
            "Move to a CPU since Ice Lake, which allows RDTSC in enclaves.",
            saving_s=0.99 * seconds,
            evidence=case.because(emulation.RDTSC),
        )


def _in_go(case: GramineAdviceContext) -> Iterator[Advice]:
    """Go makes every system call so, and only the program's own can be avoided."""
    for function, shares in without_files(case, emulation.SYSCALL):
        yield Advice(
            "go_syscalls",
            "emulation",
            f"Make fewer system calls{place(next(iter(culprits.of(shares)), None))}: Go does not "
            "use the C library for them, so each traps.",
            saving_s=total(shares),
            evidence=case.because(emulation.SYSCALL),
            function=function,
        )


def raw_syscalls(case: GramineAdviceContext) -> Iterator[Advice]:
    seconds, culprit = case.seconds(emulation.SYSCALL), case.culprit(emulation.SYSCALL)
    where, because = case.where(emulation.SYSCALL), case.because(emulation.SYSCALL)
    rows = case.stacks(emulation.SYSCALL)
    if seconds and culprit and culprit.module.startswith("libgomp"):
        yield Advice(
            "patched_libgomp",
            "emulation",
            f"{_LIBGOMP}{where}.",
            saving_s=seconds,
            evidence=because,
        )
    elif seconds and any(map(is_go_library, distinct_frames(rows))):
        yield from _in_go(case)
    elif seconds:
        yield Advice(
            "libc_syscalls",
            "emulation",
            f"Call the C library instead of running SYSCALL{where}, and link it dynamically: "
            "Gramine's glibc enters the LibOS without a trap.",
            saving_s=seconds,
            evidence=because,
        )
    elif not case.profiled:
        stock = [
            uri
            for uri in case.manifest.trusted_files
            if "libgomp" in uri and "/gramine/" not in uri
        ]
        uses_it = case.logged("raw_syscall") or case.manifest.env("OMP_NUM_THREADS")
        if stock and uses_it and "omp" not in (case.manifest.env("LD_PRELOAD") or ""):
            yield Advice(
                "patched_libgomp",
                "emulation",
                f"{_LIBGOMP}.",
                evidence=f"the manifest trusts {stock[0]}",
            )
        elif seconds := case.seconds(emulation.UNKNOWN):
            yield Advice(
                "find_traps",
                "emulation",
                f"Find out which function traps: {case.observations.record_command({})}",
                saving_s=seconds,
                evidence=case.because(emulation.ID),
            )
