"""The tables beside the budget. They are too small to be worth the import of pandas."""

from collections import Counter
from typing import Literal

from ..core.recording import Recording
from ..core.stacks import Profile
from ..core.statistics import average
from . import culprits
from .evidence import Evidence, settled
from .result import Hotspot, OcallKind, ProcessRow, Served, Stuck
from .samples import Samples
from .tally import Tally, sum_of

_MOST_HOTSPOTS, _FEWEST_SAMPLES = 10, 5
# In order of preference. A forecast has only the native profile.
_TIME_PROFILES = ("aex", "vtune", "host_profile", "native_profile")


def ocalls_by_kind(tally: Tally) -> list[OcallKind]:
    ranked = sorted(tally.by_kind.items(), key=lambda entry: (-entry[1], entry[0]))
    return [OcallKind(*entry) for entry in ranked]


def hotspots(recording: Recording) -> list[Hotspot]:
    """Where the samples fell. One that a trap caused counts for the function that trapped."""
    wanted = _TIME_PROFILES if recording.facts.runtime == "native" else _TIME_PROFILES[:-1]
    profile = next(filter(None, map(recording.profile, wanted)), None)
    if not profile or profile.samples < _FEWEST_SAMPLES:
        return []
    counts: Counter[tuple[str, str]] = Counter()
    for stack in profile.stacks:
        frames = profile.frames_of(stack)
        frame = frames[-2] if stack.by_trap and len(frames) > 1 else frames[-1]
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
    for side, name in (("native", "native"), ("direct", "direct"), (own, "timing")):
        if loads := [(r.load, r.wall_s) for r in settled(recording.runs_of(name)) if r.load]:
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


def processes(evidence: Evidence) -> list[ProcessRow]:
    """Pids differ between passes, so a column from another pass is matched by order, and only if
    that pass had as many processes."""
    recording, whole = evidence.recording, evidence.whole
    counted = "ocall_outer" if recording.runs_of("ocall_outer") else "ocall_inner"
    runs = recording.runs_of("timing" if recording.facts.imported else counted)
    blocks = [block for run in runs for block in run.log.counters]
    ocalls = _samples_by_pid(recording.profile(counted))
    ordered = recording if recording.facts.forecast else whole
    pids = list(_samples_by_pid(ordered.profile(counted))) or sorted({b.pid for b in blocks})
    sampled = list(_samples_by_pid(whole.profile("aex")))
    cpu = _samples_by_pid(recording.profile("aex"))

    def stat(pid: int, name: str) -> int | None:
        return sum_of([block for block in blocks if block.pid == pid], name)

    return [
        ProcessRow(
            index + 1,
            ocalls[pid] if ocalls else stat(pid, "eexit"),
            stat(pid, "aex"),
            stat(pid, "sync_signals"),
            cpu[sampled[index]] / cpu.total() if cpu and len(sampled) == len(pids) else None,
            evidence.peaks[index] if len(evidence.peaks) == len(pids) else None,
        )
        for index, pid in enumerate(pids)
    ]


def stuck(recording: Recording) -> list[Stuck]:
    states: dict[str, Literal["running", "blocked"]] = {"aex": "running", "ocall_inner": "blocked"}
    found: dict[tuple[str, str], Stuck] = {}
    for name, state in states.items():
        profile = recording.profile(name) or Profile()
        for row in (Samples(profile, stack, False) for stack in profile.stuck):
            if row.blamed:  # Gramine's helper threads always wait
                calls = (f.function for f in row.frames if f.module.startswith("libc.so"))
                entry = [f.function for f in row.frames[row.frames.index(row.blamed[0]) + 1 :]][:1]
                inner = entry[0] if entry and entry[0] in calls else ""
                where = (f"{inner}, from " if inner else "") + culprits.place(row.blamed[0])
                stack = [frame.function for frame in row.frames]
                found.setdefault((state, where), Stuck(state, 0, where, stack)).threads += 1
    return list(found.values())
