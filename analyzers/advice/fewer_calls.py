"""Gives advice on making fewer OCALLs and system calls, function by function.

An OCALL is a call from the enclave to the host. A system call goes to the library OS (the LibOS) in
the enclave, which may or may not make OCALLs to serve it. A row (`Samples`) is one distinct call
stack with the number of times it was sampled. This module decides which functions get advice of
their own, and `ocall_remedies` words the advice for each kind of OCALL.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from ...core.probed import INHERITED_SOCKET
from ..causes import emulation, libos, transitions
from ..observations import gil
from ..observations.samples import Samples
from ..observations.uses import Weighted
from ..result import Advice
from . import ocall_remedies
from .context import AdviceContext, Selector, total_seconds
from .ocall_remedies import count_by_kind, location_of_rows

# A function with this share of all OCALLs always gets advice of its own. Advice on less would be
# dropped as too small, so such a function's calls are pooled with the rest.
_MIN_SHARE_FOR_OWN_ADVICE = 0.05
# The exception is a function that needs several changes, whose savings add up.
_MIN_SHARE_FOR_COMBINED_ADVICE = 0.001
# Combined advice names a change only if it makes up this share of the function's saving.
_MIN_SHARE_OF_SAVING = 0.1
# These are read, write, open, close, fstat, lseek, ioctl, pread, pwrite, readv, writev, fcntl,
# epoll_ctl, openat, newfstatat and statx, by their numbers on x86-64.
_FILE_SYSCALLS = frozenset({0, 1, 2, 3, 5, 8, 16, 17, 18, 19, 20, 72, 233, 257, 262, 332})
# These accounts hold what a system call costs inside the enclave, apart from its OCALLs.
_SYSCALL_ACCOUNTS = (emulation.SYSCALL, libos.OTHER, libos.LOCKS, libos.POINTER_CHECKS)


def ocalls(context: AdviceContext) -> Iterator[Advice]:
    """Yields advice for each function that makes many OCALLs, and then for all the others."""
    rows = context.rows(transitions.OCALLS)
    seconds = context.seconds(transitions.OCALLS)
    counts = count_by_kind(rows) if rows else _counts_without_stacks(context)
    if not seconds or not counts.total():
        return
    each_s = seconds / counts.total()

    rows_by_function: dict[str, list[Samples]] = defaultdict(list)
    for row in rows:
        # The function in which a thread happens to wait for Python's GIL can do nothing about it.
        if gil.is_passing(row):
            continue
        frame = None if _is_client_traffic(context, row) else row.changeable
        rows_by_function[frame.function if frame else ""].append(row)
    pooled_rows = rows_by_function.pop("", [])
    file_work_by_function = _work_for_file_calls(context)
    for function, function_rows in rows_by_function.items():
        own_advice = _advice_for_function(
            context,
            rows=function_rows,
            all_ocalls=counts.total(),
            each_s=each_s,
            file_work_s=total_seconds(file_work_by_function.get(function, ())),
        )
        if own_advice is None:
            pooled_rows += function_rows
        else:
            yield from (replace(advice, function=function) for advice in own_advice)

    if context.languages:
        # The user cannot change the calls that a language's runtime makes for itself.
        pooled_rows = [
            row for row in pooled_rows if row.changeable or _is_client_traffic(context, row)
        ]
    pooled_counts = count_by_kind(pooled_rows) if rows else _without_forks(context, counts)
    yield from ocall_remedies.advise(context, counts=pooled_counts, rows=pooled_rows, each_s=each_s)


def _counts_without_stacks(context: AdviceContext) -> Counter[str]:
    """Counts all OCALLs by kind, but for the clock's and a debug build's, which have other rules."""
    tally = context.observations.tally
    excluded_kinds = {"gettime", *tally.debug_kinds}
    return Counter(
        {kind: count for kind, count in tally.by_kind.items() if kind not in excluded_kinds}
    )


def _without_forks(context: AdviceContext, counts: Counter[str]) -> Counter[str]:
    """Leaves out the reads and writes that may have copied a parent's memory to its child.

    Gramine sends that memory over a socket that the child inherits, and the program cannot batch
    those calls. Only stacks tell them from the program's own use of inherited sockets and pipes.
    """
    if not context.observations.program.children:
        return counts
    files = context.observations.files
    inherited = sum(use.ocalls for use in files if use.path == INHERITED_SOCKET)
    return counts - Counter(read=inherited, write=inherited)


def _is_client_traffic(context: AdviceContext, row: Samples) -> bool:
    """Says whether these are a server's sends or receives, whose number its clients decide."""
    return context.observations.program.in_load and row.ocall in ("send", "recv")


def _advice_for_function(
    context: AdviceContext,
    *,
    rows: list[Samples],
    all_ocalls: int,
    each_s: float,
    file_work_s: float,
) -> list[Advice] | None:
    """Returns the advice on one function's OCALLs, or None if they are to be pooled with the rest.

    `each_s` is the cost of one OCALL. `file_work_s` is the time that the function's calls on files
    also take inside the enclave, which is saved together with their OCALLs.
    """
    counts = count_by_kind(rows)
    share = counts.total() / all_ocalls
    min_share = _MIN_SHARE_FOR_COMBINED_ADVICE if len(counts) > 1 else _MIN_SHARE_FOR_OWN_ADVICE
    if share < min_share or not (location := location_of_rows(rows)):
        return None
    if any(map(_is_file_call, rows)):
        each_s += file_work_s / counts.total()
    changes = list(ocall_remedies.advise(context, counts=counts, rows=rows, each_s=each_s))
    if combined := _combine(changes, location):
        return [combined]
    return changes if share >= _MIN_SHARE_FOR_OWN_ADVICE else None


def _combine(changes: list[Advice], location: str) -> Advice | None:
    """Joins the changes to one function into one piece of advice, as they are made in one go.

    Returns None if one change is nearly all of the saving, or if one is for the clients to make.
    `location` is the words that name the function, which the result has only once.
    """
    changes = sorted(changes, key=lambda change: -(change.saving_s or 0))
    min_saving_s = _MIN_SHARE_OF_SAVING * sum(change.saving_s or 0 for change in changes)
    notable = [change for change in changes if (change.saving_s or 0) >= min_saving_s]
    if len(notable) < 2 or any(change.id in ("pipeline", "keep_alive") for change in notable):
        return None
    largest, *others = notable
    # The first sentence names the place in the code, so the others need not repeat it.
    other_sentences = [change.text.replace(location, "") for change in others]
    return replace(
        largest,
        text=" ".join([largest.text, *other_sentences]),
        saving_s=sum(change.saving_s or 0 for change in notable),
        evidence="; ".join(change.evidence for change in notable),
        ocall_kinds=sorted({kind for change in notable for kind in change.ocall_kinds or ()}),
        price=next((change.price for change in notable if change.price), ""),
    )


def _is_file_call(row: Samples) -> bool:
    return row.stack.syscall in _FILE_SYSCALLS


def _work_for_file_calls(context: AdviceContext) -> dict[str, Weighted]:
    """Returns, for each function that makes OCALLs on files, its calls' time inside the enclave."""
    functions = {
        row.changeable.function
        for row in context.rows(transitions.OCALLS)
        if row.changeable and _is_file_call(row)
    }
    return {
        function: [(row, seconds) for row, seconds in seconds_by_stack if _is_file_call(row)]
        for function, seconds_by_stack in context.seconds_by_function(*_SYSCALL_ACCOUNTS).items()
        if function in functions
    }


def seconds_apart_from_file_calls(
    context: AdviceContext, *selectors: Selector
) -> Iterator[tuple[str, Weighted]]:
    """Yields each function with its seconds by stack, less what the advice on its OCALLs saves."""
    covered_rows = {row for work in _work_for_file_calls(context).values() for row, _ in work}
    for function, seconds_by_stack in context.seconds_by_function(*selectors).items():
        remaining = [
            (row, seconds)
            for row, seconds in seconds_by_stack
            if row not in covered_rows and not gil.is_passing(row)
        ]
        if function and remaining:
            yield function, remaining


def system_calls(context: AdviceContext) -> Iterator[Advice]:
    """Yields advice for each function whose system calls keep the LibOS busy without OCALLs."""
    accounts = (libos.OTHER, libos.LOCKS)
    libos_s = context.seconds(*accounts)
    for function, seconds_by_stack in seconds_apart_from_file_calls(context, *accounts):
        function_s = total_seconds(seconds_by_stack)
        seconds_by_syscall: dict[str, float] = defaultdict(float)
        for row, seconds in seconds_by_stack:
            seconds_by_syscall[row.syscall or "system"] += seconds
        # The advice names a system call only if it takes most of the function's time.
        syscall = max(seconds_by_syscall, key=lambda name: seconds_by_syscall[name])
        if seconds_by_syscall[syscall] <= function_s / 2:
            syscall = "system"
        location = location_of_rows([row for row, _ in seconds_by_stack])
        yield Advice(
            id="fewer_syscalls",
            cause="libos",
            text=f"Make fewer {syscall} calls{location}, or keep their results: Gramine has work "
            "to do for each, inside the enclave.",
            saving_s=function_s,
            evidence=f"{function_s / libos_s:.0%} of the time in the rest of Gramine serves these "
            "calls",
            function=function,
        )
