"""A recording: a folder of facts, named stacks and the tools' raw text."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from . import format1, storage, validation
from .errors import SgxprofError
from .facts import Counters, EvidenceKind, Facts, Role, Run, Source
from .notes import Note
from .stacks import Profile
from .timeline import NONE, Timeline
from .trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

_T = TypeVar("_T")

RUNS_FOLDER = Path("sgxprof-runs")
FACTS_FILE = "recording.json"
_TRACE_FILE = "trace.json.gz"

_REMEDY = "Copy the whole folder again, or make a new recording."
_RUN_COLUMNS = ("wall_s", "cpu_s", "faults", "context_switches", "status")


class Recording:
    """Open one with `load`. The tables are pandas DataFrames; see docs/python.md."""

    def __init__(self, facts: Facts, path: Path | None = None) -> None:
        self.facts = facts
        self.path = path
        self._profiles: dict[str, Profile] = {}
        self._timelines: dict[int, Timeline] = {}
        self._trace: Trace | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Recording:
        folder = Path(path)
        if folder.name == FACTS_FILE:
            folder = folder.parent
        if (folder / "results.csv").is_file() and not (folder / FACTS_FILE).exists():
            raise SgxprofError(
                f"{folder} holds results of `bench`. To explain one, run the `record` command in "
                "its row of results.csv."
            )
        if not (folder / FACTS_FILE).is_file():
            problem = f"has no {FACTS_FILE}" if folder.exists() else "does not exist"
            raise SgxprofError(
                f"{folder} is not a recording: it {problem}. Make one with `sgxprof record -- "
                "COMMAND`, or from logs and profiles with `sgxprof import -o DIR FILE...`."
            )
        facts = storage.read(folder / FACTS_FILE, Facts, _REMEDY, [format1.upgrade])
        _validate(folder / FACTS_FILE, validation.check_facts, facts)
        return cls(facts, folder)

    @property
    def runs(self) -> DataFrame:
        """A row for each execution."""
        rows = [
            (run.pass_name, *(getattr(run, column) for column in _RUN_COLUMNS))
            for run in self.facts.runs
        ]
        return _table(rows, ("pass", *_RUN_COLUMNS))

    @property
    def counters(self) -> DataFrame:
        """A row for each block of Gramine's statistics."""
        rows = [
            (run.pass_name, *msgspec.structs.astuple(block))
            for run in self.facts.runs
            for block in run.log.counters
        ]
        return _table(rows, ("pass", *Counters.__struct_fields__))

    @property
    def syscalls(self) -> DataFrame:
        """A row for each kind of host system call."""
        rows = [item for run in self.facts.runs for item in (run.syscalls or {}).items()]
        return _table(rows, ("syscall", "calls"))

    @property
    def stacks(self) -> DataFrame:
        """A row for each distinct stack of each pass."""
        rows = []
        for name, source in self.facts.profiles.items():
            profile = self.profile(name) or Profile()
            made_by = name if source.run is None else self.facts.runs[source.run].pass_name
            for stack in profile.stacks:
                frames = profile.frames_of(stack)
                leaf = frames[-1]
                functions = tuple(frame.function for frame in frames)
                where = (leaf.function, leaf.module, leaf.owner)
                whose = (made_by, stack.pid, stack.phase)
                rows.append((*whose, functions, *where, stack.samples, source.kind))
        columns = ("pass", "pid", "phase", "stack", "function", "module", "owner", "samples")
        return _table(rows, (*columns, "kind"))

    @property
    def timeline(self) -> DataFrame:
        """A row for each stretch of a thread in a state, and of a count."""
        rows = [
            (
                *(self.facts.runs[run].pass_name, step * track.step_s, (step + 1) * track.step_s),
                *(None if track.thread == NONE else track.thread + 1, track.name, amount),
            )
            for run in self.facts.timelines
            for track in (self.timeline_of(run) or Timeline(seconds=0)).tracks
            if track.stack == NONE
            for step, amount in zip(track.steps, track.amounts, strict=True)
        ]
        return _table(rows, ("pass", "start_s", "end_s", "thread", "what", "amount"))

    # What follows is for sgxprof's own use.

    def runs_of(self, *pass_names: str) -> list[Run]:
        return [run for run in self.facts.runs if run.pass_name in pass_names]

    def runs_as(self, role: Role) -> list[Run]:
        return [run for run in self.facts.runs if run.role == role]

    def names_of(self, kind: EvidenceKind) -> list[str]:
        """The profiles of a kind, whichever passes made them."""
        return [name for name, source in self.facts.profiles.items() if source.kind == kind]

    def profile(self, name: str) -> Profile | None:
        if name not in self._profiles and name in self.facts.profiles:
            path = self._profile_path(name)
            profile = storage.read(path, Profile, _REMEDY)
            _validate(path, validation.check_profile, profile)
            profile.warnings = format1.notes(profile.warnings)
            self._profiles[name] = profile
        return self._profiles.get(name)

    def add_profile(self, name: str, profile: Profile, source: Source) -> None:
        if self.path:
            storage.write(self._profile_path(name), profile)
        self._profiles[name] = profile
        self.facts.profiles[name] = source

    def trace(self) -> Trace | None:
        if not self._trace and self.path and self.facts.trace is not None:
            trace = storage.read(self.path / _TRACE_FILE, Trace, _REMEDY)
            _validate(self.path / _TRACE_FILE, validation.check_trace, trace)
            self._trace = trace
        return self._trace

    def add_trace(self, trace: Trace, run: int) -> None:
        if self.path:
            storage.write(self.path / _TRACE_FILE, trace)
        self._trace, self.facts.trace = trace, run

    def timeline_of(self, run: int) -> Timeline | None:
        if run not in self._timelines and self.path and run in self.facts.timelines:
            path = self.path / "timelines" / f"{run}.json.gz"
            timeline = storage.read(path, Timeline, _REMEDY)
            _validate(path, validation.check_timeline, timeline)
            self._timelines[run] = timeline
        return self._timelines.get(run)

    def add_timeline(self, timeline: Timeline, run: int) -> None:
        if self.path:
            storage.write(self.path / "timelines" / f"{run}.json.gz", timeline)
        self._timelines[run] = timeline
        self.facts.timelines.append(run)

    def add_raw(self, name: str, text: str) -> None:
        if self.path and text:
            storage.write_whole(self.path / "raw" / name, text.encode(errors="backslashreplace"))

    def warn(self, text: Note | str) -> None:
        if text not in self.facts.warnings:
            self.facts.warnings.append(text)

    def save(self) -> None:
        assert self.path
        storage.write(self.path / FACTS_FILE, self.facts)

    def _profile_path(self, name: str) -> Path:
        assert self.path
        return self.path / "stacks" / f"{Path(name).name}.json.gz"


def _validate(path: Path, check: Callable[[_T], None], content: _T) -> None:
    try:
        check(content)
    except validation.Damage as damage:
        raise SgxprofError(f"{path} is damaged ({damage}). {_REMEDY}") from None


def _table(rows: Sequence[tuple[object, ...]], columns: tuple[str, ...]) -> DataFrame:
    import pandas

    return pandas.DataFrame(list(rows), columns=list(columns))


def is_stored_data(path: Path) -> bool:
    path = Path(os.path.realpath(path))
    inner = path.parent.name in ("stacks", "timelines", "raw")
    folder = path.parent.parent if inner else path.parent
    own = inner or path.name in (FACTS_FILE, _TRACE_FILE)
    return own and path.exists() and (folder / FACTS_FILE).exists()


def require_unused(folder: Path | None) -> None:
    """That `claim_folder` will succeed."""
    storage.require_writable(folder or RUNS_FOLDER / "new")
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SgxprofError(f"{folder} already exists, and is never overwritten. Choose another -o.")


def claim_folder(requested: Path | None, label: str) -> Path:
    """Create the folder for a new recording."""
    require_unused(requested)
    if requested:
        requested.mkdir(parents=True, exist_ok=True)
        return requested
    RUNS_FOLDER.mkdir(exist_ok=True)
    stem = time.strftime("%Y%m%d-%H%M%S-") + re.sub(r"[^A-Za-z0-9.]+", "-", label)[:40]
    for attempt in itertools.count(1):
        folder = RUNS_FOLDER / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def newest_folder() -> Path:
    found = list(RUNS_FOLDER.glob(f"*/{FACTS_FILE}"))
    if not found:
        raise SgxprofError(
            f"There is no recording in {RUNS_FOLDER}/. Make one with `sgxprof record -- "
            "gramine-sgx APP`, or name its folder."
        )
    return max(found, key=lambda path: (path.stat().st_mtime_ns, path)).parent
