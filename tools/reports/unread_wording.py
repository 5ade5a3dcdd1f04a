"""Words the counts of `record --pid` that are too low, because threads ended before they were read."""

from ...analyzers.result import Counts, LowerBound
from ...core.units import format_time


def qualifier(counts: Counts, name: str) -> str:
    """Returns the words that go before the count with this name, such as "at least ", or else ""."""
    if not counts.lower_bound:
        return ""
    return "at least " if name in counts.lower_bound.of else "about "


def explanation(bound: LowerBound) -> str:
    """Says how much went unread, what that does to the figures, and how to count every thread."""
    unread = f"{format_time(bound.unread_cpu_s)} of CPU time ({bound.unread_cpu_share:.0%})"
    if not bound.is_far_off:
        effect = "The counts are a lower bound"
    elif "ocalls" in bound.of:
        effect = "Only a lower bound: the counts, and the times of their causes, may be far too low"
    else:
        effect = (
            "The OCALLs are an estimate from the host's system calls, and the other counts only a "
            "lower bound"
        )
    return (
        f"{effect}. Threads ended, and their counters with them, so {unread} went unread. To count "
        f"every thread, let sgxprof start the program: {bound.command}"
    )
