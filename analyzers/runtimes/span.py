"""Selects the part of a recording that is explained: all of each run, or only a server's load.

That part is called the span. A recording has several runs of one program, and profiles of sampled
stacks from some of them. The span gives access to both, and makes the runs comparable:

- It takes out the time for which threads were held up while their stacks were read.
- It makes the CPU time contain just that part of the enclaves' teardown for which the run waited.
- A load that runs for a fixed time makes fewer requests in a slower run, so each run of a server is
  scaled to the number of requests of the timed runs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from ...core.facts import Counters, EvidenceKind, Log, Role, Run
from ...core.probed import Calls, Probed, ThreadSlot, Ticks
from ...core.recording import Recording
from ...core.stacks import Profile
from ...core.statistics import Estimate, average
from ...core.timeline import NONE, OCALL_PREFIX, RUNNING
from ..observations import samples
from ..observations.processes import first_pid
from ..observations.samples import Samples
from ..observations.tags import Symbols
from .aligned_timeline import AlignedTimeline

# These fields of a run, and of its blocks of statistics, grow with the amount of work.
_TIMES = ("wall_s", "cpu_s", "busy_s", "system_s", "ksgxd_cpu_s")
_COUNTS = ("faults", "context_switches", "reloads")
_COUNTERS = ("eenter", "eexit", "aex", "sync_signals", "async_signals")
# Whether any thread ran is judged in cells of this length.
_BUSY_CELL_S = 0.05


def mean_requests(recording: Recording) -> float | None:
    """Return the mean number of requests that a server got in a timed run, if that is known."""
    runs = recording.runs_as("timed") + recording.runs_as("emulated")
    requests = [run.load.requests for run in runs if run.load and run.load.requests]
    return average(requests) if requests else None


class Span:
    """The runs and the profiles of a recording, as far as they are explained."""

    def __init__(
        self, recording: Recording, without: Collection[int] = (), whole: bool = False
    ) -> None:
        """`without` has the indexes of runs to leave out.

        With `whole`, a server's profiles are not cut down to its load.
        """
        self.recording = recording
        self.in_load = recording.facts.window == "load" and not whole
        self._requests = mean_requests(recording) if self.in_load else None

        self._runs: dict[int, Run] = {}
        for index, run in enumerate(recording.facts.runs):
            if index not in without:
                self._runs[index] = _with_awaited_teardown(_without_held_time(run))
                if self.in_load:
                    self._runs[index] = _scaled(self._runs[index], self.scale(index))

        self._profile_names: dict[EvidenceKind, str] = {}
        for name, source in recording.facts.profiles.items():
            if source.run not in without:
                self._profile_names.setdefault(source.kind, name)
        self._load_profiles: dict[EvidenceKind, Profile | None] = {}

    @classmethod
    def beyond_load(cls, timeline: AlignedTimeline) -> Span:
        """Return the span of a server's whole life, with its start and its end.

        The stored figures of a server's runs cover only the load. So this span has only the run with
        the timeline, whose figures can be summed from that.
        """
        recording = timeline.recording
        others = set(range(len(recording.facts.runs))) - {timeline.run_index}
        span = cls(recording, without=others, whole=True)
        span._runs[timeline.run_index] = _summed_from_timeline(timeline)
        return span

    @property
    def runs(self) -> list[Run]:
        return list(self._runs.values())

    def runs_as(self, role: Role) -> list[Run]:
        return [run for run in self._runs.values() if run.role == role]

    def scale(self, index: int | None) -> float:
        """Return the factor that brings the work of the run at this index to that of a timed run."""
        if index is None or not self._requests:
            return 1
        load = self.recording.facts.runs[index].load
        if not load or not load.requests:
            return 1
        return self._requests / load.requests

    def run_of(self, kind: EvidenceKind) -> Run | None:
        """Return the run that gave the profile of this kind."""
        index = self._run_index_of(kind)
        return None if index is None else self._runs[index]

    @property
    def counting_run(self) -> Run | None:
        """The run whose statistics of OCALLs and traps, as the runtime printed them, are used."""
        for run in (self.run_of("call_kinds"), self.run_of("calls"), *self.runs):
            if run and run.log.counters:
                return run
        return None

    def whole_profile(self, kind: EvidenceKind) -> Profile | None:
        """Return the profile of this kind as it is stored."""
        if kind not in self._profile_names:
            return None
        return self.recording.profile(self._profile_names[kind])

    def profile(self, kind: EvidenceKind) -> Profile | None:
        """Return the profile of this kind, with only the stacks that belong to the span."""
        if not self.in_load:
            return self.whole_profile(kind)
        if kind not in self._load_profiles:
            self._load_profiles[kind] = self._profile_of_load(kind)
        return self._load_profiles[kind]

    @property
    def profiles(self) -> list[Profile]:
        return [profile for kind in self._profile_names if (profile := self.profile(kind))]

    def rows(self, kind: EvidenceKind, symbols: Symbols) -> list[Samples]:
        """Return a row for each stack of `profile(kind)`, which knows its index as it is stored."""
        stored = self.whole_profile(kind)
        indexes = None
        if stored and self.in_load:
            indexes = [index for index, stack in enumerate(stored.stacks) if stack.phase == "load"]
        return samples.read(self.profile(kind), symbols, indexes)

    def _run_index_of(self, kind: EvidenceKind) -> int | None:
        if kind not in self._profile_names:
            return None
        return self.recording.facts.profiles[self._profile_names[kind]].run

    def _profile_of_load(self, kind: EvidenceKind) -> Profile | None:
        stored = self.whole_profile(kind)
        if not stored:
            return None
        factor = self.scale(self._run_index_of(kind))
        stacks = [
            replace(
                stack,
                samples=max(round(stack.samples * factor), 1),
                request_bytes=round(stack.request_bytes * factor),
                host_s=stack.host_s * factor,
            )
            for stack in stored.stacks
            if stack.phase == "load"
        ]
        if not stacks:
            return None
        return replace(stored, stacks=stacks, root_pid=first_pid(stored))


def creating_time_s(run: Run) -> float:
    """Return for how long a host program created its enclaves.

    Threads may create them side by side, so the sum is limited to the length of the run.
    """
    summed_s = sum(enclave.creating_s for enclave in run.enclaves)
    return min(summed_s, run.wall_s) if run.wall_s and not run.load else summed_s


def _share_on_a_core(run: Run) -> float:
    """Return the share of the time in which the program's threads had a core when they needed one."""
    if not run.contention or not run.contention.running_s:
        return 1
    return run.contention.running_s / (run.contention.running_s + run.contention.queued_s)


def _without_held_time(run: Run) -> Run:
    """Return a run without the time in which its threads waited for their stacks to be read."""
    if not run.probe or not run.wall_s or not run.cpu_s:
        return run
    all_threads = run.probe.whole
    if not all_threads.held_s:
        return run
    asking_s = all_threads.ticks.asking * run.probe.period_s
    # The time to create enclaves was measured without holds, so they all fall into the rest.
    creating_s = 0 if run.load else creating_time_s(run)
    rest_s = run.wall_s - creating_s
    rest_cpu_s = max(run.cpu_s - asking_s - creating_s * _share_on_a_core(run), 0)
    # Threads that run side by side also wait side by side.
    wall_per_thread_second = min(rest_s / (rest_cpu_s + all_threads.held_s), 1)
    wall_s = max(run.wall_s - all_threads.held_s * wall_per_thread_second, creating_s)
    return replace(
        run,
        wall_s=wall_s,
        cpu_s=max(run.cpu_s - asking_s, 0),
        busy_s=None if run.busy_s is None else min(run.busy_s, wall_s),
    )


def _with_awaited_teardown(run: Run) -> Run:
    """Return a run in which the teardown that it waited for is CPU time, and no other teardown is.

    Whether the measured CPU time has the teardown depends on the kernel: newer ones end perf's count
    before they free a process. Left as it is, it would be taken for waiting, or subtracted twice.
    """
    teardown = run.teardown
    if not teardown or run.cpu_s is None or run.wall_s is None:
        return run
    after_last_ocalls_s = max(run.cpu_s - teardown.cpu_before_s, 0)
    counted_s = min(after_last_ocalls_s, teardown.waited_s + teardown.overlapped_s)
    busy_s = run.busy_s
    if busy_s is not None:
        busy_s = min(busy_s + max(teardown.waited_s - counted_s, 0), max(run.wall_s, busy_s))
    return replace(run, cpu_s=run.cpu_s - counted_s + teardown.waited_s, busy_s=busy_s)


def _scaled(run: Run, factor: float) -> Run:
    """Return a run with the figures that it would have for `factor` times the work."""

    def scaled_counts(owner: object, names: tuple[str, ...]) -> dict[str, int]:
        return {name: round(count * factor) for name in names if (count := getattr(owner, name))}

    times = {name: seconds * factor for name in _TIMES if (seconds := getattr(run, name))}
    counters = [replace(block, **scaled_counts(block, _COUNTERS)) for block in run.log.counters]
    hardware = run.hardware
    if hardware:
        hardware = replace(hardware, **scaled_counts(hardware, hardware.__struct_fields__))
    syscalls = run.syscalls
    if syscalls:
        syscalls = {name: round(calls * factor) for name, calls in syscalls.items()}
    return replace(
        run,
        **times,
        **scaled_counts(run, _COUNTS),
        syscalls=syscalls,
        hardware=hardware,
        log=replace(run.log, counters=counters),
        faults_inside=run.faults_inside * factor if run.faults_inside else None,
        probe=run.probe.scaled(factor) if run.probe else None,
        enclaves=[enclave.scaled(factor) for enclave in run.enclaves],
    )


def _summed_from_timeline(timeline: AlignedTimeline) -> Run:
    """Return the timeline's run, with figures that cover all of the timeline."""
    import numpy as np

    run = timeline.run
    stored = timeline.stored
    assert run.probe
    totals: Counter[str] = Counter()
    for track in stored.tracks:
        if track.stack == NONE:
            totals[track.name] += round(track.total)
    all_threads = ThreadSlot(
        pid=0,
        calls={
            name.removeprefix(OCALL_PREFIX): Calls(count=count)
            for name, count in totals.items()
            if name.startswith(OCALL_PREFIX)
        },
        ticks=Ticks(**{place: totals[f"ticks {place}"] for place in Ticks.__struct_fields__}),
        aex=totals["aex"],
        sync_signals=totals["traps"],
    )

    builds_s = [end_s - start_s for start_s, end_s in stored.builds]
    edges = timeline.edges(0, stored.seconds, cell_s=_BUSY_CELL_S)
    running = timeline.amounts(edges, *RUNNING)
    busy_s = float(np.minimum(running, np.diff(edges)).sum()) + sum(builds_s)
    # There is a block of statistics for each enclave. The timeline does not tell their OCALLs apart.
    blocks = [Counters(pid=number) for number in range(len(builds_s))]
    return Run(
        pass_name=run.pass_name,
        role="timed",
        wall_s=stored.seconds,
        cpu_s=float(running.sum()) + sum(builds_s),
        busy_s=min(busy_s, stored.seconds),
        faults_inside=Estimate.exact(totals["faults"]),
        threads=run.threads,
        peak_bytes=run.peak_bytes,
        needed_bytes=run.needed_bytes,
        commands=run.commands,
        heap_bytes=run.heap_bytes,
        log=Log(load_times_s=builds_s, counters=blocks),
        probe=Probed(period_s=run.probe.period_s, thread_slots=[all_threads]),
        # The events on hardware were counted only during the load.
        enclaves=[replace(enclave, events=None) for enclave in run.enclaves],
    )
