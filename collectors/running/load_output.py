"""Reads the number of requests, and their mean latency, from the output of a load generator.

It knows ab, wrk, h2load, redis-benchmark and memtier_benchmark. Each has a function here, which takes
the output, the load's command and its wall time, and returns None if the output is not that tool's.
"""

import re
from collections.abc import Callable
from operator import mul
from statistics import fmean

from ...core.errors import SgxprofError
from ...core.units import MIB
from .numbers import DIGITS

# The number of requests, and their mean latency in seconds.
LoadFigures = tuple[int | None, float | None]

MAX_CHARACTERS = 256 * MIB
_NUMBER = rf"{DIGITS}(?:\.{DIGITS})?(?![\d.])"
_UNITS_S = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0}
_REDIS_DEFAULT_REQUESTS = 100_000


def _combined(counts: list[str], latencies_s: list[float]) -> LoadFigures | None:
    """Adds up the figures of a load that ran its tool several times."""
    requests = list(map(int, counts))
    if len(latencies_s) != len(requests) or not sum(requests):
        return (sum(requests), None) if requests else None
    return sum(requests), sum(map(mul, requests, latencies_s)) / sum(requests)


def _ab(text: str, command: str, wall_s: float) -> LoadFigures | None:
    done = re.findall(rf"^Complete requests:\s+({DIGITS})", text, re.MULTILINE)
    means = re.findall(rf"^Time per request:\s+({_NUMBER}) \[ms\] \(mean\)$", text, re.MULTILINE)
    return _combined(done, [float(mean) / 1e3 for mean in means])


def _wrk(text: str, command: str, wall_s: float) -> LoadFigures | None:
    done = re.findall(rf"({DIGITS}) requests in {_NUMBER}[a-z]+,", text)
    means = re.findall(rf"^[ \t]+Latency\s+({_NUMBER})(us|ms|s|m)\b", text, re.MULTILINE)
    return _combined(done, [float(mean) * _UNITS_S[unit] for mean, unit in means])


def _h2load(text: str, command: str, wall_s: float) -> LoadFigures | None:
    done = re.findall(
        rf"^requests: {DIGITS} total, {DIGITS} started, ({DIGITS}) done,", text, re.MULTILINE
    )
    # The mean follows the least and the most.
    means = re.findall(
        rf"^time for request:(?: +\S+){{2}} +({_NUMBER})(us|ms|s)\b", text, re.MULTILINE
    )
    return _combined(done, [float(mean) * _UNITS_S[unit] for mean, unit in means])


def _redis_benchmark(text: str, command: str, wall_s: float) -> LoadFigures | None:
    if done := re.findall(rf"({DIGITS}) requests completed in", text):
        means = re.findall(rf"^[ \t]+avg[ \t]+min.*\n[ \t]+({_NUMBER})", text, re.MULTILINE)
        return _combined(done, [float(mean) / 1e3 for mean in means])
    # With -q or --csv it prints a line for each test, and the count is only in the command.
    rows = re.findall(rf'^"[^"\n]+","{_NUMBER}"(?:,"({_NUMBER})")?', text, re.MULTILINE)
    tests = len(rows) or len(re.findall(r": [\d.]+ requests per second", text))
    if not tests or command.count("redis-benchmark") != 1:
        return None
    each = re.search(r"\s-n\s+(\S+)", command)
    if each and not re.fullmatch(DIGITS, each[1]):
        return None
    latency = fmean(map(float, rows)) / 1e3 if rows and all(rows) else None
    return tests * (int(each[1]) if each else _REDIS_DEFAULT_REQUESTS), latency


def _memtier(text: str, command: str, wall_s: float) -> LoadFigures | None:
    titles = re.search(r"^Type\s+Ops/sec.*$", text, re.MULTILINE)
    totals = re.search(r"^Totals\s+(.*)$", text, re.MULTILINE)
    if not (titles and totals) or text.count("\nTotals") > 1:
        return None
    row = dict(zip(re.split(r"\s{2,}", titles[0].strip())[1:], totals[1].split(), strict=False))
    figures = {title: float(cell) for title, cell in row.items() if re.fullmatch(_NUMBER, cell)}
    latency_ms = figures.get("Avg. Latency", figures.get("Latency"))
    # Its progress lines have the count; the table has only the rate.
    counted = re.findall(rf"threads.{{0,80}}?: {{1,20}}({DIGITS}) ops,", text)
    if not counted and "Ops/sec" not in figures:
        return None
    requests = int(counted[-1]) if counted else round(figures["Ops/sec"] * wall_s)
    return requests, None if latency_ms is None else latency_ms / 1e3


_TOOLS: tuple[Callable[[str, str, float], LoadFigures | None], ...] = (
    _ab,
    _wrk,
    _h2load,
    _redis_benchmark,
    _memtier,
)


def parse(text: str, command: str, wall_s: float) -> LoadFigures:
    if len(text) > MAX_CHARACTERS:
        raise SgxprofError(
            "--load printed over 256 MiB, which is too much to read. Send its output to /dev/null, "
            "and give --requests."
        )
    readings = (tool(text, command, wall_s) for tool in _TOOLS)
    return next(filter(None, readings), (None, None))
