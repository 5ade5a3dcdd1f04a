"""The exceptions for expected failures, which the user sees as a message and an exit status.

Any other exception is a bug, and keeps its traceback.
"""

import errno
import resource


class SgxprofError(Exception):
    """A failure whose message says what went wrong and what to do next."""

    exit_status = 1


class UsageError(SgxprofError):
    """The command line asks for something that makes no sense."""

    exit_status = 2


class RunError(SgxprofError):
    """One run of the user's program could not be made. The recording goes on without it."""

    def __init__(self, reason: str, remedy: str, said: str = "") -> None:
        """`said` is the failed tool's own message. It may quote a secret, so it is never stored."""
        quoted = f" ({said})" if said else ""
        super().__init__(f"A run could not be made: {reason}{quoted}. {remedy}")
        self.reason = reason
        self.remedy = remedy
        self.said = said


class Terminated(KeyboardInterrupt):
    """sgxprof was told to end by SIGTERM or SIGHUP. Like Ctrl-C, that keeps what was recorded."""


def remedy_for(error: OSError, *, otherwise: str) -> str:
    """Returns what to do about a failed write: raise `ulimit -f` if that was hit, or `otherwise`."""
    limit_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if error.errno == errno.EFBIG and limit_bytes != resource.RLIM_INFINITY:
        return f"Raise the limit on a file's size (`ulimit -f`), which is {limit_bytes:,} bytes."
    return otherwise
