"""Makes the tables that an explanation shows beside its causes.

They list the kinds of OCALL (a call from the enclave to the host), the files, the functions in which
most time was spent, a server's throughput, and the processes. They are too small to be worth the
import of pandas.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from ..core.facts import EvidenceKind, HardwareCounts, Role, Run
from ..core.recording import Recording
from ..core.stacks import STANDARD, Profile, Stack
from ..core.statistics import Estimate, average
from .budget import culprits
from .budget.files import by_file
from .observations.observed import sum_of
from .observations.processes import in_start_order, pair
from .observations.runs import mean_of, settled, values
from .priced import PricedRecording
from .result import CpuCounters, File, Hotspot, Interval, OcallKind, ProcessRow, Served
from .runtimes.model import RuntimeModel
from .runtimes.span import Span, mean_requests

_MOST_HOTSPOTS = 10
MIN_HOTSPOT_SAMPLES = 5
_MOST_FILES = 100
_MICROSECONDS = 1e6
# The kinds of profile that count OCALLs, with the more exact one first.
_OCALL_PROFILES: tuple[EvidenceKind, ...] = ("call_kinds", "calls")


def intervals(model: RuntimeModel) -> dict[str, Interval]:
    """Return the interval of the mean time for each way in which the program was run."""
    sides = {"native": model.native_runs, "direct": model.direct_runs, "sgx": model.sgx_runs}
    table = {}
    for side, runs in sides.items():
        count = len(values(runs, "wall_s"))
        wall = mean_of(runs, "wall_s")
        if wall and count > 1:
            table[side] = Interval(runs=count, low_s=wall.low, high_s=wall.high)
        elif wall:
            table[side] = Interval(runs=count, low_s=None, high_s=None)
    return table


def per_request(priced: PricedRecording, overhead: Estimate | None) -> dict[str, float] | None:
    """Return a server's figures for one request, if the number of its requests is known."""
    requests = mean_requests(priced.model.recording)
    if not requests:
        return None
    observations = priced.observations
    figures = {}
    if observations.tally.ocalls:
        figures["ocalls"] = observations.tally.ocalls.value / requests
    times = {"wall_us": observations.wall, "cpu_us": observations.cpu, "overhead_us": overhead}
    for name, time in times.items():
        if time:
            figures[name] = time.value * _MICROSECONDS / requests
    return figures


def _mean_hardware_counts(runs: list[Run]) -> HardwareCounts | None:
    means = {}
    for name in HardwareCounts.__struct_fields__:
        if counts := [count for run in runs if (count := getattr(run.hardware, name, None))]:
            means[name] = round(average(counts))
    return HardwareCounts(**means) if means else None


def cpu_counters(model: RuntimeModel) -> CpuCounters | None:
    """Return what the CPU's own counters counted, or None if no run had any."""
    native = _mean_hardware_counts(model.native_runs)
    sgx = _mean_hardware_counts(model.sgx_runs)
    if not native and not sgx:
        return None
    return CpuCounters(native=native, sgx=sgx, counted_inside=model.counts_hardware_inside)


def ocalls_by_kind(counts: Mapping[str, int]) -> list[OcallKind]:
    kinds = sorted(counts, key=lambda kind: (-counts[kind], kind))
    return [OcallKind(kind=kind, count=counts[kind]) for kind in kinds]


def files(priced: PricedRecording) -> list[File]:
    """Return the files that the program used, with those that cost most first."""
    observations = priced.observations
    stacks_by_path = by_file(priced.budget.by_stack(priced.budget.charges))
    seconds_by_path = {
        path: sum(seconds for _, seconds in stacks) for path, stacks in stacks_by_path.items()
    }
    uses = sorted(
        observations.files, key=lambda use: (-seconds_by_path.get(use.path, 0), -use.ocalls)
    )
    return [
        File(
            path=use.path,
            opens=use.opens,
            ocalls=use.ocalls,
            bytes=use.read_bytes + use.written_bytes,
            hashed_bytes=priced.model.hashed_bytes(use),
            seconds=seconds_by_path.get(use.path, 0) if observations.stacks.calls else None,
            culprits=culprits.of(stacks_by_path.get(use.path, ())),
        )
        for use in uses[:_MOST_FILES]
    ]


def hotspots(span: Span) -> list[Hotspot]:
    """Return the functions in which most samples of time fell."""
    profile = span.profile("time") or span.profile("hotspots")
    if not profile and span.recording.facts.runtime == "native":
        profile = span.profile("native_time")
    if not profile:
        return []
    samples: Counter[tuple[str, str]] = Counter()
    for stack in profile.stacks:
        samples[hotspot_of(profile, stack)] += stack.samples
    return rank_hotspots(samples)


def hotspot_of(profile: Profile, stack: Stack) -> tuple[str, str]:
    """Return the function, and its module, for which the samples of a stack count."""
    frame = profile.frames[stack.frames[-1]]
    if stack.by_trap and len(stack.frames) > 1:
        # The innermost frame is the trap's handler, and its caller is the function that trapped.
        frame = profile.frames[stack.frames[-2]]
    if frame.package == STANDARD:
        # A language's runtime and its standard library work for whoever called them.
        callers = [caller for caller in reversed(profile.frames_of(stack)) if caller.language]
        users_callers = [caller for caller in callers if caller.package != STANDARD]
        if users_callers:
            frame = users_callers[0]
        elif callers:
            frame = callers[0]
    return frame.function, frame.module


def rank_hotspots(samples: Counter[tuple[str, str]]) -> list[Hotspot]:
    """Return the largest hotspots, given the samples of each function and its module."""
    all_samples = samples.total()
    if all_samples < MIN_HOTSPOT_SAMPLES:
        return []
    return [
        Hotspot(function=function, module=module, share=count / all_samples)
        for (function, module), count in samples.most_common(_MOST_HOTSPOTS)
    ]


def served(recording: Recording) -> dict[str, Served]:
    """Return how a server coped with its load on each side, as the runs really went."""
    timed_side = {"native": "native", "gramine-direct": "direct"}.get(
        recording.facts.runtime, "sgx"
    )
    side_of_role: dict[Role, str] = {"native": "native", "direct": "direct", "timed": timed_side}
    table = {}
    for role, side in side_of_role.items():
        loads = [(run.load, run.wall_s) for run in settled(recording.runs_as(role)) if run.load]
        if loads:
            rates = ((load.requests or 0) / wall_s for load, wall_s in loads if wall_s)
            table[side] = Served(
                ready_s=_mean_of_known(load.ready_s for load, _ in loads),
                requests=_mean_of_known(load.requests for load, _ in loads),
                requests_per_s=_mean_of_known(rates),
                latency_s=_mean_of_known(load.latency_s for load, _ in loads),
            )
    return table


def _mean_of_known(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure]
    return average(known) if known else None


def processes(model: RuntimeModel) -> list[ProcessRow]:
    """Return a row for each process.

    The columns come from different runs, whose processes are paired by their numbers of OCALLs. A
    column stays empty if its run had another number of processes.
    """
    span = model.span
    counted_run = model.tally.run or span.counting_run
    ocall_kind = _ocall_profile_of(span, counted_run)
    if ocall_kind:
        pids = in_start_order(_samples_by_pid(span.whole_profile(ocall_kind)))
        profiled_ocalls = _samples_by_pid(span.profile(ocall_kind))
    else:
        pids = in_start_order(
            block.pid for block in (counted_run.log.counters if counted_run else ())
        )
        profiled_ocalls = Counter()
    ocalls = {
        pid: profiled_ocalls[pid] if profiled_ocalls else _counter(counted_run, pid, "eexit")
        for pid in pids
    }
    uncounted = _uncounted_calls_by_pid(model, ocall_kind) if ocall_kind else Counter()

    def counterparts(other_run: Run | None, other_pids: Iterable[int]) -> dict[int, int]:
        return pair(ocalls, {pid: _counter(other_run, pid, "eexit") for pid in other_pids})

    cpu_samples = _samples_by_pid(span.profile("time"))
    sampled_pids = {}
    if cpu_samples:
        sampled_pids = counterparts(
            span.run_of("time"), _samples_by_pid(span.whole_profile("time"))
        )

    largest_run = max(span.runs, key=lambda run: sum(run.peak_bytes.values()), default=None)
    peaks = largest_run.peak_bytes if largest_run else {}
    peak_pids = counterparts(largest_run, peaks)

    rows = []
    for number, pid in enumerate(pids, 1):
        made = ocalls[pid]
        rows.append(
            ProcessRow(
                number=number,
                ocalls=None if made is None else made - uncounted[pid],
                aex=_counter(counted_run, pid, "aex"),
                traps=_counter(counted_run, pid, "sync_signals"),
                cpu_share=cpu_samples[sampled_pids[pid]] / cpu_samples.total()
                if sampled_pids
                else None,
                peak_bytes=peaks[peak_pids[pid]] if peak_pids else None,
            )
        )
    return rows


def _ocall_profile_of(span: Span, run: Run | None) -> EvidenceKind | None:
    """Return the kind of the profile that has this run's OCALLs, if there is one."""
    for kind in _OCALL_PROFILES:
        if span.whole_profile(kind) and run in (None, span.run_of(kind)):
            return kind
    return None


def _uncounted_calls_by_pid(model: RuntimeModel, kind: EvidenceKind) -> Counter[int]:
    """Count the calls in a profile that are no OCALLs of the timed program.

    A profiled debug build of Gramine makes OCALLs that the timed release build does not. A profile
    of Intel's SDK also has the calls into the enclave, and those that cross no boundary.
    """
    is_release = model.facts.gramine.build == "release"
    counts: Counter[int] = Counter()
    if not is_release and model.name != "sgx-sdk":
        return counts
    for row in model.span.rows(kind, model.symbols):
        # A profile of the host's side has only the function that serves each OCALL.
        name = row.ocall or row.leaf.function.removeprefix("sgx_ocall_")
        is_debug_only = is_release and model.symbols.is_debug_only(name)
        if is_debug_only or row.leaf.function.startswith(("ecall ", "switchless ")):
            counts[row.stack.pid] += row.count
    return counts


def _samples_by_pid(profile: Profile | None) -> Counter[int]:
    counts: Counter[int] = Counter()
    for stack in profile.stacks if profile else ():
        counts[stack.pid] += stack.samples
    return counts


def _counter(run: Run | None, pid: int, name: str) -> int | None:
    """Return one of the statistics that the runtime reported for a process."""
    if not run:
        return None
    return sum_of([block for block in run.log.counters if block.pid == pid], name)
