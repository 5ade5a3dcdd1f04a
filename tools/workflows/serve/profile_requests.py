"""Answers requests for /debug/pprof/profile, as `go tool pprof`, Parca and Pyroscope make them.

Each profile is taken by a child process, the profiler. Reading stacks thus takes no time from the
scrapes, leaves no memory behind in the server, and cannot crash it.
"""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import re
import sys
from http import HTTPStatus

import msgspec

from .http_server import HttpError, HttpRequest, HttpResponse, until_closed
from .profile_messages import ProfileAnswer, ProfileOrder

_PROFILER = "sgxprof.tools.pprof_profiler"
# This is the default of Go's own endpoint.
_DEFAULT_SECONDS = 30
_MOST_SECONDS = 120
# This is the kernel's PID_MAX_LIMIT.
_HIGHEST_PID = 1 << 22
# A file's name has at most this many characters.
_LONGEST_PROGRAM = 255
# Beyond the profile's own seconds, the profiler has this long to start and to name the functions.
_SPARE_S = 60.0
# A profiler that was told to give up is killed after this time.
_GRACE_S = 2.0
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
# `go tool pprof` shows the text of an error only if it has this header.
_SHOW_ERROR = {"X-Go-Pprof": "1"}


def _arrived_on_loopback(request: HttpRequest) -> bool:
    # A socket for both families gives an IPv4 address this prefix.
    own_address = request.connection.getsockname()[0].removeprefix("::ffff:")
    return ipaddress.ip_address(own_address).is_loopback


def _refuse_web_pages(request: HttpRequest) -> None:
    """Any page can make its visitor's browser ask for a local URL. If its owner points the page's
    own name at 127.0.0.1 (DNS rebinding), it can read the answer too."""
    headers = request.headers
    is_browser = headers.get("user-agent", "").startswith("Mozilla/")
    if is_browser or "origin" in headers or "sec-fetch-site" in headers:
        raise HttpError(
            HTTPStatus.FORBIDDEN, "Browsers may not ask for profiles. Use `go tool pprof` or curl."
        )
    if _arrived_on_loopback(request) and not _LOOPBACK_HOST.fullmatch(headers.get("host", "")):
        raise HttpError(
            HTTPStatus.FORBIDDEN, "The Host header must be localhost, 127.0.0.1 or [::1]."
        )


def _value_of(query: dict[str, list[str]], name: str) -> str | None:
    """Parca and Pyroscope's agent may repeat `seconds`, once for each target of a job."""
    values = set(query.get(name, []))
    if len(values) > 1:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"Give only one value for {name}.")
    return values.pop() if values else None


def _number_of(query: dict[str, list[str]], name: str, *, highest: int) -> int | None:
    text = _value_of(query, name)
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= highest:
        raise HttpError(
            HTTPStatus.BAD_REQUEST, f"Give a whole number from 1 to {highest} for {name}."
        )
    return int(text)


def parse_order(query: dict[str, list[str]]) -> ProfileOrder:
    """A misspelt parameter is refused, or another enclave than the one meant might be profiled."""
    if query.keys() - {"pid", "program", "seconds"}:
        raise HttpError(HTTPStatus.BAD_REQUEST, "The parameters are pid, program and seconds.")
    program = _value_of(query, "program")
    if program is not None and not 0 < len(program) <= _LONGEST_PROGRAM:
        raise HttpError(HTTPStatus.BAD_REQUEST, "Give program a name that /metrics lists.")
    return ProfileOrder(
        seconds=_number_of(query, "seconds", highest=_MOST_SECONDS) or _DEFAULT_SECONDS,
        pid=_number_of(query, "pid", highest=_HIGHEST_PID),
        program=program,
    )


async def _end(profiler: asyncio.subprocess.Process) -> None:
    """The end of its input tells the profiler to let go of the enclave. It gets the same news if
    the server is killed."""
    assert profiler.stdin
    profiler.stdin.close()
    try:
        await asyncio.wait_for(profiler.communicate(), _GRACE_S)
    except asyncio.TimeoutError:
        with contextlib.suppress(ProcessLookupError):
            profiler.kill()
        await profiler.wait()


async def _run_profiler(order: ProfileOrder, request: HttpRequest) -> ProfileAnswer:
    profiler = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        _PROFILER,
        msgspec.json.encode(order),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # With -m, Python would import modules from the working folder, whoever put them there.
        cwd="/",
        # Ctrl-C is for the server alone.
        start_new_session=True,
    )
    assert profiler.stdout
    output = asyncio.create_task(profiler.stdout.read())
    departure = asyncio.create_task(until_closed(request.connection))
    try:
        done, _ = await asyncio.wait(
            [output, departure],
            timeout=order.seconds + _SPARE_S,
            return_when=asyncio.FIRST_COMPLETED,
        )
    finally:
        output.cancel()
        departure.cancel()
        await asyncio.wait([output, departure])
        await _end(profiler)
    if departure in done:
        raise HttpError(HTTPStatus.BAD_REQUEST, "Keep the connection open until the profile comes.")
    if not done:
        raise HttpError(HTTPStatus.GATEWAY_TIMEOUT, "The profile took too long. Try a shorter one.")
    try:
        return msgspec.msgpack.decode(output.result(), type=ProfileAnswer)
    except msgspec.DecodeError:
        raise HttpError(
            HTTPStatus.INTERNAL_SERVER_ERROR,
            f"The profiler ended with status {profiler.returncode}. See the server's log.",
        ) from None


class ProfileHandler:
    """Takes one profile at a time."""

    def __init__(self, *, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._profiling = asyncio.Lock()

    async def __call__(self, request: HttpRequest) -> HttpResponse:
        try:
            return await self._profile(request)
        except HttpError as error:
            error.response.headers.update(_SHOW_ERROR)
            raise

    async def _profile(self, request: HttpRequest) -> HttpResponse:
        if not self._is_enabled:
            raise HttpError(
                HTTPStatus.NOT_FOUND, "Profiles are off. Start `sgxprof serve` with --pprof."
            )
        _refuse_web_pages(request)
        order = parse_order(request.query)
        if self._profiling.locked():
            raise HttpError(
                HTTPStatus.TOO_MANY_REQUESTS, "Another profile is being taken. Try again after it."
            )
        async with self._profiling:
            answer = await _run_profiler(order, request)
        if answer.status != HTTPStatus.OK:
            raise HttpError(answer.status, answer.reason)
        return HttpResponse(
            body=answer.profile,
            content_type="application/octet-stream",
            headers={"Cache-Control": "no-store"},
        )
