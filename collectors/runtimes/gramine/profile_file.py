"""Gramine's sgx-perf*.data files: finished, cut short, or still growing."""

import mmap
import os
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ....core.errors import SgxprofError
from ....core.facts import EvidenceKind
from ....core.stacks import Frame, Profile, Stack
from ..._native import Unwinder
from ...stacks.languages.helper import Languages
from ...stacks.naming import Namer, storable
from . import landmarks

NAME = re.compile(r"sgx-perf(?:-(?P<pid>\d+))?(?:-(?P<opened>\d+))?\.data")
MAGIC = b"PERFILE2"
HEAD_BYTES = 4096
# What each `sgx.profile.mode` gives.
KINDS: dict[str, EvidenceKind] = {
    "host_profile": "hotspots",
    "aex": "time",
    "ocall_inner": "calls",
    "ocall_outer": "call_kinds",
}

# Magic, header size, attr size, and the offset and size of the attrs and of the data.
_HEADER = struct.Struct("<8s6Q")
_IDS_SECTION_BYTES = 16
# The header and one attr, whose size depends on the kernel headers that Gramine was built with.
_PROLOGUE_BYTES = range(200, 513, 8)
_RECORD_HEAD = struct.Struct("<IHH")
_MMAP, _COMM, _SAMPLE = 1, 3, 9
_PID_AND_PERIOD = struct.Struct("<16xI4xQ")
# Mapped at a time, which bounds memory whatever the file's size.
_WINDOW_BYTES = 16 << 20


class ByteRange(NamedTuple):
    start: int
    end: int | None  # None while the header is unwritten


class Sampling(NamedTuple):
    pid: int
    period_s: float


def find_records(head: bytes) -> ByteRange | None:
    """Where the records are, from a file's first bytes. None unless it is one of Gramine's."""
    if head.startswith(MAGIC) and len(head) >= _HEADER.size:
        _, _, attr_size, _, attrs_size, start, size = _HEADER.unpack_from(head)
        # perf counts the ids section into attr_size; Gramine does not.
        is_gramine = attrs_size == attr_size + _IDS_SECTION_BYTES and start in _PROLOGUE_BYTES
        return ByteRange(start, start + size) if is_gramine else None
    start = len(head) - len(head.lstrip(b"\0"))
    if start in _PROLOGUE_BYTES and (start == len(head) or head[start] in (_MMAP, _COMM)):
        return ByteRange(start, None)
    return None


def read_head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise SgxprofError(f"{path} is not a regular file. Save it as one, and name that.")
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError as error:
        raise SgxprofError(f"Cannot read {path}: {error.strerror}.") from None


class ProfileFileReader:
    """Feeds one open file to an unwinder, as far as it has been written."""

    def __init__(self, fd: int, unwinder: Unwinder, profiled_ns: int = 0) -> None:
        self.fd = fd
        self.position = 0
        self.span: ByteRange | None = None
        self.junk = self.closed = False
        self._unwinder = unwinder
        self._profiled_ns = profiled_ns

    @property
    def whole(self) -> bool:
        return self.span is not None and self.position == self.span.end

    def advance(self) -> bool:
        """Read one window. False when there is nothing more for now."""
        # The size first: Gramine writes the header before the trailer, so if the header is still
        # missing afterwards, every byte counted here belongs to a record.
        size = os.fstat(self.fd).st_size
        if self.span is None or self.span.end is None:
            self.span = find_records(os.pread(self.fd, HEAD_BYTES, 0))
        if self.span is None or self.junk:
            return False
        self.position = max(self.position, self.span.start)
        base = self.position - self.position % mmap.ALLOCATIONGRANULARITY
        end = min(size, self.span.end or size, base + _WINDOW_BYTES)
        if end <= self.position:
            return False
        with (
            mmap.mmap(self.fd, end - base, prot=mmap.PROT_READ, offset=base) as window,
            memoryview(window)[self.position - base :] as records,
        ):
            consumed, self.junk = self._unwinder.feed(self.fd, records, self._profiled_ns)
        self.position += consumed
        return consumed > 0

    def finish_with(self, unwritten: bytes) -> None:
        """Add what the writer never wrote. It may continue a record that the file began."""
        size = os.fstat(self.fd).st_size
        rest = os.pread(self.fd, max(size - self.position, 0), self.position)
        self._unwinder.feed(self.fd, rest + unwritten, self._profiled_ns)
        self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._unwinder.forget(self.fd)
            os.close(self.fd)

    def sampling(self) -> Sampling | None:
        """From the first sample. A file has one process and one period."""
        position = self.span.start if self.span else self.position
        while position < self.position:
            record = os.pread(self.fd, _PID_AND_PERIOD.size, position)
            kind, _, size = _RECORD_HEAD.unpack_from(record)
            if kind == _SAMPLE:
                pid, period_ns = _PID_AND_PERIOD.unpack(record)
                return Sampling(pid, period_ns / 1e9)
            position += size
        return None


def _profiled_ns(path: Path) -> int:
    """A time by which the profiled binaries existed. Copying a file keeps the one in its name."""
    written_ns = path.stat().st_mtime_ns
    match = NAME.fullmatch(path.name)
    if match and match["opened"]:
        return min(written_ns, (int(match["opened"]) + 1) * 10**9)
    return written_ns


def read_files(paths: Iterable[Path], with_lines: bool, trust_binaries: bool = False) -> Profile:
    """Merge files such as those of a process tree. Samples of time must have one period."""
    unwinder, warnings, samplings = Unwinder(landmarks.TABLE, Languages()), [], {}
    paths = list(paths)
    # Modules are opened once for all files, so the earliest file decides what is too new.
    profiled_ns = 0 if trust_binaries else min(map(_profiled_ns, paths))
    for path in paths:
        reader, name = (
            ProfileFileReader(os.open(path, os.O_RDONLY), unwinder, profiled_ns),
            storable(str(path)),
        )
        try:
            while reader.advance():
                pass
            if sampling := reader.sampling():
                samplings[name] = sampling
        finally:
            reader.close()
        if reader.junk:
            warnings.append(
                f"{name} is corrupt from byte {reader.position:,}; the rest is left out."
            )
        elif reader.span and reader.span.end is None:
            warnings.append(
                f"{name} has no header, so its run was killed. Every whole sample was read, but "
                "Gramine had up to 32 MiB more in memory."
            )
        elif not reader.whole:
            warnings.append(f"{name} is cut short. Every whole sample was read.")
    profile = Namer(unwinder, with_lines, landmarks.MODULES).profile()
    profile.period_s = _common_period_s(profile, samplings)
    profile.warnings[:0] = warnings
    return profile


def _common_period_s(profile: Profile, samplings: dict[str, Sampling]) -> float | None:
    """Files of OCALLs have a period too, but it means nothing."""
    if len({one.period_s for one in samplings.values()}) > 1:
        timed = split_by_mode(profile).get("aex", Profile())
        pids = {stack.pid for stack in timed.stacks}
        samplings = {name: one for name, one in samplings.items() if one.pid in pids}
    names = {one.period_s: name for name, one in reversed(samplings.items())}
    if len(names) > 1:
        listed = ", ".join(
            f"{name} every {period_s * 1e3:g} ms" for period_s, name in names.items()
        )
        raise SgxprofError(
            f"These profiles were sampled at different rates, so their samples cannot be added up: "
            f"{listed}. Name only files with the same sgx.profile.frequency."
        )
    return next(iter(names), None)


def _guess_mode(leaves: set[Frame], stacks: list[Stack]) -> str:
    """The file does not say which `sgx.profile.mode` made it, but the sampled addresses do."""
    if all(leaf.owner == "host" for leaf in leaves):
        return "ocall_outer"
    if any(leaf.owner != "pal" for leaf in leaves) or any(stack.by_trap for stack in stacks):
        return "aex"
    if any(leaf.named for leaf in leaves):
        return "ocall_inner" if all("ocall" in leaf.function for leaf in leaves) else "aex"
    # Without libpal.so there are no names, but only in this mode is no sample outside it.
    return "ocall_inner"


def split_by_mode(profile: Profile) -> dict[str, Profile]:
    """A process has one mode. Files of several runs may have several."""
    by_pid: dict[int, list[Stack]] = {}
    for stack in profile.stacks:
        by_pid.setdefault(stack.pid, []).append(stack)
    modes: dict[str, Profile] = {}
    for stacks in by_pid.values():
        mode = _guess_mode({profile.frames[stack.frames[-1]] for stack in stacks}, stacks)
        period_s = profile.period_s if mode == "aex" else None
        modes.setdefault(mode, replace(profile, stacks=[], period_s=period_s)).stacks += stacks
    return modes


def is_profile(head: bytes) -> bool:
    return head.startswith(MAGIC) or find_records(head) is not None


def read_any(paths: list[Path], with_lines: bool, trust_binaries: bool) -> dict[str, Profile]:
    """Gramine's profiles or one ordinary perf.data, by the pass that would have made them."""
    heads = {path: read_head(path) for path in paths}
    for path, head in heads.items():
        if not is_profile(head) or len(head) < _HEADER.size:
            what = "is not a profile" if head else "is empty"
            raise SgxprofError(
                f"{path} {what}. Name a recording's folder, sgx-perf*.data files or a perf.data."
            )
    ordinary = [path for path, head in heads.items() if not find_records(head)]
    if ordinary and len(heads) > 1:
        raise SgxprofError(f"{ordinary[0]} is an ordinary perf.data. Name it by itself.")
    if ordinary:
        from ...host import perf_record  # brings in psutil, which Gramine's files do not need

        profile = perf_record.read_file(ordinary[0], landmarks.MODULES)
    else:
        # The first process has the oldest file, and must come first.
        profile = read_files(sorted(heads, key=_start_order), with_lines, trust_binaries)
    if not profile.stacks:
        raise SgxprofError(
            " ".join(
                [
                    f"There is no sample in {', '.join(map(str, heads))}.",
                    *map(str, profile.warnings),
                ]
            )
            + " Profile a run that ends by itself, or use `sgxprof record`."
        )
    return {"host_profile": profile} if ordinary else split_by_mode(profile)


def _start_order(path: Path) -> tuple[int, int]:
    match = NAME.fullmatch(path.name)
    return (int(match["opened"] or 0), int(match["pid"] or 0)) if match else (0, 0)
