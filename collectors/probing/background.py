"""Work that a session repeats on a thread of its own while the program runs."""

import threading
import time
from collections.abc import Callable

# Recording a timeline may use this share of one CPU, so that it does not disturb the program.
_TIMELINE_CPU_SHARE = 0.02


class RepeatingTask:
    """Calls a function again and again on a background thread.

    The function returns the seconds to pause before the next call.
    """

    def __init__(self, step: Callable[[], float], *, first_pause_s: float) -> None:
        self._step = step
        self._first_pause_s = first_pause_s
        self._should_stop = threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Wait for a call that is under way, and make no further one."""
        self._should_stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def _repeat(self) -> None:
        pause_s = self._first_pause_s
        while not self._should_stop.wait(pause_s):
            pause_s = self._step()


def timeline_task(update: Callable[[], None], *, shortest_pause_s: float) -> RepeatingTask:
    """Return a task that calls `update` as often as a small share of one CPU allows."""
    pause_s = shortest_pause_s

    def step() -> float:
        nonlocal pause_s
        cpu_before_s = time.thread_time()
        update()
        affordable_s = (time.thread_time() - cpu_before_s) / _TIMELINE_CPU_SHARE
        # A moving mean keeps one slow update from leaving a long gap.
        pause_s = max((3 * pause_s + affordable_s) / 4, shortest_pause_s)
        return pause_s

    return RepeatingTask(step, first_pause_s=shortest_pause_s)
