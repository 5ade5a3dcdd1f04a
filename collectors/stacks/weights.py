"""Makes sampled stacks add up to an exact count of events.

Only some OCALLs and traps get a stack. Each stack's `samples` is its weight: the number of events
that it stands for. The probe, which counts every event, asks for the stacks and gives the weights.
"""

from collections.abc import Sequence

from ...core.stacks import Stack


def lost_weight(stacks: Sequence[Stack], *, asked: int) -> int:
    """Returns how much of the weight that the probe asked for belongs to stacks that were lost."""
    return max(asked - sum(stack.samples for stack in stacks), 0)


def top_up(stacks: Sequence[Stack], exact: int) -> None:
    """Scales the weights up in proportion, so that they add up to the exact count.

    They fall short by the events after the last stack was taken.
    The stacks must include one for those that were lost, or the others would take their events.
    """
    weight = sum(stack.samples for stack in stacks)
    if not weight or exact <= weight:
        return
    new_weights = [stack.samples * exact // weight for stack in stacks]
    new_weights[new_weights.index(max(new_weights))] += exact - sum(new_weights)
    _reweigh(stacks, new_weights)


def trim(stacks: Sequence[Stack], exact: int) -> None:
    """Scales the weights down in proportion, so that they add up to the exact count.

    They can exceed it by chance where the probe has taken only one in so many of the stacks that
    were due. Each stack was seen, so it keeps a weight of at least 1.
    """
    weighted = [stack for stack in stacks if stack.samples]
    spare = sum(stack.samples - 1 for stack in weighted)
    allowed = exact - len(weighted)
    if not 0 <= allowed < spare:
        return
    new_weights = [1 + (stack.samples - 1) * allowed // spare for stack in weighted]
    new_weights[new_weights.index(max(new_weights))] += exact - sum(new_weights)
    _reweigh(weighted, new_weights)


def _reweigh(stacks: Sequence[Stack], new_weights: Sequence[int]) -> None:
    for stack, samples in zip(stacks, new_weights, strict=True):
        stack.request_bytes = stack.request_bytes * samples // stack.samples
        stack.host_s *= samples / stack.samples
        stack.samples = samples
