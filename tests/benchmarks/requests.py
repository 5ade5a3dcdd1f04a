"""`make requests`: a server's percentiles against its client's, what timing costs, and stalls.

usage: python -m tests.benchmarks.requests [percentiles] [pairs] [cost] [stalls] [healthy]
The variable ROUNDS sets how often each is recorded.
"""

import subprocess
from statistics import median

from ..enclaves import newest
from ..request_loads import SERVERS, STALLS, build_request_parts, record_stalls
from .request_percentiles import REQUESTS, ROUNDS, pairs, percentiles
from .targets import main, report


def cost(machine, scratch):
    """Two runs of a server differ by far more than 1%, so the probe's part is timed by itself."""
    program = build_request_parts(scratch / "parts", ["cc", "-O2", "-D_GNU_SOURCE"])
    lines = subprocess.check_output([program, "cost"], text=True).splitlines()
    added_s = median(int(timed) - int(bare) for bare, timed in map(str.split, lines)) / 1e9
    redis, requests = SERVERS["Redis"], 10_000
    redis.record(machine, redis.load(machine, requests, connections=32))
    request_s = newest(machine.example("redis")).facts.runs[0].wall_s / requests
    figure = f"{added_s * 1e6:.2f} µs of {request_s * 1e6:.0f}: {added_s / request_s:.2%}"
    report("Timing a request of Redis at full load", figure, "under 1%", added_s < 0.01 * request_s)


def stalls(machine, _):
    for stall, (cause, function) in STALLS.items():
        found = 0
        for _ in range(ROUNDS):
            requests = 600 if stall == "fork" else 2200
            slowest = record_stalls(
                machine, stall, requests=requests, passes="stacks", connections=4
            ).slowest
            functions = [culprit.function for culprit in slowest.culprits]
            causes = [listed.id for listed in slowest.causes if listed.culprits]
            found += functions == [function] and cause in causes
        report(f"{stall}: {cause} in {function}", f"{found} of {ROUNDS}", "all", found == ROUNDS)


def healthy(machine, _):
    for name, server in SERVERS.items():
        named = []
        for _ in range(ROUNDS):
            load = server.load(machine, REQUESTS[name], connections=8)
            requests, _ = server.record(machine, load, passes="stacks")
            assert requests.slowest.count, f"the slowest requests of {name} were not examined"
            named += [culprit.function for culprit in requests.slowest.culprits]
        report(f"{name} with 8 clients: culprits", ", ".join(named) or "none", "none", not named)


if __name__ == "__main__":
    main("release", percentiles, pairs, cost, stalls, healthy)
