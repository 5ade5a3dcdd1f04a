"""Throwaway copies of the user's files, for a program that must not change the real ones.

The copies stand in a tree that mirrors the file system: `/srv/app/out` becomes `ROOT/srv/app/out`.
The folders on the way to a copied path are real folders. Everything else in those folders is a
symbolic link to the user's own file or folder, so a program that runs there finds all as usual.

The files are first saved in a snapshot, before any run. The tree is filled from that, so that each
run starts from the same state, whatever the user's own run has done since.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...core.units import KIB

# Each file and folder counts as at least this much, so that the limit also bounds their number.
_ENTRY_BYTES = 16 * KIB
_FICLONE = 0x40049409
_PSEUDO_FOLDERS = ("/proc", "/sys", "/dev")


class _Entry(NamedTuple):
    """What stands at one path of the tree: a folder, a copy of a file, or a link."""

    mode: int
    size_bytes: int = 0
    link_target: str = ""


_Entries = dict[Path, _Entry]  # by the real path that each stands for
_Stamp = tuple[int, int, int]


class _OverLimit(Exception):
    """A path holds more than may be copied."""


def _stamp(status: os.stat_result) -> _Stamp:
    """Returns something that differs once a file has been written, renamed or replaced."""
    return status.st_ino, status.st_size, status.st_ctime_ns


def copy_file(source: Path, target: Path) -> None:
    """Copies with a reflink where the file system has them, which takes no time and no room."""
    try:
        with source.open("rb") as original, target.open("wb") as copy:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
    except OSError:
        shutil.copyfile(source, target)
    shutil.copystat(source, target)


def is_pseudo(path: Path) -> bool:
    """Says whether a path is the kernel's, and so no file that could be copied."""
    return any(map(path.is_relative_to, _PSEUDO_FOLDERS)) and not path.is_relative_to("/dev/shm")


def _cost(entries: _Entries) -> int:
    return sum(max(entry.size_bytes, _ENTRY_BYTES) for entry in entries.values())


class ThrowawayTree:
    """Call `include` and `include_folder` for what is wanted, then `save`, and `reset` for each run."""

    def __init__(self, folder: Path, *, left_out: Collection[Path] = ()) -> None:
        """The tree and the snapshot go into `folder`. What is `left_out` is not even linked to."""
        self.root = folder / "root"
        self._snapshot = folder / "snapshot"
        self._left_out = set(left_out)
        self._entries: _Entries = {}
        self._stamps: dict[Path, _Stamp] = {}  # of the files and links as `reset` made them
        self.used_bytes = 0

    def inside(self, path: Path) -> Path:
        """Returns the place in the tree of an absolute path."""
        return self.root / path.relative_to("/")

    def _link_into_tree(self, link: Path) -> _Entry:
        return _Entry(stat.S_IFLNK, link_target=str(self.inside(Path(os.path.realpath(link)))))

    def _way_to(self, path: Path, entries: _Entries) -> Path:
        """Adds the folders and links that lead to a path, and returns it without those links."""
        reached = Path("/")
        entries[reached] = _Entry(stat.S_IFDIR | 0o700)
        for name in path.parts[1:]:
            step = reached.parent if name == ".." else reached / name
            if step.is_symlink() and not is_pseudo(step):
                entries[step] = self._link_into_tree(step)
                target = Path(os.path.realpath(step))
                step = target if target.is_symlink() else self._way_to(target, entries)  # a loop
            elif step.is_dir():
                entries.setdefault(step, _Entry(stat.S_IFDIR | 0o700))
            reached = step
        return reached

    def _gather(self, paths: Iterable[Path], *, limit_bytes: int) -> _Entries:
        """Lists all that these paths hold, and all that the links in them lead to."""
        way: _Entries = {}
        found: _Entries = {}
        waiting, cost = [self._way_to(path, way) for path in paths], 0
        while waiting:
            path = waiting.pop()
            if path in found or path in self._left_out or not os.path.lexists(path):
                continue
            status = path.lstat()
            is_readable = os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0))
            if is_pseudo(path):
                found[path] = _Entry(stat.S_IFLNK, link_target=str(path))
            elif stat.S_ISLNK(status.st_mode):
                found[path] = self._link_into_tree(path)
                waiting.append(self._way_to(path, way))
            elif stat.S_ISDIR(status.st_mode):
                found[path] = _Entry(status.st_mode)
                waiting += path.iterdir() if is_readable else ()
            elif stat.S_ISREG(status.st_mode) and is_readable:
                found[path] = _Entry(status.st_mode, size_bytes=status.st_size)
            else:
                continue  # a socket, a named pipe, or a file that the program cannot read either
            if self._entries.get(path) != found[path]:
                cost += _cost({path: found[path]})
            if cost > limit_bytes:
                raise _OverLimit
        self.used_bytes += cost
        return way | found

    def include(self, paths: Iterable[Path], *, limit_bytes: int) -> bool:
        """Has these absolute paths copied, all or none. Returns False if they exceed the limit."""
        try:
            self._entries = self._gather(paths, limit_bytes=limit_bytes) | self._entries
        except _OverLimit:
            return False
        return True

    def include_folder(self, path: Path) -> None:
        """Makes a folder exist in the tree, with links to what it holds."""
        way: _Entries = {}
        self._way_to(path, way)
        self._entries = way | self._entries

    def has_movable_link(self, path: Path) -> bool:
        """Says whether a file is not copied, and stands in a folder that a run may change."""
        folder = self._entries.get(path.parent)
        return path not in self._entries and folder is not None and stat.S_ISDIR(folder.mode)

    def save(self) -> None:
        """Takes the snapshot. What is made, changed or removed later does not reach the tree."""
        for path, entry in list(self._entries.items()):
            if stat.S_ISREG(entry.mode):
                saved = self._snapshot / path.relative_to("/")
                saved.parent.mkdir(parents=True, exist_ok=True)
                try:
                    copy_file(path, saved)
                except FileNotFoundError:  # as happens in a folder that others use too
                    del self._entries[path]
            elif stat.S_ISDIR(entry.mode):
                self._link_neighbours(path)

    def _link_neighbours(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            for path in folder.iterdir():
                if path not in self._entries and path not in self._left_out:
                    self._entries[path] = _Entry(stat.S_IFLNK, link_target=str(path))

    def saved_files(self, below: Path) -> Iterator[tuple[Path, Path]]:
        """Lists the real path of each copied file under a folder, and its place in the snapshot."""
        for path, entry in self._entries.items():
            if stat.S_ISREG(entry.mode) and path.is_relative_to(below):
                yield path, self._snapshot / path.relative_to("/")

    def _walk(self, folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
        """Lists what the tree holds now, by real paths, with each folder after its content."""
        with contextlib.suppress(FileNotFoundError):
            self.inside(folder).chmod(0o700)  # the program may have made it read-only
            for entry in list(os.scandir(self.inside(folder))):
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    yield from self._walk(folder / entry.name)
                yield folder / entry.name, status

    def changes(self) -> dict[Path, Path | None]:
        """Maps the real path of each file that a run changed to its copy, or to None if removed."""
        now = {
            path: _stamp(status)
            for path, status in self._walk(Path("/"))
            if not stat.S_ISDIR(status.st_mode)
        }
        return {
            path: self.inside(path) if path in now else None
            for path in now.keys() | self._stamps.keys()
            if now.get(path) != self._stamps.get(path)
        }

    def reset(self) -> None:
        """Brings the tree to the state of the snapshot, and copies only what has changed."""
        intact = set()
        for path, status in self._walk(Path("/")):
            if not stat.S_ISDIR(status.st_mode):
                if self._stamps.get(path) == _stamp(status):
                    intact.add(path)
                else:
                    self.inside(path).unlink()
            elif path in self._entries and stat.S_ISDIR(self._entries[path].mode):
                intact.add(path)
            else:
                self.inside(path).rmdir()
        for path in sorted(self._entries.keys() - intact, key=lambda path: len(path.parts)):
            self._create(path, self._entries[path])
        for path, entry in self._entries.items():
            if stat.S_ISDIR(entry.mode):
                self.inside(path).chmod(stat.S_IMODE(entry.mode) | stat.S_IRWXU)

    def _create(self, path: Path, entry: _Entry) -> None:
        place = self.inside(path)
        if stat.S_ISDIR(entry.mode):
            place.mkdir(parents=True, exist_ok=True)
            return
        if entry.link_target:
            place.symlink_to(entry.link_target)
        else:
            copy_file(self._snapshot / path.relative_to("/"), place)
        self._stamps[path] = _stamp(place.lstat())
