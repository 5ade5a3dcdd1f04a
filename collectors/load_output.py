"""What ab, wrk, redis-benchmark and memtier_benchmark say about the load that they made."""

import re
from collections.abc import Callable
from operator import mul
from statistics import fmean

# The number of requests, and their mean latency in seconds.
Reading = tuple[int | None, float | None]

_UNITS_S = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0}
_REDIS_DEFAULT_REQUESTS = 100_000


def _together(counts: list[str], latencies_s: list[float]) -> Reading | None:
    """A load may run its tool several times."""
    requests = list(map(int, counts))
    if len(latencies_s) != len(requests) or not sum(requests):
        return (sum(requests), None) if requests else None
    return sum(requests), sum(map(mul, requests, latencies_s)) / sum(requests)


def _ab(text: str, command: str, wall_s: float) -> Reading | None:
    done = re.findall(r"^Complete requests:\s+(\d+)", text, re.MULTILINE)
    means = re.findall(r"^Time per request:\s+([\d.]+) \[ms\] \(mean\)$", text, re.MULTILINE)
    return _together(done, [float(mean) / 1e3 for mean in means])


def _wrk(text: str, command: str, wall_s: float) -> Reading | None:
    done = re.findall(r"(\d+) requests in [\d.]+[a-z]+,", text)
    means = re.findall(r"^\s+Latency\s+([\d.]+)(us|ms|s|m)\b", text, re.MULTILINE)
    return _together(done, [float(mean) * _UNITS_S[unit] for mean, unit in means])


def _redis_benchmark(text: str, command: str, wall_s: float) -> Reading | None:
    if done := re.findall(r"(\d+) requests completed in", text):
        means = re.findall(r"^\s+avg\s+min.*\n\s+([\d.]+)", text, re.MULTILINE)
        return _together(done, [float(mean) / 1e3 for mean in means])
    # With -q or --csv it prints a line for each test, and the count is only in the command.
    rows = re.findall(r'^"[^"]+","[\d.]+"(?:,"([\d.]+)")?', text, re.MULTILINE)
    tests = len(rows) or len(re.findall(r": [\d.]+ requests per second", text))
    if not tests or command.count("redis-benchmark") != 1:
        return None
    each = re.search(r"\s-n\s+(\S+)", command)
    if each and not each[1].isdecimal():
        return None
    latency = fmean(map(float, rows)) / 1e3 if rows and all(rows) else None
    return tests * (int(each[1]) if each else _REDIS_DEFAULT_REQUESTS), latency


def _memtier(text: str, command: str, wall_s: float) -> Reading | None:
    titles = re.search(r"^Type\s+Ops/sec.*$", text, re.MULTILINE)
    totals = re.search(r"^Totals\s+(.*)$", text, re.MULTILINE)
    if not (titles and totals) or text.count("\nTotals") > 1:
        return None
    row = dict(zip(re.split(r"\s{2,}", titles[0].strip())[1:], totals[1].split(), strict=False))
    latency = row.get("Avg. Latency") or row.get("Latency")
    # Its progress lines have the count; the table has only the rate.
    counted = re.findall(r"threads.*?:\s+(\d+) ops,", text)
    requests = int(counted[-1]) if counted else round(float(row["Ops/sec"]) * wall_s)
    return requests, float(latency) / 1e3 if latency else None


_TOOLS: tuple[Callable[[str, str, float], Reading | None], ...] = (
    _ab,
    _wrk,
    _redis_benchmark,
    _memtier,
)


def parse(text: str, command: str, wall_s: float) -> Reading:
    readings = (tool(text, command, wall_s) for tool in _TOOLS)
    return next(filter(None, readings), (None, None))
