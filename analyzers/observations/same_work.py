"""Tells whether the runs of a server did the same work, where nobody counted their requests.

A load is the command that sends the server its requests. One that runs for a fixed time takes as
long against a slow server as against a fast one, and makes fewer requests. Its times can be compared
only after scaling them by the requests.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from ...core.facts import Facts, Run
from .runs import values

# A load of fixed length overruns by its own start and by its last requests. Times that are within
# this factor of each other may therefore come from such a load.
_MOST_OVERRUN = 1.25
# With fewer replies than this, a load of fixed length can get the same number twice by chance.
_FEWEST_REPLIES = 100

CHECK_ID = "same_work"
REMEDY = "Use a load that does a fixed amount of work, and give its size with --requests N."


def are_counted(runs: Sequence[Run]) -> bool:
    """Tell whether the number of requests is known for each of these runs."""
    return all(run.load and run.load.requests for run in runs)


def is_a_window(facts: Facts) -> bool:
    """Tell whether sgxprof itself chose the length of the runs."""
    return "--duration" in (facts.options or {})


def take_about_as_long(first: Sequence[Run], second: Sequence[Run]) -> bool:
    """Tell whether one load of fixed length could have given the times of both sets of runs."""
    first_s = values(list(first), "wall_s")
    second_s = values(list(second), "wall_s")
    if not first_s or not second_s:
        return False
    shorter_s, longer_s = sorted([median(first_s), median(second_s)])
    return longer_s <= _MOST_OVERRUN * shorter_s


def replies_agree(runs: Sequence[Run]) -> bool:
    """Tell whether the server's own socket calls show that the load does a fixed amount of work.

    No two runs are equally fast, so a load of fixed length would not get exactly as many replies,
    or as many bytes, in each. Only runs with sgxprof's preloaded probe have these figures.
    """
    sent = [run.probe.whole.calls.get("send") for run in runs if run.probe]
    counted = [calls for calls in sent if calls and calls.count >= _FEWEST_REPLIES]
    if len(counted) < 2 or len(counted) < len(sent):
        return False
    same_count = len({calls.count for calls in counted}) == 1
    same_bytes = len({calls.bytes for calls in counted}) == 1 and counted[0].bytes > 0
    return same_count or same_bytes


def may_differ(facts: Facts, in_enclave: Sequence[Run], baseline: Sequence[Run]) -> bool:
    """Tell whether the baseline's runs may have served more requests than those in the enclave."""
    if not in_enclave or not baseline or not all(run.load for run in (*in_enclave, *baseline)):
        return False
    if are_counted([*in_enclave, *baseline]) or replies_agree(facts.runs):
        return False
    return take_about_as_long(in_enclave, baseline)


def is_shown_to_be_fixed(facts: Facts) -> bool:
    """Tell whether a recording by itself shows that its load does a fixed amount of work."""
    if is_a_window(facts):
        return False
    timed = [run for run in facts.runs if run.role == "timed"]
    native = [run for run in facts.runs if run.role == "native"]
    if timed and native and not take_about_as_long(timed, native):
        return True
    return replies_agree(facts.runs)
