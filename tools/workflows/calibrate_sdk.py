"""`sgxprof calibrate --sdk`: measures what the events of Intel's SGX SDK cost on this machine.

A test program runs *kernels*, which are loops of one operation each, in an enclave of the SDK. Those
that use memory also run natively, for comparison. The EPC is the memory that the CPU keeps for enclaves,
and EDMM lets an enclave add pages while it runs.
"""

from __future__ import annotations

from pathlib import Path

from ...analyzers.runtimes.sdk import unit_costs
from ...collectors.host import machine
from ...collectors.running.process import Workspace
from ...core import storage
from ...core.costs import SDK
from ...core.errors import UsageError
from ...core.facts import CALIBRATION_FORMAT, Calibration, Gramine
from ...core.statistics import Estimate, mean
from ...core.units import MIB
from . import calibrations, kernel_programs
from .calibrate import LARGEST_EXCEEDED_EPC_BYTES, Calibrated
from .calibration_runs import CalibrationRuns, KernelError
from .engine.experiment import Experiment
from .engine.runner import Runner
from .progress import step
from .sdk_kernels import TRUSTED, SdkInstall

_ROUNDS = 5
_WINDOW_OPTION = "-w30"  # Each kernel is timed for 30 ms.
_TRY_SAMPLES = "Check that the SDK's own samples run here."
_NO_DEVICE = (
    "This machine has no SGX device. Calibrate on the target machine; `--sdk simulated` shows "
    "what the simulation costs."
)
_HEAP_BYTES = 2 * unit_costs.CACHE_EXCEEDING_BYTES
_TRAP_KERNEL = "trap:0"
# In each round, the first touches every page of another piece of the heap. The second frees its
# piece again, which is large enough for malloc to shrink the heap.
_FRESH_KERNEL = f"map_fresh:{4 * MIB}"
_FREEING_KERNEL = f"map_again:{4 * MIB}"


class _SdkCalibrator:
    """Runs the experiments, and gathers the costs and the reasons for those that are missing."""

    def __init__(self, sdk: SdkInstall, runs: CalibrationRuns, *, folder: Path) -> None:
        self.costs: dict[str, Estimate] = {}
        self.not_measured: dict[str, str] = {}
        self._sdk = sdk
        self._runs = runs
        self._folder = folder
        self._fixed = self._build("sdk")
        self._native = kernel_programs.build(folder, "probes")

    def _build(self, name: str, *, heap_bytes: int = _HEAP_BYTES, grows: bool = False) -> Path:
        return self._sdk.build(
            self._folder / name,
            trusted=(*TRUSTED["memory"], "sdk/traps"),
            heap_bytes=heap_bytes,
            threads=1,
            grows=grows,
        )

    def measure_calls(self) -> None:
        inside = self._runs.arm("enclave", [str(self._fixed), _WINDOW_OPTION, *unit_costs.KERNELS])
        native = self._runs.arm(
            "native", [str(self._native), _WINDOW_OPTION, unit_costs.CACHE_MISS_KERNEL]
        )
        experiment = Experiment()
        experiment.schedule_rounds([inside, native], rounds=_ROUNDS)
        experiment.run()
        self.costs |= unit_costs.derive(experiment.timings(inside), experiment.timings(native))

    def _times(self, program: Path, kernel: str) -> list[float]:
        return self._runs.measure([str(program), _WINDOW_OPTION, f"-r{_ROUNDS}", kernel])[kernel]

    def _extra_cost(self, program: Path, kernel: str) -> Estimate:
        inside = self._times(program, kernel)
        return (mean(inside) - mean(self._times(self._native, kernel))).clipped()

    def measure_traps_and_new_pages(self) -> None:
        # A CPUID that traps is never executed, so its native time is no part of the trap.
        self.costs["trap"] = mean(self._times(self._fixed, _TRAP_KERNEL)).clipped()
        self.costs["first_touch"] = self._extra_cost(self._fixed, _FRESH_KERNEL)
        try:
            growing = self._build("growing", grows=True)
            self.costs["edmm_page"] = self._extra_cost(growing, _FRESH_KERNEL)
            adding_and_removing = self._extra_cost(growing, _FREEING_KERNEL)
            self.costs["edmm_remove"] = (adding_and_removing - self.costs["edmm_page"]).clipped()
        except KernelError as error:
            self.not_measured["edmm_page"] = f"an enclave with EDMM did not run: {error}"

    def measure_paging(self, epc_bytes: int | None) -> None:
        if not epc_bytes:
            self.not_measured["epc_reload"] = "the EPC's size is unknown: add --epc SIZE"
        elif epc_bytes > LARGEST_EXCEEDED_EPC_BYTES:
            self.not_measured["epc_reload"] = "the EPC is too large to exceed"
        else:
            large = self._build("large", heap_bytes=2 * epc_bytes)
            self.costs["epc_reload"] = self._extra_cost(large, f"scan:{epc_bytes * 3 // 2}")


def calibrate(*, output: Path | None, epc_bytes: int | None, simulated: bool) -> Calibrated:
    if simulated and output:
        raise UsageError(
            "The simulation's costs are not those of SGX, so they are not stored. Drop -o."
        )
    sdk = SdkInstall.find(simulated=simulated)
    this_machine = machine.describe(epc_bytes)
    path = output.resolve() if output else calibrations.path_for(this_machine, Gramine(), SDK)
    if not simulated:
        storage.require_writable(path)
    with Workspace() as workspace:
        remedy = _TRY_SAMPLES if simulated or this_machine.sgx_device else _NO_DEVICE
        runs = CalibrationRuns(Runner(workspace), folder=workspace.folder, remedy=remedy)
        with step("ECALLs, OCALLs and cache misses"):
            calibrator = _SdkCalibrator(sdk, runs, folder=workspace.folder)
            calibrator.measure_calls()
        if not simulated:
            with step("traps, new pages and EPC paging"):
                calibrator.measure_traps_and_new_pages()
                calibrator.measure_paging(this_machine.epc_bytes)
    calibration = Calibration(
        format=CALIBRATION_FORMAT,
        created=storage.timestamp(),
        machine=this_machine,
        gramine=Gramine(),
        costs=calibrator.costs,
        not_measured=calibrator.not_measured,
        warnings=runs.warnings(),
        runtime=SDK,
    )
    if simulated:
        message = "These are the simulation's costs, so they were not stored."
    else:
        message = calibrations.keep(calibration, path, is_named=output is not None)
    return Calibrated(calibration=calibration, message=message)
