"""Messages, questions and lines of progress for the user. All go to the standard error."""

import contextlib
import os
import select
import shutil
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from ...core.units import printable

_ANSWER_S = 20  # how long a question waits for its answer
# Where a line cannot be redrawn, a new one is printed this often, and ever more rarely up to a limit.
_FIRST_LINE_S = 10.0
_MOST_BETWEEN_LINES_S = 60.0


# Within `without_repeats`, this holds the messages that have been said.
_SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)


def say(*lines: str) -> None:
    said = _SAID.get()
    if said is not None:
        message = "\n".join(lines)
        if message in said:
            return
        said.add(message)
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


@contextlib.contextmanager
def without_repeats(said: set[str]) -> Iterator[None]:
    """Keeps `say` from printing the messages in this set, and has it add those that it prints."""
    token = _SAID.set(said)
    try:
        yield
    finally:
        _SAID.reset(token)


def ask(question: str) -> bool:
    """Returns True only if someone at the terminal answers yes, and does so soon."""
    try:
        is_attended = sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, ValueError):  # the input is no terminal
        return False
    if not is_attended:
        return False
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before was meant for the program
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not select.select([sys.stdin], [], [], _ANSWER_S)[0]:
        say("")
        return False
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _time_left(seconds: float) -> str:
    amount = f"{seconds / 60:.0f} min" if seconds > 90 else f"{max(seconds, 1):.0f} s"
    return f", about {amount} left"


class _StatusRow(contextlib.AbstractContextManager[Callable[[str], None]]):
    """A status on the row below the cursor, which leaves the cursor where the program has it."""

    def __call__(self, text: str) -> None:
        # One row down and back, so that there is a row below the cursor to write in.
        text = text[: shutil.get_terminal_size().columns - 1]
        print(f"\x1bD\x1bM\x1b7\x1bE\x1b[2K{text}\x1b8", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Callable[[str], None]:
        return self

    def __exit__(self, *_: object) -> None:
        self("")


class StepLine:
    """The text of one step: its title, the time that is left or has passed, and a status."""

    def __init__(self, title: str, *, expected_s: float | None, later_s: float) -> None:
        self._title = title
        self._expected_s = expected_s
        self._later_s = later_s
        self._status = ""

    def set_status(self, text: str) -> None:
        self._status = text

    def text(self, spent_s: float) -> str:
        """Once the step has outlasted its estimate, that of the later steps is no good either."""
        text = self._title
        if self._expected_s is not None and spent_s <= self._expected_s:
            text += _time_left(self._expected_s + self._later_s - spent_s)
        elif spent_s:
            text += f", {spent_s:.0f} s so far"
        return f"{text}; {self._status}" if self._status else text


@contextlib.contextmanager
def _printed_now_and_then(line: Callable[[], str]) -> Iterator[None]:
    has_ended = threading.Event()

    def keep_printing() -> None:
        wait_s = _FIRST_LINE_S
        while not has_ended.wait(wait_s):
            say(line())
            wait_s = min(wait_s * 1.5, _MOST_BETWEEN_LINES_S)

    printer = threading.Thread(target=keep_printing, daemon=True)
    printer.start()
    try:
        yield
    finally:
        has_ended.set()
        printer.join()


@contextlib.contextmanager
def step(
    title: str,
    *,
    expected_s: float | None = None,
    later_s: float = 0,
    shares_terminal: bool = False,
) -> Iterator[Callable[[str], None]]:
    """Shows that a step of the work is under way, and yields a function that sets its status.

    `expected_s` is the step's own length, and `later_s` that of the steps after it. At a terminal the
    line is redrawn. Anywhere else a long step prints further lines. If the step `shares_terminal`
    with a program's own output, only the status is redrawn, below that output.
    """
    progress = StepLine(title, expected_s=expected_s, later_s=later_s)
    started = time.monotonic()

    def line() -> str:
        return progress.text(spent_s=time.monotonic() - started)

    if not sys.stderr.isatty():
        say(progress.text(spent_s=0))
        with _printed_now_and_then(line):
            yield progress.set_status
        return
    if shares_terminal:
        say(progress.text(spent_s=0))
        with _StatusRow() as show:
            yield show
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    # Redrawing takes CPU time from the program that is being timed, so it is rare.
    with Live(
        get_renderable=lambda: Text(line(), no_wrap=True),
        console=Console(stderr=True),
        refresh_per_second=1,
        transient=True,
    ):
        yield progress.set_status
