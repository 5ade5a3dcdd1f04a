"""Tells whether a running program is a server, which is one that listens on a TCP port."""

from __future__ import annotations

import contextlib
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
    return any(_listening_sockets(pid) & _open_files(pid) for pid in pids)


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


def _open_files(pid: int) -> set[str]:
    files = set()
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):  # The descriptor may have been closed meanwhile.
                files.add(str(link.readlink()))
    return files
