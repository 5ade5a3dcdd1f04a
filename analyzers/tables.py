"""Makes the tables that an explanation shows beside its causes.

They list the kinds of OCALL (a call from the enclave to the host), the files, the functions in which
most time was spent, and a server's throughput. They are too small to be worth the
import of pandas.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from ..core import statistics
from ..core.facts import HardwareCounts, Load, Role, Run
from ..core.recording import Recording
from ..core.stacks import STANDARD, Profile, Stack, effective_share
from ..core.statistics import Estimate, average
from .budget import culprits
from .budget.files import by_file
from .observations.runs import mean_of, settled, values
from .priced import PricedRecording
from .result import CpuCounters, File, Hotspot, Interval, OcallKind, Served
from .runtimes.model import RuntimeModel
from .runtimes.span import Span, mean_requests

_MOST_HOTSPOTS = 10
MIN_HOTSPOT_STACKS = 5
_MOST_FILES = 100
_MICROSECONDS = 1e6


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
    return rank_hotspots(samples, profile)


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


def rank_hotspots(samples: Counter[tuple[str, str]], profile: Profile) -> list[Hotspot]:
    """Return the largest hotspots, given each function's samples in all or part of a profile.

    One stack that was read may stand for many samples. It is the stacks that are evidence.
    """
    all_samples = samples.total()
    stacks = all_samples * effective_share(profile.stacks)
    if stacks < MIN_HOTSPOT_STACKS:
        return []
    has_support = any(stack.support for stack in profile.stacks)
    ranked = []
    for (function, module), count in samples.most_common(_MOST_HOTSPOTS):
        share = count / all_samples
        ends = statistics.share(share * stacks, stacks) if has_support else None
        ranked.append(
            Hotspot(
                function=function,
                module=module,
                share=share,
                low=ends.low if ends else None,
                high=ends.high if ends else None,
            )
        )
    return ranked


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
            table[side] = _served_in(loads)
    return table


def _served_in(loads: list[tuple[Load, float | None]]) -> Served:
    """Return the figures of several runs together, given each one's load and its seconds."""
    counted = [(load.requests, wall_s) for load, wall_s in loads if load.requests and wall_s]
    # A mean of the rates would favour the quick runs, and disagree with the mean time.
    all_requests = sum(requests for requests, _ in counted)
    all_s = sum(wall_s for _, wall_s in counted)
    return Served(
        ready_s=_mean_of_known(load.ready_s for load, _ in loads),
        requests=_mean_of_known(load.requests for load, _ in loads),
        requests_per_s=all_requests / all_s if counted else None,
        latency_s=_mean_of_known(load.latency_s for load, _ in loads),
        runs=len(loads),
        requests_per_s_by_run=[requests / wall_s for requests, wall_s in counted],
    )


def _mean_of_known(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure]
    return average(known) if known else None
