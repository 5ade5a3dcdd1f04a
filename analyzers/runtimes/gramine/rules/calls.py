"""Gives advice on two things that decide how often a Gramine program leaves its enclave.

Each exit to call the host is an OCALL. First, reading the clock is an OCALL unless the enclave may
use the CPU's time-stamp counter (TSC). Second, in Gramine's "exitless" mode, worker threads on the
host make the calls, so that the enclave need not be left. The `price` of a piece of advice is what
the user gives up by following it.
"""

from collections.abc import Iterator

from .....manifests.manifest import HELPER_THREADS
from ....causes import transitions
from ....result import Advice
from .context import GramineAdviceContext

# In Open Enclave's sample, an exitless call takes 0.88 µs where an OCALL takes 7.3 µs
# (docs/costs.md, source 7).
_SHARE_SAVED_BY_EXITLESS = 1 - 0.88 / 7.3
# These kinds of OCALL leave the enclave even in exitless mode.
_NEVER_EXITLESS = ("futex", "sched_yield", "cpuid", "clone_thread", "exit")
# This is MAX_RPC_THREADS in Gramine's pal_rpc_queue.h.
MAX_EXITLESS_WORKERS = 256
# New hardware is credited with this share of a saving, so that it is ranked just below the change
# to the program that saves the same.
HARDWARE_DISCOUNT = 0.99


def time_queries(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises reading the clock less often, or moving to a machine whose enclaves have a TSC."""
    seconds = context.seconds(transitions.TIME_QUERIES)
    # If OCALLs were not counted, Gramine's complaint in its log is all there is to go by.
    is_suspected = context.logged("no_tsc") and not context.observations.tally.ocalls
    if not seconds and not is_suspected:
        return
    evidence = context.evidence(transitions.TIME_QUERIES) or "Gramine could not set up the TSC"
    if seconds:
        yield Advice(
            id="fewer_time_queries",
            cause="transitions",
            text=f"Read the clock less often{context.location(transitions.TIME_QUERIES)}: without "
            "a usable TSC, each reading is an OCALL.",
            saving_s=seconds,
            evidence=evidence,
            ocall_kinds=["gettime"],
            price="coarser timestamps.",
        )
    advice_id = "newer_cpu"
    text = (
        "Run where enclaves may use the TSC: a CPU since Ice Lake, and in a VM one whose "
        "hypervisor shows the TSC's frequency."
    )
    if context.version < (1, 6):
        advice_id = "newer_gramine"
        text += " From 1.6, Gramine also finds it in KVM and VMware."
    yield Advice(
        id=advice_id,
        cause="transitions",
        text=text,
        saving_s=HARDWARE_DISCOUNT * seconds if seconds else None,
        evidence=evidence,
        ocall_kinds=["gettime"],
    )


def exitless_on(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises exitless mode, if OCALLs cost time and the machine has the cores for its workers."""
    observations = context.observations
    count_by_kind = observations.tally.by_kind
    seconds = context.seconds(transitions.ID)
    if not seconds or not count_by_kind or not context.has_manifest or context.manifest.rpc_threads:
        return
    # Each thread that the enclave can hold needs a worker, and each worker a core of its own.
    workers = context.manifest.max_threads
    program_threads = observations.program.threads or max(workers - HELPER_THREADS, 1)
    cores = observations.machine.cores or 0
    if workers > MAX_EXITLESS_WORKERS or cores < workers + program_threads:
        return
    remaining_exits = sum(count_by_kind.get(kind, 0) for kind in _NEVER_EXITLESS)
    exitless_share = 1 - remaining_exits / sum(count_by_kind.values())
    yield Advice(
        id="exitless_on",
        cause="transitions",
        text="Hand OCALLs to threads outside (exitless). Measure it: it can also double a run.",
        set={"sgx.insecure__rpc_thread_num": workers},
        saving_s=seconds * exitless_share * _SHARE_SAVED_BY_EXITLESS,
        insecure=True,
        evidence=context.evidence(transitions.ID),
        price=f"Gramine calls it unfit for production, and it keeps {workers} more cores busy.",
    )


def exitless_off(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises against exitless mode, if it has too few cores or too few workers."""
    workers = context.manifest.rpc_threads
    if not workers:
        return
    max_threads = context.manifest.max_threads
    cores = context.observations.machine.cores
    threads = context.observations.program.threads or 1
    if cores and workers + threads > cores:
        evidence = (
            f"{workers} spinning workers and {threads} of the program's threads share {cores} cores"
        )
    elif workers < max_threads and context.knows_setting("sgx.max_threads"):
        evidence = (
            f"{workers} workers serve up to {max_threads} threads, and a blocked call holds its "
            "worker"
        )
    else:
        return
    yield Advice(
        id="exitless_off",
        cause="transitions",
        text="Turn exitless off: it needs a worker for each enclave thread and a core for each "
        "worker.",
        set={"sgx.insecure__rpc_thread_num": 0},
        saving_s=context.seconds(transitions.EXITLESS_WAITING) or None,
        evidence=evidence,
        price="each OCALL leaves the enclave again; in return the setting's insecurity goes.",
    )
