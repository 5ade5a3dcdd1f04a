"""Stacks that stand for more events than they were taken for."""

from collections.abc import Sequence

from ...core.stacks import Stack


def lost_weight(stacks: Sequence[Stack], *, asked: int) -> int:
    """Returns the events whose stacks were asked for and are not among these."""
    return max(asked - sum(stack.samples for stack in stacks), 0)


def top_up(stacks: Sequence[Stack], exact: int) -> None:
    """Weights lack the events since the last stack, which go to all in proportion.

    The stacks must include one for those that were lost, or the others would take their events.
    """
    weight = sum(stack.samples for stack in stacks)
    if not weight or exact <= weight:
        return
    wanted = [stack.samples * exact // weight for stack in stacks]
    wanted[wanted.index(max(wanted))] += exact - sum(wanted)
    for stack, samples in zip(stacks, wanted, strict=True):
        stack.request_bytes = stack.request_bytes * samples // stack.samples
        stack.host_s *= samples / stack.samples
        stack.samples = samples
