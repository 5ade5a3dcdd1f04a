"""Runs a command in namespaces of its own, as a container runtime does."""

import contextlib
import shutil
import subprocess

import psutil
import pytest

UNSHARE = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]


def _is_allowed():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


def needed(test):
    """Marks a test, so that it is skipped where namespaces may not be created."""
    skip = pytest.mark.skipif(not _is_allowed(), reason="`unshare` may not create namespaces here")
    return pytest.mark.optional(skip(test))


@contextlib.contextmanager
def running(script, **options):
    """Yields the first process of a container, once its shell script has printed a line.

    The second value is the `unshare` command, whose standard input and output are the script's.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*UNSHARE, "sh", "-ec", script], **pipes, **options) as command:
        try:
            assert command.stdout.readline()
            (first,) = psutil.Process(command.pid).children()
            yield first, command
        finally:
            command.kill()


# A script of the kind that starts a GSC image.
START_SCRIPT = """#!/usr/bin/env bash
set -e
export PYTHONPATH="${{PYTHONPATH}}:$(find {prefix}/lib -type d -name '*-packages')"
LAUNCHER=gramine-sgx
if [ "$GRAMINE_MODE" == direct ]; then
    LAUNCHER=gramine-direct
elif [ -n "$GRAMINE_MODE" ]; then
    echo "There is no such mode."; exit 1
fi
exec ${{LAUNCHER}} {app} \\
    "${{@}}"
"""
_SYSTEM_FOLDERS = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/sys")


def bubblewrap(*options):
    """The start of a command with its own pids, and a root that has only the system's folders."""
    system = [word for path in _SYSTEM_FOLDERS for word in ("--ro-bind-try", path, path)]
    own = ["--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    return ["bwrap", *own, "--perms", "1777", "--tmpfs", "/tmp", *system, *map(str, options)]


def needs_bubblewrap(test):
    is_refused = bool(
        shutil.which("bwrap") and subprocess.run(bubblewrap("true"), capture_output=True).returncode
    )
    skip = pytest.mark.skipif(is_refused, reason="bubblewrap may not create namespaces here")
    return pytest.mark.packages("bubblewrap")(pytest.mark.optional(skip(test)))
