"""The tables beside the budget. They are too small to be worth the import of pandas."""

from collections import Counter
from collections.abc import Iterable

from ..core.facts import EvidenceKind, Role, Run
from ..core.probed import FileUse
from ..core.recording import Recording
from ..core.stacks import STANDARD, Frame, Profile, Stack
from ..core.statistics import average
from .budget import culprits
from .budget.files import by_file
from .budget.stages import Budget
from .observations.observed import Observations, Tally, sum_of
from .observations.processes import in_start_order, pair
from .observations.runs import settled
from .result import File, Hotspot, OcallKind, ProcessRow, Served
from .runtimes.model import RuntimeModel
from .runtimes.span import Span

_MOST_HOTSPOTS, _FEWEST_SAMPLES, _MOST_FILES = 10, 5, 100
# In order of preference. A forecast has only the native profile.
_TIME_PROFILES: tuple[EvidenceKind, ...] = ("time", "hotspots", "native_time")
_OCALL_PROFILES: tuple[EvidenceKind, ...] = ("call_kinds", "calls")


def ocalls_by_kind(tally: Tally) -> list[OcallKind]:
    ranked = sorted(tally.by_kind.items(), key=lambda entry: (-entry[1], entry[0]))
    return [OcallKind(*entry) for entry in ranked]


def files(model: RuntimeModel, seen: Observations, budget: Budget) -> list[File]:
    parts = by_file(budget.by_stack(budget.charges))

    def seconds(use: FileUse) -> float:
        return sum(part for _, part in parts.get(use.path, ()))

    return [
        File(
            *(use.path, use.opens, use.ocalls, use.read_bytes + use.written_bytes),
            model.hashed_bytes(use),
            seconds(use) if seen.stacks.calls else None,
            culprits.of(parts.get(use.path, ())),
        )
        for use in sorted(seen.files, key=lambda use: (-seconds(use), -use.ocalls))[:_MOST_FILES]
    ]


def _spot(profile: Profile, stack: Stack) -> Frame:
    """A language's runtime and its standard library work for whoever called them."""
    frames = profile.frames
    leaf = frames[stack.frames[-2 if stack.by_trap and len(stack.frames) > 1 else -1]]
    if leaf.package != STANDARD:
        return leaf
    callers = [frames[index] for index in reversed(stack.frames) if frames[index].language]
    return next((frame for frame in callers if frame.package != STANDARD), (*callers, leaf)[0])


def hotspots(span: Span) -> list[Hotspot]:
    """Where the samples fell. One that a trap caused counts for the function that trapped."""
    wanted = _TIME_PROFILES if span.recording.facts.runtime == "native" else _TIME_PROFILES[:-1]
    profile = next(filter(None, map(span.profile, wanted)), None)
    if not profile or profile.samples < _FEWEST_SAMPLES:
        return []
    counts: Counter[tuple[str, str]] = Counter()
    for stack in profile.stacks:
        frame = _spot(profile, stack)
        counts[frame.function, frame.module] += stack.samples
    return [
        Hotspot(*place, count / profile.samples)
        for place, count in counts.most_common(_MOST_HOTSPOTS)
    ]


def served(recording: Recording) -> dict[str, Served]:
    """As each load ran, before any scaling."""

    def known(values: list[float | None]) -> float | None:
        return average(found) if (found := [value for value in values if value]) else None

    own = {"native": "native", "gramine-direct": "direct"}.get(recording.facts.runtime, "sgx")
    table = {}
    roles: tuple[tuple[str, Role], ...] = (
        ("native", "native"),
        ("direct", "direct"),
        (own, "timed"),
    )
    for side, role in roles:
        if loads := [(r.load, r.wall_s) for r in settled(recording.runs_as(role)) if r.load]:
            table[side] = Served(
                known([load.ready_s for load, _ in loads]),
                known([load.requests for load, _ in loads]),
                known([(load.requests or 0) / wall_s for load, wall_s in loads if wall_s]),
                known([load.latency_s for load, _ in loads]),
            )
    return table


def _samples_by_pid(profile: Profile | None) -> Counter[int]:
    counts: Counter[int] = Counter()
    for stack in profile.stacks if profile else ():
        counts[stack.pid] += stack.samples
    return counts


def _stat(run: Run | None, pid: int, name: str) -> int | None:
    return sum_of([block for block in run.log.counters if block.pid == pid], name) if run else None


def processes(span: Span, tally: Tally) -> list[ProcessRow]:
    """A column from another pass is filled only if that pass had as many processes."""
    run = tally.run or span.counting_run
    kinds = (k for k in _OCALL_PROFILES if span.whole_profile(k) and run in (None, span.run_of(k)))
    kind = next(kinds, None)
    samples = _samples_by_pid(span.profile(kind) if kind else None)
    listed = (block.pid for block in (run.log.counters if run else ()))
    pids = in_start_order(_samples_by_pid(span.whole_profile(kind)) if kind else listed)
    ocalls = {pid: samples[pid] if samples else _stat(run, pid, "eexit") for pid in pids}

    def like(other: Run | None, seen: Iterable[int]) -> dict[int, int]:
        return pair(ocalls, {pid: _stat(other, pid, "eexit") for pid in seen})

    cpu = _samples_by_pid(span.profile("time"))
    sampled = like(span.run_of("time"), _samples_by_pid(span.whole_profile("time"))) if cpu else {}
    fullest = max(span.runs, key=lambda one: sum(one.peak_bytes.values()), default=None)
    peaks = fullest.peak_bytes if fullest else {}
    peaked = like(fullest, peaks)
    return [
        ProcessRow(
            number,
            ocalls[pid],
            _stat(run, pid, "aex"),
            _stat(run, pid, "sync_signals"),
            cpu[sampled[pid]] / cpu.total() if sampled else None,
            peaks[peaked[pid]] if peaked else None,
        )
        for number, pid in enumerate(pids, 1)
    ]
