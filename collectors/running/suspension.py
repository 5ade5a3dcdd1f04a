"""Notices that sgxprof itself was suspended during a run."""

from __future__ import annotations

import signal
import time


class Suspension:
    """Notices, while its `with` block lasts, that sgxprof was suspended, as by Ctrl-Z.

    The program has a session of its own, and runs on meanwhile.
    """

    def __init__(self) -> None:
        self.resumed: float | None = None  # the latest time, on the monotonic clock

    def _note(self, *_: object) -> None:
        self.resumed = time.monotonic()

    def __enter__(self) -> Suspension:
        self._previous_handler = signal.signal(signal.SIGCONT, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGCONT, self._previous_handler)
