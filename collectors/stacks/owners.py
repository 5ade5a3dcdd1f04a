"""Whose code a file holds."""

import re
from collections.abc import Mapping

from ...core.stacks import Owner

# A runtime's own files by name, and the shared objects in its folders by `/part/of/a/path/`.
Modules = Mapping[str, Owner]

_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
_CONTAINER_ROOT = re.compile(r"^/proc/\d+/root(?=/)")


def inner_path(path: str) -> str:
    """Return the path that the program itself has for a file, which may be in a container."""
    return _CONTAINER_ROOT.sub("", path)


def owner_of(path: str, modules: Modules | None = None) -> Owner:
    """A shared object outside the system's folders is the user's."""
    name = path.rpartition("/")[2]
    for known, owner in (modules or {}).items():
        if known == name or (known.endswith("/") and known in path and ".so" in name):
            return owner
    if name.startswith("[kernel"):
        return "host"
    is_system = inner_path(path).startswith(_SYSTEM_FOLDERS) or "-packages/" in path
    return "library" if name == "[vdso]" or (".so" in name and is_system) else "application"
