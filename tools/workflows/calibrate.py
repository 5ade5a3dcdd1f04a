"""Measures this machine's unit costs in real enclaves."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ...analyzers.observations import busy
from ...analyzers.runtimes.gramine.figures import generation
from ...analyzers.runtimes.gramine.unit_costs import (
    FORKED_BYTES,
    LARGE_WRITE,
    SMALL_WRITE,
    STREAMS,
    Measurements,
    Times,
    derive,
)
from ...collectors.host import machine
from ...collectors.running.execution import Job, RunResult
from ...collectors.running.process import Workspace
from ...collectors.runtimes.gramine import gramine_log, refusals
from ...collectors.runtimes.gramine.copies import UNSET, Copy
from ...core import storage
from ...core.errors import SgxprofError
from ...core.facts import CALIBRATION_FORMAT, Calibration, Run
from ...core.units import GIB, MIB, manifest_size, power_of_two_above
from ...manifests.install import Install
from . import calibrations, kernel_programs
from .progress import step
from .runner import Runner, interleave, require_carrying_on

_ROUNDS, _WINDOW_MS, _PASSES = 3, 30, 3  # kernels run in several passes, so that drift shows
_SLOW_PASS_S = 5  # a machine that needs this long to build an enclave gets fewer repeats
_TIMEOUT_S = 180
# A busy spell may pass, but waiting for that must not make a calibration much longer.
_TRIES, _SPARE_S = 3, 20
_SMALLEST_BYTES, _USUAL_BYTES, _LARGE_BYTES = 64 * MIB, 256 * MIB, GIB
_LARGEST_EXCEEDED_EPC_BYTES = 512 * MIB
_CALLS = (
    "getppid",
    "yield",
    "syscall",
    "cpuid",
    "rdtsc",
    "clock",
    "thread",
    SMALL_WRITE,
    LARGE_WRITE,
)
_SIZED = ("map_fresh", "map_again", "scan", "memory_random")


class Calibrated(NamedTuple):
    calibration: Calibration
    kept: str  # what became of it, for the user


class _ProbeError(SgxprofError):
    """A program failed. Unlike a full disk, this may concern only one kind of enclave."""


class _Probes:
    def __init__(self, runner: Runner, install: Install) -> None:
        self._runner, self._install = runner, install
        self._folder = runner.workspace.folder / "probes"
        kernel_programs.furnish(self._folder)
        self._program = kernel_programs.build(self._folder, "probes")
        self._spare_s: float = _SPARE_S
        self._used: list[Run] = []

    def enclave(self, size_bytes: int, edmm: bool = False) -> Copy:
        keys = {"sgx.enclave_size": manifest_size(size_bytes), "sgx.edmm_enable": edmm}
        keys["sgx.use_exinfo"] = edmm  # for pages that are added on first use
        manifest = kernel_programs.manifest(
            self._program, self._folder, [kernel_programs.TRUSTED_FILE], self._install
        )
        return Copy.write(self._runner.workspace, manifest.changed(keys), self._install)

    def run(self, copy: Copy | None, kernels: list[str], into: Times) -> RunResult:
        """Without a copy, natively. A run that was disturbed is repeated while that is cheap."""
        result, text = self._run_once(copy, kernels)
        for _ in range(_TRIES - 1):
            wall_s = result.run.wall_s or 0
            if wall_s > self._spare_s or not busy.warning([result.run]):
                break
            self._spare_s -= wall_s
            result, text = self._run_once(copy, kernels)
        self._used.append(result.run)
        for label, readings in kernel_programs.parse(text).items():
            name = label.partition(":")[0]
            into.setdefault(name if name in _SIZED else label, []).extend(
                one.operation_s for one in readings
            )
        return result

    def warning(self) -> str | None:
        """Some costs rest on one run, so quiet runs do not make up for a disturbed one."""
        disturbed = [run for run in self._used if busy.warning([run])]
        return busy.warning(self._used) or (busy.warning(disturbed) if disturbed else None)

    def _run_once(self, copy: Copy | None, kernels: list[str]) -> tuple[RunResult, str]:
        program = [str(self._install.launcher), str(copy.prefix)] if copy else [str(self._program)]
        output = self._folder / "output"
        with output.open("wb") as sink:
            argv = [*program, f"-r{_ROUNDS}", f"-w{_WINDOW_MS}", *kernels]
            job = Job("probe", argv, stdout=sink.fileno(), cwd=self._folder, timeout_s=_TIMEOUT_S)
            job.copy, job.read_log, job.unset = copy, gramine_log.read, UNSET
            result = self._runner.run(job)
        require_carrying_on(result)
        text = output.read_text(errors="replace")
        if result.run.status:
            said = kernel_programs.complaint(text, result.log_text)
            remedy = refusals.diagnose(result.log_text, result.run.status)
            raise _ProbeError(
                remedy or f"A calibration program failed ({said}). Check `sgxprof doctor`."
            )
        return result, text


def _measure(bench: _Probes, epc_bytes: int | None, not_measured: dict[str, str]) -> Measurements:
    # The main enclave stays within the EPC, so that no other cost has paging in it.
    fitting = power_of_two_above((epc_bytes or _USUAL_BYTES) + 1) // 2
    size = max(_SMALLEST_BYTES, min(_USUAL_BYTES, fitting))
    measured, piece = Measurements(size), size // 16
    mapping = [f"map_fresh:{piece}", f"map_again:{piece}"]
    main = bench.enclave(size)

    kernels = [*_CALLS, *STREAMS.values(), "fork:0", f"memory_random:{size // 4}"]
    with step("[1/4] transitions, traps, files and memory", None):
        for copy in interleave([main, None], _PASSES):
            times = measured.enclave if copy else measured.native
            bench.run(copy, kernels if copy else [*kernels, "signal"], times)
            bench.run(
                copy, mapping, times
            )  # by itself, or other kernels' pages would pass for fresh
        for copy in (main, None):
            bench.run(copy, [f"fork:{FORKED_BYTES}"], measured.enclave if copy else measured.native)

    with step("[2/4] building enclaves", None):
        sizes = {main: size, bench.enclave(_LARGE_BYTES): _LARGE_BYTES, None: 0}
        for number, copy in enumerate(interleave(list(sizes), 7)):
            wall_s = bench.run(copy, [], {}).run.wall_s or 0
            (
                measured.start_s.setdefault(sizes[copy], []) if copy else measured.native_start_s
            ).append(wall_s)
            slow = max(map(max, measured.start_s.values())) > _SLOW_PASS_S
            if slow and number + 1 >= 2 * len(sizes):
                break

    with step("[3/4] EDMM", None):
        try:
            copy = bench.enclave(_LARGE_BYTES, edmm=True)  # Gramine 1.9 hangs in one of 64M
            for _ in range(_PASSES):
                bench.run(copy, mapping, measured.edmm)
        except _ProbeError as error:
            not_measured["edmm_page"] = f"an enclave with EDMM did not run: {error}"

    if not epc_bytes or epc_bytes > _LARGEST_EXCEEDED_EPC_BYTES:
        not_measured["epc_reload"] = (
            "the EPC is too large to exceed"
            if epc_bytes
            else "the EPC's size is unknown: add --epc SIZE"
        )
        return measured
    with step("[4/4] EPC paging", None):
        scan = f"scan:{epc_bytes * 3 // 2}"
        large = bench.enclave(power_of_two_above(4 * epc_bytes))
        bench.run(large, [scan, mapping[0]], measured.beyond_epc)
        bench.run(None, [scan], measured.native)
    return measured


def calibrate(output: Path | None, epc_bytes: int | None) -> Calibrated:
    install = Install.on_path()
    if not install:
        raise SgxprofError(
            "Calibration runs real enclaves, and gramine-sgx is not on PATH. Without it, `explain` "
            "uses published costs."
        )
    if output and ((output.exists() and not output.is_file()) or not output.parent.is_dir()):
        raise SgxprofError(f"Cannot write {output}. Name a regular file in a folder that exists.")
    this, not_measured = machine.describe(epc_bytes), dict[str, str]()
    path = output.resolve() if output else calibrations.path_for(this, install.summary)
    storage.require_writable(path)
    with Workspace() as workspace:
        bench = _Probes(Runner(workspace), install)
        measured = _measure(bench, this.epc_bytes, not_measured)
    measured.maps_trusted_files = generation(install.summary).maps_trusted_files
    costs = derive(measured)
    for name in ("cpuid", "rdtsc"):
        if f"trap_{name}" not in costs:
            not_measured[f"trap_{name}"] = f"{name.upper()} does not trap here"
    calibration = Calibration(
        format=CALIBRATION_FORMAT,
        created=storage.timestamp(),
        machine=this,
        gramine=install.summary,
        costs=costs,
        not_measured=not_measured,
        warnings=[warning] if (warning := bench.warning()) else [],
    )
    return Calibrated(
        calibration, calibrations.keep(calibration, path, is_named=output is not None)
    )
