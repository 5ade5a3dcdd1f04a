"""Expected failures. Any other exception is a bug and keeps its traceback."""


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
