"""Asks the system's package manager whether it installed a program, which its users do not edit."""

import functools

from .owners import inner_path

# Package managers install programs here. A file elsewhere is not worth starting a process for.
_FOLDERS = ("/usr/", "/bin/", "/sbin/", "/opt/")
# All that is in these folders was put there by a package manager.
_STORES = ("/nix/store/", "/gnu/store/", "/snap/")
_TIMEOUT_S = 10


def _queries(path: str) -> list[list[str]]:
    """Returns commands that succeed if a package owns the file, which may be in a container."""
    inner = inner_path(path)
    root = path.removesuffix(inner)
    dpkg = ["dpkg-query", f"--admindir={root}/var/lib/dpkg", "--search"]
    return [
        [*dpkg, inner],
        # Where /bin is a link to /usr/bin, dpkg knows a file only by the path in its package.
        [*dpkg, inner.removeprefix("/usr")],
        ["rpm", f"--root={root or '/'}", "--query", "--file", inner],
    ]


@functools.cache
def is_packaged(path: str) -> bool:
    """Says whether a package owns a file. Where no package manager can tell, the answer is no."""
    if inner_path(path).startswith(_STORES):
        return True
    if not inner_path(path).startswith(_FOLDERS):
        return False
    # Most profiles have no such program, and this import would slow the start of `flame`.
    import subprocess

    for query in _queries(path):
        try:
            done = subprocess.run(
                query, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
            )
        except (OSError, subprocess.TimeoutExpired):
            continue
        if done.returncode == 0:
            return True
    return False
