"""The parts of `make requests` that hold the probe's times against those of one client.

The client has two times for each request. Its *own* runs from its write to the end of its read. The
*stamped* one runs from the request's leaving to the reply's arrival, by the kernel's stamps, and so
leaves out the client's waits for a core. The loopback's time is the median with an echo server.
"""

import contextlib
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np

from ..request_loads import SERVERS, client_program
from .targets import report

ROUNDS = int(os.environ.get("ROUNDS", "5"))
REQUESTS = {"Redis": 5000, "lighttpd": 3000, "Go": 1000}
SERVER_CPU = min(os.sched_getaffinity(0))
CLIENT_CPUS = {"one core": SERVER_CPU, "two cores": max(os.sched_getaffinity(0))}
PERCENTILES = {"median": 50, "99th percentile": 99}


class ClientTimes:
    """What stamped_client.c has printed. Its arrays have an entry for each request."""

    def __init__(self, output):
        columns = np.loadtxt(io.StringIO(output), dtype=np.int64, unpack=True)
        self.began_ns, self.left_ns, self.arrived_ns, self.read_ns = columns
        self.lengths_us = {
            "own": (self.read_ns - self.began_ns) / 1e3,
            "stamped": (self.arrived_ns - self.left_ns) / 1e3,
        }


@contextlib.contextmanager
def _on_the_servers_core():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {SERVER_CPU})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


def _load(machine, name, *, port, cpu):
    server = SERVERS[name]
    program = client_program(machine.folder, "stamped_client")
    words = [program, port, REQUESTS[name], server.request, server.ending, cpu]
    return shlex.join(map(str, words))


def _record(machine, name, *, cpu, **options):
    """Returns the explanation of the server's requests, and the client's times."""
    server = SERVERS[name]
    with _on_the_servers_core():
        load = _load(machine, name, port=server.port, cpu=cpu)
        requests, output = server.record(machine, load, **options)
    return requests, ClientTimes(output)


def _echo(machine, name, *, cpu):
    with _on_the_servers_core():
        load = _load(machine, name, port=0, cpu=cpu)
        return ClientTimes(subprocess.check_output(load, shell=True, text=True))


def percentiles(machine, _):
    for placement, cpu in CLIENT_CPUS.items():
        for name in SERVERS:
            rounds = [
                (*_record(machine, name, cpu=cpu), _echo(machine, name, cpu=cpu))
                for _ in range(ROUNDS)
            ]
            title = f"{name} on {placement}"
            counts = [requests.count for requests, _, _ in rounds]
            report(f"{title}: count", counts, REQUESTS[name], set(counts) == {REQUESTS[name]})
            for figure, percent in PERCENTILES.items():
                for kind in ("own", "stamped"):
                    _compare(f"{title}: {figure}, {kind}", rounds, percent=percent, kind=kind)


def _compare(title, rounds, *, percent, kind):
    probe_us, client_us, loopback_us = [], [], []
    for requests, client, echo in rounds:
        probe_us.append(1e6 * getattr(requests, f"p{percent}_s"))
        client_us.append(np.percentile(client.lengths_us[kind], percent))
        loopback_us.append(np.median(echo.lengths_us[kind]))
    error = np.median(np.divide(probe_us, np.subtract(client_us, loopback_us)) - 1)
    figure = (
        f"{median(probe_us):.1f} µs against {median(client_us):.1f} "
        f"less {median(loopback_us):.1f}: {error:+.1%}"
    )
    report(title, figure, "within 10%", abs(error) <= 0.1)


def pairs(machine, scratch):
    """Shows where the rest of the client's time goes, by pairing it with the probe's for each request."""
    listing = scratch / "listed-requests"
    sgxprof = [sys.executable, Path(__file__).with_name("list_requests.py"), listing]
    for placement, cpu in CLIENT_CPUS.items():
        for name in SERVERS:
            rounds = []
            for _ in range(ROUNDS):
                _, client = _record(machine, name, cpu=cpu, sgxprof=sgxprof)
                start_ns, end_ns = np.loadtxt(listing, dtype=np.int64, unpack=True)
                rounds.append(_untimed_parts_ns(client, start_ns=start_ns, end_ns=end_ns))
            for part in rounds[0]:
                by_round = [np.percentile(parts[part], [50, 99]) for parts in rounds]
                median_us, p99_us = np.median(by_round, axis=0) / 1e3
                figure = f"median {median_us:.1f} µs, 99th percentile {p99_us:.1f}"
                report(f"{name} on {placement}: {part}", figure)


def _untimed_parts_ns(client, *, start_ns, end_ns):
    return {
        "in the client": (client.left_ns - client.began_ns) + (client.read_ns - client.arrived_ns),
        "before the probe's start": start_ns - client.left_ns,
        "after the probe's end": client.arrived_ns - end_ns,
    }
