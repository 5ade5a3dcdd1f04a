"""Advises on Python's threads: on the pools of web servers, and on the GIL that they contend for.

Only the thread that holds the GIL (global interpreter lock) runs Python code. Each time that the
GIL or a request passes from one thread to another, one sleeps and one is woken, and in an enclave
both are calls to the host (OCALLs). A row (`Samples`) is one distinct call stack with the number of
times it was sampled.

A saving is the overhead of the rows that the change does away with, whatever their cause: the
OCALLs, the runtime's work for them, an encrypted pipe, and each thread's malloc arena.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...core.stacks import STANDARD, Frame
from ...core.units import counted, format_time
from ..causes import crypto, emulation, libos, malloc_arena, transitions
from ..observations import gil
from ..observations.samples import Samples, distinct_frames, is_python_interpreter
from ..observations.tags import Tag
from ..result import Advice
from .context import AdviceContext

# The ids of this module's advice, each of which names the GIL.
ADVICE_IDS = ("async_handlers", "gunicorn_threads", "python_threads")
_CAUSES_OF_THREADS = (transitions.ID, libos.ID, crypto.ID, emulation.ID, malloc_arena.ID)

# A function is given as its package, and its name without a class, which Python 3.10 does not show.
_Function = tuple[str, str]
# These wake asyncio's event loop from another thread, through a pair of sockets.
_WAKING_THE_LOOP = frozenset({(STANDARD, "_write_to_self"), (STANDARD, "_read_from_self")})


@dataclass(frozen=True, kw_only=True)
class _Pool:
    """A pool of threads to which a server hands each request."""

    # The outermost function of a thread of the pool that tells whose it is.
    worker: _Function
    # The function in which the server's main thread hands work over and waits for it.
    handing_over: _Function

    def is_in_worker(self, row: Samples) -> bool:
        return _is_under(row, self.worker)

    def is_serving(self, row: Samples, *, apart_from: str = STANDARD) -> bool:
        """Says whether a thread of the pool is in the work that it was handed.

        Code of the standard library, or of the package `apart_from`, is not that work by itself.
        """
        for frame in row.outwards():
            if _name(frame) == self.worker:
                break
            if frame.language and frame.package not in (STANDARD, apart_from):
                return self.is_in_worker(row)
        return False

    def is_its_own_cost(self, row: Samples) -> bool:
        """Says whether the row is there only because the work is done in the pool."""
        return (
            _is_any_threads_cost(row)
            or _is_under(row, self.handing_over)
            or (self.is_in_worker(row) and not self.is_serving(row))
        )


# The source of these is anyio 3.6 and 4, _backends/_asyncio.py.
_ANYIO = _Pool(
    worker=("anyio", "run"),
    handing_over=("anyio", "run_sync_in_worker_thread"),
)
# FastAPI uses that pool from these, for a plain `def` (fastapi/routing.py, dependencies/utils.py).
# Files are sent through the same pool, and no `async def` changes that.
_FASTAPI_CALLS = frozenset(
    ("fastapi", name)
    for name in ("run_endpoint_function", "serialize_response", "solve_dependencies")
)
# The source of these is gunicorn 20 to 23, workers/gthread.py, which uses concurrent.futures.
_GUNICORN = _Pool(
    worker=(STANDARD, "_worker"),
    handing_over=("gunicorn", "enqueue_req"),
)


def _name(frame: Frame) -> _Function:
    return frame.package, frame.function.rpartition(".")[2]


def _is_under(row: Samples, *functions: _Function) -> bool:
    return any(frame.language and _name(frame) in functions for frame in row.outwards())


def _is_any_threads_cost(row: Samples) -> bool:
    """Says whether the row is there only because the program has several threads."""
    return gil.is_passing(row) or row.has(Tag.ARENA_CREATING | Tag.THREADS)


def _overhead(context: AdviceContext, is_removed: Callable[[Samples], bool]) -> dict[str, float]:
    """Returns the seconds of the rows that a change removes, by their causes."""
    seconds_by_cause = {
        cause: sum(seconds for row, seconds in context.seconds_by_stack(cause) if is_removed(row))
        for cause in _CAUSES_OF_THREADS
    }
    return {cause: seconds for cause, seconds in seconds_by_cause.items() if seconds > 0}


def _parallel_s(context: AdviceContext, is_work: Callable[[Samples], bool]) -> float:
    """Returns the seconds of work that needs no GIL, which one thread alone could not overlap.

    That is the time for which the work's OCALLs block, and its time in compiled libraries.
    """
    stacks = context.observations.stacks
    blocked_s = sum(
        row.stack.host_s
        for row in stacks.calls
        if is_work(row) and not row.is_starting and not _is_any_threads_cost(row)
    )
    compiled_samples = sum(row.count for row in stacks.time if is_work(row) and _is_compiled(row))
    return blocked_s + compiled_samples * stacks.period_s


def _is_compiled(row: Samples) -> bool:
    """Says whether the running code is an extension's, which may have let go of the GIL."""
    leaf = row.leaf
    return not (
        row.in_runtime
        or leaf.language
        or is_python_interpreter(leaf.module)
        or leaf.module.startswith("libc.so")
    )


def _advice(
    advice_id: str, *, overhead: dict[str, float], parallel_s: float, text: str, price: str
) -> Iterator[Advice]:
    """Yields the advice, unless the threads gain more by overlapping work than they cost."""
    saving_s = sum(overhead.values()) - parallel_s
    if saving_s <= 0:
        return
    causes = sorted(overhead, key=lambda cause: -overhead[cause])
    parts = [f"{format_time(overhead[cause])} of {cause}" for cause in causes]
    yield Advice(
        id=advice_id,
        cause=causes[0],
        text=text,
        saving_s=saving_s,
        evidence=f"the threads cost {', '.join(parts)}, and overlap {format_time(parallel_s)} of "
        "work that needs no GIL",
        price=price,
    )


def _async_handlers(context: AdviceContext) -> Iterator[Advice]:
    """Advises `async def`, for the share of anyio's pool that FastAPI's plain functions use."""
    stacks = context.observations.stacks
    handing_over = [row for row in stacks.calls if _is_under(row, _ANYIO.handing_over)]
    by_fastapi = sum(row.count for row in handing_over if _is_under(row, *_FASTAPI_CALLS))
    if not by_fastapi:
        return
    share = by_fastapi / sum(row.count for row in handing_over)

    def is_removed(row: Samples) -> bool:
        return _ANYIO.is_its_own_cost(row) or _is_under(row, *_WAKING_THE_LOOP)

    overhead = _overhead(context, is_removed)
    yield from _advice(
        "async_handlers",
        overhead={cause: share * seconds for cause, seconds in overhead.items()},
        parallel_s=_parallel_s(context, _ANYIO.is_serving),
        text="Declare your FastAPI handlers and dependencies `async def`: a plain `def` is handed "
        "to anyio's thread pool, whose threads take turns at Python's GIL, and each turn takes "
        "OCALLs.",
        price="a handler that blocks then holds up all requests.",
    )


def _one_gunicorn_thread(context: AdviceContext) -> Iterator[Advice]:
    """Advises gunicorn's default worker, which has no pool."""

    def is_work(row: Samples) -> bool:
        return _GUNICORN.is_serving(row, apart_from="gunicorn")

    yield from _advice(
        "gunicorn_threads",
        overhead=_overhead(context, _GUNICORN.is_its_own_cost),
        parallel_s=_parallel_s(context, is_work),
        text="Start gunicorn with `--threads 1 --worker-class sync`: the threads of its pool take "
        "turns at Python's GIL, and each turn takes OCALLs.",
        price="a request that blocks holds up the worker, and connections are not kept alive.",
    )


def _fewer_threads(context: AdviceContext) -> Iterator[Advice]:
    """Advises one thread for Python code, in a program whose threads are of no known server."""
    stacks = context.observations.stacks
    passing = [row for row in stacks.calls if gil.is_passing(row)]
    if not passing:
        return
    is_pool = any(_is_under(row, (STANDARD, "_worker")) for row in passing)
    remedy = "Give the ThreadPoolExecutor `max_workers=1`" if is_pool else "Use one Python thread"
    threads = context.observations.program.threads
    who = counted(threads, "thread") if threads else "the threads"

    def is_work(row: Samples) -> bool:
        # To wait for another thread, which is a futex call, is no work.
        return _is_under(row, (STANDARD, "_bootstrap")) and row.stack.syscall != gil.FUTEX_SYSCALL

    # One thread may stay, and its arena with it. Other advice deals with arenas.
    yield from _advice(
        "python_threads",
        overhead=_overhead(context, gil.is_passing),
        parallel_s=_parallel_s(context, is_work),
        text=f"{remedy}: {who} take turns at Python's GIL, and each turn takes OCALLs.",
        price="work that blocks is no longer overlapped.",
    )


def pools(context: AdviceContext) -> Iterator[Advice]:
    """Yields the one piece of advice that fits the program's threads, if they do not pay."""
    if "python" not in context.languages:
        return
    functions = set(map(_name, distinct_frames(context.observations.stacks.calls)))
    if _ANYIO.handing_over in functions:
        yield from _async_handlers(context)
    elif _GUNICORN.handing_over in functions:
        yield from _one_gunicorn_thread(context)
    else:
        yield from _fewer_threads(context)
