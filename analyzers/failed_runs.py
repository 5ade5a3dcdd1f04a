"""Turns the explanation of a run that did not do its job into the reason for that.

The time of such a run says nothing about the program: a server that refuses every request is fast.
So its budget, its slowdown and all advice on speed are withheld.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import UNSET
from msgspec.structs import replace

from ..core.facts import Diagnosis, Facts
from .observations.outcome import Symptom
from .result import Advice, Caveat, CaveatList, Explanation, Failed, RequestTimes, Times, Verdict

_SHORTAGES = ("out_of_memory", "out_of_threads", "out_of_descriptors")
# This advice mends no certain mistake, but it is given against a failure, and not for speed.
_ADVICE_AGAINST_CRASHES = ("edmm_exinfo",)
_AFTER_INTERRUPTED_SHORTAGE = (
    "Record again with --timeout S, and let sgxprof finish. For a Gramine program, it then runs "
    "copies to find what was used up, and the change that cures it."
)


def describe(facts: Facts, symptom: Symptom, *, shortage: str = "") -> Failed:
    """Joins the sign of a failure with its cause. `shortage` is what the user's own log showed."""
    diagnosis = facts.diagnosis or Diagnosis()
    if symptom.kind == "cut_short":
        opening = "No forecast."
    elif diagnosis.cause and diagnosis.is_confirmed:
        opening = f"Failed, because {diagnosis.cause}."
    elif diagnosis.cause:
        opening = f"Failed, probably because {diagnosis.cause}."
    else:
        opening = f"Failed. {shortage}".strip()
    remedy = diagnosis.remedy
    if not diagnosis.cause and not shortage:
        remedy = f"{symptom.remedy} {remedy}".strip()
    elif symptom.was_stopped and not facts.diagnosis:
        remedy = _AFTER_INTERRUPTED_SHORTAGE
    return Failed(
        kind=symptom.kind,
        reason=f"{opening} {symptom.text}",
        remedy=remedy,
        set=diagnosis.set,
        add=diagnosis.add,
        confirmed=diagnosis.is_confirmed,
        shortage=diagnosis.shortage,
    )


def without_figures(
    result: Explanation, *, facts: Facts, symptom: Symptom, notes: Iterable[Caveat]
) -> Explanation:
    """Keeps the counts and what the threads did, and of the advice only what mends a mistake."""
    verdict = result.verdict
    shortage = verdict if verdict and verdict.state in _SHORTAGES else None
    failed = describe(facts, symptom, shortage=shortage.text if shortage else "")
    state = shortage.state if shortage else "failed"
    if symptom.was_stopped and verdict and not shortage and verdict.state != "stopped":
        failed, state = replace(failed, reason=f"{failed.reason} {verdict.text}"), verdict.state
    # If only the recording was cut short, the native run did its job, and its time stands.
    native_s = result.wall_s.native if symptom.kind == "cut_short" else None
    return replace(
        result,
        failed=failed,
        failure=failed.reason,
        verdict=Verdict(state=state, text=failed.reason),
        warnings=CaveatList([Caveat(kind="verdict", text=failed.reason), *notes]),
        advice=_mends(failed, result.advice),
        baseline=None,
        wall_s=Times(native=native_s, direct=None, sgx=None),
        intervals={},
        overhead_s=None,
        overhead_low_s=None,
        overhead_high_s=None,
        unexplained_s=None,
        unexplained=None,
        per_request=None,
        causes=[],
        negligible=[],
        unjudged=[],
        load={},
        requests=RequestTimes(),
        start=UNSET,
        experiments=[],
        experiment_details=UNSET,
        forecast=None,
        platforms=[],
        disturbance=None,
        checks=[],
        files=[],
        phases=[replace(phase, causes=[], advice=[]) for phase in result.phases],
    )


def _mends(failed: Failed, advice: list[Advice]) -> list[Advice]:
    """A change that made a copy of the program work outweighs what is only inferred."""
    if not failed.confirmed:
        mends = [piece for piece in advice if piece.error or piece.id in _ADVICE_AGAINST_CRASHES]
        if failed.shortage:  # The diagnosis knows better whether a size would help.
            mends = [piece for piece in mends if piece.id != "enclave_size"]
        return [replace(piece, saving_s=None) for piece in mends]
    if not failed.set or failed.add:
        return []
    return [Advice(id="mend", cause="startup", text=failed.remedy, set=failed.set, error=True)]
