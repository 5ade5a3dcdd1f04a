"""Orders the processes of a run, and matches them with those of another run of the same program."""

from __future__ import annotations

from collections.abc import Iterable

from ...core.stacks import Profile

# The usual values of kernel.pid_max, at which pids begin again from the bottom.
_PID_LIMITS = (1 << 15, 1 << 22)
# If a process's share of all OCALLs differs by more than this between two runs, it did other work.
_MOST_SHIFT = 0.2


def in_start_order(pids: Iterable[int]) -> list[int]:
    """Return the distinct pids in the order in which their processes started.

    Pids rise until they reach a limit. If some are just below a limit and others are very low, they
    wrapped around during the run, and the low ones came last.
    """
    ordered = sorted(set(pids))
    for limit in _PID_LIMITS:
        if ordered and ordered[0] < 0.1 * limit and 0.9 * limit < ordered[-1] < limit:
            return sorted(ordered, key=lambda pid: (pid < limit / 2, pid))
    return ordered


def first_pid(profile: Profile) -> int | None:
    """Return the pid of the process that started first.

    The order of the stacks does not tell, since each process's profile is written when it ends.
    """
    if profile.root_pid:
        return profile.root_pid
    pids = in_start_order(stack.pid for stack in profile.stacks)
    return pids[0] if pids else None


def pair(first_run: dict[int, int | None], second_run: dict[int, int | None]) -> dict[int, int]:
    """Map each pid of one run to the pid of the same process in another run.

    Each argument maps a pid to the number of calls out of the enclave (OCALLs) that it made.
    Children that start together can swap places, so they are matched by the rank of their counts
    where all of those are known. Runs with unequal numbers of processes give an empty result,
    and so do those in which a process had a very different share of the OCALLs.
    """
    if len(first_run) != len(second_run):
        return {}
    has_all_counts = None not in first_run.values() and None not in second_run.values()

    def in_matching_order(ocalls_by_pid: dict[int, int | None]) -> list[int]:
        pids = in_start_order(ocalls_by_pid)
        if not has_all_counts:
            return pids
        return pids[:1] + sorted(pids[1:], key=lambda pid: ocalls_by_pid[pid] or 0)

    pairs = dict(zip(in_matching_order(first_run), in_matching_order(second_run), strict=True))
    if has_all_counts:
        first, second = _shares(first_run), _shares(second_run)
        if any(abs(first[pid] - second[other]) > _MOST_SHIFT for pid, other in pairs.items()):
            return {}
    return pairs


def _shares(ocalls_by_pid: dict[int, int | None]) -> dict[int, float]:
    all_ocalls = sum(filter(None, ocalls_by_pid.values())) or 1
    return {pid: (ocalls or 0) / all_ocalls for pid, ocalls in ocalls_by_pid.items()}
