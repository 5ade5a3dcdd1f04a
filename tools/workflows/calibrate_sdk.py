"""`sgxprof calibrate --sdk`: measures what the calls of Intel's SGX SDK cost on this machine.

A test program runs *kernels*, which are loops of one operation each, in an enclave of the SDK. The
kernel that misses the cache also runs natively, for comparison.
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
from ...core.statistics import Estimate
from . import calibrations, kernel_programs
from .calibrate import Calibrated
from .calibration_runs import CalibrationRuns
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


def _measure_costs(sdk: SdkInstall, runs: CalibrationRuns, *, folder: Path) -> dict[str, Estimate]:
    enclave_program = sdk.build(
        folder / "sdk",
        trusted=TRUSTED["memory"],
        heap_bytes=2 * unit_costs.CACHE_EXCEEDING_BYTES,
        threads=1,
    )
    native_program = kernel_programs.build(folder, "probes")
    inside = runs.arm("enclave", [str(enclave_program), _WINDOW_OPTION, *unit_costs.KERNELS])
    native = runs.arm("native", [str(native_program), _WINDOW_OPTION, unit_costs.CACHE_MISS_KERNEL])
    experiment = Experiment()
    experiment.schedule_rounds([inside, native], rounds=_ROUNDS)
    experiment.run()
    return unit_costs.derive(experiment.timings(inside), experiment.timings(native))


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
    with Workspace() as workspace, step("ECALLs, OCALLs and cache misses"):
        remedy = _TRY_SAMPLES if simulated or this_machine.sgx_device else _NO_DEVICE
        runs = CalibrationRuns(Runner(workspace), folder=workspace.folder, remedy=remedy)
        costs = _measure_costs(sdk, runs, folder=workspace.folder)
    calibration = Calibration(
        format=CALIBRATION_FORMAT,
        created=storage.timestamp(),
        machine=this_machine,
        gramine=Gramine(),
        costs=costs,
        warnings=runs.warnings(),
        runtime=SDK,
    )
    if simulated:
        message = "These are the simulation's costs, so they were not stored."
    else:
        message = calibrations.keep(calibration, path, is_named=output is not None)
    return Calibrated(calibration=calibration, message=message)
