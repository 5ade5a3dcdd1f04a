"""Advice on the clock and on exitless, which change how OCALLs are made."""

from collections.abc import Iterator

from .....manifests.manifest import HELPER_THREADS
from ....causes import (
    transitions,
)
from ....result import Advice
from .context import GramineAdviceContext

# An exitless call took 0.9 µs where an OCALL took 7.3 µs (docs/costs.md, source 7).
_EXITLESS_SAVES = 1 - 0.88 / 7.3
# These leave the enclave even with exitless on.
_NEVER_EXITLESS = ("futex", "sched_yield", "cpuid", "clone_thread", "exit")
_MOST_RPC_THREADS = 256


def time_queries(case: GramineAdviceContext) -> Iterator[Advice]:
    seconds = case.seconds(transitions.TIME_QUERIES)
    if not seconds and not (case.logged("no_tsc") and not case.observations.tally.ocalls):
        return
    because = case.because(transitions.TIME_QUERIES) or "Gramine could not set up the TSC"
    if seconds:
        yield Advice(
            "fewer_time_queries",
            "transitions",
            f"Read the clock less often{case.where(transitions.TIME_QUERIES)}: without a "
            "usable TSC, each reading is an OCALL.",
            saving_s=seconds,
            evidence=because,
            price="coarser timestamps.",
        )
    upgrade = " From 1.6, Gramine also finds it in KVM and VMware." if case.version < (1, 6) else ""
    yield Advice(
        "newer_gramine" if upgrade else "newer_cpu",
        "transitions",
        "Run where enclaves may use the TSC: a CPU since Ice Lake, and in a VM one whose "
        f"hypervisor shows the TSC's frequency.{upgrade}",
        saving_s=0.99 * seconds or None,
        evidence=because,
    )


def exitless_on(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, slots = case.observations, case.manifest.max_threads
    by_kind, seconds = seen.tally.by_kind, case.seconds(transitions.ID)
    if not (seconds and by_kind and case.knows()) or case.manifest.rpc_threads:
        return
    # A worker for each enclave thread, and a core for each worker beside the program's own.
    cores = seen.machine.cores or 0
    if slots > _MOST_RPC_THREADS or cores < slots + (
        seen.program.threads or max(slots - HELPER_THREADS, 1)
    ):
        return
    eligible = 1 - sum(by_kind.get(kind, 0) for kind in _NEVER_EXITLESS) / sum(by_kind.values())
    yield Advice(
        "exitless_on",
        "transitions",
        "Hand OCALLs to threads outside (exitless). Measure it: it can also double a run.",
        {"sgx.insecure__rpc_thread_num": slots},
        seconds * eligible * _EXITLESS_SAVES,
        insecure=True,
        evidence=case.because(transitions.ID),
        price=f"Gramine calls it unfit for production, and it keeps {slots} more cores busy.",
    )


def exitless_off(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, workers, slots = case.observations, case.manifest.rpc_threads, case.manifest.max_threads
    cores, threads = seen.machine.cores, seen.program.threads or 1
    if not workers:
        return
    if cores and workers + threads > cores:
        because = (
            f"{workers} spinning workers and {threads} of the program's threads share {cores} cores"
        )
    elif workers < slots and case.knows("sgx.max_threads"):
        because = (
            f"{workers} workers serve up to {slots} threads, and a blocked call holds its worker"
        )
    else:
        return
    yield Advice(
        "exitless_off",
        "transitions",
        "Turn exitless off: it needs a worker for each enclave thread and a core for each worker.",
        {"sgx.insecure__rpc_thread_num": 0},
        case.seconds(transitions.EXITLESS_WAITING) or None,
        evidence=because,
        price="each OCALL leaves the enclave again; in return the setting's insecurity goes.",
    )
