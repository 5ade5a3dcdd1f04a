"""Turns profile files that a user names into profiles, for `flame` and `import`.

The files are those of Gramine's own profiler, sgx-perf*.data, or one ordinary perf.data. Gramine's
profiler has three modes: `aex` samples time, `ocall_inner` takes each OCALL's stack in the enclave,
and `ocall_outer` notes each OCALL's kind outside it. A file does not say which mode made it.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from ....core.errors import SgxprofError
from ....core.facts import EvidenceKind
from ....core.stacks import Frame, Profile, Stack
from ..._native import Unwinder
from ...stacks.languages.helper import Languages
from ...stacks.naming import Namer, storable
from . import landmarks
from .profile_records import (
    HEAD_BYTES,
    HEADER,
    MAGIC,
    NAME,
    ProfileFileReader,
    Sampling,
    find_records,
)

# This is the kind of evidence that each mode gives. An ordinary perf.data counts as `host_profile`.
KINDS: dict[str, EvidenceKind] = {
    "host_profile": "hotspots",
    "aex": "time",
    "ocall_inner": "calls",
    "ocall_outer": "call_kinds",
}


def read_head(path: Path) -> bytes:
    """Returns enough of a file's first bytes for `is_profile`."""
    if path.exists() and not path.is_file():
        raise SgxprofError(f"{path} is not a regular file. Save it as one, and name that.")
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError as error:
        raise SgxprofError(f"Cannot read {path}: {error.strerror}.") from None


def _profiled_ns(path: Path) -> int:
    """Returns a time by which the profiled binaries existed.

    Copying a profile can change its modification time, but not the time in its name.
    """
    written_ns = path.stat().st_mtime_ns
    match = NAME.fullmatch(path.name)
    if match and match["opened"]:
        return min(written_ns, (int(match["opened"]) + 1) * 10**9)
    return written_ns


def read_files(paths: Iterable[Path], with_lines: bool, trust_binaries: bool = False) -> Profile:
    """Merges files of Gramine's, such as those of a process tree, into one profile.

    A binary that is newer than the files gives no names, unless `trust_binaries` is set.
    """
    paths = list(paths)
    unwinder = Unwinder(landmarks.TABLE, Languages())
    warnings = []
    samplings = {}
    # Binaries are opened once for all files, so the earliest file decides what is too new.
    profiled_ns = 0 if trust_binaries else min(map(_profiled_ns, paths))
    for path in paths:
        name = storable(str(path))
        reader = ProfileFileReader(os.open(path, os.O_RDONLY), unwinder, profiled_ns)
        try:
            while reader.advance():
                pass
            if sampling := reader.sampling():
                samplings[name] = sampling
        finally:
            reader.close()
        if warning := _damage_warning(name, reader):
            warnings.append(warning)
    profile = Namer(unwinder, with_lines=with_lines, own=landmarks.MODULES).profile()
    profile.period_s = _common_period_s(profile, samplings)
    profile.warnings[:0] = warnings
    return profile


def _damage_warning(name: str, reader: ProfileFileReader) -> str | None:
    if reader.is_corrupt:
        return f"{name} is corrupt from byte {reader.position:,}; the rest is left out."
    if reader.records and reader.records.end is None:
        return (
            f"{name} has no header, so its run was killed. Every whole sample was read, but "
            "Gramine had up to 32 MiB more in memory."
        )
    if not reader.is_read_to_end:
        return f"{name} is cut short. Every whole sample was read."
    return None


def _common_period_s(profile: Profile, samplings: dict[str, Sampling]) -> float | None:
    """Returns the period of the files that sample time, and raises if they differ in it."""
    if len({sampling.period_s for sampling in samplings.values()}) > 1:
        # Files of OCALLs state a period too, but it means nothing.
        time_profile = split_by_mode(profile).get("aex", Profile())
        pids = {stack.pid for stack in time_profile.stacks}
        samplings = {name: sampling for name, sampling in samplings.items() if sampling.pid in pids}
    names_by_period = {sampling.period_s: name for name, sampling in reversed(samplings.items())}
    if len(names_by_period) > 1:
        listed = ", ".join(
            f"{name} every {period_s * 1e3:g} ms" for period_s, name in names_by_period.items()
        )
        raise SgxprofError(
            f"These profiles were sampled at different rates, so their samples cannot be added up: "
            f"{listed}. Name only files with the same sgx.profile.frequency."
        )
    return next(iter(names_by_period), None)


def _guess_mode(leaves: set[Frame], stacks: list[Stack]) -> str:
    """Returns the mode that made one process's stacks, judging by their innermost frames."""
    if all(leaf.owner == "host" for leaf in leaves):
        return "ocall_outer"
    if any(leaf.owner != "pal" for leaf in leaves) or any(stack.by_trap for stack in stacks):
        return "aex"
    if any(leaf.named for leaf in leaves):
        return "ocall_inner" if all("ocall" in leaf.function for leaf in leaves) else "aex"
    # Without libpal.so there are no names, but only in this mode is no sample outside it.
    return "ocall_inner"


def split_by_mode(profile: Profile) -> dict[str, Profile]:
    """Returns a profile for each mode. A process has one mode, but several runs may have several."""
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
    """Reads Gramine's files or one ordinary perf.data. The result's keys are those of `KINDS`."""
    heads = {path: read_head(path) for path in paths}
    for path, head in heads.items():
        if not is_profile(head) or len(head) < HEADER.size:
            problem = "is not a profile" if head else "is empty"
            raise SgxprofError(
                f"{path} {problem}. Name a recording's folder, sgx-perf*.data files or a perf.data."
            )
    ordinary = [path for path, head in heads.items() if not find_records(head)]
    if ordinary and len(heads) > 1:
        raise SgxprofError(f"{ordinary[0]} is an ordinary perf.data. Name it by itself.")
    if ordinary:
        # This import brings in psutil, which Gramine's files do not need.
        from ...host import perf_record

        profile = perf_record.read_file(ordinary[0], landmarks.MODULES)
    else:
        # The first process has the oldest file, and must come first.
        profile = read_files(sorted(heads, key=_start_order), with_lines, trust_binaries)
    if not profile.stacks:
        sentences = [
            f"There is no sample in {', '.join(map(str, heads))}.",
            *map(str, profile.warnings),
            "Profile a run that ends by itself, or use `sgxprof record`.",
        ]
        raise SgxprofError(" ".join(sentences))
    return {"host_profile": profile} if ordinary else split_by_mode(profile)


def _start_order(path: Path) -> tuple[int, int]:
    match = NAME.fullmatch(path.name)
    return (int(match["opened"] or 0), int(match["pid"] or 0)) if match else (0, 0)
