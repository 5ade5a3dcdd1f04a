"""Decides from a file's path whose code it holds: the application's, a library's or the runtime's."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...core.stacks import Owner

# Such a mapping gives the owners of a runtime's files. A key is a file's name, or, if it ends in a
# slash, a part of the path of a folder of shared objects.
Modules = Mapping[str, Owner]

_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
_CONTAINER_ROOT = re.compile(r"^/proc/\d+/root(?=/)")


def inner_path(path: str) -> str:
    """Returns the path that the program itself has for a file, which may be in a container."""
    return _CONTAINER_ROOT.sub("", path)


def name_as_run(path: str, started: Iterable[str]) -> str:
    """Returns a file's name, or that of a link by which it was started.

    Debian's redis-server, for one, is a link to redis-check-rdb. A name that only adds to its
    link's, as python3.11 does to python3, is kept.
    """
    name = path.rpartition("/")[2]
    for link in map(Path, sorted(started)):
        with contextlib.suppress(OSError):
            if not name.startswith(link.name) and link.samefile(path):
                return link.name
    return name


def owner_of(path: str, modules: Modules | None = None) -> Owner:
    """Returns a file's owner. A shared object outside the system's folders is the application's."""
    name = path.rpartition("/")[2]
    for key, owner in (modules or {}).items():
        if key == name or (key.endswith("/") and key in path and ".so" in name):
            return owner
    if name.startswith("[kernel"):
        return "host"
    is_system = inner_path(path).startswith(_SYSTEM_FOLDERS) or "-packages/" in path
    return "library" if name == "[vdso]" or (".so" in name and is_system) else "application"
