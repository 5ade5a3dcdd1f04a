"""What every experiment is made of, and the folder in which it runs."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ....collectors.running.execution import Job, RunResult
from ....collectors.running.server import ServerDriver, Serving
from ....collectors.runtimes.gramine import copies, gramine_log, refusals
from ....core.secrets import command_text, public_command
from ....core.units import GIB, manifest_size, power_of_two_above
from ....manifests import signing
from .. import kernel_programs
from ..runner import Runner, require_carrying_on
from .runners import BenchmarkRunner

_TIMEOUT_S = 600


class Missing(Exception):
    """What an experiment needs, such as a program. The message says how to get it."""


class NotStarted(Exception):
    """A runner cannot run an experiment's program at all."""


@dataclass(frozen=True)
class Settings:
    threads: list[int] | None = None
    sweep: list[int] | None = None
    window_ms: int = 50
    most_rounds: int = 15
    epc_bytes: int | None = None
    quick: bool = False


@dataclass(frozen=True)
class BenchmarkCase:
    module: str
    parameters: str
    threads: int = 1
    bytes_per_op: int = 0
    argument: str = ""  # for its experiment's own use


class Measured(NamedTuple):
    case: BenchmarkCase
    ops_per_s: float | None
    note: str  # the command that records it, or else why it failed


@dataclass(frozen=True, eq=False)
class Program:
    name: str  # of its manifests
    path: Path
    enclave_bytes: int
    threads: int  # the most that it has at once
    trusted: Sequence[str] = ()
    keys: dict[str, Any] = field(default_factory=dict)
    portable: Sequence[str] | None = None  # its sources for the SDK, if it needs no system


@dataclass
class BenchmarkGroup:
    suite: str
    cases: list[BenchmarkCase]
    variants: tuple[str, ...] = ()  # of gramine-sgx's manifest, which it always includes

    @property
    def is_portable(self) -> bool:
        """Whether it can run in an enclave of the SDK."""
        return False

    def measure(self, way: BenchmarkRunner, cases: list[BenchmarkCase]) -> Iterator[Measured]:
        """One run of each case."""
        raise NotImplementedError


def find_program(name: str, package: str) -> Path:
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        raise Missing(f"{name} is missing. Install {package}.")
    return Path(path)


class BenchmarkFolder:
    """Programs and signed manifests stay in the folder, so that any result can be recorded."""

    def __init__(self, folder: Path, runner: Runner) -> None:
        self.folder, self._runner = folder, runner
        self._signed: set[str] = set()
        kernel_programs.furnish(folder)

    def build(self, name: str) -> Path:
        if not kernel_programs.compiler():
            raise Missing("There is no C compiler. Install gcc.")
        return kernel_programs.build(self.folder, name)

    def command(self, way: BenchmarkRunner, program: Program) -> list[str]:
        name = f"{program.name}-{way.name}"
        if way.sdk:
            path, sources = self.folder / name, program.portable or ()
            if not path.exists():
                way.sdk.build(path, sources, program.enclave_bytes, program.threads)
            return [str(path)]
        if not way.install:
            return [*way.prefix, str(program.path)]
        if name not in self._signed:
            self._sign(way, program, self.folder / name)
            self._signed.add(name)
        return [*way.prefix, str(way.install.launcher), name]

    def _sign(self, way: BenchmarkRunner, program: Program, prefix: Path) -> None:
        assert way.install
        # Gramine has helpers of its own, and a thread that ends gives up its slot a little later.
        slots = 2 * program.threads + 6
        keys = {
            "sgx.enclave_size": manifest_size(power_of_two_above(program.enclave_bytes)),
            "sgx.max_threads": slots,
        } | program.keys
        if way.variant == "edmm":
            # The size is then only a limit, and Gramine 1.9 hangs in a small one.
            size = manifest_size(power_of_two_above(max(program.enclave_bytes, GIB)))
            keys |= {"sgx.edmm_enable": True, "sgx.use_exinfo": True, "sgx.enclave_size": size}
        if way.variant == "exitless":
            keys["sgx.insecure__rpc_thread_num"] = keys["sgx.max_threads"]
        manifest = kernel_programs.manifest(program.path, self.folder, program.trusted, way.install)
        if way.in_enclave:
            key_folder = self._runner.workspace.folder
            signing.sign_copy(manifest.changed(keys), prefix, way.install, key_folder)
        else:
            signing.write_copy(manifest.changed(keys), prefix)

    def run(
        self,
        way: BenchmarkRunner,
        program: Program,
        arguments: list[str],
        serving: Serving | None = None,
    ) -> tuple[RunResult, str]:
        """Returns the result and what the program, or a server's load, printed."""
        output = self._runner.workspace.folder / "output"
        with output.open("wb") as sink:
            argv = [*self.command(way, program), *arguments]
            job = Job("bench", argv, stdout=sink.fileno(), cwd=self.folder, timeout_s=_TIMEOUT_S)
            job.read_log, job.unset = gramine_log.read, copies.UNSET
            if serving:
                job.driver = ServerDriver(serving, self._runner.workspace, shown=False)
            result = self._runner.run(job)
        require_carrying_on(result)
        if not result.run.stopped and (
            remedy := refusals.diagnose(result.log_text, result.run.status)
        ):
            raise NotStarted(remedy)
        return result, result.load_text if serving else output.read_text(errors="replace")

    def record_command(
        self, way: BenchmarkRunner, program: Program, arguments: list[str], *options: str
    ) -> str:
        """Natively it gives a forecast."""
        if way.sdk:  # an ECALL runs many batches, so no native command does the same work
            return shlex.join(
                ["sgxprof", "record", "--", f"./{program.name}-{way.name}", *arguments]
            )
        own = f"./{program.path.name}" if program.path.parent == self.folder else str(program.path)
        command = self.command(way, program) if way.install else [*way.prefix, own]
        baseline = ["--native", shlex.join([own, *arguments])] if command != [own] else []
        # The prefix is the user's own command. The other words are sgxprof's.
        stored = [*public_command(list(way.prefix)), *command[len(way.prefix) :]]
        return command_text(["sgxprof", "record", *options, *baseline, "--", *stored, *arguments])


def failure(result: RunResult, output: str) -> str | None:
    run = result.run
    if run.stopped:
        return f"it had not finished after {_TIMEOUT_S} s"
    if result.problem:
        return result.problem[0]
    said = kernel_programs.complaint(output, result.log_text)
    return f"it exited with status {run.status}" + f" ({said})" * bool(said) if run.status else None
