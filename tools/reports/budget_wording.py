"""Words the budget of an explanation, for the text, Markdown and HTML reports.

The budget divides the overhead, which is the time under SGX less the native time, among causes.
What no cause accounts for is "unexplained". A culprit is a function that a cause is traced to.
"""

from ...analyzers.budget.culprits import describe, describe_share
from ...analyzers.result import Cause, Explanation
from ...core.units import format_time
from .guide import guide

# These limits only keep the reports short. They change no figure.
_MAX_CULPRITS = 2
_MIN_CULPRIT_SHARE = 0.2
# The low end of a range is written as 0 if it is less than this share of the high end.
_NEARLY_ZERO_SHARE = 0.01


def format_range(low_s: float, high_s: float) -> str:
    """Writes a range of seconds, such as `0.57 s to 0.85 s`."""
    if 0 < low_s < _NEARLY_ZERO_SHARE * high_s:
        low_s = 0
    return f"{format_time(low_s)} to {format_time(high_s)}"


def total_s(result: Explanation) -> float:
    """Returns the time that the causes' percentages refer to.

    That is the overhead if it is known, or else the run time, or else the sum of the causes.
    """
    measured_s = result.overhead_s or result.wall_s.sgx or 0
    if measured_s > 0:
        return measured_s
    return sum(cause.seconds for cause in result.causes)


def main_culprits(cause: Cause) -> list[str]:
    """Names the functions with a large share of a cause, such as `62% from main (app.c:10)`."""
    return [
        f"{describe_share(culprit)} from {describe(culprit)}"
        for culprit in cause.culprits[:_MAX_CULPRITS]
        if culprit.share >= _MIN_CULPRIT_SHARE
    ]


def unexplained_reasons(result: Explanation) -> list[str]:
    """Says why much of the overhead probably has no cause, and how to find out."""
    if not result.unexplained:
        return []
    return [f"Probably {result.unexplained.reason}", f"Next: {result.unexplained.next_step}"]


def signs(result: Explanation) -> dict[str, str]:
    """Returns, by cause, the hints in imported output of causes that cannot be sized.

    They are worth showing only where the sized causes explain less than half of the time.
    """
    is_mostly_unexplained = not result.causes or (result.unexplained_s or 0) > total_s(result) / 2
    if result.kind != "imported" or not is_mostly_unexplained:
        return {}
    return {cause.id: cause.hint for cause in result.unjudged if cause.hint}


def causes_in_guide(result: Explanation) -> list[str]:
    """Returns the causes that were found or hinted at, and that `sgxprof guide` describes."""
    names = [cause.id for cause in result.causes]
    names += [cause.id for cause in result.unjudged if cause.hint]
    return [name for name in dict.fromkeys(names) if name in guide().causes]


def platform_rows(result: Explanation) -> list[list[str]]:
    """Returns a forecast as a table with a column for each platform. The first row has titles."""
    platforms = result.platforms
    titles = ["Platform"]
    times = ["time"]
    overheads = ["overhead"]
    for platform in platforms:
        titles.append(platform.name)
        times.append(format_time(platform.sgx_s) if platform.sgx_s else "?")
        overheads.append(format_range(platform.overhead_low_s, platform.overhead_high_s))
    rows = [titles, times, overheads]
    for cause in dict.fromkeys(name for platform in platforms for name in platform.causes):
        cells = [
            format_time(platform.causes[cause]) if cause in platform.causes else "-"
            for platform in platforms
        ]
        rows.append([cause, *cells])
    return rows


def largest_cause(result: Explanation) -> Cause | None:
    """Returns the cause with the most seconds, or None if no cause has a size."""
    return max(result.causes, key=lambda cause: cause.seconds, default=None)


def size_of_cause(result: Explanation, cause: Cause) -> str:
    """Gives a cause's time and its share, such as `2.67 s, 73% of the overhead`."""
    text = format_time(cause.seconds)
    if result.overhead_s and cause.seconds <= result.overhead_s:
        text += f", {cause.seconds / result.overhead_s:.0%} of the overhead"
    return text
