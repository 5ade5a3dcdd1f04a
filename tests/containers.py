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
