"""Turns the value of `--listen` into a listening socket."""

import errno
import re
import socket

from ....core.errors import SgxprofError, UsageError

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:/\[\]\s]*)):(?P<port>[0-9]{1,5})")
_HIGHEST_PORT = 65535
# The kernel queues this many connections, so that a burst of them does not turn a scrape away.
_BACKLOG = 1024
_REMEDIES = {
    errno.EADDRINUSE: "Another program has that port. End it, or give --listen another port.",
    errno.EADDRNOTAVAIL: "Give --listen an address of this machine, as `ip address` lists them.",
    errno.EACCES: "Give --listen a port above 1023.",
}


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port of HOST:PORT or [IPV6]:PORT."""
    match = _ADDRESS.fullmatch(address.strip())
    if not match or int(match["port"]) > _HIGHEST_PORT:
        raise UsageError(
            f"--listen {address} is not an address with a port from 0 to {_HIGHEST_PORT}. "
            "Write it like 127.0.0.1:9464 or [::1]:9464."
        )
    host = match["ipv6"] or match["host"]
    if not host:
        # Other exporters take this for every address, but an unset variable gives it too.
        raise UsageError(
            f"--listen {address} names no host. Write 127.0.0.1:{match['port']} for this machine "
            f"alone, or 0.0.0.0:{match['port']} or [::]:{match['port']} for every network."
        )
    return host, int(match["port"])


def listen(address: str) -> socket.socket:
    """Return a socket that listens at the address. With port 0, the kernel chooses a free one."""
    host, port = split_address(address)
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise UsageError(
            f"--listen {address}: {host} is neither an IP address nor a known name. "
            "Write it like 127.0.0.1:9464 or [::1]:9464."
        ) from None
    # A name such as localhost may have an address of each family, and all clients can use IPv4.
    family, _, _, _, socket_address = min(candidates, key=lambda candidate: candidate[0])
    try:
        return socket.create_server(
            socket_address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, f"{error.strerror}. Give --listen another one.")
        raise SgxprofError(f"Cannot listen on {address}. {remedy}") from None


def url_of(listener: socket.socket) -> str:
    """Return the URL of a listening socket, without a path."""
    host, port, *_ = listener.getsockname()
    if listener.family == socket.AF_INET6:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"
