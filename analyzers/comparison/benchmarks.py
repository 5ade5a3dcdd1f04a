"""Compares two results of `sgxprof bench`, for `sgxprof diff`: the time of each benchmark in both."""

from __future__ import annotations

from ...core import results
from ...core.costs import contrast
from ...core.errors import SgxprofError, UsageError
from ...core.results import Row
from ...core.units import counted, printable
from . import verdicts
from .result import CHANGED, Comparison
from .verdicts import CONFIDENCE, DRIFT, Limits


def _times(rows: list[Row]) -> dict[str, list[float]]:
    """Returns the seconds of an operation in each run, by the benchmark's name for the user."""
    named = {}
    for (suite, module, parameters, threads), by_runner in results.times(rows).items():
        words = [suite, module, parameters]
        if threads > 1:
            words.append(f"threads={threads}")
        for runner, seconds in by_runner.items():
            named[f"{' '.join(filter(None, words))}, {runner}"] = seconds
    return named


def _machine(rows: list[Row]) -> dict[str, str]:
    return {
        name: ", ".join(sorted({getattr(row, name) for row in rows} - {""}))
        for name in ("cpu", "microcode", "kernel", "gramine")
    }


def compare(
    *, before_name: str, after_name: str, before: list[Row], after: list[Row], limits: Limits
) -> Comparison:
    if limits.keys() - {"time"}:
        raise UsageError("Results of `bench` have only times. Use --fail-over time=PERCENT.")
    before_s, after_s = _times(before), _times(after)
    if not (common := [name for name in before_s if name in after_s]):
        raise SgxprofError("The two results share no benchmark. Run the same suites and runners.")
    # With many benchmarks, some would seem to change by chance (Bonferroni).
    confidence = 1 - (1 - CONFIDENCE) / len(common)
    smallest = verdicts.sensitivity(limits, "time", DRIFT)
    result = Comparison(schema=1, before=printable(before_name), after=printable(after_name))
    result.benchmarks = [
        verdicts.of_times(name, before_s[name], after_s[name], smallest, confidence)
        for name in common
    ]
    result.changed = any(change.verdict in CHANGED for change in result.benchmarks)
    result.gates = [verdicts.gate(name, most, result.benchmarks) for name, most in limits.items()]
    if different := contrast(_machine(before), _machine(after)):
        result.warnings.append(f"The machines differ: {'; '.join(different)}.")
    if alone := len(before_s.keys() ^ after_s.keys()):
        result.warnings.append(f"{counted(alone, 'benchmark')} of only one result, left out.")
    return result
