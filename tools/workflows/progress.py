"""Messages, questions and lines of progress for the user. All go to the standard error."""

import contextlib
import os
import select
import shutil
import sys
import termios
import time
from collections.abc import Callable, Iterator

from ...core.units import printable

_ANSWER_S = 20  # how long a question waits for its answer


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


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


@contextlib.contextmanager
def step(
    title: str, *, left_s: float | None = None, shares_terminal: bool = False
) -> Iterator[Callable[[str], None] | None]:
    """Shows that a step of the work is under way, and about how many seconds are left.

    At a terminal the line counts down, and the function that is yielded adds a status to it. Anywhere
    else it is printed once. So it is if the step `shares_terminal` with a program's own output.
    """
    if shares_terminal or not sys.stderr.isatty():
        say(title + ("" if left_s is None else _time_left(left_s)))
        with _StatusRow() if sys.stderr.isatty() else contextlib.nullcontext() as show:
            yield show
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    started = time.monotonic()
    status = ""

    def set_status(text: str) -> None:
        nonlocal status
        status = text

    def line() -> Text:
        spent_s = time.monotonic() - started
        if left_s is not None and spent_s < left_s:
            text = title + _time_left(left_s - spent_s)
        else:
            text = f"{title}, {spent_s:.0f} s so far"
        if status:
            text += f"; {status}"
        return Text(text, no_wrap=True)

    # Redrawing takes CPU time from the program that is being timed, so it is rare.
    with Live(
        get_renderable=line, console=Console(stderr=True), refresh_per_second=1, transient=True
    ):
        yield set_status
