"""One run of a program under a set of instruments."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core.facts import Run, Stop
from ..core.stacks import Profile
from ..core.units import MIB
from . import gramine_log
from .process import Process, Workspace

POLL_S = 0.1
FAST_POLL_S = 0.01
# Child enclaves finish a little after their parent, and print their statistics last.
_STRAGGLERS_S = 5.0
# Several of Gramine's 32 MiB profile buffers can land between two checks.
_DISK_RESERVE_BYTES = 256 * MIB


@dataclass
class Result:
    run: Run
    log_text: str = ""  # without debug and trace lines, which may hold the program's data
    raw: dict[str, str] = field(default_factory=dict)
    profile: Profile | None = None
    warnings: list[str] = field(default_factory=list)


class Instrument:
    """Something that watches a run. Every step is optional."""

    poll_s = POLL_S
    writes_profiles = False

    def wrap(self, argv: list[str]) -> list[str]:
        return argv

    def before_exec(self) -> Callable[[], None] | None:
        """What to do in the child."""
        return None

    def attach(self, process: Process) -> None:
        """The process exists, and has not yet become the command."""

    def poll(self, process: Process) -> None:
        pass

    def finish(self, result: Result) -> None:
        """All of the command's processes have ended."""

    def close(self) -> None:
        pass


@dataclass
class Job:
    pass_name: str
    argv: list[str]
    instruments: Sequence[Instrument] = ()
    stdin: int = subprocess.DEVNULL
    stdout: int | None = subprocess.DEVNULL  # None shows the program's output, and its stderr
    log_file: Path | None = None  # where the manifest sends Gramine's log
    cwd: Path | None = None
    timeout_s: float | None = None
    in_enclave: bool = True


class _Watch:
    """The waiting that a run consists of."""

    def __init__(self, job: Job, process: Process, workspace: Workspace, stderr: Path) -> None:
        self._job, self._process = job, process
        self._echo = stderr.open("rb") if job.stdout is None else None
        self._poll_s = min((instrument.poll_s for instrument in job.instruments), default=POLL_S)
        self._floors = {
            folder: min(_DISK_RESERVE_BYTES, shutil.disk_usage(folder).free // 2)
            for folder in (Path(), workspace.folder)
        }

    def until(self, done: Callable[[float], bool]) -> Stop | None:
        """Poll until `done`, which may block for the time that it is given. Else say why not."""
        while not done(self._poll_s):
            self.echo()
            for instrument in self._job.instruments:
                instrument.poll(self._process)
            if (
                self._job.timeout_s
                and time.monotonic() - self._process.started > self._job.timeout_s
            ):
                return "timeout"
            if any(
                shutil.disk_usage(folder).free < floor for folder, floor in self._floors.items()
            ):
                return "disk"
        return None

    def until_all_ended(self) -> Stop | None:
        def only_stragglers_left(wait_s: float) -> bool:
            if (
                not self._process.members()
                or time.monotonic() > self._process.ended + _STRAGGLERS_S
            ):
                return True
            time.sleep(wait_s)
            return False

        return self.until(self._process.wait) or self.until(only_stragglers_left)

    def echo(self) -> None:
        if self._echo:
            shutil.copyfileobj(self._echo, sys.stderr.buffer)
            sys.stderr.buffer.flush()

    def close(self) -> None:
        if self._echo:
            self.echo()
            self._echo.close()


def execute(job: Job, workspace: Workspace) -> Result:
    """Run to the end. Ctrl-C ends the run and is reported in the result, not raised."""
    argv = job.argv
    for instrument in job.instruments:
        argv = instrument.wrap(argv)
    stderr = workspace.folder / "stderr"
    logged_bytes = job.log_file.stat().st_size if job.log_file and job.log_file.exists() else 0
    result = Result(Run(job.pass_name))

    with contextlib.ExitStack() as cleanup:
        for instrument in job.instruments:
            cleanup.callback(instrument.close)
        with (
            stderr.open("wb") as sink,
            Process(
                workspace,
                argv,
                stdio=(job.stdin, job.stdout, sink.fileno()),
                # Either variable makes Gramine's launcher put another program in front.
                env={k: v for k, v in os.environ.items() if k not in ("GDB", "PERF")},
                cwd=job.cwd,
                before_exec=next(filter(None, (i.before_exec() for i in job.instruments)), None),
                held=True,
                writes_profiles=any(instrument.writes_profiles for instrument in job.instruments),
            ) as process,
        ):
            watch = _Watch(job, process, workspace, stderr)
            cleanup.callback(watch.close)
            for instrument in job.instruments:
                instrument.attach(process)
            process.release()
            try:
                result.run.stopped = watch.until_all_ended()
            except KeyboardInterrupt:
                result.run.stopped = "interrupted"
            if not result.run.stopped and process.members():
                result.warnings.append(
                    "The command left processes running. They were ended, and what they did after "
                    "it exited is not in the times. Keep the program in the foreground."
                )

        _read_usage(process, job, result.run)
        log = gramine_log.LogReader()
        log.read_file(stderr)
        if job.log_file and job.log_file.is_file():
            log.read_file(job.log_file, logged_bytes)
        result.run.log, result.log_text = log.log, log.text
        for instrument in job.instruments:
            instrument.finish(result)
    return result


def _read_usage(process: Process, job: Job, run: Run) -> None:
    """What the kernel says. perf replaces the CPU time and faults, as it also sees children."""
    run.wall_s, run.status = process.ended - process.started, process.status
    if usage := process.usage:
        run.cpu_s = usage.ru_utime + usage.ru_stime
        run.faults = usage.ru_minflt + usage.ru_majflt
        # Under SGX neither means what it says: the driver's work is system time, and RSS leaves
        # out the enclave.
        if not job.in_enclave:
            run.system_s, run.max_rss_bytes = usage.ru_stime, usage.ru_maxrss * 1024
