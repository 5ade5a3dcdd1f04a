"""Which advice is worth giving, and in what order."""

from collections.abc import Iterable

from msgspec.structs import replace

from ..causes import startup
from ..result import Advice
from .context import AdviceContext

# A smaller saving is within what two runs differ by anyway. A long start-up is left out of the
# time against which the work's own savings are judged, down to the share at which a cause is listed.
_WORTH_SHARE, _LEAST_SHARE, _WORTH_S = 0.05, 0.02, 0.02


def _is_worth_it(advice: Advice, case: AdviceContext, wall_s: float | None) -> bool:
    run_s = (wall_s or 0) * case.observations.runs.undisturbed_share
    judged_s = run_s - (0 if advice.cause == startup.ID else case.seconds(startup.ID))
    least_s = max(_WORTH_SHARE * judged_s, _LEAST_SHARE * run_s, _WORTH_S)
    return advice.saving_s is None or advice.saving_s >= least_s


def rank(pieces: Iterable[Advice], case: AdviceContext, wall_s: float | None) -> list[Advice]:
    """By saving, the largest first; mistakes go before all else, and insecure advice never does."""
    bounded = (
        replace(one, saving_s=min(one.saving_s, wall_s)) if one.saving_s and wall_s else one
        for one in pieces
    )
    found = [advice for advice in bounded if _is_worth_it(advice, case, wall_s)]
    signs = case.observations.findings.signs  # among suspicions, those that the evidence points at
    found.sort(key=lambda one: (not one.error, -(one.saving_s or 0), one.cause not in signs))
    secure = next((advice for advice in found if not advice.insecure), None)
    return [secure, *(advice for advice in found if advice is not secure)] if secure else []
