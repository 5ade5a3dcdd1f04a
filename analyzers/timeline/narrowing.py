"""A stretch of a recording, as a recording of its own. Its budget is then drawn up as any other."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from ...core.errors import SgxprofError, UsageError
from ...core.facts import Counters, EvidenceKind, Log, Run, Source
from ...core.probed import Calls, Probed, SdkEnclave, ThreadSlot, Ticks
from ...core.recording import Recording
from ...core.stacks import Profile
from ...core.statistics import Estimate
from ...core.timeline import NONE, RUNNING, STATES, TICKS
from ...core.units import format_time
from ..runtimes.course import AlignedTimeline

_KINDS: tuple[EvidenceKind, ...] = ("time", "calls", "traps")
_BUSY_CELL_S = 0.05


def _profile(
    course: AlignedTimeline, kind: EvidenceKind, start_s: float, end_s: float
) -> Profile | None:
    whole = (
        course.recording.profile(course.recording.names_of(kind)[0]) if course.has(kind) else None
    )
    stacks = []
    for index, stack in enumerate(whole.stacks if whole else ()):
        tracks = course.by_stack.get((kind, index), [])
        share = sum(course.within(t, start_s, end_s) for t in tracks) / (
            sum(t.total for t in tracks) or 1
        )
        waits = course.by_stack.get(("waiting", index), []) if kind == "calls" else []
        quick_s = max(stack.host_s - sum(track.total for track in waits), 0)
        host_s = share * quick_s + sum(course.within(track, start_s, end_s) for track in waits)
        if samples := round(stack.samples * share) or int(host_s > share * quick_s):
            request_bytes = stack.request_bytes * samples // stack.samples
            phase = "run" if stack.phase == "load" else stack.phase
            stacks.append(
                replace(
                    stack,
                    samples=samples,
                    request_bytes=request_bytes,
                    host_s=host_s,
                    phase=phase,
                    support=stack.support.part(share) if stack.support else None,
                )
            )
    return replace(whole, stacks=stacks, stuck=[]) if whole and stacks else None


def _part_of(enclave: SdkEnclave, calls: dict[str, Calls], building_s: float) -> SdkEnclave:
    """Switchless ECALLs are taken to fall back evenly over the run."""
    asked = sum(one.count for key, one in calls.items() if key.startswith("switchless ecall"))
    served, missed = enclave.switchless_ecalls
    fell_back = round(asked * missed / (served + missed or 1))
    return replace(
        enclave,
        created=enclave.created * bool(building_s),
        creating_s=building_s,
        out_of_tcs=0,
        switchless_ecalls=(asked - fell_back, fell_back) if served + missed else (0, 0),
    )


def _run(course: AlignedTimeline, start_s: float, end_s: float) -> Run:
    import numpy as np

    run, sums = course.run, Counter[str]()
    assert run.probe
    for track in course.timeline.tracks:
        if track.stack == NONE and track.name not in STATES:
            sums[track.name] += round(course.within(track, start_s, end_s))
    calls = {
        name[6:]: Calls(count=n) for name, n in sums.items() if name.startswith("ocall ") and n
    }
    ticks = Ticks(*(sums[name] for name in TICKS))
    lane = ThreadSlot(pid=0, calls=calls, ticks=ticks, aex=sums["aex"], sync_signals=sums["traps"])
    wall_s = course.reported(end_s) - course.reported(start_s)
    stretch = wall_s / (end_s - start_s)
    builds = [max(min(to, end_s) - max(since, start_s), 0) for since, to in course.timeline.builds]
    builds = [stretch * seconds for number, seconds in enumerate(builds) if seconds or not number]
    edges = course.edges(start_s, end_s, _BUSY_CELL_S)
    running = course.amounts(edges, *RUNNING)
    busy_s = stretch * float(np.minimum(running, np.diff(edges)).sum()) + sum(builds)
    blocks = [
        Counters(pid=number, eenter=None, eexit=lane.ocalls * (not number))
        for number in range(len(builds))
    ]
    return Run(
        pass_name=run.pass_name,
        wall_s=wall_s,
        status=0,
        cpu_s=stretch * float(running.sum()) + sum(builds),
        busy_s=min(busy_s, wall_s),
        faults_inside=Estimate.exact(sums["faults"]),
        threads=run.threads,
        peak_bytes=run.peak_bytes,
        heap_bytes=run.heap_bytes,
        log=Log(load_times_s=builds, counters=blocks),
        role="timed",
        probe=Probed(period_s=run.probe.period_s, thread_slots=[lane]),
        enclaves=[_part_of(one, calls, sum(builds) / len(run.enclaves)) for one in run.enclaves],
    )


def narrowed(course: AlignedTimeline, start_s: float, end_s: float) -> Recording:
    """The times are on the timeline's own clock."""
    runs = [_run(course, start_s, end_s)]
    facts = replace(
        course.recording.facts, runs=runs, profiles={}, timelines=[], window="whole", skipped=[]
    )
    facts.is_stretch = True
    part = Recording(facts)
    for kind in _KINDS:
        if profile := _profile(course, kind, start_s, end_s):
            part.add_profile(kind, profile, Source(kind=kind, run=0))
    return part


def require_course(recording: Recording) -> AlignedTimeline:
    if not (course := AlignedTimeline.of(recording)):
        why = (
            "A forecast has no timeline."
            if recording.facts.forecast
            else "This recording has no timeline."
        )
        raise SgxprofError(
            f"{why} The passes probe and stacks of `sgxprof record` make one, on SGX."
        )
    return course


def between(recording: Recording, from_s: float | None, to_s: float | None) -> Recording:
    """For --from and --to."""
    course = require_course(recording)
    length_s = course.reported(course.timeline.seconds)
    start_s, end_s = from_s or 0, length_s if to_s is None else min(to_s, length_s)
    if course.own(start_s) >= course.own(end_s):
        raise UsageError(
            f"--from must come before --to, and within the run's {format_time(length_s)}."
        )
    part = narrowed(course, course.own(start_s), course.own(end_s))
    text = (
        f"Only {start_s:.2f} s to {end_s:.2f} s of the run is covered. No native run applies to it."
    )
    part.facts.warnings = [text, *part.facts.warnings]
    return part
