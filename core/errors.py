"""Expected failures. Any other exception is a bug and keeps its traceback."""


class SgxprofError(Exception):
    """A failure whose message says what went wrong and what to do next."""

    exit_status = 1


class UsageError(SgxprofError):
    """The command line asks for something that makes no sense."""

    exit_status = 2
