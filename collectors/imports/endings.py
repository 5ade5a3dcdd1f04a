"""Finds out how a run in a pasted terminal session ended: by itself, by a signal, or at a timeout.

The evidence is what the shell, `time`, systemd or Docker printed after the run.
"""

import re
import signal

from ...core.facts import Run

_SIGNAL_BY_DESCRIPTION = {
    "Killed": signal.SIGKILL,
    "Terminated": signal.SIGTERM,
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Illegal instruction": signal.SIGILL,
    "Bus error": signal.SIGBUS,
}
_DESCRIPTIONS = "|".join(_SIGNAL_BY_DESCRIPTION)
# A shell describes the signal after a script's line number, a job's number or "zsh:", or else on
# a line of its own.
_SIGNAL_DESCRIPTION = re.compile(
    rf"^[ \t]*(?:(?:\S{{1,255}}: line \d{{1,9}}: +\d{{1,10}}|\[\d{{1,3}}\][+-]? +\d{{0,10}}|zsh:) *"
    rf"((?i:{_DESCRIPTIONS}))\b|({_DESCRIPTIONS})(?: \(core dumped\))?[ \t]*$)",
    re.MULTILINE,
)
# GNU time and systemd give the signal's number, and the fish shell gives its name.
_SIGNAL_NUMBER = re.compile(
    r"Command terminated by signal (\d{1,2})\b|code=killed, status=(\d{1,2})/"
)
_SIGNAL_NAME = re.compile(r"terminated by signal (SIG(?:KILL|TERM|INT|SEGV|ABRT|ILL|BUS))\b")
_INTERRUPT = re.compile(r"\^[CZ]|^[ \t]*KeyboardInterrupt", re.MULTILINE)
_EXIT_STATUS = re.compile(r"(?:exited with (?:non-zero status|code)|Exit status:) (\d{1,3})\b")
_NOT_STARTED = re.compile(
    r"^-?(?:ba|z|fi|da)?sh: .{0,300}(?i:no such file|not found|permission denied|unknown command)"
    r"|error while loading shared libraries",
    re.MULTILINE,
)
# A shell reports a signal as this exit status plus the signal's number.
_SIGNAL_STATUS_BASE = 128
_NOT_FOUND_STATUS = 127
# A script may print "not found" and go on, so that message counts only for a run that ended at
# once. This limit is a judgement: a shell that fails to start a program takes milliseconds.
_LONGEST_FAILED_START_S = 0.1

# GNU time and hyperfine say so if a command fails, so their figures alone show that it did not.
_SUCCESS = re.compile(
    r"(?:exited with (?:status|code)|Exit status:) 0\b|\delapsed |Time \((?:mean|abs)"
)
_IGNORED_FAILURE = "Ignoring non-zero exit code"  # This is hyperfine's warning.
# A program's own word counts only as the last line of its output.
_LAST_WORD_OF_SUCCESS = re.compile(
    r"^[^\w\n]{0,8}(?:all )?(?:done|ok|finished|completed?|success)(?: successfully)?"
    r"(?: in [\d.,]{1,20} ?[a-z]{1,7})?[.!]?\W{0,200}(?:\Z|^[ \t>]{0,16}real\s|Executed in"
    r"|Performance counter|^.{0,500}% cpu)",
    re.MULTILINE | re.IGNORECASE,
)

# In a large file, only the text near a match of this pattern is searched for an ending.
MARKS = rf"\^[CZ]|KeyboardInterrupt|{_DESCRIPTIONS}|terminated by signal|code=killed|exited with"


def shows_success(text: str, run: Run, *, echoed_status: int | None) -> bool:
    """Says whether a command evidently did its job. `read` must have filled in `run` already.

    `echoed_status` is what `echo $?` printed after the command, if the user asked.
    """
    if echoed_status is not None:
        return echoed_status == 0
    if run.status or run.stopped or _IGNORED_FAILURE in text:
        return False
    return bool(_SUCCESS.search(text) or _LAST_WORD_OF_SUCCESS.search(text))


def read(text: str, run: Run, *, timeout_s: int | None) -> None:
    """Sets `run.status` and `run.stopped` from the output of one command.

    `run.wall_s` must have been read already. `timeout_s` is the limit that the command was given
    with `timeout`, if any.
    """
    wall_s = run.wall_s or 0
    signal_number = None
    if match := _SIGNAL_NUMBER.search(text):
        signal_number = int(match[1] or match[2])
    elif match := _SIGNAL_NAME.search(text):
        signal_number = signal.Signals[match[1]]
    elif _NOT_STARTED.search(text) and wall_s < _LONGEST_FAILED_START_S:
        run.status = _NOT_FOUND_STATUS
    elif match := _SIGNAL_DESCRIPTION.search(text):
        signal_number = _SIGNAL_BY_DESCRIPTION[(match[1] or match[2]).capitalize()]
    elif (match := _EXIT_STATUS.search(text)) and (status := int(match[1])):
        run.status = status
        if status > _SIGNAL_STATUS_BASE:
            signal_number = status - _SIGNAL_STATUS_BASE

    if timeout_s and wall_s >= timeout_s:
        run.stopped = "timeout"
    elif signal_number == signal.SIGINT or _INTERRUPT.search(text):
        run.stopped = "interrupted"
    elif signal_number in (signal.SIGKILL, signal.SIGTERM):
        run.stopped = "killed"
    elif signal_number:
        run.status = _SIGNAL_STATUS_BASE + signal_number
