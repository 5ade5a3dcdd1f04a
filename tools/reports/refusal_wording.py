"""Words the request for memory of which a run failed, for the report of that run."""

from ...analyzers.budget.culprits import describe
from ...analyzers.memory.shortage import is_fragmented
from ...analyzers.result import Explanation, RefusedMemory
from ...core.units import format_size

# Of a longer stack, this many of the innermost functions are shown. The JSON has them all.
_MOST_FRAMES = 8
_FRAGMENTATION = (
    "So the request met fragmentation: enough was free, but not in one piece. Gramine "
    "loads the program at a random address, so the gaps differ at each start."
)


def sentences(result: Explanation) -> list[str]:
    """Returns nothing unless memory is why the run failed, since most refusals are harmless."""
    refused = result.memory.refused
    if not (refused and result.failed and result.failed.shortage):
        return []
    gaps = _gaps(refused)
    if is_fragmented(result.memory):
        gaps += f" {_FRAGMENTATION}"
    return [text for text in (_request(refused), _stack(refused), gaps) if text]


def _request(refused: RefusedMemory) -> str:
    amount = format_size(refused.bytes) if refused.bytes else "memory"
    if refused.shortage == "libos":
        text = f"Gramine itself was refused {amount}, which it takes from the same enclave"
        asker = "It was working for"
    else:
        text = f"The enclave refused {amount}"
        if refused.name:
            text += f" for {refused.name}"
        if refused.flag:
            text += f" (set by {refused.flag})"
        asker = "The request came from"
    if refused.culprits:
        return f"{text}. {asker} {describe(refused.culprits[0])}."
    return f"{text}."


def _stack(refused: RefusedMemory) -> str:
    if not refused.stack:
        return ""
    left_out = ["..."] if len(refused.stack) > _MOST_FRAMES else []
    return f"Its stack: {' > '.join([*left_out, *refused.stack[-_MOST_FRAMES:]])}"


def _gaps(refused: RefusedMemory) -> str:
    if refused.largest_free_bytes is None:
        return ""
    text = f"The largest free gap was {format_size(refused.largest_free_bytes)}"
    if refused.free_bytes is None:
        return f"{text}."
    return f"{text}, of {format_size(refused.free_bytes)} free in all."
