"""`make requests`: a server's percentiles against its client's, what timing costs, and stalls.

usage: python -m tests.benchmarks.requests [percentiles] [cost] [stalls] [healthy]
The variable ROUNDS sets how often each is recorded.
"""

import os
import subprocess
from statistics import median

from sgxprof.analyzers import explain

from ..enclaves import newest
from ..request_loads import SERVERS, STALLS, build_request_parts, load, record_stalls
from .targets import main, report

ROUNDS = int(os.environ.get("ROUNDS", "5"))
REQUESTS = {"Redis": 5000, "lighttpd": 3000, "Go": 1000}


def _loopback_s(machine, request):
    """The median of a round trip to an echo server without Gramine."""
    command = load(machine, 0, 5000, request=request)
    return float(subprocess.check_output(command, shell=True, text=True).split()[0])


def percentiles(machine, _):
    """A round trip between two cores takes several times as long as one within a core, and varies
    much more. So the client, the server and the echo server all get the same core."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        _compare_percentiles(machine)
    finally:
        os.sched_setaffinity(0, cpus)


def _compare_percentiles(machine):
    for name, server in SERVERS.items():
        counts, rows = [], []
        for _ in range(ROUNDS):
            requests, client_s = server.record(machine, REQUESTS[name])
            loopback_s = _loopback_s(machine, server.request)
            counts.append(requests.count)
            rows.append([requests.p50_s, requests.p99_s, *client_s, loopback_s])
        report(f"{name}: count", counts, REQUESTS[name], set(counts) == {REQUESTS[name]})
        for column, title in enumerate(("median", "99th percentile")):
            error = median(row[column] / (row[2 + column] - row[4]) - 1 for row in rows)
            own, client, loopback = (
                1e6 * median(row[index] for row in rows) for index in (column, 2 + column, 4)
            )
            figure = f"{own:.0f} µs against {client:.0f} less {loopback:.0f}: {error:+.1%}"
            report(f"{name}: {title}", figure, "within 10%", abs(error) <= 0.1)


def cost(machine, scratch):
    """Two runs of a server differ by far more than 1%, so the probe's part is timed by itself."""
    program = build_request_parts(scratch / "parts", ["cc", "-O2", "-D_GNU_SOURCE"])
    lines = subprocess.check_output([program, "cost"], text=True).splitlines()
    added_s = median(int(timed) - int(bare) for bare, timed in map(str.split, lines)) / 1e9
    SERVERS["Redis"].record(machine, 10_000, connections=32)
    request_s = newest(machine.example("redis")).facts.runs[0].wall_s / 10_000
    figure = f"{added_s * 1e6:.2f} µs of {request_s * 1e6:.0f}: {added_s / request_s:.2%}"
    report("Timing a request of Redis at full load", figure, "under 1%", added_s < 0.01 * request_s)


def stalls(machine, _):
    for stall, (cause, function) in STALLS.items():
        found = 0
        for _ in range(ROUNDS):
            requests = 600 if stall == "fork" else 2200
            folder = record_stalls(
                machine, stall, requests=requests, passes="stacks", connections=4
            )
            slowest = explain(newest(folder)).requests.slowest
            functions = [culprit.function for culprit in slowest.culprits]
            causes = [found.id for found in slowest.causes if found.culprits]
            found += functions == [function] and cause in causes
        report(f"{stall}: {cause} in {function}", f"{found} of {ROUNDS}", "all", found == ROUNDS)


def healthy(machine, _):
    for name, server in SERVERS.items():
        named = []
        for _ in range(ROUNDS):
            requests, _ = server.record(machine, REQUESTS[name], passes="stacks", connections=8)
            named += [culprit.function for culprit in requests.slowest.culprits]
        report(f"{name} with 8 clients: culprits", ", ".join(named) or "none", "none", not named)


if __name__ == "__main__":
    main("release", percentiles, cost, stalls, healthy)
