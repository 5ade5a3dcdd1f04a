"""One run of a program under a set of instruments."""

from __future__ import annotations

import contextlib
import os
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
from ...core.stacks import Profile
from ...core.timeline import Timeline
from ...core.trace import Trace
from ...core.units import MIB
from .contention import Meter
from .effects import Effects
from .last_output import LastOutput
from .lines import ParsedLog, lines_between, read_plain
from .process import ProcessTree, Workspace
from .stderr_log import StderrLog
from .suspension import Suspension

POLL_S = 0.1
FAST_POLL_S = 0.01
_STATUS_S = 1.0
# Listing a run's processes reads all of /proc, so it gets no more than this share of one CPU.
_LOOKING_SHARE = 0.01
# Child enclaves finish a little after their parent, and print their statistics last.
_STRAGGLERS_S = 5.0
# A run that is seen to end this soon after sgxprof was resumed may have ended long before.
_JUST_RESUMED_S = 0.5
# Several of a profiler's buffers of 32 MiB can land between two checks.
_DISK_RESERVE_BYTES = 256 * MIB


@dataclass
class RunResult:
    run: Run
    in_enclave: bool = True
    enclave_bytes: int | None = None  # where it was seen rather than read from a manifest
    runtime: str | None = None  # likewise
    log_text: str = ""  # without debug and trace lines, which may hold the program's data
    last_output: str = ""  # the program's own or its load's, so it is never stored
    load_text: str = ""  # what a server's load printed
    raw: dict[str, str] = field(default_factory=dict)
    profiles: dict[EvidenceKind, Profile] = field(default_factory=dict)
    trace: Trace | None = None
    timeline: Timeline | None = None
    warnings: list[str] = field(default_factory=list)
    problem: tuple[str, str] | None = None  # why the run is worthless, and the remedy
    blind: str | None = None  # why an instrument saw nothing of a run that is otherwise sound
    effects: Effects | None = None  # what the run left behind, if an instrument could see all that
    watched_calls: int = 0  # at each of which the program was stopped, to find its effects
    was_suspended: bool = False  # sgxprof was, and so the run's times are not known


class Instrument:
    """Something that watches a run. Every step is optional."""

    poll_s = POLL_S
    wraps = False  # `wrap` puts a program in front, which ends when the command does

    @property
    def is_building(self) -> bool:
        """Whether it knows that the first enclave is not there yet."""
        return False

    def status(self) -> str:
        """A few words on what the program is doing."""
        return ""

    def wrap(self, argv: list[str]) -> list[str]:
        return argv

    def set_environment(self, variables: dict[str, str]) -> None:
        pass

    def inherited_fds(self) -> list[int]:
        """Returns those of our descriptors that the command must be given."""
        return []

    def before_exec(self) -> Callable[[], None] | None:
        """What to do in the child."""
        return None

    def attach(self, process: ProcessTree) -> None:
        """The process exists, and has not yet become the command."""

    def poll(self, process: ProcessTree) -> None:
        pass

    def window(self, process: ProcessTree, is_open: bool) -> None:
        """A server's load is about to begin, or has just ended."""

    def rescue(self, process: ProcessTree) -> None:
        """The command is about to be stopped."""

    def finish(self, result: RunResult) -> None:
        """All of the command's processes have ended."""

    def close(self) -> None:
        pass


# Runs the user's --prepare command, if there is one, in a folder. None is the current one.
Prepare = Callable[[Path | None], None]


class ProgramCopy(Protocol):
    """A copy of the program that runs on throwaway files, in place of the user's."""

    def reset(self) -> None:
        """Puts the throwaway files back as they were before any run."""


@dataclass
class Job:
    pass_name: str
    argv: list[str]
    instruments: Sequence[Instrument] = ()
    stdin: int = subprocess.DEVNULL
    stdout: int | None = subprocess.DEVNULL  # None shows the program's output, and its stderr
    keeps_last_output: bool = False  # in place of `stdout`
    log_file: Path | None = None  # where the runtime's log goes, besides stderr
    read_log: Callable[[Iterable[str]], ParsedLog] = read_plain  # it may go over the lines twice
    unset: Sequence[str] = ()  # variables of the environment
    copy: ProgramCopy | None = None
    # Takes the place of plain preparing. It is given a function that runs --prepare in a folder.
    set_up: Callable[[Prepare], None] | None = None
    cwd: Path | None = None
    timeout_s: float | None = None
    in_enclave: bool = True
    show: Callable[[str], None] | None = None  # is given the status now and then
    # In place of waiting for the end. It fills in the run's times.
    driver: Callable[[RunMonitor, RunResult], Stop | None] | None = None


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


class RunMonitor:
    """The waiting that a run consists of."""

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
        self.was_asked_to_end = False
        self.marks: list[list[int]] = []  # each log's size when the window opened and closed
        self._job, self._logs = job, logs
        self._echo = logs[0].open("rb") if echoes else None
        self._meter, self._next_look = Meter(), 0.0
        self._next_status = time.monotonic() + _STATUS_S
        self._in_window: Contention | None = None
        process.at_exit.append(lambda: self._look([process.pid]))
        self._floors = {
            folder: min(_DISK_RESERVE_BYTES, shutil.disk_usage(folder).free // 2)
            for folder in (Path(), workspace.folder)
        }

    def _look(self, pids: list[int]) -> None:
        self._meter.note_cpus(self.process.pid)
        self._meter.look(pids)

    def _look_at_all(self) -> None:
        spent_s = time.thread_time()
        self._look([member.pid for member in self.process.members()])
        pause_s = (time.thread_time() - spent_s) / _LOOKING_SHARE
        self._next_look = time.monotonic() + max(pause_s, POLL_S / 2)

    @property
    def contention(self) -> Contention:
        return self._in_window or self._meter.read()

    @property
    def _poll_s(self) -> float:
        return min((instrument.poll_s for instrument in self._job.instruments), default=POLL_S)

    @property
    def is_building(self) -> bool:
        return any(instrument.is_building for instrument in self._job.instruments)

    def poll(self) -> None:
        self._show_stderr()
        if self.output:
            self.output.trim()
        if time.monotonic() > self._next_look:
            self._look_at_all()
        for instrument in self._job.instruments:
            instrument.poll(self.process)
        if self._job.show and time.monotonic() > self._next_status:
            self._next_status = time.monotonic() + _STATUS_S
            self._job.show("".join(instrument.status() for instrument in self._job.instruments))

    def until(self, done: Callable[[float], bool]) -> Stop | None:
        """Poll until `done`, which may block for the time that it is given. Else say why not."""
        while not done(self._poll_s):
            self.poll()
            if (
                self._job.timeout_s
                and time.monotonic() - self.process.started > self._job.timeout_s
            ):
                return "timeout"
            if any(
                shutil.disk_usage(folder).free < floor for folder, floor in self._floors.items()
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
        self._look_at_all()
        if is_open:
            self._meter.restart()
        else:
            self._in_window = self._meter.read()
        self.marks.append([_size(path) for path in self._logs])

    def end(self, *, after_ctrl_c: bool) -> float:
        """Stops what is left, and returns the seconds for which it worked on when asked."""
        for instrument in self._job.instruments:
            instrument.rescue(self.process)
        return self.process.stop(after_ctrl_c=after_ctrl_c, was_asked=self.was_asked_to_end)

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


def execute(job: Job, workspace: Workspace) -> RunResult:
    """Run to the end. Ctrl-C ends the run and is reported in the result, not raised."""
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
        with (
            StderrLog(logs[0], is_shown=job.stdout is None) as stderr,
            Suspension() as suspension,
            ProcessTree(
                workspace,
                argv,
                stdio=(job.stdin, output.fd if output else job.stdout, stderr.fd),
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
            watch = RunMonitor(job, process, workspace, logs, echoes=echoes)
            watch.output = output
            cleanup.callback(watch.close)
            process.release()
            after_ctrl_c = False
            try:
                run.stopped = job.driver(watch, result) if job.driver else watch.until_all_ended()
            except KeyboardInterrupt as interruption:
                run.stopped, after_ctrl_c = "interrupted", not isinstance(interruption, Terminated)
            waited_s, run.contention = time.monotonic() - process.started, watch.contention
            left_processes = bool(process.members())
            if left_processes:
                if not run.stopped and not job.driver:
                    result.warnings.append(
                        "The command left processes running. They were ended, and what they did "
                        "after it exited is not in the times. If it is a server, use --load."
                    )
                waited_s += watch.end(after_ctrl_c=after_ctrl_c)

        if stderr.is_cut:
            result.warnings.append(
                "The program's standard error outgrew the limit on a file's size (`ulimit -f`), so "
                "whatever the runtime logged after that was not read."
            )
        if not run.load:
            _read_usage(process, waited_s, run)
        log = job.read_log(_Lines(logs, starts, list(map(_size, logs))))
        run.log, result.log_text = log.log, log.text
        result.last_output = result.last_output or (output.text if output else "")
        if len(watch.marks) == 2:
            inside = job.read_log(_Lines(logs, *watch.marks)).log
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
class _Lines:
    logs: list[Path]
    starts: list[int]
    ends: list[int]

    def __iter__(self) -> Iterator[str]:
        for path, start, end in zip(self.logs, self.starts, self.ends, strict=True):
            if path.is_file():
                yield from lines_between(path, start, end)


def _read_usage(process: ProcessTree, waited_s: float, run: Run) -> None:
    """What the kernel says. perf replaces the CPU time and faults, as it also sees children."""
    run.wall_s, run.status = min(process.ended - process.started, waited_s), process.status
    if usage := process.usage:
        run.cpu_s, run.system_s = usage.ru_utime + usage.ru_stime, usage.ru_stime
        run.faults, run.max_rss_bytes = usage.ru_minflt + usage.ru_majflt, usage.ru_maxrss * 1024
