"""Work that a session repeats on a thread of its own while the program runs."""

import threading
from collections.abc import Callable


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
