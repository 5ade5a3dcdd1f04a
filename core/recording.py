"""Loads and saves a recording, the folder that `sgxprof record` or `sgxprof import` makes.

The folder holds:

- recording.json, the "facts": the machine, the command, and the figures of each run;
- stacks/, with a file for each profile;
- timelines/, with a file for each run that noted what its threads did over time;
- trace.json.gz, the system calls of a run without an enclave, from which a forecast is made;
- memory.json.gz, what filled the memory of each process, if that was recorded;
- raw/, the parts of the tools' own output that are safe to keep.

A "pass" is one way of running the program, such as timing it or sampling its stacks. The facts are
read at once, and the other files when they are first needed.
"""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from . import format1, memory_rows, storage, validation
from .errors import SgxprofError
from .facts import Counters, EvidenceKind, Facts, Role, Run, Source
from .memory import MemoryProfile
from .notes import Note
from .stacks import Profile
from .timeline import NONE, Timeline
from .trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

_T = TypeVar("_T")

# New recordings go into this folder, unless the user names another.
RUNS_FOLDER = Path("sgxprof-runs")
FACTS_FILE = "recording.json"
_TRACE_FILE = "trace.json.gz"
_MEMORY_FILE = "memory.json.gz"

_REMEDY = "Copy the whole folder again, or make a new recording."
_RUN_COLUMNS = ("wall_s", "cpu_s", "faults", "context_switches", "status")
_STACK_COLUMNS = ("pass", "pid", "phase", "stack", "function", "module", "owner", "samples", "kind")


class Recording:
    """A recording, which `load` opens. docs/python.md describes its pandas DataFrames.

    A recording without a `path` is held in memory only.
    """

    def __init__(self, facts: Facts, path: Path | None = None) -> None:
        self.facts = facts
        self.path = path
        self._profiles: dict[str, Profile] = {}
        self._timelines: dict[int, Timeline] = {}
        self._trace: Trace | None = None
        self._memory: MemoryProfile | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Recording:
        """Opens the recording in a folder. The path of its recording.json will also do."""
        folder = Path(path)
        if folder.name == FACTS_FILE:
            folder = folder.parent
        if (folder / "results.csv").is_file() and not (folder / FACTS_FILE).exists():
            raise SgxprofError(
                f"{folder} holds results of `bench`. To explain one, run the `record` command in "
                "its row of results.csv."
            )
        if (folder / "sweep.json").is_file() and not (folder / FACTS_FILE).exists():
            raise SgxprofError(
                f"{folder} holds a sweep, which has a recording for each point. Name one of those, "
                f"such as {folder / 'points' / '001'}."
            )
        if not (folder / FACTS_FILE).is_file():
            problem = f"has no {FACTS_FILE}" if folder.exists() else "does not exist"
            raise SgxprofError(
                f"{folder} is not a recording: it {problem}. Make one with `sgxprof record -- "
                "COMMAND`, or from logs and profiles with `sgxprof import -o DIR FILE...`."
            )
        facts = storage.read(folder / FACTS_FILE, Facts, _REMEDY, upgrades=[format1.upgrade])
        # Earlier releases stored a failed run as a sentence in format 2 as well.
        facts.warnings = format1.upgrade_warnings(facts.warnings)
        _validate(folder / FACTS_FILE, validation.check_facts, facts)
        return cls(facts, folder)

    @property
    def runs(self) -> DataFrame:
        """A table with a row for each execution of the program."""
        rows = [
            (run.pass_name, *(getattr(run, column) for column in _RUN_COLUMNS))
            for run in self.facts.runs
        ]
        return _table(rows, ("pass", *_RUN_COLUMNS))

    @property
    def counters(self) -> DataFrame:
        """A table with a row for each block of Gramine's statistics."""
        rows = [
            (run.pass_name, *msgspec.structs.astuple(block))
            for run in self.facts.runs
            for block in run.log.counters
        ]
        return _table(rows, ("pass", *Counters.__struct_fields__))

    @property
    def syscalls(self) -> DataFrame:
        """A table with a row for each kind of host system call."""
        rows = [item for run in self.facts.runs for item in (run.syscalls or {}).items()]
        return _table(rows, ("syscall", "calls"))

    @property
    def stacks(self) -> DataFrame:
        """A table with a row for each distinct stack of each pass."""
        rows = []
        for name, source in self.facts.profiles.items():
            profile = self.profile(name) or Profile()
            pass_name = name if source.run is None else self.facts.runs[source.run].pass_name
            for stack in profile.stacks:
                frames = profile.frames_of(stack)
                leaf = frames[-1]
                functions = tuple(frame.function for frame in frames)
                rows.append(
                    (
                        pass_name,
                        stack.pid,
                        stack.phase,
                        functions,
                        leaf.function,
                        leaf.module,
                        leaf.owner,
                        stack.samples,
                        source.kind,
                    )
                )
        return _table(rows, _STACK_COLUMNS)

    @property
    def timeline(self) -> DataFrame:
        """A table with a row for each interval of time, and each state or count in it."""
        rows = []
        for run_index in self.facts.timelines:
            pass_name = self.facts.runs[run_index].pass_name
            timeline = self.timeline_of(run_index)
            if timeline is None:
                continue
            for track in timeline.tracks:
                if track.stack != NONE:  # The table leaves out the tracks of single stacks.
                    continue
                thread = None if track.thread == NONE else track.thread + 1
                for step, amount in zip(track.steps, track.amounts, strict=True):
                    start_s = step * track.step_s
                    end_s = (step + 1) * track.step_s
                    rows.append((pass_name, start_s, end_s, thread, track.name, amount))
        return _table(rows, ("pass", "start_s", "end_s", "thread", "what", "amount"))

    @property
    def memory(self) -> DataFrame:
        """A table with a row for each group of mappings, at the peak and at a refusal."""
        return _table(memory_rows.regions(self.memory_profile()), memory_rows.REGION_COLUMNS)

    @property
    def allocations(self) -> DataFrame:
        """A table with a row for each stack that held memory from malloc, at the same moments."""
        rows = memory_rows.allocations(self.memory_profile())
        return _table(rows, memory_rows.ALLOCATION_COLUMNS)

    @property
    def memory_over_time(self) -> DataFrame:
        """A table with a row for each point in time of each process."""
        return _table(memory_rows.points(self.memory_profile()), memory_rows.POINT_COLUMNS)

    # The methods below are for sgxprof's own use, and are not a public interface.

    def runs_of(self, *pass_names: str) -> list[Run]:
        """Returns the runs that the named passes made."""
        return [run for run in self.facts.runs if run.pass_name in pass_names]

    def runs_as(self, role: Role) -> list[Run]:
        """Returns the runs that have a role, such as "timed" or "native"."""
        return [run for run in self.facts.runs if run.role == role]

    def names_of(self, kind: EvidenceKind) -> list[str]:
        """Returns the names of the profiles of one kind, whichever passes made them."""
        return [name for name, source in self.facts.profiles.items() if source.kind == kind]

    def profile(self, name: str) -> Profile | None:
        """Returns the profile of that name, or None if the recording has none."""
        if name not in self._profiles and name in self.facts.profiles:
            path = self._profile_path(name)
            profile = storage.read(path, Profile, _REMEDY)
            _validate(path, validation.check_profile, profile)
            # A profile's file has no version, so any of them may be of format 1.
            profile.warnings = format1.upgrade_warnings(profile.warnings)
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
        self._trace = trace
        self.facts.trace = run

    def memory_profile(self) -> MemoryProfile | None:
        if not self._memory and self.path and self.facts.memory is not None:
            memory = storage.read(self.path / _MEMORY_FILE, MemoryProfile, _REMEDY)
            _validate(self.path / _MEMORY_FILE, validation.check_memory, memory)
            self._memory = memory
        return self._memory

    def add_memory_profile(self, memory: MemoryProfile, run: int) -> None:
        if self.path:
            storage.write(self.path / _MEMORY_FILE, memory)
        self._memory = memory
        self.facts.memory = run

    def timeline_of(self, run: int) -> Timeline | None:
        """Returns the timeline of the run with that index, or None if it has none."""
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
        """Stores a tool's output in raw/. The caller must have removed all secrets from it."""
        if self.path and text:
            storage.write_whole(self.path / "raw" / name, text.encode(errors="backslashreplace"))

    def warn(self, text: Note | str) -> None:
        if text not in self.facts.warnings:
            self.facts.warnings.append(text)

    def save(self) -> None:
        """Writes the facts. The other files were written when they were added."""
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
    """Says whether a path is one of a recording's own files, which no report may overwrite."""
    path = Path(os.path.realpath(path))
    if path.parent.name in ("stacks", "timelines", "raw"):
        folder = path.parent.parent
    elif path.name in (FACTS_FILE, _TRACE_FILE, _MEMORY_FILE):
        folder = path.parent
    else:
        return False
    return path.exists() and (folder / FACTS_FILE).exists()


def require_unused(folder: Path | None) -> None:
    """Raises unless a new recording can be made in `folder`, or for None in RUNS_FOLDER."""
    storage.require_writable(folder or RUNS_FOLDER / "new")
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SgxprofError(f"{folder} already exists, and is never overwritten. Choose another -o.")


def claim_folder(requested: Path | None, label: str) -> Path:
    """Creates the folder for a new recording. Its default name is the time and the `label`."""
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
    """Returns the folder of the recording in RUNS_FOLDER that was saved last."""
    facts_files = list(RUNS_FOLDER.glob(f"*/{FACTS_FILE}"))
    if not facts_files:
        raise SgxprofError(
            f"There is no recording in {RUNS_FOLDER}/. Make one with `sgxprof record -- "
            "gramine-sgx APP`, or name its folder."
        )
    return max(facts_files, key=lambda path: (path.stat().st_mtime_ns, path)).parent
