"""Finds a recording's evidence on speculative store bypass, or the step that would bring some.

The evidence is runs of the native program with store bypass disabled (SSBD), as it is in an enclave.
They are made by the pass `ssbd`, and profiled by the pass `ssbd_profile`.
"""

from __future__ import annotations

from collections.abc import Callable

from ...core.facts import Facts, Run
from ...core.statistics import average
from ...core.units import format_time
from ..causes import store_bypass
from ..observations import evidence, same_work, ssbd
from ..observations.ssbd import SsbdComparison, SsbdEvidence
from ..observations.tags import Symbols
from ..result import Unjudged
from . import next_step
from .span import Span

_PASS = "ssbd"
# Fewer runs each way than this give a uselessly wide interval.
_FEWEST_REPEATS = 3


def compare(span: Span) -> SsbdComparison | None:
    """Compare the native runs with those under SSBD, if the recording has both."""
    return ssbd.compare(
        _native_runs(span), _finished(span.runs_as("ssbd")), sampled_s=_sampled_s(span)
    )


def read(
    span: Span, symbols: Symbols, record_command: Callable[[dict[str, str]], str]
) -> SsbdEvidence:
    """Return the evidence. `record_command` words a fuller recording that has the given options."""
    facts = span.recording.facts
    comparison = compare(span)
    if not comparison:
        command = _how_to_measure(facts, record_command)
        unjudged = Unjudged(id=store_bypass.ID, command=command)
        return SsbdEvidence(unjudged=unjudged, is_in_baseline=facts.always_ssbd)
    if comparison.cost:
        return SsbdEvidence(comparison=comparison, stacks=span.rows("ssbd_time", symbols))
    return SsbdEvidence(comparison=comparison, unjudged=_doubt(span, comparison))


def _finished(runs: list[Run]) -> list[Run]:
    """A run that was stopped did only as much work as it had time for."""
    return [run for run in runs if not run.stopped]


def _native_runs(span: Span) -> list[Run]:
    is_plain = span.recording.facts.runtime == "native"
    return _finished(span.runs_as("timed" if is_plain else "native"))


def _sampled_s(span: Span) -> tuple[float, float] | None:
    """Return the user time that the samples stand for, with store bypass and without it."""
    before, after = span.profile("native_time"), span.profile("ssbd_time")
    if not (before and before.period_s and after and after.period_s):
        return None
    return before.samples * before.period_s, after.samples * after.period_s


def _doubt(span: Span, comparison: SsbdComparison) -> Unjudged | None:
    """Say why runs that showed no cost do not rule one out either."""
    facts = span.recording.facts
    if comparison.is_negligible:
        # A load of fixed length keeps a slower server just as busy, with fewer requests.
        is_fixed = not span.in_load or same_work.is_shown_to_be_fixed(facts)
        if is_fixed or not same_work.may_differ(facts, span.runs_as("ssbd"), _native_runs(span)):
            return None
        return Unjudged(id=store_bypass.ID, command=same_work.REMEDY)
    repeats = next_step.more_repeats(facts) if comparison.has_interval else _FEWEST_REPEATS
    hint = None
    if comparison.seems_slower:
        hint = (
            f"{format_time(average(comparison.user.after))} without it and "
            f"{format_time(average(comparison.user.before))} with it, which may be noise"
        )
    command = next_step.again(facts, {"--repeat": str(repeats)})
    return Unjudged(id=store_bypass.ID, command=command, hint=hint)


def _how_to_measure(facts: Facts, record_command: Callable[[dict[str, str]], str]) -> str:
    has_native_command = facts.runtime == "native" or bool(facts.native_command)
    if not (has_native_command and evidence.can_be_repeated(facts)):
        return record_command({"--native": "CMD"})
    remedy = next((skip.remedy for skip in facts.skipped if skip.pass_name == _PASS), "")
    if remedy.endswith("add --yes."):
        return f"if it is safe to run again, {next_step.again(facts, {'--yes': ''})}"
    return remedy or next_step.again_with_default_passes(facts)
