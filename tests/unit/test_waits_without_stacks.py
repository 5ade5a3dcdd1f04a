"""What holds threads back, where only their states are known, as with Occlum."""

import pytest

from sgxprof.analyzers import explain

from ..stories import Story


def explained(story):
    return explain(story.recording(with_stacks=False))


def work(story, seconds, *, thread, without_core_s):
    story.compute(seconds, "worker", thread=thread)
    story.lose_the_core(without_core_s, thread=thread)


@pytest.mark.parametrize("workers", [1, 4])
def test_a_thread_that_joins_starved_workers_waits_for_no_lock(workers):
    story = Story(threads=1 + workers)
    story.compute(0.012, "main")
    story.wait(0.16, "main", "join")
    story.compute(0.004, "main")
    for thread in range(1, 1 + workers):
        for _ in range(4):
            work(story, 0.004, thread=thread, without_core_s=0.036)
    result = explained(story)
    assert [wait.kind for wait in result.waits] == ["cpu"]
    assert result.concurrency.held_back_by == "cores"


def test_a_thread_that_works_between_its_joins_waits_for_no_lock():
    story = Story(threads=3)
    for _ in range(10):
        story.compute(0.04, "main")
        for thread in (1, 2):
            story.now[thread] = story.now[0]
            story.compute(0.06, "worker", thread=thread)
        story.wait(0.06, "main", "join")
    result = explained(story)
    assert (result.waits, result.concurrency.held_back_by) == ([], None)


@pytest.mark.parametrize(
    ("at_lock_s", "without_core_s", "held_back_by"),
    [(0.012, 0, "lock"), (0.024, 0.004, "lock"), (0.004, 0.024, "cores")],
)
def test_of_a_lock_and_the_cores_the_longer_wait_is_blamed(at_lock_s, without_core_s, held_back_by):
    story = Story(threads=4)
    for thread in range(4):
        for _ in range(50):
            story.wait(at_lock_s, "worker", "lock", thread=thread)
            work(story, 0.004, thread=thread, without_core_s=without_core_s)
    assert explained(story).concurrency.held_back_by == held_back_by
