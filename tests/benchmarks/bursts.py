"""Times a server bare and under a pass, finely enough to resolve 1% on a busy machine.

Whole runs differ by far more than that, since the machine's speed changes from second to second. So
a set of three servers stays up: a bare one, a recorded one, and a second bare one as a control. They
take turns at short bursts of requests, and each burst is compared with the bare one of its round.
Two processes of one program also differ a little for life, so several sets run in succession.
"""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy
import psutil
from scipy import stats

from sgxprof.collectors.running import usage

from .. import rig
from ..arms import interleave
from ..commands import free_port
from .overhead import BARE, GRAMINES_OWN, Program
from .targets import report

# Building several large enclaves at once can take a minute.
HANG_S = 180


@dataclass(frozen=True, kw_only=True)
class Service:
    """A server, and its load. Each reply must come in one piece."""

    program_at: Callable[[int], Program]  # This gives a server that listens on a port.
    request: bytes
    reply_start: bytes
    connections: int
    requests_in_burst: int
    # Left to itself, Linux keeps a server and its client on one core at some times and on two at
    # others, which changes the time by more than any pass does. These fix their places.
    server_cpus: list[int] | None = None
    client_cpus: list[int] | None = None


def _wait_for(condition):
    deadline_s = time.monotonic() + HANG_S
    while not condition():
        assert time.monotonic() < deadline_s, "a server did not start"
        time.sleep(0.1)


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _listener_pid(port):
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections("tcp4"):
                if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port:
                    return process.pid
    raise AssertionError(f"none of this benchmark's processes listens on port {port}")


@contextlib.contextmanager
def _bare(machine, program, *, port):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = machine.environment(program.knobs)
    with subprocess.Popen(program.command, cwd=program.folder, env=environment, **quiet) as server:
        try:
            _wait_for(lambda: server.poll() is not None or _is_listening(port))
            assert server.poll() is None, f"{program.title} ended before it listened"
            yield
        finally:
            server.kill()


@contextlib.contextmanager
def _recorded(machine, program, way, *, port):
    """To `record`, the load lasts for as long as the block does."""
    loading = program.folder / f"loading-{port}"
    load = f"trap 'kill $!; exit 0' USR1; sleep 600 & echo $$ > {loading}; wait"
    with ThreadPoolExecutor(max_workers=1) as executor:
        recording = executor.submit(program.record, machine, way, "--port", port, "--load", load)
        _wait_for(lambda: recording.done() or (loading.exists() and loading.read_text()))
        assert not recording.done(), recording.result().stderr
        try:
            yield
        finally:
            psutil.Process(int(loading.read_text())).send_signal(signal.SIGUSR1)
            loading.unlink()
        recording.result()


class Client:
    """Keeps one request under way on each of its connections to one server."""

    def __init__(self, service, *, port, cleanup):
        self.server_pid = _listener_pid(port)
        self._service = service
        self._selector = cleanup.enter_context(selectors.DefaultSelector())
        self._connections = []
        for _ in range(service.connections):
            connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
            self._selector.register(connection, selectors.EVENT_READ)
            self._connections.append(connection)
        self.burst()  # The first requests are slower, and are not counted.

    def burst(self):
        """Returns the wall time and the server's CPU time for each request, in seconds."""
        service = self._service
        unsent = service.requests_in_burst - service.connections
        unanswered = service.requests_in_burst
        cpu_before_ns = usage.process_cpu_ns(self.server_pid)
        started_ns = time.monotonic_ns()
        for connection in self._connections:
            connection.sendall(service.request)
        while unanswered:
            ready = self._selector.select(HANG_S)
            assert ready, "the server does not answer"
            for key, _ in ready:
                assert key.fileobj.recv(4096).startswith(service.reply_start)
                unanswered -= 1
                if unsent:
                    key.fileobj.sendall(service.request)
                    unsent -= 1
        wall_ns = time.monotonic_ns() - started_ns
        # The kernel's count of another process's CPU time is exact only once that process sleeps.
        time.sleep(0.001)
        cpu_ns = usage.process_cpu_ns(self.server_pid) - cpu_before_ns
        return numpy.array([wall_ns, cpu_ns]) / 1e9 / service.requests_in_burst


def _pin(pid, cpus):
    if cpus:
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, cpus)


def _recorder_cpu_s(clients):
    """Returns the CPU time so far of all the processes under this one, except the servers."""
    pids = {child.pid for child in psutil.Process().children(recursive=True)}
    pids -= {client.server_pid for client in clients}
    return sum(map(usage.process_cpu_ns, pids)) / 1e9


def run_set(machine, service, programs_by_port, ways, *, rounds):
    """Returns the times of a burst for each way and round, and the share of a CPU that sgxprof took."""
    with contextlib.ExitStack() as cleanup:
        ports = list(programs_by_port)[: len(ways)]
        for port, way in zip(ports, ways, strict=True):
            program = programs_by_port[port]
            if way == BARE:
                cleanup.enter_context(_bare(machine, program, port=port))
            else:
                cleanup.enter_context(_recorded(machine, program, way, port=port))
        clients = [Client(service, port=port, cleanup=cleanup) for port in ports]
        for client in clients:
            _pin(client.server_pid, service.server_cpus)
        cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        _pin(os.getpid(), service.client_cpus)
        times_s = {client: [] for client in clients}
        cpu_before_s, started_s = _recorder_cpu_s(clients), time.monotonic()
        for client in interleave(clients, rounds):
            times_s[client].append(client.burst())
        cpu_share = (_recorder_cpu_s(clients) - cpu_before_s) / (time.monotonic() - started_s)
    return numpy.array(list(times_s.values())), cpu_share


def _slowdowns(times_s, bare_s):
    """Returns by how much the wall time and the CPU time are longer in the median round."""
    return numpy.median(times_s / bare_s, axis=0) - 1


def _with_interval(slowdowns):
    low, high = stats.ttest_1samp(slowdowns, 0).confidence_interval(0.95)
    return f"{numpy.mean(slowdowns):+.1%} ({low:+.1%} to {high:+.1%})"


def _describe(slowdowns_by_set):
    wall, cpu = numpy.transpose(slowdowns_by_set)
    return f"{_with_interval(wall)}; the server's CPU time {_with_interval(cpu)}"


def compare_in_bursts(machine, service, way, *, sets, rounds):
    """Reports by how much a pass slows the server, and then Gramine's own profiler."""
    programs_by_port = {port: service.program_at(port) for port in (free_port() for _ in range(3))}
    title = next(iter(programs_by_port.values())).title
    usual_s, controls, slowdowns, cpu_shares = [], [], [], []
    for _ in range(sets):
        (bare_s, control_s, recorded_s), cpu_share = run_set(
            machine, service, programs_by_port, [BARE, BARE, way], rounds=rounds
        )
        usual_s.append(numpy.median(bare_s[:, 0]))
        controls.append(_slowdowns(control_s, bare_s))
        slowdowns.append(_slowdowns(recorded_s, bare_s))
        cpu_shares.append(cpu_share)
    report(f"{title}: bare", f"{numpy.median(usual_s) * 1e6:.0f} µs a request")
    report(f"{title}: a second bare server", _describe(controls))
    wall_slowdown, _ = numpy.mean(slowdowns, axis=0)
    target = f"under {way.most:.0%}"
    report(f"{title}: {way}", _describe(slowdowns), target, wall_slowdown < way.most)
    report(
        f"{title}: sgxprof's own processes meanwhile", f"{numpy.median(cpu_shares):.1%} of a CPU"
    )
    # It is far slower than any noise, so one short set is enough.
    if not rig.missing("debug"):
        (bare_s, profiled_s), _ = run_set(
            machine, service, programs_by_port, [BARE, GRAMINES_OWN], rounds=3
        )
        wall_slowdown, _ = _slowdowns(profiled_s, bare_s)
        report(f"{title}: {GRAMINES_OWN}", f"{wall_slowdown:+.0%}")
