"""Reads the files that Gramine's own profiler writes while an enclave of a debug build runs.

This is the instrument of the passes `aex`, `ocall_inner` and `ocall_outer`, each of which is one
mode of that profiler. Every process of the run writes an sgx-perf*.data file. The files are read as
they grow, and what has been read is freed, since a long run writes gigabytes.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import psutil

from ....manifests.manifest import Manifest
from ..._native import Unwinder
from ...running.execution import FAST_POLL_S, Instrument, RunResult
from ...running.process import ProcessTree
from ...stacks.naming import Namer
from . import landmarks, languages, loader_memory
from .profile_file import KINDS
from .profile_records import HEAD_BYTES, NAME, ProfileFileReader

# This is the `sgx.profile.frequency` that the manifest of the `aex` pass sets.
FREQUENCY_HZ = 250

_PUNCH_HOLE = 0x02 | 0x01  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
# A loader that is asked for a new file begins it only at its next sample, which may never come.
_NEW_FILE_TIMEOUT_S = 2.0
_POLLS_PER_THREAD_COUNT = 5


def punch_hole(fd: int, start: int, end: int) -> bool:
    """Frees the disk space of a range of a file. Returns whether the file system could."""
    fallocate = ctypes.CDLL(None).fallocate
    return not fallocate(fd, _PUNCH_HOLE, ctypes.c_long(start), ctypes.c_long(end - start))


def can_free_as_it_reads() -> bool:
    """Says whether the temporary folder's file system can free the part of a file that was read."""
    with tempfile.TemporaryFile() as file:
        return punch_hole(file.fileno(), 0, 4096)


@dataclass(kw_only=True)
class _ProcessProfile:
    """The file of one process. `in_load` says whether it covers the load on a server."""

    pid: int
    reader: ProfileFileReader
    in_load: bool


class _ProfileFolder:
    """Takes a run's profiles out of the folder in which it runs, and feeds them to an unwinder."""

    def __init__(self, unwinder: Unwinder, *, folder: Path) -> None:
        # It is true while the files that appear belong to the load on a server.
        self.in_load = False
        # The process tree keeps this up to date, even with children that died as they began.
        self.pids_of_run: Collection[int] = ()
        self._folder = folder
        self._unwinder = unwinder
        self._profiles: list[_ProcessProfile] = []
        self._names_before_run = {path.name for path in Path().glob("sgx-perf*.data")}
        self._writer_pids: set[int] = set()

    @property
    def unfinished(self) -> list[_ProcessProfile]:
        return [profile for profile in self._profiles if not profile.reader.closed]

    def expect_file_of(self, pid: int) -> None:
        self._writer_pids.add(pid)

    def adopt_new_files(
        self, *, session: int | None = None, logged_names: Collection[str] = ()
    ) -> None:
        """Opens the files of the run's processes, and those that its log names."""
        for path in sorted(self._folder.glob("sgx-perf-*.data")):
            match = NAME.fullmatch(path.name)
            if not match or not match["pid"] or path.name in self._names_before_run:
                continue
            pid = int(match["pid"])
            with contextlib.suppress(OSError):
                if os.getsid(pid) == session:
                    self._writer_pids.add(pid)
                    # The file appears before the enclave is built, so nothing runs in it yet.
                    loader_memory.silence_location_lookup(pid)
            if pid in self._writer_pids or pid in self.pids_of_run or path.name in logged_names:
                # Once unlinked, the file is private, cannot be left behind, and is not truncated
                # by a successor of the same name.
                fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
                os.fchmod(fd, 0o600)
                path.unlink()
                reader = ProfileFileReader(fd, self._unwinder)
                self._profiles.append(_ProcessProfile(pid=pid, reader=reader, in_load=self.in_load))

    def drain(self, profile: _ProcessProfile) -> None:
        """Reads a file as far as it is written, and frees all of that but the header."""
        reader = profile.reader
        self._unwinder.set_in_load(profile.in_load)
        while reader.advance():
            if reader.position > 2 * HEAD_BYTES:
                punch_hole(reader.fd, HEAD_BYTES, reader.position // HEAD_BYTES * HEAD_BYTES)
        if reader.is_read_to_end:
            reader.close()

    def drain_all(self) -> None:
        for profile in self.unfinished:
            self.drain(profile)

    def close(self) -> None:
        for profile in self.unfinished:
            profile.reader.close()


class GramineProfiler(Instrument):
    """Gives a run one profile, made from the files of all its processes."""

    poll_s = FAST_POLL_S

    def __init__(self, mode: str, manifest: Manifest, *, folder: Path) -> None:
        """`mode` is the run's `sgx.profile.mode`, and `folder` is the one in which it runs."""
        self._mode = mode
        self._unwinder = languages.unwinder(manifest)
        self._folder = _ProfileFolder(self._unwinder, folder=folder)
        self._polls = 0
        self._most_threads = 0
        self._can_begin_new_files = True

    def attach(self, process: ProcessTree) -> None:
        self._folder.expect_file_of(process.pid)
        self._folder.pids_of_run = process.seen

    def poll(self, process: ProcessTree) -> None:
        self._folder.adopt_new_files(session=process.pid)
        self._folder.drain_all()
        self._polls += 1
        if self._polls % _POLLS_PER_THREAD_COUNT == 0:
            for member in process.members():
                with contextlib.suppress(psutil.Error):
                    self._most_threads = max(self._most_threads, member.num_threads())

    def window(self, process: ProcessTree, is_open: bool) -> None:
        """Makes every enclave begin a new file when the load on a server begins or ends."""
        self.poll(process)
        self._folder.in_load = is_open
        earlier = self._folder.unfinished
        for profile in earlier:
            if not loader_memory.start_new_window(profile.pid) and psutil.pid_exists(profile.pid):
                self._can_begin_new_files = False
        deadline = time.monotonic() + _NEW_FILE_TIMEOUT_S
        while self._can_begin_new_files and time.monotonic() < deadline:
            if all(profile.reader.closed for profile in earlier):
                break
            time.sleep(FAST_POLL_S)
            self.poll(process)
        time.sleep(FAST_POLL_S)
        self.poll(process)

    def rescue(self, process: ProcessTree) -> None:
        """Takes the samples that are still in the loaders' memory, before they are killed."""
        self._folder.adopt_new_files(session=process.pid)
        for profile in self._folder.unfinished:
            unwritten = loader_memory.unwritten_samples(profile.pid)
            self._folder.drain(profile)
            if unwritten and not profile.reader.closed:
                profile.reader.finish_with(unwritten)

    def finish(self, result: RunResult) -> None:
        self._folder.adopt_new_files(logged_names=result.run.log.profile_files)
        self._folder.drain_all()

        profile = Namer(self._unwinder, with_lines=True, own=landmarks.MODULES).profile()
        profile.period_s = 1 / FREQUENCY_HZ if self._mode == "aex" else None
        result.profiles[KINDS[self._mode]] = profile
        result.run.threads = self._most_threads or None
        if "disk_full" in result.run.log.messages:
            result.problem = "its profile did not fit on the disk", "Free some space."
        if not self._can_begin_new_files:
            reason = "this Gramine cannot begin a new profile for the load"
            result.problem = reason, "That needs Gramine 1.8 or later. Use the stacks pass."
        if not result.run.stopped and self._folder.unfinished:
            result.warnings.append(
                f"An enclave was killed during the {self._mode} pass, and took its latest samples "
                "with it."
            )

    def close(self) -> None:
        self._folder.adopt_new_files()
        self._folder.close()
