"""Drives a server through one run: until it is ready, through its load, and to its end.

The *load* is the user's command that sends requests. Only the time of the load is measured. With a
duration in place of a load, the same steps measure a few seconds of a long job.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil

from ...core.facts import Load, ServerFailure, Stop
from . import listening, load_failures, load_output, usage
from .execution import RunMonitor, RunResult
from .process import ProcessTree, Workspace
from .stopping import sequence

# Idle is under this share of one CPU, for this long. /proc counts in hundredths of a second.
_IDLE_SHARE, _IDLE_S = 0.1, 0.2
_UNANNOUNCED_IDLE_S = 1.0  # without a port, only idleness shows that the server is ready
_SETTLE_LIMIT_S = 5  # a server that polls never falls idle
_GIVE_UP_IDLE_S = 30  # A server that is idle for this long will not open its port.
_JOB_START_S = 5  # a program with no port and no load that is busy for this long is a job
_STOP_WAIT_S = 10  # for the status of a server that has ended
_STOP_COMMAND_S = 300  # for the user's --stop command


@dataclass(frozen=True)
class Serving:
    """The user's options for a server. Either `load` or `duration_s` is set."""

    load: str | None = None  # a shell command
    duration_s: float | None = None
    port: int | None = None  # The server is ready once it has opened this port.
    requests: int | None = None  # how many the load makes, if its output does not say
    stop: str | None = None  # a shell command that shuts the server down
    warm_up: str | None = None  # a load that runs first, and is not measured


def _ports(processes: list[psutil.Process]) -> set[int]:
    found: set[int] = set()
    for process in processes:
        if not listening.may_have_port(process.pid):
            continue
        with contextlib.suppress(psutil.Error):
            sockets = process.net_connections("inet")
            found |= {
                s.laddr.port for s in sockets if s.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
            }
    return found


def port_is_taken(port: int) -> bool:
    sockets = psutil.net_connections("tcp")
    return any(s.status == psutil.CONN_LISTEN and s.laddr and s.laddr[1] == port for s in sockets)


class _Idleness:
    """Tracks for how long a process tree has used next to no CPU time."""

    def __init__(self, members: list[psutil.Process]) -> None:
        self._since = time.monotonic()
        self._used = usage.read(member.pid for member in members)

    def seconds(self, members: list[psutil.Process]) -> float:
        """The caller lists the tree's members, since that takes a scan of all processes."""
        now, used = time.monotonic(), usage.read(member.pid for member in members)
        if usage.since(self._used, used).cpu_s > _IDLE_SHARE * max(now - self._since, _IDLE_S):
            self._since, self._used = now, used
        return now - self._since


def _note_unfinished_load(monitor: RunMonitor, result: RunResult) -> None:
    """A run that has a failure or a problem already is better described by that."""
    if not (result.run.server_failure or result.problem):
        result.run.server_failure = ServerFailure(kind="unfinished", status=None)
        monitor.note_unfinished_load()


class ServerDriver:
    """Is called with a run that has begun, and returns why that was cut short, if it was."""

    def __init__(self, serving: Serving, workspace: Workspace, *, shown: bool) -> None:
        """With `shown`, the user sees the load's output."""
        self._serving, self._workspace, self._shown = serving, workspace, shown
        self._is_job = False
        self._has_load_ended = False

    def __call__(self, monitor: RunMonitor, result: RunResult) -> Stop | None:
        process = monitor.process
        try:
            ready_s = self._await_ready(monitor, result)
            if isinstance(ready_s, float):
                return self._serve(monitor, result, ready_s)
            return ready_s
        finally:
            if self._serving.load and not self._has_load_ended:
                _note_unfinished_load(monitor, result)
            # Even after Ctrl-C, the server gets the chance to save its state.
            if process.members():
                self._shut_down(monitor, result)

    def _await_ready(self, monitor: RunMonitor, result: RunResult) -> float | Stop | None:
        """Returns the seconds until the server was ready. If it never was, sets `result.problem`.

        The port is looked for in /proc, since a connection would be a request.
        """
        process, port = monitor.process, self._serving.port
        idle, built = _Idleness(process.members()), process.started

        def settled(wait_s: float) -> bool:
            nonlocal built
            time.sleep(min(wait_s, 0.02))
            members = process.members()
            if not members or (port and port in _ports(members)):
                return True
            built = time.monotonic() if monitor.is_building else built
            idle_s = idle.seconds(members)
            if not (port or self._serving.load or idle_s > _IDLE_S):
                self._is_job = time.monotonic() > built + _JOB_START_S
            return self._is_job or idle_s > (_GIVE_UP_IDLE_S if port else _UNANNOUNCED_IDLE_S)

        if stopped := monitor.until(settled):
            result.problem = "the server was not ready in time", "Check --port and --timeout."
            return stopped
        members = process.members()
        ready_s = time.monotonic() - process.started - (0 if port else idle.seconds(members))
        if not members:
            process.wait(_STOP_WAIT_S)
            remedy = "A job that ends so soon needs no --duration."
            if process.status or self._serving.load:
                remedy = "Make it run by itself first."
                result.run.server_failure = ServerFailure(kind="not_ready", status=process.status)
            reason = f"the server exited with status {process.status} before it was ready"
            result.problem = reason, remedy
        elif port and port not in (ports := _ports(members)):
            opened = ", ".join(map(str, sorted(ports))) or "none"
            result.problem = (
                f"the server is idle, and has not opened port {port} (it has: {opened})",
                "Check --port.",
            )
        return None if result.problem else ready_s

    def _await_idle(self, monitor: RunMonitor, limit_s: float) -> bool:
        idle, deadline = _Idleness(monitor.process.members()), time.monotonic() + limit_s
        while idle.seconds(monitor.process.members()) < _IDLE_S:
            if time.monotonic() > deadline:
                return False
            monitor.poll()
            time.sleep(0.02)
        return True

    def _serve(self, monitor: RunMonitor, result: RunResult, ready_s: float) -> Stop | None:
        process, serving, run = monitor.process, self._serving, result.run
        if serving.warm_up:
            self._run_load(monitor, result, serving.warm_up)
        if not self._is_job:
            self._await_idle(monitor, _SETTLE_LIMIT_S)
        monitor.window(True)
        before = usage.read(member.pid for member in process.members())
        if serving.load:
            stopped, run.wall_s, text = self._run_load(monitor, result, serving.load)
            self._has_load_ended = not stopped
            after = usage.read(member.pid for member in process.members())
        else:
            stopped, run.wall_s, after = self._pass_time(monitor, before)
            text = ""
        monitor.window(False)

        used = usage.since(before, after)
        run.cpu_s, run.system_s, run.faults = used.cpu_s, used.system_s, used.faults
        result.load_text = text
        requests, latency_s = load_output.parse(text, serving.load or "", run.wall_s)
        run.load, run.status = (
            Load(ready_s=ready_s, requests=serving.requests or requests, latency_s=latency_s),
            0,
        )
        run.load.outcome = load_failures.parse(text)
        if process.members():
            return stopped
        process.wait(_STOP_WAIT_S)
        if self._is_job and not process.status:
            result.warnings.append("The job ended before --duration had passed.")
        else:
            run.server_failure = ServerFailure(kind="under_load", status=process.status)
            result.problem = (
                f"the server exited with status {process.status} under the load",
                "Check its log.",
            )
        return stopped

    def _pass_time(
        self, monitor: RunMonitor, before: dict[int, usage.Usage]
    ) -> tuple[Stop | None, float, dict[int, usage.Usage]]:
        """Returns why it was stopped, how long it took, and each process's latest usage."""
        duration_s, latest, started = self._serving.duration_s or 0, dict(before), time.monotonic()
        news = (
            "The job is at work: measuring" if self._is_job else "The server is ready: send it load"
        )
        print(f"{news} for {duration_s:g} s.", file=sys.stderr)

        def has_passed(wait_s: float) -> bool:
            time.sleep(max(min(started + duration_s - time.monotonic(), wait_s), 0))
            latest.update(now := usage.read(member.pid for member in monitor.process.members()))
            return not now or time.monotonic() >= started + duration_s

        return monitor.until(has_passed), time.monotonic() - started, latest

    def _run_load(
        self, monitor: RunMonitor, result: RunResult, command: str
    ) -> tuple[Stop | None, float, str]:
        path = self._workspace.folder / "load-output"
        with (
            path.open("wb") as sink,
            ProcessTree(
                self._workspace,
                ["sh", "-c", command],
                stdio=(subprocess.DEVNULL, sink.fileno(), sink.fileno()),
            ) as load,
        ):
            stopped = monitor.until(load.wait)
        with path.open(errors="replace") as output:
            text = output.read(load_output.MAX_CHARACTERS + 1)  # one more shows that it is too long
        if self._shown:
            monitor.show_output()
            print(text, end="", flush=True)
        if load.status and not stopped:
            result.last_output = text
            result.run.server_failure = ServerFailure(kind="load", status=load.status)
            result.problem = (
                f"--load exited with status {load.status}",
                "Make it work against the server first.",
            )
        return stopped, load.ended - load.started, text

    def _shut_down(self, monitor: RunMonitor, result: RunResult) -> None:
        """Asks the server to end, and waits. Whatever is left after that is killed by the caller."""
        process, stop_command = monitor.process, self._serving.stop
        # A copy's files are thrown away. One that hangs with its log on would seem to be saving them.
        if monitor.runs_copy and self._serving.load and not self._has_load_ended:
            monitor.was_asked_to_end = True
            return
        if stop_command:
            quiet = (subprocess.DEVNULL,) * 3
            with ProcessTree(self._workspace, ["sh", "-c", stop_command], stdio=quiet) as stop:
                stop.wait(_STOP_COMMAND_S)
            if stop.status:
                result.warnings.append(f"--stop exited with status {stop.status}.")
            if sequence.wait_for_end(process.program_pids, meanwhile=monitor.poll):
                return
            result.warnings.append("The server did not end after --stop, and was stopped.")
        elif not self._is_job and not self._await_idle(monitor, _SETTLE_LIMIT_S):
            result.warnings.append("The server was still busy when it was stopped.")
        monitor.was_asked_to_end = True
        was_heard = sequence.ask(process.program_pids)
        if was_heard and not sequence.wait_for_end(process.program_pids, meanwhile=monitor.poll):
            result.warnings.append("The server did not end when asked to, and was killed.")
