"""Grades an explanation of a bug report against the cause that the report is known to have had."""

import enum


class Grade(enum.Enum):
    SIZED = "the known cause is the largest that has a size"
    NAMED = "nothing has a size, and the known cause is the first that there is a sign of"
    OPEN = "nothing has a size or a sign, and the known cause is listed as not judged"
    OTHER_FIRST = "another cause comes first, and the known one is listed"
    WRONG = "the known cause is ruled out, or another is said to be most of the run for certain"


def grade(result, known_causes):
    """Grade the JSON of `explain`. A report may accept more than one cause as the answer."""
    sized = [cause["id"] for cause in result["causes"]]
    unjudged = [cause["id"] for cause in result["unjudged"] if cause["command"]]
    with_a_sign = [cause["id"] for cause in result["unjudged"] if cause["hint"]]
    others_s = sum(cause["low_s"] for cause in result["causes"] if cause["id"] not in known_causes)
    run_s = result["wall_s"]["sgx"]
    if not set(known_causes) & {*sized, *unjudged} or (run_s and others_s > run_s / 2):
        return Grade.WRONG
    if sized:
        return Grade.SIZED if sized[0] in known_causes else Grade.OTHER_FIRST
    if with_a_sign:
        return Grade.NAMED if with_a_sign[0] in known_causes else Grade.OTHER_FIRST
    return Grade.OPEN
