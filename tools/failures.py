"""Words the failures that no command has turned into an `SgxprofError`.

Each message names the cause as closely as the exception tells it, and ends with the next step.
"""

import errno
import select
import sys
import traceback

from ..core.errors import remedy_for

OUT_OF_MEMORY = (
    "There is not enough memory. Free some, or raise the limit of `ulimit -v` or of the container."
)
BUG = (
    "The error below is a bug in sgxprof. Please report it, with the command and the traceback. "
    "Any runs that had been saved can still be explained."
)

_MORE_SPACE = "Free some space, or choose another disk with -o and TMPDIR."
# These failures are the machine's, whichever file was in use.
_REMEDY_BY_ERRNO = {
    errno.EMFILE: "Raise the limit on open files (`ulimit -n`).",
    errno.ENFILE: "End other programs, or raise fs.file-max with sysctl.",
    errno.EAGAIN: "Raise the limit on processes (`ulimit -u`, or a container's --pids-limit).",
    errno.ENOMEM: "Free some memory, or raise the limit of `ulimit -v` or of the container.",
    errno.ENOSPC: _MORE_SPACE,
    errno.EDQUOT: _MORE_SPACE,
}
_CHECK_PATH = "Check the path, its permissions and the free space, and try again."
_SHOWN_PLACES = 3


def has_lost_its_reader() -> bool:
    """Says whether the standard output or error is a pipe that nobody reads, as after `| head`."""
    poll = select.poll()
    for stream in (sys.stdout, sys.stderr):
        poll.register(stream, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


def _places(error: BaseException) -> str:
    """Names the innermost lines of sgxprof's own that led to an error."""
    places = [
        f"{frame.f_globals['__name__']}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("sgxprof.")
    ]
    return ", from ".join(reversed(places[-_SHOWN_PLACES:]))


def of_the_system(error: OSError) -> str:
    """Words a failed system call. Without a file's name, only the place says what was tried."""
    reason = error.strerror or str(error)
    if error.filename:
        what, otherwise = f"{error.filename}: {reason}", _CHECK_PATH
    else:
        what = f"{reason} (in {_places(error)})"
        otherwise = "Try again. If it fails again, please report that, with this message."
    remedy = remedy_for(error, otherwise=_REMEDY_BY_ERRNO.get(error.errno or 0, otherwise))
    return f"{what}. {remedy}"


def of_the_analysis(error: Exception) -> str:
    """Loading refuses impossible values, but edited values can also contradict each other in more
    ways than can be listed. Since the cause may be a bug too, the message says where it failed."""
    what = f"{type(error).__name__}: {error}, in {_places(error)}"
    if earlier := error.__cause__ or error.__context__:
        what += f", after {type(earlier).__name__}: {earlier}"
    return (
        f"The input could not be analysed ({what}). If it was edited or is damaged, copy it again "
        "or make a new recording. Otherwise this is a bug in sgxprof: please report it with this "
        "message, and attach the recording."
    )
