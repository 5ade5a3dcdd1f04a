"""What the server and its profiler, which is a child process, tell each other."""

from http import HTTPStatus

import msgspec


class ProfileOrder(msgspec.Struct, frozen=True, kw_only=True):
    """Which enclave to profile, and for how long. What is None matches every enclave."""

    seconds: int
    pid: int | None = None
    program: str | None = None


class ProfileAnswer(msgspec.Struct, frozen=True, kw_only=True):
    """A profile in pprof's format, or the reason why there is none."""

    status: HTTPStatus = HTTPStatus.OK
    profile: bytes = b""
    reason: str = ""
