"""`sgxprof calibrate`: measures what each event of an enclave costs on this machine, under Gramine.

A test program runs *kernels*, which are loops of one operation each, both natively and in real
enclaves. The differences give the unit costs, such as that of one call out of the enclave. The EPC is
the memory that the CPU keeps for enclaves, and EDMM lets an enclave add pages while it runs.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ...analyzers.runtimes.gramine.figures import generation
from ...analyzers.runtimes.gramine.unit_costs import (
    FORKED_BYTES,
    LARGE_WRITE,
    PAGE_WRITE,
    SMALL_WRITE,
    STREAMS,
    WALK,
    WALK_AND_YIELD,
    Measurements,
    Times,
    derive,
)
from ...collectors.host import machine
from ...collectors.running.process import Workspace
from ...collectors.runtimes.gramine.copies import Copy
from ...core import storage
from ...core.errors import SgxprofError
from ...core.facts import CALIBRATION_FORMAT, Calibration
from ...core.units import GIB, MIB, manifest_size, power_of_two_above
from ...manifests.install import Install
from . import calibrations, kernel_programs
from .calibration_runs import CalibrationRuns, KernelError
from .engine.experiment import WALL, Arm, Experiment
from .engine.runner import Runner
from .progress import step

# In each run, every kernel is timed three times for 30 ms. Several rounds of runs let drift show.
_KERNEL_OPTIONS = ("-r3", "-w30")
_ROUNDS = 3
# A start is timed this often, or twice on a machine that needs this long to build an enclave.
_START_ROUNDS = 7
_SLOW_START_S = 5
_SMALLEST_BYTES = 64 * MIB
_USUAL_BYTES = 256 * MIB
_LARGE_BYTES = GIB
LARGEST_EXCEEDED_EPC_BYTES = 512 * MIB
_CALL_KERNELS = ("getppid", "yield", "syscall", "cpuid", "rdtsc", "clock", "thread")
# These kernels' sizes depend on the machine, so their timings are kept under their bare names.
_SIZED_KERNELS = ("map_fresh", "map_again", "scan", "memory_random")


class Calibrated(NamedTuple):
    calibration: Calibration
    message: str  # tells the user where it was stored, or why it was not


class _Calibrator:
    """Runs the experiments of a calibration, and gathers their timings in `measured`."""

    def __init__(self, runner: Runner, install: Install, *, epc_bytes: int | None) -> None:
        self._workspace = runner.workspace
        self._install = install
        self._epc_bytes = epc_bytes
        self._folder = runner.workspace.folder / "kernels"
        kernel_programs.furnish(self._folder)
        self._native = [str(kernel_programs.build(self._folder, "probes")), *_KERNEL_OPTIONS]
        self.runs = CalibrationRuns(runner, folder=self._folder, remedy="Check `sgxprof doctor`.")
        self.not_measured: dict[str, str] = {}  # the reason for each cost that is missing
        # The main enclave stays within the EPC, so that no other cost has paging in it.
        fitting_bytes = power_of_two_above((epc_bytes or _USUAL_BYTES) + 1) // 2
        self._size_bytes = max(_SMALLEST_BYTES, min(_USUAL_BYTES, fitting_bytes))
        self.measured = Measurements(enclave_bytes=self._size_bytes)
        mapped_bytes = self._size_bytes // 16
        self._mapping_kernels = [f"map_fresh:{mapped_bytes}", f"map_again:{mapped_bytes}"]

    def measure_all(self) -> None:
        enclave = self._enclave(self._size_bytes)
        with step("[1/4] transitions, traps, files and memory"):
            self._measure_operations(enclave)
        with step("[2/4] building enclaves"):
            self._measure_starts(enclave)
        with step("[3/4] EDMM"):
            self._measure_edmm()
        if not self._epc_bytes:
            self.not_measured["epc_reload"] = "the EPC's size is unknown: add --epc SIZE"
        elif self._epc_bytes > LARGEST_EXCEEDED_EPC_BYTES:
            self.not_measured["epc_reload"] = "the EPC is too large to exceed"
        else:
            with step("[4/4] EPC paging"):
                self._measure_paging(self._epc_bytes)

    def _enclave(self, size_bytes: int, *, edmm: bool = False) -> list[str]:
        """Signs an enclave of the test program, and returns the command that runs it."""
        keys = {
            "sgx.enclave_size": manifest_size(size_bytes),
            "sgx.edmm_enable": edmm,
            "sgx.use_exinfo": edmm,  # With this, EDMM adds each page at its first use.
        }
        manifest = kernel_programs.manifest(
            Path(self._native[0]), self._folder, [kernel_programs.TRUSTED_FILE], self._install
        )
        copy = Copy.write(self._workspace, manifest.changed(keys), self._install)
        return [str(self._install.launcher), str(copy.prefix), *_KERNEL_OPTIONS]

    @staticmethod
    def _run_rounds(destinations: dict[Arm, Times], *, rounds: int) -> None:
        """Interleaves the arms, and adds each one's timings to its destination."""
        experiment = Experiment()
        experiment.schedule_rounds(list(destinations), rounds=rounds)
        experiment.run()
        for arm, destination in destinations.items():
            for kernel, seconds in experiment.timings(arm).items():
                bare_name = kernel.partition(":")[0]
                if kernel != WALL:
                    name = bare_name if bare_name in _SIZED_KERNELS else kernel
                    destination.setdefault(name, []).extend(seconds)

    def _measure_operations(self, enclave: list[str]) -> None:
        measured, native = self.measured, self._native
        kernels = [WALK, WALK_AND_YIELD, *_CALL_KERNELS]
        kernels += [SMALL_WRITE, PAGE_WRITE, LARGE_WRITE, *STREAMS.values()]
        kernels += ["fork:0", f"memory_random:{self._size_bytes // 4}"]
        # Mapping runs by itself, or pages that other kernels had used would pass for fresh ones.
        mapping = self._mapping_kernels
        inside = self.runs.arm("enclave", [*enclave, *kernels], [*enclave, *mapping])
        outside = self.runs.arm("native", [*native, *kernels, "signal"], [*native, *mapping])
        self._run_rounds({inside: measured.enclave, outside: measured.native}, rounds=_ROUNDS)

        inside = self.runs.arm("enclave", [*enclave, f"fork:{FORKED_BYTES}"])
        outside = self.runs.arm("native", [*native, f"fork:{FORKED_BYTES}"])
        self._run_rounds({inside: measured.enclave, outside: measured.native}, rounds=1)

    def _measure_starts(self, enclave: list[str]) -> None:
        """Times runs without any kernel, in enclaves of two sizes and natively."""
        small = self.runs.arm("small", enclave)
        large = self.runs.arm("large", self._enclave(_LARGE_BYTES))
        native = self.runs.arm("native", self._native)
        experiment = Experiment()

        def is_too_slow_to_go_on() -> bool:
            slowest_s = max(experiment.seconds(small) + experiment.seconds(large))
            return experiment.round_number >= 2 and slowest_s > _SLOW_START_S

        experiment.schedule_rounds([small, large, native], rounds=_START_ROUNDS)
        experiment.run(is_settled=is_too_slow_to_go_on)
        self.measured.start_s[self._size_bytes] = experiment.seconds(small)
        self.measured.start_s[_LARGE_BYTES] = experiment.seconds(large)
        self.measured.native_start_s = experiment.seconds(native)

    def _measure_edmm(self) -> None:
        enclave = self._enclave(_LARGE_BYTES, edmm=True)  # Gramine 1.9 hangs in one of 64M.
        arm = self.runs.arm("edmm", [*enclave, *self._mapping_kernels])
        try:
            self._run_rounds({arm: self.measured.edmm}, rounds=_ROUNDS)
        except KernelError as error:
            self.not_measured["edmm_page"] = f"an enclave with EDMM did not run: {error}"

    def _measure_paging(self, epc_bytes: int) -> None:
        scan = f"scan:{epc_bytes * 3 // 2}"
        enclave = self._enclave(power_of_two_above(4 * epc_bytes))
        inside = self.runs.arm("beyond the EPC", [*enclave, scan, self._mapping_kernels[0]])
        outside = self.runs.arm("native", [*self._native, scan])
        self._run_rounds(
            {inside: self.measured.beyond_epc, outside: self.measured.native}, rounds=1
        )


def calibrate(*, output: Path | None, epc_bytes: int | None) -> Calibrated:
    install = Install.on_path()
    if not install:
        raise SgxprofError(
            "Calibration runs real enclaves, and gramine-sgx is not on PATH. Without it, `explain` "
            "uses published costs."
        )
    if output and ((output.exists() and not output.is_file()) or not output.parent.is_dir()):
        raise SgxprofError(f"Cannot write {output}. Name a regular file in a folder that exists.")
    this_machine = machine.describe(epc_bytes)
    path = output.resolve() if output else calibrations.path_for(this_machine, install.summary)
    storage.require_writable(path)
    with Workspace() as workspace:
        calibrator = _Calibrator(Runner(workspace), install, epc_bytes=this_machine.epc_bytes)
        calibrator.measure_all()
    measured, not_measured = calibrator.measured, calibrator.not_measured
    measured.maps_trusted_files = generation(install.summary).maps_trusted_files
    costs = derive(measured)
    for name in ("cpuid", "rdtsc"):
        if f"trap_{name}" not in costs:
            not_measured[f"trap_{name}"] = f"{name.upper()} does not trap here"
    calibration = Calibration(
        format=CALIBRATION_FORMAT,
        created=storage.timestamp(),
        machine=this_machine,
        gramine=install.summary,
        costs=costs,
        not_measured=not_measured,
        warnings=calibrator.runs.warnings(),
    )
    message = calibrations.keep(calibration, path, is_named=output is not None)
    return Calibrated(calibration=calibration, message=message)
