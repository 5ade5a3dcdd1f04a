"""Makes one run of a program, under instruments that watch it.

A `Job` says what to run. Each `Instrument` is called at every step of the run, and in the end adds
what it saw to the `RunResult`. `execute` does the running, and a `RunMonitor` does its waiting. A
*window* is the part of a run that is measured, where that is not all of it: the load on a server.
"""

from __future__ import annotations

import contextlib
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ...core.errors import Terminated
from ...core.facts import Contention, EvidenceKind, Run, Stop
from ...core.memory import MemoryProfile
from ...core.stacks import Profile
from ...core.timeline import Timeline
from ...core.trace import Trace
from ...core.units import MIB
from .contention import ContentionMeter
from .effects import Effects
from .last_output import LastOutput
from .lines import ParsedLog, lines_between, read_plain
from .process import ProcessTree, Workspace
from .server_output import ServerOutput
from .shortages import ShortageSearch
from .stderr_log import StderrLog
from .suspension import Suspension

# Instruments are polled this often, and those that must not miss a short event more often.
POLL_S = 0.1
FAST_POLL_S = 0.01
_STATUS_S = 1.0  # between updates of the status line
# Listing a run's processes reads all of /proc, so it gets no more than this share of one CPU.
_READING_SHARE = 0.01
# A server and its load may fill every core, and then lose all the time that sgxprof takes. So they
# are listed only this often, and in between the threads of the known processes are read.
_LISTING_IN_WINDOW_S = 1.0
# Child enclaves finish a little after their parent, and print their statistics last.
_STRAGGLERS_S = 5.0
# A run that is seen to end this soon after sgxprof was resumed may have ended long before.
_JUST_RESUMED_S = 0.5
# A run is stopped when this little disk is free. Gramine's profiler writes 32 MiB at a time, and
# can do so several times between two checks.
_DISK_RESERVE_BYTES = 256 * MIB


@dataclass
class RunResult:
    """Everything that one run gave. Only some of it goes into a recording."""

    run: Run  # the run's times and counts
    in_enclave: bool = True
    # The enclave's size and its runtime, where they were seen in the run and not known before.
    enclave_bytes: int | None = None
    runtime: str | None = None
    is_simulated: bool = False  # That runtime was seen in its simulation mode.
    # The standard error and the log, without debug lines, which may hold the program's data.
    log_text: str = ""
    last_output: str = ""  # the end of the program's or the load's output, which is never stored
    load_text: str = ""  # all that a server's load printed
    raw: dict[str, str] = field(default_factory=dict)  # the text of tools such as perf, by name
    profiles: dict[EvidenceKind, Profile] = field(
        default_factory=dict
    )  # stacks, by what they count
    trace: Trace | None = None  # the system calls of a native run
    memory: MemoryProfile | None = None
    timeline: Timeline | None = None
    warnings: list[str] = field(default_factory=list)
    problem: tuple[str, str] | None = None  # why the run is worthless, and the remedy
    blind: str | None = None  # why an instrument saw nothing of a run that is otherwise sound
    # What the run changed in the world, if an instrument could see all of that.
    effects: Effects | None = None
    # The number of system calls at which the program was stopped, in order to find those effects.
    watched_calls: int = 0
    # sgxprof itself was suspended during the run, so the run's times are not known.
    was_suspended: bool = False
    ended_s: float = 0  # when the command's own process ended, on the clock of time.monotonic


class Instrument:
    """Something that watches a run. A subclass overrides the steps that it needs.

    The methods from `wrap` to `close` stand in the order in which they are called.
    """

    poll_s = POLL_S
    # Whether `wrap` puts a tool in front of the command, which ends when the command does.
    wraps = False

    @property
    def is_building(self) -> bool:
        """Says whether the instrument knows that the first enclave is still being built."""
        return False

    def status(self) -> str:
        """Returns a few words for the user on what the program is doing."""
        return ""

    def wrap(self, argv: list[str]) -> list[str]:
        """Returns the command to run, which may have a tool such as strace in front."""
        return argv

    def set_environment(self, variables: dict[str, str]) -> None:
        """Changes the environment that the command will get."""

    def inherited_fds(self) -> list[int]:
        """Returns those of our descriptors that the command must be given."""
        return []

    def before_exec(self) -> Callable[[], None] | None:
        """Returns a function to call in the child process, before that becomes the command."""
        return None

    def attach(self, process: ProcessTree) -> None:
        """Is called when the process exists, and has not yet become the command."""

    def poll(self, process: ProcessTree) -> None:
        """Is called every `poll_s` seconds while the command runs."""

    def window(self, process: ProcessTree, is_open: bool) -> None:
        """Is called when a server's load is about to begin, and when it has just ended."""

    def note_unfinished_load(self) -> None:
        """Is called when a load has been cut short, before the server is asked to end."""

    def rescue(self, process: ProcessTree) -> None:
        """Is called before sgxprof stops the command, to read what would be lost with it."""

    def finish(self, result: RunResult) -> None:
        """Is called when all of the command's processes have ended, to add to the result."""

    def close(self) -> None:
        """Frees what the instrument holds. It is called however the run ended."""


# Runs the user's --prepare command, if there is one, in a folder. None is the current one.
Prepare = Callable[[Path | None], None]


class ProgramCopy(Protocol):
    """A copy of the program that runs on throwaway files, in place of the user's."""

    def reset(self) -> None:
        """Puts the throwaway files back as they were before any run."""


@dataclass
class Job:
    """A command to run once, with its instruments and its surroundings."""

    pass_name: str  # The run is stored under this name.
    argv: list[str]
    instruments: Sequence[Instrument] = ()
    stdin: int = subprocess.DEVNULL
    # With None, the user is shown the program's output and its standard error.
    stdout: int | None = subprocess.DEVNULL
    keeps_last_output: bool = False  # The end of the output is kept, and `stdout` is not used.
    # Output that is shown may go through a file. The program must not be able to tell that.
    may_relay_output: bool = False
    log_file: Path | None = None  # where the runtime's log goes, besides the standard error
    # Parses the standard error and the log. It may go over the lines twice.
    read_log: Callable[[Iterable[str]], ParsedLog] = read_plain
    shortages: ShortageSearch = field(default_factory=ShortageSearch)  # for a server that fails
    unset: Sequence[str] = ()  # environment variables that the command must not get
    copy: ProgramCopy | None = None  # is set if the command runs a copy of the user's program
    # Prepares the run's files. It is given the function that runs the user's --prepare command.
    set_up: Callable[[Prepare], None] | None = None
    cwd: Path | None = None
    timeout_s: float | None = None
    must_stop: Callable[[], bool] | None = None  # The run is "killed" as soon as this is true.
    in_enclave: bool = True
    show: Callable[[str], None] | None = None  # is given the instruments' status now and then
    # For a server, this takes the place of waiting for the end. It applies the load, fills in the
    # run's times, and returns why the run was cut short, if it was.
    driver: Callable[[RunMonitor, RunResult], Stop | None] | None = None


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


class RunMonitor:
    """Waits while a run goes on. Meanwhile it polls the instruments, and watches time and disk."""

    def __init__(
        self,
        job: Job,
        process: ProcessTree,
        workspace: Workspace,
        logs: list[Path],
        *,
        echoes: bool,
    ) -> None:
        self.process = process
        self.output: LastOutput | None = None
        self.server_output: ServerOutput | None = None
        self.was_asked_to_end = False
        self.window_offsets: list[
            list[int]
        ] = []  # each log's size when the window opened and closed
        self._job, self._logs = job, logs
        self._echo = logs[0].open("rb") if echoes else None
        self._meter, self._next_reading = ContentionMeter(), 0.0
        self._pids: list[int] = []
        self._next_listing = 0.0
        self._is_window_open = False
        self._next_status = time.monotonic() + _STATUS_S
        self._in_window: Contention | None = None
        process.at_exit.append(lambda: self._read_threads([process.pid]))
        self._least_free_bytes = {
            folder: min(_DISK_RESERVE_BYTES, shutil.disk_usage(folder).free // 2)
            for folder in (Path(), workspace.folder)
        }

    def _read_threads(self, pids: list[int]) -> None:
        self._meter.note_cpus(self.process.pid)
        self._meter.read_threads(pids)

    def _read_all_threads(self) -> None:
        spent_s = time.thread_time()
        if not self._is_window_open or time.monotonic() > self._next_listing:
            self._pids = [member.pid for member in self.process.members()]
            self._next_listing = time.monotonic() + _LISTING_IN_WINDOW_S
        self._read_threads(self._pids)
        pause_s = (time.thread_time() - spent_s) / _READING_SHARE
        self._next_reading = time.monotonic() + max(pause_s, POLL_S / 2)

    @property
    def contention(self) -> Contention:
        return self._in_window or self._meter.read()

    @property
    def _poll_s(self) -> float:
        return min((instrument.poll_s for instrument in self._job.instruments), default=POLL_S)

    @property
    def runs_copy(self) -> bool:
        return self._job.copy is not None

    @property
    def is_building(self) -> bool:
        return any(instrument.is_building for instrument in self._job.instruments)

    def poll(self) -> None:
        self.show_output()
        if self.output:
            self.output.trim()
        if time.monotonic() > self._next_reading:
            self._read_all_threads()
        for instrument in self._job.instruments:
            instrument.poll(self.process)
        if self._job.show and time.monotonic() > self._next_status:
            self._next_status = time.monotonic() + _STATUS_S
            self._job.show("".join(instrument.status() for instrument in self._job.instruments))

    def until(self, done: Callable[[float], bool]) -> Stop | None:
        """Polls until `done` is true, and returns None. Or returns why the run must be stopped.

        `done` may block for the seconds that it is given.
        """
        while not done(self._poll_s):
            self.poll()
            if (
                self._job.timeout_s
                and time.monotonic() - self.process.started > self._job.timeout_s
            ):
                return "timeout"
            if self._job.must_stop and self._job.must_stop():
                return "killed"
            if any(
                shutil.disk_usage(folder).free < floor
                for folder, floor in self._least_free_bytes.items()
            ):
                return "disk"
        return None

    def until_all_ended(self) -> Stop | None:
        def only_stragglers_left(wait_s: float) -> bool:
            if not self.process.members() or time.monotonic() > self.process.ended + _STRAGGLERS_S:
                return True
            time.sleep(wait_s)
            return False

        return self.until(self.process.wait) or self.until(only_stragglers_left)

    def window(self, is_open: bool) -> None:
        for instrument in self._job.instruments:
            instrument.window(self.process, is_open)
        if is_open:
            self._read_all_threads()
            self._is_window_open = True
            self._meter.restart()
        else:
            self._is_window_open = False
            self._read_all_threads()
            self._in_window = self._meter.read()
        self.window_offsets.append([_size(path) for path in self._logs])

    def note_unfinished_load(self) -> None:
        for instrument in self._job.instruments:
            instrument.note_unfinished_load()

    def end(self, *, after_ctrl_c: bool) -> float:
        """Stops what is left, and returns the seconds for which it worked on when asked."""
        for instrument in self._job.instruments:
            instrument.rescue(self.process)
        return self.process.stop(after_ctrl_c=after_ctrl_c, was_asked=self.was_asked_to_end)

    def show_output(self) -> None:
        self._show_stderr()
        if self.server_output:
            self.server_output.show()

    def _show_stderr(self) -> None:
        if self._echo and (piece := self._echo.read(1)):
            if self._job.show:
                self._job.show("")
            sys.stderr.buffer.write(piece)
            shutil.copyfileobj(self._echo, sys.stderr.buffer)
            sys.stderr.buffer.flush()

    def close(self) -> None:
        if self._echo:
            self._show_stderr()
            self._echo.close()


def _relays_output(job: Job) -> bool:
    """Under `ulimit -f`, the kernel would kill a server once its output had filled the file."""
    limit_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    is_shown = job.stdout is None and not job.keeps_last_output
    return job.may_relay_output and is_shown and limit_bytes == resource.RLIM_INFINITY


def execute(job: Job, workspace: Workspace) -> RunResult:
    """Runs a job to its end. Ctrl-C ends the run and is reported in the result, not raised."""
    argv = job.argv
    variables = {name: value for name, value in os.environ.items() if name not in job.unset}
    for instrument in job.instruments:
        argv = instrument.wrap(argv)
        instrument.set_environment(variables)
    logs = [workspace.folder / "stderr", *([job.log_file] if job.log_file else [])]
    starts = [0, *map(_size, logs[1:])]
    result = RunResult(Run(pass_name=job.pass_name), job.in_enclave)
    run = result.run

    with contextlib.ExitStack() as cleanup:
        for instrument in job.instruments:
            cleanup.callback(instrument.close)
        output = LastOutput(workspace.folder / "last-output") if job.keeps_last_output else None
        if output:
            cleanup.callback(output.close)
        stdout, server_output = output.fd if output else job.stdout, None
        if job.driver and _relays_output(job):
            server_output = ServerOutput(workspace.folder / "server-output", job.shortages)
            cleanup.callback(server_output.close)
            stdout = server_output.fd
        with (
            StderrLog(logs[0], is_shown=job.stdout is None) as stderr,
            Suspension() as suspension,
            ProcessTree(
                workspace,
                argv,
                stdio=(job.stdin, stdout, stderr.fd),
                env=variables,
                cwd=job.cwd,
                pass_fds=[fd for tool in job.instruments for fd in tool.inherited_fds()],
                before_exec=[step for tool in job.instruments if (step := tool.before_exec())],
                held=True,
                has_tool=any(instrument.wraps for instrument in job.instruments),
            ) as process,
        ):
            for instrument in job.instruments:
                instrument.attach(process)
            echoes = job.stdout is None and not stderr.is_relayed
            monitor = RunMonitor(job, process, workspace, logs, echoes=echoes)
            monitor.output, monitor.server_output = output, server_output
            cleanup.callback(monitor.close)
            process.release()
            after_ctrl_c = False
            try:
                run.stopped = (
                    job.driver(monitor, result) if job.driver else monitor.until_all_ended()
                )
            except KeyboardInterrupt as interruption:
                run.stopped, after_ctrl_c = "interrupted", not isinstance(interruption, Terminated)
            waited_s, run.contention = time.monotonic() - process.started, monitor.contention
            left_processes = bool(process.members())
            if left_processes:
                if not run.stopped and not job.driver:
                    result.warnings.append(
                        "The command left processes running. They were ended, and what they did "
                        "after it exited is not in the times. If it is a server, use --load."
                    )
                waited_s += monitor.end(after_ctrl_c=after_ctrl_c)

        if stderr.is_cut:
            result.warnings.append(
                "The program's standard error outgrew the limit on a file's size (`ulimit -f`), so "
                "whatever the runtime logged after that was not read."
            )
        result.ended_s = process.ended
        if not run.load:
            _read_usage(process, waited_s, run)
        log = job.read_log(_LogLines(logs, starts, list(map(_size, logs))))
        run.log, result.log_text = log.log, log.text
        monitor.show_output()
        if run.server_failure:  # A server that did its job got over whatever it reported.
            reported = server_output.shortages if server_output else set()
            for kind in sorted(reported.union(job.shortages.kinds_in(log.text))):
                run.log.messages.setdefault(kind, 1)
        result.last_output = result.last_output or (output.text if output else "")
        if len(monitor.window_offsets) == 2:
            opened_at, closed_at = monitor.window_offsets
            inside = job.read_log(_LogLines(logs, opened_at, closed_at)).log
            run.log.counters = inside.counters
            run.log.load_times_s = run.log.load_times_s[:1] + inside.load_times_s
        for instrument in job.instruments:
            instrument.finish(result)
    if result.effects and job.log_file and _size(job.log_file) != starts[-1]:
        result.effects.note_file(str(job.log_file))
    if left_processes and not (run.stopped or job.driver):
        result.effects = None  # what they would have gone on to do is not known
    if suspension.resumed is not None:
        ended_unseen = process.ended < suspension.resumed + _JUST_RESUMED_S
        # A load may have ended unseen too, and a thread that asked for its stack had to wait.
        result.was_suspended = ended_unseen or bool(job.driver or result.profiles)
    # Under SGX neither means what it says: the driver's work is system time, and RSS leaves out
    # the enclave.
    result.in_enclave = result.in_enclave or log.saw_enclave
    if result.in_enclave:
        run.system_s = run.max_rss_bytes = None
    return result


@dataclass
class _LogLines:
    """The lines of some logs between two offsets in each. It can be iterated more than once."""

    logs: list[Path]
    starts: list[int]
    ends: list[int]

    def __iter__(self) -> Iterator[str]:
        for path, start, end in zip(self.logs, self.starts, self.ends, strict=True):
            if path.is_file():
                yield from lines_between(path, start, end)


def _read_usage(process: ProcessTree, waited_s: float, run: Run) -> None:
    """Takes the kernel's figures. perf later replaces some, since it also sees child processes."""
    run.wall_s, run.status = min(process.ended - process.started, waited_s), process.status
    if usage := process.usage:
        run.cpu_s, run.system_s = usage.ru_utime + usage.ru_stime, usage.ru_stime
        run.faults, run.max_rss_bytes = usage.ru_minflt + usage.ru_majflt, usage.ru_maxrss * 1024
