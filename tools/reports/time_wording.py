"""Words what a run's timeline shows: its phases, its stalls, its waits and its concurrency.

A phase is a range of time in which the program does one thing. A stall is a function that holds a
thread up now and then, and is absent in between.
"""

from ...analyzers.budget.culprits import describe, describe_share
from ...analyzers.result import Explanation, Phase
from ...analyzers.timeline.picture import Rate
from ...core.units import counted, format_size, format_time

THREAD_STATES = {
    "inside": "inside",
    "host": "in the host",
    "runnable": "without a core",
    "lock": "waiting for a thread",
    "sleep": "sleeping",
    "io": "waiting for I/O",
}
_WAIT_KINDS = {
    "lock": "for locks",
    "gil": "for Python's GIL",
    "sleep": "in sleeps or other timed waits",
    "io": "for I/O",
    "cpu": "for a core",
}
# These limits only keep the reports short. They change no figure.
_MIN_SHOWN_SHARE = 0.05
_MAX_CAUSES_OF_PHASE = 2
# The run whose waits were measured is mentioned if it is longer than the mean run by this share.
_MUCH_LONGER = 0.1


def peak(rate: Rate) -> str:
    """Writes the highest value of a curve on the timeline, with its unit."""
    highest = max(rate.values, default=0)
    if rate.unit == "B":
        return format_size(highest)
    return f"{highest:,.0f}{rate.unit}"


def phase_line(result: Explanation, phase: Phase) -> str:
    """Gives a phase's times, its name and its largest causes of overhead."""
    min_seconds = _MIN_SHOWN_SHARE * phase.wall_s
    costs = [
        f"{format_time(cause.seconds)} of {cause.id}"
        for cause in phase.causes[:_MAX_CAUSES_OF_PHASE]
        if cause.seconds >= min_seconds
    ]
    text = ", ".join([f"{phase.start_s:.2f} to {phase.end_s:.2f} s: {phase.title}", *costs])
    if costs and result.kind == "forecast":
        text += " more on hardware"
    elif sum(cause.seconds for cause in phase.causes) > phase.end_s - phase.start_s:
        # The times are those of one run and the costs those of the mean run, which was slower here.
        text += f" (the phase takes {format_time(phase.wall_s)} in the mean run)"
    return text


def phases_of_work(result: Explanation) -> list[str]:
    """Describes the phases after start-up, unless there is only one."""
    phases = [phase for phase in result.phases if phase.stage != "startup"]
    if len(phases) < 2:
        return []
    return [phase_line(result, phase) for phase in phases]


def stalls(result: Explanation) -> list[str]:
    """Says of each stall where it is, how long it lasts and when it comes."""
    lines = []
    for stall in result.stalls:
        if stall.period_s:
            when = f"every {format_time(stall.period_s)} ({stall.count:,} times)"
        else:
            when = f"at {stall.starts_s[0]:.2f} s"
        lines.append(f"{stall.place} stalls for {format_time(stall.length_s)} {when}")
    return lines


def waits(result: Explanation) -> list[str]:
    """Describes each kind of wait that takes a notable share of the run, and where most of it is."""
    texts = []
    for wait in result.waits:
        if wait.seconds < _MIN_SHOWN_SHARE * (result.wall_s.sgx or 0):
            continue
        # Only a stack tells a sleep from any other wait that has a time limit.
        is_known_sleep = wait.kind == "sleep" and wait.culprits
        kind = "asleep" if is_known_sleep else _WAIT_KINDS[wait.kind]
        text = f"{format_time(wait.seconds)} {kind}"
        if wait.culprits:
            text += f", {describe_share(wait.culprits[0])} in {describe(wait.culprits[0])}"
        texts.append(text)
    if texts and (basis := _basis_of_waits(result)):
        texts[-1] += f" ({basis})"
    return texts


def _basis_of_waits(result: Explanation) -> str:
    """Says why the waits can exceed the run's time: they are a sum, or cover a longer time."""
    first = result.waits[0]
    wall_s = result.wall_s.sgx or 0
    reasons = []
    if first.threads > 1 and sum(wait.seconds for wait in result.waits) > wall_s:
        reasons.append("summed over the threads")
    if first.measured_over_s and first.measured_over_s > (1 + _MUCH_LONGER) * wall_s:
        length = format_time(first.measured_over_s)
        if first.in_timed_run:
            reasons.append(f"in the {length} that the run took while it was recorded")
        else:
            reasons.append(f"in a slower run, of {length}")
    return ", ".join(reasons)


def concurrency(result: Explanation) -> str:
    """Says how many threads run at once, and what keeps that number down."""
    figures = result.concurrency
    if not figures:
        return ""
    where = f" in {describe(figures.culprit)}" if figures.culprit else ""
    reasons = {
        "lock": f", held back by a lock{where}",
        "gil": ", held back by Python's GIL",
        "serial": f", and one works alone for long{where}",
        "cores": ", for want of cores",
        None: "",
    }
    threads = counted(figures.threads, "working thread")
    return f"{figures.at_once:.1f} of {threads} run at once{reasons[figures.held_back_by]}"
