"""Finds what a Gramine program left behind, from the probe's counts.

An enclave reaches the host only through OCALLs, and the probe sees every one of them.
"""

import contextlib
import os
import stat
from collections.abc import Iterable

from .....core.probed import FURTHER_FILES, FileUse, Probed
from .....manifests.manifest import Manifest
from ....running.command_line import wrappers_leave_nothing
from ....running.effects import Effects, is_harmless
from ....running.execution import Instrument, RunResult

# These OCALLs change files, and the probe does not note which.
_CHANGE_FILES = ("delete", "rename", "mkdir", "ftruncate", "fchmod")
# The kernel stamps files with a clock that can be one tick behind.
_CLOCK_TICK_NS = 10_000_000


def _reaches_other_programs(socket: FileUse) -> bool:
    """A runtime may bind a socket to port 0, or only make one, to see what the network offers."""
    if socket.path in ("[socket]", "[socket on port 0]"):
        return bool(socket.opens or socket.read_bytes or socket.written_bytes)
    return True


def _was_made_since(path: str, started_ns: int) -> bool:
    """Finds a file that was made and left empty, which shows in no count."""
    with contextlib.suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        streams = (os.fstat(fd) for fd in (1, 2))
        is_stream = any(os.path.samestat(status, stream) for stream in streams)
        is_new = status.st_ctime_ns > started_ns - _CLOCK_TICK_NS
        return stat.S_ISREG(status.st_mode) and is_new and not is_stream
    return False


def find(counts: Probed, *, files: Iterable[FileUse], started_ns: int, is_whole: bool) -> Effects:
    """`files` covers the whole run, and `counts` does so only if `is_whole`.

    `started_ns` is the time of day at which the run began.
    """
    effects = Effects()
    kinds = counts.whole.calls.keys() | counts.workers.calls.keys()
    if not is_whole or not kinds.isdisjoint(_CHANGE_FILES):
        effects.note_file()
    if "ioctl" in kinds:
        effects.note_beyond_files("controlled a device")
    for use in files:
        if use.path.startswith("[socket"):
            if _reaches_other_programs(use):
                effects.note_socket()
        elif use.path == FURTHER_FILES:
            effects.note_file()
        elif use.path.startswith("[") or is_harmless(use.path):
            continue  # a standard stream, or one of Gramine's own pipes
        elif use.path.startswith("/dev/shm/"):
            effects.note_beyond_files("used shared memory")
        elif use.written_bytes or _was_made_since(use.path, started_ns):
            effects.note_file(use.path)
    return effects


class EffectsBesideTheEnclave(Instrument):
    """Adds what no OCALL shows: the work of the programs in front of Gramine, and of its loader.

    It must come after the probe among a run's instruments.
    """

    def __init__(self, *, wrapper: list[str], manifest: Manifest) -> None:
        self._wrapper, self._manifest = wrapper, manifest

    def finish(self, result: RunResult) -> None:
        if not wrappers_leave_nothing(self._wrapper):
            result.effects = None
        elif result.effects and self._manifest.get("sgx.profile.enable", "none") != "none":
            result.effects.note_file()
