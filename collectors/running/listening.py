"""Tells whether a running program is a server, which is one that listens on a TCP port."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

# These are columns of /proc/net/tcp, and the state of a socket that listens.
_STATE_COLUMN = 3
_INODE_COLUMN = 9
_LISTENING = "0A"


def is_server(pids: Iterable[int]) -> bool:
    """Tell whether one of the processes listens.

    psutil cannot say, since it sees no socket in the network namespace of a container.
    """
    return any(_listening_sockets(pid) & set(_sockets(pid).values()) for pid in pids)


def may_have_port(pid: int) -> bool:
    """Tell whether the process has any socket but Unix ones, which Gramine uses for its pipes.

    This is quick, whereas each reading of /proc/net/tcp takes the kernel milliseconds.
    """
    return not all(map(_is_unix_socket, _sockets(pid)))


def _is_unix_socket(link: Path) -> bool:
    try:
        return os.getxattr(link, "system.sockprotoname").startswith(b"UNIX")
    except OSError:
        return False


def _listening_sockets(pid: int) -> set[str]:
    """Return those of the process's network namespace, named as a descriptor's link names them."""
    sockets = set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), Path(f"/proc/{pid}/net/{table}").open() as lines:
            for line in lines:
                columns = line.split()
                if columns[_STATE_COLUMN] == _LISTENING:
                    sockets.add(f"socket:[{columns[_INODE_COLUMN]}]")
    return sockets


def _sockets(pid: int) -> dict[Path, str]:
    """Return the name of each of the process's sockets, by its descriptor's link."""
    names = {}
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):  # The descriptor may have been closed meanwhile.
                names[link] = str(link.readlink())
    return {link: name for link, name in names.items() if name.startswith("socket:")}
