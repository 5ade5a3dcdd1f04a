"""Runs a command as someone at a terminal would."""

import contextlib
import fcntl
import os
import pty
import subprocess
import termios

QUESTION = "[y/N]"


def run_at_terminal(argv, *, answer="\n", **options):
    """Types `answer` at each question. Returns the status, and all that the terminal showed."""
    ours, theirs = pty.openpty()
    shown, answered = "", 0
    with subprocess.Popen(
        list(map(str, argv)),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **options,
    ) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # reading fails once the other side has closed
            while piece := os.read(ours, 4096):
                shown += piece.decode(errors="replace")
                if shown.count(QUESTION) > answered:
                    answered += 1
                    os.write(ours, answer.encode())
    os.close(ours)
    return process.returncode, shown
