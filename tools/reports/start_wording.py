"""Words why a server is slow to become ready, and what would help."""

from ...analyzers.result import ServerStart
from ...core.units import format_time
from . import advice_wording

_MAX_CAUSES = 3


def lines(start: ServerStart) -> list[str]:
    """Returns the largest causes, the first advice, and the option that gives all the rest."""
    if start.sampled_s is None:
        return ["To see its causes, record with the passes probe and stacks."]
    causes = [f"{cause.id} {format_time(cause.seconds)}" for cause in start.causes[:_MAX_CAUSES]]
    texts = [
        f"{', '.join(causes) or 'no cause has a size'}, of the "
        f"{format_time(start.sampled_s)} that it took in the run with stacks"
    ]
    if start.advice:
        advice = start.advice[0]
        gain = advice_wording.gain(advice)
        texts.append(f"{advice.text} ({gain})" if gain else advice.text)
    return [*texts, f"Add --to {start.sampled_s:.2f} for its whole report."]
