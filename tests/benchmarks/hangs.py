"""`make hangs`: whether a program hangs when sgxprof is stopped or killed at a random moment.

usage: python -m tests.benchmarks.hangs [--trials N] [--jobs N] [CASE...]

While sgxprof is stopped, the program must finish. After sgxprof was killed, none of its processes may
be left: its guard ends a program that it launched, and one that it attached to must finish.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from .. import rig, sdk_rig
from .targets import missed, report

CASES = ("stacks", "timer", "attached", "sdk")
WORK_MS = 500
# The signal comes within this time of the program's start, so it can also meet its start-up and exit.
LATEST_SIGNAL_S = 1.0
# A thread waits 5 s for sgxprof at most. The rest is room for a busy machine.
HANG_S = 40
POLL_S = 0.02


@dataclass(frozen=True)
class Case:
    folder: Path
    environment: dict
    command: str
    options: str = "--once"
    program_name: str = "loader"
    attaches: bool = False


def prepare(name, scratch):
    if name == "sdk":
        return Case(
            folder=sdk_rig.unruly(scratch / "sdk"),
            environment=os.environ | sdk_rig.ENVIRONMENT,
            command=f"./host busy {WORK_MS}",
            options="--passes=stacks --repeat=1",
            program_name="host",
        )
    machine = rig.Rig("release", scratch / name)
    folder = machine.example(
        "keeps_busy",
        source=(rig.ROOT / "tests/programs/keeps_busy.c").read_text(),
        changes={"sgx.debug": True, "sgx.enclave_size": "64M"},
    )
    arguments = {"timer": f"{WORK_MS} timer", "attached": "0"}.get(name, WORK_MS)
    return Case(
        folder=folder,
        environment=machine.environment(),
        command=f"gramine-sgx keeps_busy {arguments}",
        attaches=name == "attached",
    )


def is_living(process):
    """A process whose first thread has ended looks like a zombie, and may have other threads."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    return False


def with_descendants(processes):
    found = set(processes)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found.update(process.children(recursive=True))
    return found


def wait_until(condition):
    """Returns the condition's value, which is false if it did not come true in time."""
    deadline = time.monotonic() + HANG_S
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return value


class Trial:
    """One run of sgxprof and of the program, with every process that they have been seen to start."""

    def __init__(self, case, scratch):
        self._case, self._scratch = case, scratch
        self._output = scratch / "output"
        self._started, self._family = [], set()

    def _spawn(self, argv, stdin=subprocess.DEVNULL):
        with self._output.open("ab") as output:
            process = psutil.Popen(
                list(map(str, argv)),
                cwd=self._case.folder,
                env=self._case.environment | {"TMPDIR": str(self._scratch)},
                stdin=stdin,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._started.append(process)
        self._family.add(process)
        return process

    def _has_printed(self, text):
        return text in self._output.read_text(errors="replace")

    def _launched_program(self):
        for process in self._sgxprof.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == self._case.program_name:
                    return process
        return None

    def start(self):
        record = [rig.SGXPROF, "record", "-o", self._scratch / "recording"]
        command = self._case.command.split()
        if self._case.attaches:
            self._program = self._spawn(command, stdin=subprocess.PIPE)
            assert wait_until(lambda: self._has_printed("ready")), self._output.read_text()
            self._sgxprof = self._spawn([*record, "--pid", self._program.pid, "--duration", HANG_S])
            # The child that stops the enclave's threads exists from the first stack on.
            assert wait_until(lambda: self._has_printed("Observing") and self._sgxprof.children())
        else:
            self._sgxprof = self._spawn([*record, *self._case.options.split(), "--", *command])
            self._program = wait_until(self._launched_program)
            assert self._program, self._output.read_text()

    def disturb(self, number):
        """Signals sgxprof's process group, as a shell does. Returns False if the program is over."""
        self._family = with_descendants(self._family)
        was_running = is_living(self._program) and not self._has_printed("finished")
        if was_running:
            os.killpg(self._sgxprof.pid, number)
        if self._case.attaches:
            time.sleep(WORK_MS / 1000)
            self._program.stdin.close()
        return was_running

    def has_finished(self):
        return self._has_printed("finished") and not is_living(self._program)

    def has_left_nothing(self):
        self._family = with_descendants(self._family)
        is_over = not any(map(is_living, self._family))
        return is_over and (self.has_finished() or not self._case.attaches)

    def close(self):
        for process in with_descendants(self._family):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started:
            process.wait()


def seconds_to_end(case, number, seed):
    """Returns the time from the signal until all is over, or None for a hang."""
    moments = random.Random(seed)
    while True:  # A signal that came too late does not count.
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.closing(Trial(case, Path(scratch))) as trial,
        ):
            trial.start()
            time.sleep(moments.uniform(0, LATEST_SIGNAL_S))
            if trial.disturb(number):
                signalled = time.monotonic()
                is_over = trial.has_finished if number == signal.SIGSTOP else trial.has_left_nothing
                return time.monotonic() - signalled if wait_until(is_over) else None


def measure(name, case, *, number, trials, jobs):
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = list(pool.map(lambda seed: seconds_to_end(case, number, seed), range(trials)))
    ended_s = [seconds for seconds in outcomes if seconds is not None]
    figure = f"{trials - len(ended_s)} of {trials} hung"
    if ended_s:
        figure += f"; over after {statistics.median(ended_s):.1f} s, at most {max(ended_s):.1f} s"
    report(f"{name}, {number.name}", figure, "none", len(ended_s) == trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--trials", type=int, default=20, help="for each case and each signal")
    parser.add_argument(
        "--jobs", type=int, default=3, help="trials at once; most of a trial is waiting"
    )
    options = parser.parse_args()
    names = options.cases or CASES
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    for name in names:
        if problem := sdk_rig.missing() if name == "sdk" else rig.missing():
            sys.exit(f"Cannot run the case {name}: {problem}.")
    print("| Measure | Figure | Target | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            case = prepare(name, Path(scratch))
            for number in (signal.SIGSTOP, signal.SIGKILL):
                measure(name, case, number=number, trials=options.trials, jobs=options.jobs)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
