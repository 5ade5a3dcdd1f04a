"""Sentences that every format of the explanation uses."""

import json
import shlex
from collections.abc import Iterator

from ...analyzers.result import Advice, Explanation
from ...core.units import counted, format_time

_LONGEST_COMMAND = 60


def verdict(result: Explanation) -> str:
    command = shlex.join(result.command) or "The program"
    if len(command) > _LONGEST_COMMAND:
        command = command[: _LONGEST_COMMAND - 3] + "..."
    native, sgx, overhead = result.wall_s.native, result.wall_s.sgx, result.overhead_s
    low, high = result.overhead_low_s, result.overhead_high_s
    if sgx is None:
        return f"{command}: the evidence has no run time, so causes are sized but not added up."
    if result.kind == "forecast":
        return (
            f"Forecast, not a measurement: under SGX, {command} would take about "
            f"{format_time(sgx)}. Overhead: {format_time(low or 0)} to {format_time(high or 0)}"
        )
    subject = f"The load on {command}" if result.window == "load" else command
    text = f"{subject} takes {format_time(sgx)}"
    if not native or overhead is None:
        return f"{text}. The native time is unknown: add --native 'CMD' to `record`."
    label = "native" if result.baseline == "native" else "the estimated native time"
    text += (
        f", {sgx / native:,.1f}x {label} ({format_time(native)}). Overhead: {format_time(overhead)}"
    )
    if low is None or high is None:
        return f"{text}, from single runs"
    if result.baseline == "native":
        return f"{text} ± {format_time(high - overhead)}"
    return f"{text} ({format_time(low)} to {format_time(high)})"


def times(result: Explanation) -> Iterator[str]:
    for name, label in (("native", "native"), ("direct", "gramine-direct"), ("sgx", "gramine-sgx")):
        if interval := result.intervals.get(name):
            seconds = getattr(result.wall_s, name)
            spread = f" ± {format_time(interval.high_s - seconds)}" if interval.high_s else ""
            yield f"{label} {format_time(seconds)}{spread} ({counted(interval.runs, 'run')})"


def counts(result: Explanation) -> Iterator[str]:
    known = result.counts
    for number, *nouns in (
        (known.ocalls, "OCALL"),
        (known.aex, "AEX"),
        (known.traps, "trap"),
        (known.processes, "process", "processes"),
    ):
        if number is not None:
            yield counted(int(number), *map(str, nouns))


def serving(result: Explanation) -> Iterator[str]:
    for side, served in reversed(result.load.items()):
        figures = [
            f"{served.requests_per_s:,.0f} requests/s" if served.requests_per_s else "",
            f"latency {format_time(served.latency_s)}" if served.latency_s else "",
            f"ready after {format_time(served.ready_s)}" if served.ready_s else "",
        ]
        if any(figures):
            yield f"{side}: {', '.join(filter(None, figures))}"


def per_request(result: Explanation) -> Iterator[str]:
    figures = result.per_request or {}
    if "ocalls" in figures:
        yield f"{figures['ocalls']:.2f} OCALLs"
    for name, label in (("cpu_us", "of CPU"), ("overhead_us", "of overhead")):
        if name in figures:
            yield f"{figures[name]:,.1f} µs {label}"


def whole_s(result: Explanation) -> float:
    """What the causes' percentages refer to."""
    return max(result.overhead_s or result.wall_s.sgx or 0, 0) or sum(
        c.seconds for c in result.causes
    )


def manifest_lines(advice: Advice) -> list[str]:
    # For strings, numbers and booleans, JSON is TOML.
    lines = [f"{key} = {json.dumps(value)}" for key, value in advice.set.items()]
    return lines + [f"# remove {key}" for key in advice.remove]


def gain(advice: Advice) -> str:
    if advice.error:
        return "fix this"
    return f"saves about {format_time(advice.saving_s)}" if advice.saving_s else ""


def no_advice(result: Explanation) -> str:
    sized = result.unexplained_s is not None and len(result.unjudged) <= 2
    open_s = (result.unexplained_s or 0) > 0.15 * (result.wall_s.sgx or 0)
    if sized and not open_s:
        return "Nothing worth tuning."
    return "The evidence supports no advice yet."


def open_questions(result: Explanation) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for one in result.unjudged:
        groups.setdefault(one.command, []).append(one.id + (f" ({one.hint})" if one.hint else ""))
    for command, names in groups.items():
        yield f"{', '.join(names)}. To settle: {command}"
