"""Drops the advice that would save too little time to matter, and sorts the rest."""

from collections.abc import Container, Iterable

from msgspec import UNSET
from msgspec.structs import replace

from ..causes import startup, teardown
from ..result import Advice
from .context import AdviceContext

# A saving must reach all three of these, or it would be lost in what two runs differ by anyway.
# The first is a share of the run without its start-up and teardown, so that those do not hide a
# saving in the work itself. The second is the share of the run from which a report lists a cause.
_MIN_SHARE_OF_WORK = 0.05
_MIN_SHARE_OF_RUN = 0.02
_MIN_SAVING_S = 0.02


def saves_enough(advice: Advice, context: AdviceContext, wall_s: float | None) -> bool:
    """Says whether to keep a piece of advice. One that promises no saving is always kept."""
    if advice.saving_s is None:
        return True
    # Time that was lost to a busy machine is not the program's.
    run_s = (wall_s or 0) * context.observations.runs.undisturbed_share
    work_s = run_s
    if advice.cause not in (startup.ID, teardown.ID):
        work_s -= context.seconds(startup.ID, teardown.ID)
    least_s = max(_MIN_SHARE_OF_WORK * work_s, _MIN_SHARE_OF_RUN * run_s, _MIN_SAVING_S)
    return advice.saving_s >= least_s


def rank(
    candidates: Iterable[Advice], context: AdviceContext, wall_s: float | None
) -> list[Advice]:
    """Returns the advice to show: errors in the settings first, then by saving, the largest first.

    Advice that weakens security never comes first, and is not given if there is no other.
    `wall_s` is the time of the whole run, which no saving can exceed.
    """
    kept = []
    for advice in candidates:
        if advice.saving_s and wall_s:
            advice = replace(advice, saving_s=min(advice.saving_s, wall_s))
        if saves_enough(advice, context, wall_s):
            kept.append(advice)
    return in_order(kept, hinted_causes=context.observations.findings.signs)


def _best_known_saving_s(advice: Advice) -> float:
    if advice.measured_saving_s is not UNSET:
        return advice.measured_saving_s
    return advice.saving_s or 0


def in_order(pieces: Iterable[Advice], *, hinted_causes: Container[str]) -> list[Advice]:
    """Returns errors first, then the rest by saving, which is the measured one if there is one.

    Advice that weakens security never comes first, and is not given if there is no other.
    """
    # Among advice without a saving, that on a cause which the evidence hints at comes first.
    kept = sorted(
        pieces,
        key=lambda advice: (
            not advice.error,
            -_best_known_saving_s(advice),
            advice.cause not in hinted_causes,
        ),
    )
    first_secure = next((advice for advice in kept if not advice.insecure), None)
    if first_secure is None:
        return []
    others = [advice for advice in kept if advice is not first_secure]
    return [first_secure, *others]
