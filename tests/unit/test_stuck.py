"""Where the threads of a stopped run were, in recordings that are built here."""

from sgxprof.analyzers import explain
from sgxprof.core.facts import Counters
from sgxprof.core.timeline import Ending, ThreadEnd

from ..builders import SYSCALL, compute, recording, saved, stack

IN_MUTEX = f"c:pthread_mutex_lock;{SYSCALL};pal:ocall_futex"
IN_CONDITION = f"c:pthread_cond_wait;{SYSCALL};pal:ocall_futex"


def stopped_in(*paths):
    """Build a recording that was stopped with one thread blocked in each of these stacks."""
    threads = [ThreadEnd(pid=1, state="lock", quiet_s=4, cpu_share=0) for _ in paths]
    made = recording(
        5,
        timing={"stopped": "timeout", "ending": Ending(age_s=5, threads=threads)},
        aex=[compute(0.1)],
        ocalls=[stack(path, 1, pid=number) for number, path in enumerate(paths)],
    )
    profile = made.profile("ocall_inner")
    profile.stuck = profile.stacks
    return made


def test_both_sides_of_a_deadlock_through_one_helper_are_named(cli):
    made = stopped_in(f"run;debit;take;{IN_MUTEX}", f"run;credit;take;{IN_MUTEX}")
    result = explain(made)
    assert [(row.threads, row.stack[1]) for row in result.stuck] == [(1, "debit"), (1, "credit")]
    assert [row.where for row in result.stuck] == [
        "pthread_mutex_lock, from take (app.c:41), called by debit (app.c:41)",
        "pthread_mutex_lock, from take (app.c:41), called by credit (app.c:41)",
    ]
    assert "debit" in result.verdict.text and "credit" in result.verdict.text
    text = cli("explain", saved(made, "run")).out
    assert text.count("1 thread blocked in") == 2


def test_threads_with_the_same_stack_share_a_row():
    (row,) = explain(stopped_in(*[f"run;take;{IN_MUTEX}"] * 3)).stuck
    assert (row.threads, row.where) == (3, "pthread_mutex_lock, from take (app.c:41)")


def test_only_the_callers_that_differ_are_named():
    paths = ["web;debit;guard;take", "batch;debit;guard;take", "web;credit;guard;take"]
    rows = explain(stopped_in(*(f"{path};{IN_MUTEX}" for path in paths))).stuck
    assert [row.where.replace(" (app.c:41)", "").partition("take, ")[2] for row in rows] == [
        "called by debit, called by web",
        "called by debit, called by batch",
        "called by credit",
    ]


def test_stacks_that_differ_only_in_the_runtime_are_told_apart():
    reading = f"run;c:read;{SYSCALL}"
    rows = explain(stopped_in(f"{reading};pal:ocall_recv", f"{reading};pal:ocall_futex")).stuck
    assert "down in ocall_recv" in rows[0].where
    assert "down in ocall_futex" in rows[1].where


def test_idle_workers_do_not_push_a_deadlock_off_the_screen(cli):
    idle = [f"pool_{number};next_task;{IN_CONDITION}" for number in range(5)]
    made = stopped_in(*idle, f"debit;take;{IN_MUTEX}", f"credit;take;{IN_MUTEX}")
    places = cli("explain", saved(made, "run")).out.partition("Where it was stuck")[2]
    assert "called by debit" in places and "called by credit" in places
    assert "and 3 more" in places


def test_a_pass_that_was_stopped_before_the_hang_is_said_to_have_fallen_behind():
    made = recording(5, timing={"stopped": "timeout"}, ocalls=[stack(f"run;{IN_MUTEX}", 2000)])
    (counting,) = made.runs_of("ocall_outer")
    counting.log.counters = [
        Counters(pid=1, eenter=3700, eexit=3700, aex=0, sync_signals=0, async_signals=0)
    ]
    (check,) = (check for check in explain(made).checks if check.id == "ocall_count")
    assert not check.passed
    assert "2,000 of 3,700 OCALLs at the timeout" in check.text
