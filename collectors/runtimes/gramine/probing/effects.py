"""Finds what a Gramine program left behind, which decides whether it may be run again.

An enclave reaches the host only through OCALLs. The probe, sgxprof's library in Gramine's loader,
counts every one of them and the files that they use, so its counts show the program's effects.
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
    """Tell whether a socket was really used.

    A runtime may bind one to port 0, or only make one, to see what the network offers.
    """
    if socket.path in ("[socket]", "[socket on port 0]"):
        return bool(socket.opens or socket.read_bytes or socket.written_bytes)
    return True


def _was_made_since(path: str, started_ns: int) -> bool:
    """Tell whether a file is new. One that was made and left empty shows in no count."""
    with contextlib.suppress(OSError):
        status = os.stat(path)  # noqa: PTH116
        streams = (os.fstat(fd) for fd in (1, 2))
        is_stream = any(os.path.samestat(status, stream) for stream in streams)
        is_new = status.st_ctime_ns > started_ns - _CLOCK_TICK_NS
        return stat.S_ISREG(status.st_mode) and is_new and not is_stream
    return False


def find(counts: Probed, *, files: Iterable[FileUse], started_ns: int, is_whole: bool) -> Effects:
    """Return the effects of a run that began at `started_ns`, by the time of day.

    `files` covers the whole run. `counts` does so only if `is_whole`, and otherwise files are
    assumed to have changed.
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
            continue  # A name in brackets is a standard stream, or one of Gramine's own pipes.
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
        self._wrapper = wrapper
        self._manifest = manifest

    def finish(self, result: RunResult) -> None:
        if not wrappers_leave_nothing(self._wrapper):
            result.effects = None
        elif result.effects and self._manifest.get("sgx.profile.enable", "none") != "none":
            # The loader itself writes the file of Gramine's own profiler.
            result.effects.note_file()
