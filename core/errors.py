"""Expected failures. Any other exception is a bug and keeps its traceback."""

import errno
import resource


class SgxprofError(Exception):
    """A failure whose message says what went wrong and what to do next."""

    exit_status = 1


class UsageError(SgxprofError):
    """The command line asks for something that makes no sense."""

    exit_status = 2


class RunError(SgxprofError):
    """One run could not be made. A recording goes on without it."""

    def __init__(self, reason: str, remedy: str, said: str = "") -> None:
        """A tool's own words can quote a secret, so `said` is shown and never stored."""
        quoted = f" ({said})" if said else ""
        super().__init__(f"A run could not be made: {reason}{quoted}. {remedy}")
        self.reason, self.remedy, self.said = reason, remedy, said


class Terminated(KeyboardInterrupt):
    """sgxprof was told to end by SIGTERM or SIGHUP. Like Ctrl-C, that keeps what was recorded."""


def remedy_for(error: OSError, *, otherwise: str) -> str:
    """Say what to do about a failed write. The system's own words never name a resource limit."""
    limit_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if error.errno == errno.EFBIG and limit_bytes != resource.RLIM_INFINITY:
        return f"Raise the limit on a file's size (`ulimit -f`), which is {limit_bytes:,} bytes."
    return otherwise
