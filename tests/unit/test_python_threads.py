"""Python's GIL is named as the GIL, and a pool of threads is advised against only if it does not pay."""

import pytest

from sgxprof.analyzers import explain

from ..builders import SYSCALL, compute, recording, saved, stack
from ..stories import Story

FUTEX = f"{SYSCALL};os:libos_syscall_futex;pal:ocall_futex"
GIL = f"cpython:PyEval_RestoreThread;c:pthread_cond_timedwait;{FUTEX}"
SEMAPHORE = f"cpython:PyThread_acquire_lock_timed;c:sem_wait;{FUTEX}"
THREAD = "pystd:Thread._bootstrap"
ANYIO = f"{THREAD};anyio:WorkerThread.run"
EXECUTOR = f"{THREAD};pystd:_worker"
HANDING_OVER = f"anyio:run_sync_in_worker_thread;pystd:Condition.notify;c:sem_post;{FUTEX}"
RECEIVING = f"c:recv;{SYSCALL};os:libos_syscall_recvfrom;pal:ocall_recv"


def futex(path, count):
    return stack(path, count, syscall=202)


def advice(ocalls, libos=()):
    """Each 125,000 OCALLs take a second, and so do each 200 samples in the LibOS."""
    overhead_s = sum(row[1] for row in ocalls) * 8e-6 + sum(row[1] for row in libos) * 0.005
    made = recording(
        0.52 + overhead_s, native_s=0.5, load_s=(0.02,), aex=[compute(0.5), *libos], ocalls=ocalls
    )
    return {piece.id: piece for piece in explain(made).advice}


def fastapi(caller="fastapi:run_endpoint_function", handler=()):
    """The pool takes 1.5 s in OCALLs and 1 s in the LibOS, and the handler's writes take 1 s."""
    waking = f"{ANYIO};pystd:BaseSelectorEventLoop._write_to_self;c:send;{SYSCALL}"
    ocalls = [
        futex(f"{caller};{HANDING_OVER}", 62_500),
        futex(f"{ANYIO};pystd:Queue.get;{SEMAPHORE}", 62_500),
        futex(f"{ANYIO};py:quote;{GIL}", 62_500),
        stack(f"{ANYIO};py:quote;c:write;{SYSCALL};pal:ocall_pwrite", 125_000, syscall=1),
        *handler,
    ]
    return advice(ocalls, [stack(f"{waking};os:libos_syscall_sendto", 200, syscall=44)])


def test_async_def_is_promised_what_the_pool_costs_and_not_the_handlers_own_calls():
    first = next(iter(fastapi().values()))
    assert first.id == "async_handlers"
    assert first.saving_s == pytest.approx(2.5, rel=0.05)
    assert all(words in first.text for words in ("`async def`", "GIL", "anyio's thread pool"))


@pytest.mark.parametrize(("blocked_s", "savings_s"), [(1, [1.5]), (5, [])])
def test_the_time_that_a_handler_blocks_counts_against_async_def(blocked_s, savings_s):
    query = stack(f"{ANYIO};py:quote;{RECEIVING}", 100, syscall=45, host_s=blocked_s)
    pieces = [piece for piece in fastapi(handler=[query]).values() if "async" in piece.text]
    assert [piece.saving_s for piece in pieces] == pytest.approx(savings_s, rel=0.1)


def test_async_def_is_not_advised_if_the_pool_does_other_work_than_handlers():
    assert "async_handlers" not in fastapi(caller="py:send_file")


@pytest.mark.parametrize(
    ("waiter", "expected_s"), [("gunicorn:Request.parse", [1]), ("py:quote", [])]
)
def test_gunicorn_keeps_its_threads_if_the_application_blocks(waiter, expected_s):
    serving = f"{EXECUTOR};gunicorn:ThreadWorker.handle"
    found = advice(
        [
            futex(f"gunicorn:ThreadWorker.enqueue_req;c:sem_post;{FUTEX}", 62_500),
            futex(f"{serving};py:quote;{GIL}", 62_500),
            stack(f"{serving};{waiter};{RECEIVING}", 100, syscall=45, host_s=3),
        ]
    )
    savings_s = [piece.saving_s for piece in found.values() if "--threads 1" in piece.text]
    assert savings_s == pytest.approx(expected_s, rel=0.05)


@pytest.mark.parametrize(
    ("thread", "remedy"), [(EXECUTOR, "`max_workers=1`"), (THREAD, "one Python thread")]
)
def test_a_function_is_not_told_to_make_fewer_calls_for_the_gil(thread, remedy):
    (piece,) = advice([futex(f"{thread};py:score;{GIL}", 125_000)]).values()
    assert (piece.id, piece.function) == ("python_threads", None)
    assert remedy in piece.text
    assert piece.saving_s == pytest.approx(1, rel=0.05)


def taking_turns(path, how):
    story = Story(threads=4)
    for _ in range(10):
        for thread in range(4):
            story.wait(0.04 * thread or 1e-9, path, how, thread=thread)
            story.compute(0.04, "py:score", thread=thread)
            story.wait(0.04 * (3 - thread) or 1e-9, path, how, thread=thread)
    return story.recording()


@pytest.mark.parametrize(
    ("caller", "how"),
    [
        ("cpython:take_gil", "condition"),
        ("cpython:PyEval_RestoreThread;cpython:python3.11+0x4f92c0", "lock"),
        # A stripped Python, when the interpreter's loop is made to switch threads.
        ("cpython:python3.11+0x4f92c0", "condition"),
    ],
)
def test_the_gil_is_no_lock_of_the_program(cli, caller, how):
    made = taking_turns(f"py:score;{caller}", how)
    result = explain(made)
    assert [(wait.kind, wait.culprits) for wait in result.waits] == [("gil", [])]
    assert [piece.id for piece in result.advice if piece.cause == "transitions"] == ["python_gil"]
    assert "held back by Python's GIL" in cli("explain", saved(made, "run")).out


def test_an_extensions_mutex_is_still_a_lock():
    result = explain(taking_turns("py:score;gomp:GOMP_critical_start", "lock"))
    assert (result.concurrency.held_back_by, result.advice[0].id) == ("lock", "contended_lock")


def test_an_extensions_condition_is_not_the_gil():
    assert explain(taking_turns("py:score;gomp:GOMP_barrier", "condition")).waits == []
