"""Messages and progress, on stderr."""

import contextlib
import os
import select
import shutil
import sys
import termios
import time
from collections.abc import Callable, Iterator

from ...core.units import printable

_ANSWER_S = 20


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


class _Underline(contextlib.AbstractContextManager[Callable[[str], None]]):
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
    title: str, left_s: float | None, shares_terminal: bool = False
) -> Iterator[Callable[[str], None] | None]:
    """A line that counts down at a terminal, and is printed once anywhere else. At a terminal, what
    it yields adds a status to the line."""
    if shares_terminal or not sys.stderr.isatty():
        say(title + ("" if left_s is None else _time_left(left_s)))
        with _Underline() if sys.stderr.isatty() else contextlib.nullcontext() as show:
            yield show
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    started, status = time.monotonic(), [""]

    def line() -> Text:
        spent_s = time.monotonic() - started
        known = left_s is not None and spent_s < left_s
        time_text = _time_left((left_s or 0) - spent_s) if known else f", {spent_s:.0f} s so far"
        return Text(title + time_text + f"; {status[0]}" * bool(status[0]), no_wrap=True)

    # Redrawing takes CPU time from the program that is being timed, so it is rare.
    with Live(
        get_renderable=line, console=Console(stderr=True), refresh_per_second=1, transient=True
    ):
        yield lambda text: status.__setitem__(0, text)
