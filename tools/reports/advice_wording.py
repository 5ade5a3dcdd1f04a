"""Words what goes with the advice of an explanation: its gain, and what is said after it."""

from msgspec import UNSET

from ...analyzers.result import Advice, Cause, Explanation
from ...core.units import format_time
from .budget_wording import total_s
from .headline_wording import alarms

# Overhead below this share of the run is not called worth tuning.
_LARGE_SHARE = 0.15
# Gramine needs about this long to start an empty program in its default enclave.
_UNAVOIDABLE_STARTUP_S = 0.5
# With more causes than this that the evidence cannot size, no program is called healthy.
_MAX_UNJUDGED_CAUSES = 2


def gain(advice: Advice) -> str:
    """Says what following the advice gains, or returns an empty string if that is not known."""
    if advice.error:
        return "fix this"
    if advice.measured_saving_s is not UNSET:
        measured, computed = (
            format_time(advice.measured_saving_s),
            format_time(advice.saving_s or 0),
        )
        return f"saves {measured} as measured, {computed} as computed"
    if advice.saving_s:
        return f"saves about {format_time(advice.saving_s)}"
    return ""


def closing_words(result: Explanation) -> str:
    """Returns the sentence that follows the advice, or stands in its place. It may be empty."""
    if result.verdict and result.verdict.state not in ("working", "paging", "stopped"):
        return "" if result.advice else "It is not at work, so no tuning will help."
    if causes := _large_causes_without_advice(result):
        names = ", ".join(f"{cause.id} ({format_time(cause.seconds)})" for cause in causes)
        return f"sgxprof knows no remedy for {names}."
    if result.advice:
        return ""
    if not _is_healthy(result):
        return "The evidence supports no advice yet."
    if any(cause.id == "store_bypass" for cause in result.unjudged):
        return "Nothing worth tuning so far, but store_bypass is not judged, and can be large."
    return "Nothing worth tuning."


def _large_causes_without_advice(result: Explanation) -> list[Cause]:
    """Returns the causes that have no advice, and that cost more than any advice saves."""
    if result.unjudged and not result.hotspots:
        return []  # A recording with stacks may well lead to advice for them.
    advised_causes = {advice.cause for advice in result.advice}
    run_s = result.wall_s.sgx or total_s(result)
    largest_saving_s = max((advice.saving_s or 0 for advice in result.advice), default=0)
    threshold_s = max(_LARGE_SHARE * run_s, largest_saving_s)
    return [
        cause
        for cause in result.causes
        if cause.id not in advised_causes
        and cause.seconds > threshold_s
        and (cause.id != "startup" or cause.seconds > _UNAVOIDABLE_STARTUP_S)
    ]


def _is_healthy(result: Explanation) -> bool:
    """Says whether the overhead is both well measured and small."""
    unjudged = [cause for cause in result.unjudged if cause.id != "store_bypass"]
    if result.unexplained_s is None or len(unjudged) > _MAX_UNJUDGED_CAUSES:
        return False
    if alarms(result) or result.stuck:
        return False
    startup_s = sum(cause.seconds for cause in result.causes if cause.id == "startup")
    avoidable_s = (result.overhead_s or 0) - min(startup_s, _UNAVOIDABLE_STARTUP_S)
    return avoidable_s <= _LARGE_SHARE * (result.wall_s.sgx or 0)
