"""Decides how many runs `record` spends on speculative store bypass.

The native program is also timed with store bypass disabled (SSBD), as it is in an enclave. Those
runs take turns with the native runs that are made anyway, and end as soon as the answer is firm.
Only a program that seems to slow down is then profiled both ways.
"""

from __future__ import annotations

from ...analyzers.observations.runs import values
from ...analyzers.runtimes import ssbd_runs
from ...analyzers.runtimes.span import Span
from ...collectors.host.passes import NATIVE_PROFILE, SSBD, SSBD_PROFILE
from ...collectors.running.passes import Plan, Problem
from ...core.recording import Recording
from ...core.units import format_time

# No answer is taken from fewer runs than this, and none is pursued for longer than this.
_FEWEST_RUNS = 3
_TIME_FOR_RUNS_S = 15
# A cost is firm if its interval reaches no further than this share from its value.
_SHARE_OF_COST = 0.1
# By default, a native program that takes longer than this is not run again with SSBD.
_LONGEST_NATIVE_RUN_S = 120


def seems_slower(recording: Recording) -> bool:
    """Says whether the runs so far suggest that SSBD slows the program."""
    comparison = ssbd_runs.compare(Span(recording))
    return comparison is not None and comparison.seems_slower


def is_settled(recording: Recording) -> bool:
    """Says whether further runs with SSBD would not be worth their time."""
    runs = recording.runs_as("ssbd")
    if len(runs) < _FEWEST_RUNS:
        return False
    comparison = ssbd_runs.compare(Span(recording))
    if not comparison or sum(values(runs, "wall_s")) > _TIME_FOR_RUNS_S:
        return True
    if cost := comparison.cost:
        return comparison.user.difference_is_within(_SHARE_OF_COST * cost.value)
    return comparison.is_negligible


def why_too_long(plan: Plan, recording: Recording) -> Problem | None:
    """Rules out the runs with SSBD for a long program, unless the user asked for them."""
    if plan.options.repeat or plan.was_named(SSBD.name):
        return None
    native_runs = recording.runs_as("timed" if plan.target.is_plain else "native")
    native_s = min(values(native_runs, "wall_s"), default=0)
    if native_s <= _LONGEST_NATIVE_RUN_S:
        return None
    reason = f"it could take up to three more native runs, of at least {format_time(native_s)} each"
    return reason, "Add --repeat 1, or record a smaller input."


def missing_profiles(plan: Plan, recording: Recording) -> list[str]:
    """Returns the passes that are still needed to name the functions that slow down."""
    if plan.options.passes or plan.perf_problem or not plan.is_slowed_by_ssbd:
        return []
    tried = {run.pass_name for run in recording.facts.runs}
    failed = {skip.pass_name for skip in recording.facts.skipped}
    if NATIVE_PROFILE.name in failed:
        return []
    return [pass_.name for pass_ in (NATIVE_PROFILE, SSBD_PROFILE) if pass_.name not in tried]
