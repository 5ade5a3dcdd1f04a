"""Stores what was read about each process of a run: its command's name, and the memory it needs."""

from __future__ import annotations

import os
from collections.abc import Container

from .....core.facts import FORK_BUFFER_BYTES, Run
from ...._native import Unwinder
from ....stacks.naming import storable


def store(unwinder: Unwinder, run: Run, *, forking_pids: Container[int]) -> None:
    """Add the names to a run that has its peaks, and correct the peaks of those that have forked.

    The LibOS's own peak has the buffer for a fork in it. The peak outside forks rests on samples,
    and so may miss a short one, but it cannot be lower by more than that buffer.
    """
    for pid, command, outside_forks_bytes in unwinder.processes():
        if command:
            run.commands[pid] = storable(os.fsdecode(command))
        if pid in forking_pids and outside_forks_bytes and pid in run.peak_bytes:
            run.needed_bytes[pid] = max(
                outside_forks_bytes, run.peak_bytes[pid] - FORK_BUFFER_BYTES
            )
