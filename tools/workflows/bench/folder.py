"""The types that the suites of `bench` share, and the folder in which their programs run.

A *case* is one thing to time, such as reading 4 KiB with two threads. A *group* is the cases that
one program measures. A *runner* is one way to run that program, such as natively or under Gramine.
"""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....collectors.running.execution import Job, RunResult
from ....collectors.running.server import ServerDriver, Serving
from ....collectors.runtimes.gramine import copies, gramine_log, refusals
from ....core.secrets import command_text, public_command
from ....core.units import GIB, manifest_size, power_of_two_above
from ....manifests import signing
from .. import kernel_programs
from ..engine.runner import Runner, raise_if_all_must_end
from .runners import BenchmarkRunner

_TIMEOUT_S = 600


class MissingRequirement(Exception):
    """A suite needs something, such as a program, that is not here. The message says how to get it."""


class NotStarted(Exception):
    """A runner cannot run a group's program at all."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The user's options. Where one is None, each suite has its own default."""

    threads: list[int] | None = None
    sweep: list[int] | None = None  # the values of each module's parameter
    sweeps_sizes: bool = False  # Those values are bytes, and no key's bits or matrix's order.
    window_ms: int = 50  # for how long a kernel is timed
    most_rounds: int = 15
    epc_bytes: int | None = None  # the memory that the CPU keeps for enclaves
    quick: bool = False  # Only a few cases of each suite are to run.


@dataclass(frozen=True, kw_only=True)
class BenchmarkCase:
    module: str  # what is timed, such as `sha256`
    parameters: str  # as the user sees them, such as `size=4K`
    threads: int = 1
    bytes_per_op: int = 0
    argument: str = ""  # what the case's program is given, to run this case


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """The outcome of one run of a case."""

    case: BenchmarkCase
    ops_per_s: float | None = None  # None if it failed
    record_command: str = ""  # with which the user can record the same work
    failure: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Program:
    """A program of a suite, with what an enclave for it needs."""

    name: str  # Its manifests are named after this.
    path: Path
    enclave_bytes: int
    threads: int  # the most that it has at once
    trusted: Sequence[str] = ()  # the files that it reads
    keys: dict[str, Any] = field(default_factory=dict)  # further keys for its manifest
    # Its sources for an enclave of Intel's SDK, or None if it needs an operating system.
    portable: Sequence[str] | None = None


@dataclass
class BenchmarkGroup:
    suite: str
    cases: list[BenchmarkCase]
    # Variants of gramine-sgx's manifest, such as "edmm", that are run even if nobody named them.
    variants: tuple[str, ...] = ()

    @property
    def is_portable(self) -> bool:
        """Says whether the group can run in an enclave of Intel's SDK."""
        return False

    def measure(self, runner: BenchmarkRunner, cases: list[BenchmarkCase]) -> Iterator[CaseResult]:
        """Makes one run of each of these cases."""
        raise NotImplementedError


def find_program(name: str, package: str) -> Path:
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        raise MissingRequirement(f"{name} is missing. Install {package}.")
    return Path(path)


class BenchmarkFolder:
    """Programs and signed manifests stay in the folder, so that any result can be recorded."""

    def __init__(self, folder: Path, engine_runner: Runner) -> None:
        self.folder = folder
        self._engine_runner = engine_runner
        self._signed: set[str] = set()
        kernel_programs.furnish(folder)

    def build(self, name: str) -> Path:
        if not kernel_programs.compiler():
            raise MissingRequirement("There is no C compiler. Install gcc.")
        return kernel_programs.build(self.folder, name)

    def command(self, runner: BenchmarkRunner, program: Program) -> list[str]:
        name = f"{program.name}-{runner.name}"
        if runner.sdk:
            path, sources = self.folder / name, program.portable or ()
            if not path.exists():
                runner.sdk.build(
                    path, trusted=sources, heap_bytes=program.enclave_bytes, threads=program.threads
                )
            return [str(path)]
        if not runner.install:
            return [*runner.prefix, str(program.path)]
        if name not in self._signed:
            self._sign(runner, program, self.folder / name)
            self._signed.add(name)
        return [*runner.prefix, str(runner.install.launcher), name]

    def _sign(self, runner: BenchmarkRunner, program: Program, prefix: Path) -> None:
        assert runner.install
        # Gramine has helpers of its own, and a thread that ends gives up its slot a little later.
        slots = 2 * program.threads + 6
        keys = {
            "sgx.enclave_size": manifest_size(power_of_two_above(program.enclave_bytes)),
            "sgx.max_threads": slots,
        } | program.keys
        if runner.variant == "edmm":
            # The size is then only a limit, and Gramine 1.9 hangs in a small one.
            size = manifest_size(power_of_two_above(max(program.enclave_bytes, GIB)))
            keys |= {"sgx.edmm_enable": True, "sgx.use_exinfo": True, "sgx.enclave_size": size}
        if runner.variant == "exitless":
            keys["sgx.insecure__rpc_thread_num"] = keys["sgx.max_threads"]
        manifest = kernel_programs.manifest(
            program.path, self.folder, program.trusted, runner.install
        )
        if runner.in_enclave:
            key_folder = self._engine_runner.workspace.folder
            signing.sign_copy(manifest.changed(keys), prefix, runner.install, key_folder)
        else:
            signing.write_copy(manifest.changed(keys), prefix)

    def run(
        self,
        runner: BenchmarkRunner,
        program: Program,
        arguments: list[str],
        serving: Serving | None = None,
    ) -> tuple[RunResult, str]:
        """Returns the result and what the program, or a server's load, printed."""
        output = self._engine_runner.workspace.folder / "output"
        with output.open("wb") as sink:
            argv = [*self.command(runner, program), *arguments]
            job = Job(
                pass_name="bench",
                argv=argv,
                stdout=sink.fileno(),
                cwd=self.folder,
                timeout_s=_TIMEOUT_S,
                read_log=gramine_log.read,
                unset=copies.UNSET,
            )
            if serving:
                job.driver = ServerDriver(serving, self._engine_runner.workspace, shown=False)
            result = self._engine_runner.run(job)
        raise_if_all_must_end(result)
        if not result.run.stopped and (
            remedy := refusals.diagnose(result.log_text, result.run.status)
        ):
            raise NotStarted(remedy)
        return result, result.load_text if serving else output.read_text(errors="replace")

    def record_command(
        self, runner: BenchmarkRunner, program: Program, arguments: list[str], *options: str
    ) -> str:
        """Returns the `sgxprof record` command for the same work. Natively that gives a forecast."""
        if runner.sdk:  # an ECALL runs many batches, so no native command does the same work
            return shlex.join(
                ["sgxprof", "record", "--", f"./{program.name}-{runner.name}", *arguments]
            )
        own = f"./{program.path.name}" if program.path.parent == self.folder else str(program.path)
        command = self.command(runner, program) if runner.install else [*runner.prefix, own]
        baseline = ["--native", shlex.join([own, *arguments])] if command != [own] else []
        # The prefix is the user's own command. The other words are sgxprof's.
        stored = [*public_command(list(runner.prefix)), *command[len(runner.prefix) :]]
        return command_text(["sgxprof", "record", *options, *baseline, "--", *stored, *arguments])


def failure(result: RunResult, output: str) -> str | None:
    """Says how a run failed, or returns None if it succeeded."""
    run = result.run
    if run.stopped:
        return f"it had not finished after {_TIMEOUT_S} s"
    if result.problem:
        return result.problem[0]
    if not run.status:
        return None
    if complaint := kernel_programs.complaint(output, result.log_text):
        return f"it exited with status {run.status} ({complaint})"
    return f"it exited with status {run.status}"
