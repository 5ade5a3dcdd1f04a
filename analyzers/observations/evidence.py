"""Says what can be relied on in a recording, which its stored numbers alone do not reveal.

A recording is made either by `sgxprof record`, which runs the program itself, or by `sgxprof import`
from files that the user already had. Analyzers ask the questions below, and never where a recording
came from, so that a new source of recordings has to be described only here.
"""

from ...core.facts import Facts


def can_be_repeated(facts: Facts) -> bool:
    """Tell whether a `sgxprof record` command made the recording, and so can be run again."""
    return not facts.imported


def runs_were_watched(facts: Facts) -> bool:
    """Tell whether sgxprof watched each run from its start to its end.

    If so, the runs are in the order in which they ran, their logs are whole, their times and counts
    cover the same period, and it is known how each ended.
    """
    return not facts.imported


def manifest_has_run(facts: Facts) -> bool:
    """Tell whether the stored manifest is certainly the one with which the runs were started."""
    return bool(facts.runs) and not facts.imported


def machine_was_inspected(facts: Facts) -> bool:
    """Tell whether sgxprof read the sizes of the RAM and of the enclave memory (EPC) itself."""
    return not facts.imported
