"""Advice on OCALLs."""

from collections import Counter
from collections.abc import Iterator

from ...core.units import KIB, format_size
from .. import culprits
from ..result import Advice
from ..samples import Samples
from .case import HELPER_THREADS, Case, place

_BUFFER_BYTES = 64 * KIB
_SMALL_BYTES = 16 * KIB
_MOSTLY = 0.8
_BESIDE_OPEN = ("fstat", "close")
_VERBS = {
    "write": "writes",
    "pwrite": "writes",
    "send": "sends",
    "read": "reads",
    "pread": "reads",
    "recv": "receives",
}
# An exitless call took 0.9 µs where an OCALL took 7.3 µs (docs/costs.md, source 7).
_EXITLESS_SAVES = 1 - 0.88 / 7.3
# These leave the enclave even with exitless on.
_NEVER_EXITLESS = ("futex", "sched_yield", "cpuid", "clone_thread", "exit")
_MOST_RPC_THREADS = 256


def _kinds(case: Case) -> Counter[str]:
    """Of the OCALLs that are the program's own, or without stacks, of all."""
    kinds: Counter[str] = Counter()
    for row in case.stacks("transitions", "ocalls"):
        kinds[row.ocall or "unknown"] += row.count
    return kinds or Counter(case.evidence.tally.by_kind)


def _where(rows: list[Samples]) -> str:
    culprit = next(iter(culprits.among(rows)), None)
    elsewhere = " and elsewhere" if culprit and culprit.share < _MOSTLY else ""
    return (text := place(culprit)) and text + elsewhere


def reopening(case: Case) -> Iterator[Advice]:
    kinds, seconds = _kinds(case), case.seconds("transitions", "ocalls")
    if seconds and kinds["open"]:
        # Sockets are closed too.
        count = kinds["open"] + sum(min(kinds[kind], kinds["open"]) for kind in _BESIDE_OPEN)
        rows = [row for row in case.stacks("transitions", "ocalls") if row.ocall == "open"]
        yield Advice(
            "keep_files_open",
            "transitions",
            f"Open files less often{_where(rows)}: each time takes three OCALLs, and a file that "
            "is missing is looked for again. Scratch files can go on a tmpfs mount, which makes none.",
            saving_s=seconds * count / kinds.total(),
            evidence=f"{count:,} open, fstat and close OCALLs",
        )


def batching(case: Case) -> Iterator[Advice]:
    kinds, seconds = _kinds(case), case.seconds("transitions", "ocalls")
    others = [kind for kind in sorted(kinds) if kind not in ("open", *_BESIDE_OPEN)]
    if not (seconds and others):
        return
    kind = max(others, key=kinds.__getitem__)
    rows = [row for row in case.stacks("transitions", "ocalls") if row.ocall == kind]
    share, where = kinds[kind] / kinds.total(), _where(rows)
    mean_bytes = sum(row.stack.request_bytes for row in rows) / kinds[kind]
    because = f"{kinds[kind]:,} {kind} OCALLs"

    if case.evidence.in_load and kind in ("send", "recv"):
        yield Advice(
            "pipeline",
            "transitions",
            f"Have clients send requests in batches (pipelining): each receive and each send{where} "
            "is an OCALL.",
            saving_s=seconds * (kinds["send"] + kinds["recv"]) / kinds.total(),
            evidence=because,
            price="a request waits for its batch.",
        )
    elif kind in _VERBS and mean_bytes < _SMALL_BYTES:
        size = f": they average {format_size(mean_bytes)}" if mean_bytes else ": each is an OCALL"
        yield Advice(
            "batch_io",
            "transitions",
            f"Batch the {_VERBS[kind]}{where}{size}.",
            saving_s=seconds * share * (1 - mean_bytes / _BUFFER_BYTES),
            evidence=because,
            price="data waits in a buffer, and a crash loses it."
            if _VERBS[kind] in ("writes", "sends")
            else "a buffer.",
        )
    else:
        yield Advice(
            "fewer_calls",
            "transitions",
            f"Make fewer {kind} calls{where}: each is an OCALL.",
            saving_s=seconds * share,
            evidence=because,
        )


def time_queries(case: Case) -> Iterator[Advice]:
    seconds = case.seconds("transitions", "time_queries")
    if not seconds and not (case.evidence.logged("no_tsc") and not case.evidence.tally.ocalls):
        return
    because = case.because("transitions", "time_queries") or "Gramine could not set up the TSC"
    if seconds:
        yield Advice(
            "fewer_time_queries",
            "transitions",
            f"Read the clock less often{case.where('transitions', 'time_queries')}: without a "
            "usable TSC, each reading is an OCALL.",
            saving_s=seconds,
            evidence=because,
            price="coarser timestamps.",
        )
    upgrade = (
        " From 1.6, Gramine also finds it in KVM and VMware."
        if case.evidence.version < (1, 6)
        else ""
    )
    yield Advice(
        "newer_gramine" if upgrade else "newer_cpu",
        "transitions",
        "Run where enclaves may use the TSC: a CPU since Ice Lake, and in a VM one whose "
        f"hypervisor shows the TSC's frequency.{upgrade}",
        saving_s=0.99 * seconds or None,
        evidence=because,
    )


def exitless_on(case: Case) -> Iterator[Advice]:
    evidence, slots = case.evidence, case.manifest.max_threads
    by_kind, seconds = evidence.tally.by_kind, case.seconds("transitions")
    if not (seconds and by_kind and evidence.has_manifest) or case.manifest.rpc_threads:
        return
    # A worker for each enclave thread, and a core for each worker beside the program's own.
    cores = evidence.machine.cores or 0
    if slots > _MOST_RPC_THREADS or cores < slots + (
        evidence.threads or max(slots - HELPER_THREADS, 1)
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
        evidence=case.because("transitions"),
        price=f"Gramine calls it unfit for production, and it keeps {slots} more cores busy.",
    )


def exitless_off(case: Case) -> Iterator[Advice]:
    evidence, workers, slots = case.evidence, case.manifest.rpc_threads, case.manifest.max_threads
    cores, threads = evidence.machine.cores, evidence.threads or 1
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
        case.seconds("transitions", "exitless_waiting") or None,
        evidence=because,
        price="each OCALL leaves the enclave again; in return the setting's insecurity goes.",
    )
