"""A small HTTP server in which no client can hold up another, or make it grow.

The library h11 parses and writes the protocol. This module sets the limits: a connection carries
one GET or HEAD request, which has a deadline and a largest size, and there is a fixed number of
connections. All of them share one thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

import h11

from ....core.units import printable

# A client sends its request in one or two packets. This time allows for losing one of them.
REQUEST_DEADLINE_S = 2.0
# This is Prometheus's default scrape_timeout.
_RESPONSE_DEADLINE_S = 10.0
# Prometheus's requests have under 1 KiB. The rest is room for a proxy's token.
LARGEST_REQUEST_BYTES = 16 * 1024
# This leaves most of the usual limit of 1,024 descriptors for reading enclaves.
MOST_CONNECTIONS = 128
# The other half of the connections is kept for clients that are still sending or receiving.
_MOST_WITH_HANDLER = MOST_CONNECTIONS // 2
_PAUSE_AFTER_FAILED_ACCEPT_S = 0.1
_CANCEL_AGAIN_S = 0.05


@dataclass(frozen=True, kw_only=True)
class HttpRequest:
    path: str
    query: dict[str, list[str]]
    headers: dict[str, str]  # The names are in lower case.
    connection: socket.socket


@dataclass(frozen=True, kw_only=True)
class HttpResponse:
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"
    headers: dict[str, str] = field(default_factory=dict)


def _refusal(
    status: HTTPStatus, message: str, *, headers: dict[str, str] | None = None
) -> HttpResponse:
    body = f"{printable(message)}\n".encode()
    return HttpResponse(status=status, body=body, headers=headers or {})


class HttpError(Exception):
    """A handler's refusal, with a message that tells the client what to do instead."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.response = _refusal(status, message)


Handler = Callable[[HttpRequest], Awaitable[HttpResponse]]


async def until_closed(connection: socket.socket) -> None:
    """Return when the client has closed its end, or has sent more than any request may have."""
    loop = asyncio.get_running_loop()
    left_bytes = LARGEST_REQUEST_BYTES
    with contextlib.suppress(OSError):
        while left_bytes > 0 and (data := await loop.sock_recv(connection, left_bytes)):
            left_bytes -= len(data)


async def _receive_head(
    connection: socket.socket, protocol: h11.Connection
) -> h11.Request | HttpResponse:
    """Return the request, or the refusal. An exception that passed through `wait_for` would make a
    cycle of references, and keep the request's bytes until Python next collects garbage."""
    loop = asyncio.get_running_loop()
    left_bytes = LARGEST_REQUEST_BYTES
    while left_bytes > 0:
        data = await loop.sock_recv(connection, left_bytes)
        if not data:
            return _refusal(HTTPStatus.BAD_REQUEST, "The request is incomplete.")
        left_bytes -= len(data)
        protocol.receive_data(data)
        try:
            event = protocol.next_event()
        except h11.RemoteProtocolError:
            return _refusal(HTTPStatus.BAD_REQUEST, "Send plain HTTP/1.1, without TLS.")
        if isinstance(event, h11.Request):
            return event
    return _refusal(
        HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
        f"A request may have at most {LARGEST_REQUEST_BYTES:,} bytes.",
    )


async def _receive(
    connection: socket.socket, protocol: h11.Connection
) -> h11.Request | HttpResponse:
    """Return a request that keeps to the limits, or the refusal."""
    try:
        head = await asyncio.wait_for(_receive_head(connection, protocol), REQUEST_DEADLINE_S)
    except asyncio.TimeoutError:
        return _refusal(
            HTTPStatus.REQUEST_TIMEOUT, f"Send the whole request within {REQUEST_DEADLINE_S:g} s."
        )
    if isinstance(head, HttpResponse):
        return head
    if head.method not in (b"GET", b"HEAD"):
        return _refusal(HTTPStatus.METHOD_NOT_ALLOWED, "Use GET.", headers={"Allow": "GET, HEAD"})
    headers = dict(head.headers)
    if b"transfer-encoding" in headers or headers.get(b"content-length", b"").strip(b"0"):
        return _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "A request may have no body.")
    return head


def _decode(head: h11.Request, connection: socket.socket) -> HttpRequest:
    try:
        url = urlsplit(head.target.decode("latin-1"))
    except ValueError:
        raise HttpError(HTTPStatus.BAD_REQUEST, "The URL is malformed.") from None
    return HttpRequest(
        path=url.path,
        query=parse_qs(url.query, keep_blank_values=True),
        headers={name.decode(): value.decode("latin-1") for name, value in head.headers},
        connection=connection,
    )


def _encode_head(response: HttpResponse, protocol: h11.Connection) -> bytes:
    headers = {
        "Content-Type": response.content_type,
        "Content-Length": str(len(response.body)),
        "X-Content-Type-Options": "nosniff",
        "Connection": "close",
        **response.headers,
    }
    return protocol.send(
        h11.Response(
            status_code=response.status, reason=response.status.phrase, headers=[*headers.items()]
        )
    )


async def _send(connection: socket.socket, *, head: bytes, body: bytes) -> None:
    loop = asyncio.get_running_loop()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    await loop.sock_sendall(connection, head)
    await loop.sock_sendall(connection, body)
    # Closing a socket that has unread data resets it, and the client may then lose the response.
    connection.shutdown(socket.SHUT_WR)
    await until_closed(connection)


class HttpServer:
    """Answers each request with the handler for its path."""

    def __init__(self, routes: Mapping[str, Handler]) -> None:
        self._routes = routes
        # There is a task for each connection, with the oldest first.
        self._tasks: dict[socket.socket, asyncio.Task[None]] = {}
        self._with_handler: set[socket.socket] = set()
        self._handler_returned = asyncio.Event()

    async def run(self, listener: socket.socket) -> None:
        """Serve until cancelled."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            # Meanwhile, further clients wait their turn in the kernel's queue.
            while len(self._with_handler) >= _MOST_WITH_HANDLER:
                self._handler_returned.clear()
                await self._handler_returned.wait()
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:
                # The client has left already, or descriptors have run out for the moment.
                await asyncio.sleep(_PAUSE_AFTER_FAILED_ACCEPT_S)
                continue
            self._tasks[connection] = asyncio.create_task(self._converse(connection))
            # The other connections get their turn, even if new ones never stop arriving.
            await asyncio.sleep(0)
            if len(self._tasks) > MOST_CONNECTIONS:
                await self._drop_slowest_client()

    async def _drop_slowest_client(self) -> None:
        """Close the oldest connection that waits for its client. Were the newest refused instead,
        idle connections could lock a scrape out."""
        for connection, task in self._tasks.items():
            if connection not in self._with_handler:
                # Before Python 3.12, `wait_for` ignores a cancellation if its result has just come.
                while task.cancel():
                    await asyncio.wait([task], timeout=_CANCEL_AGAIN_S)
                return

    async def _converse(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError, asyncio.TimeoutError):
                await self._exchange(connection)
        finally:
            del self._tasks[connection]

    async def _exchange(self, connection: socket.socket) -> None:
        protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=LARGEST_REQUEST_BYTES)
        received = await _receive(connection, protocol)
        if isinstance(received, HttpResponse):
            response, wants_body = received, True
        else:
            response = await self._answer(received, connection)
            wants_body = received.method == b"GET"
        sending = _send(
            connection,
            head=_encode_head(response, protocol),
            body=response.body if wants_body else b"",
        )
        await asyncio.wait_for(sending, _RESPONSE_DEADLINE_S)

    async def _answer(self, head: h11.Request, connection: socket.socket) -> HttpResponse:
        self._with_handler.add(connection)
        try:
            request = _decode(head, connection)
            if request.path not in self._routes:
                return _refusal(HTTPStatus.NOT_FOUND, "There is no such page. Try /metrics.")
            return await self._routes[request.path](request)
        except HttpError as error:
            return error.response
        except Exception:
            # The error's text might quote anything, so only the server's own log gets it.
            traceback.print_exc()
            return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "sgxprof has failed. See its log.")
        finally:
            self._with_handler.remove(connection)
            self._handler_returned.set()
