"""Measures what the calls of Intel's SDK cost on this machine."""

from __future__ import annotations

from pathlib import Path

from ...analyzers.observations import busy
from ...analyzers.runtimes.sdk import unit_costs
from ...collectors.host import machine
from ...collectors.running.execution import Job
from ...collectors.running.process import Workspace
from ...core import storage
from ...core.costs import SDK
from ...core.errors import SgxprofError, UsageError
from ...core.facts import CALIBRATION_FORMAT, Calibration, Gramine, Run
from . import calibrations, kernel_programs
from .calibrate import Calibrated
from .progress import step
from .runner import Runner, interleave, require_carrying_on
from .sdk_kernels import TRUSTED, SdkInstall

_PASSES, _TIMEOUT_S = 5, 180


def _measure(
    sdk: SdkInstall, runner: Runner
) -> tuple[unit_costs.Times, unit_costs.Times, list[Run]]:
    """In the enclave, and natively."""
    folder, heap_bytes = runner.workspace.folder, 2 * unit_costs.MISSING_BYTES
    enclave = sdk.build(folder / "sdk", TRUSTED["memory"], heap_bytes, 1)
    native = kernel_programs.build(folder, "probes")
    kernels = {enclave: unit_costs.KERNELS, native: (unit_costs.MISSES,)}
    times: dict[Path, unit_costs.Times] = {enclave: {}, native: {}}
    runs, output = [], folder / "output"
    for program in interleave(list(kernels), _PASSES):
        with output.open("wb") as sink:
            argv = [str(program), "-w30", *kernels[program]]
            result = runner.run(
                Job("probe", argv, stdout=sink.fileno(), cwd=folder, timeout_s=_TIMEOUT_S)
            )
        require_carrying_on(result)
        text = output.read_text(errors="replace")
        if result.run.status:
            raise SgxprofError(
                f"A calibration program failed ({kernel_programs.complaint(text, result.log_text)}). Check "
                "that the SDK's own samples run here."
            )
        runs.append(result.run)
        for label, readings in kernel_programs.parse(text).items():
            times[program].setdefault(label, []).extend(one.operation_s for one in readings)
    return times[enclave], times[native], runs


def calibrate(output: Path | None, epc_bytes: int | None, simulated: bool) -> Calibrated:
    if simulated and output:
        raise UsageError(
            "The simulation's costs are not those of SGX, so they are not stored. Drop -o."
        )
    sdk, this = SdkInstall.find(simulated), machine.describe(epc_bytes)
    if not (simulated or this.sgx_device):
        raise SgxprofError(
            "This machine has no SGX device. Calibrate on the target machine; `--sdk simulated` shows "
            "what the simulation costs."
        )
    path = output.resolve() if output else calibrations.path_for(this, Gramine(), SDK)
    if not simulated:
        storage.require_writable(path)
    with Workspace() as workspace, step("ECALLs, OCALLs and cache misses", None):
        inside, native, runs = _measure(sdk, Runner(workspace))
    calibration = Calibration(
        format=CALIBRATION_FORMAT,
        created=storage.timestamp(),
        machine=this,
        gramine=Gramine(),
        costs=unit_costs.derive(inside, native),
        warnings=list(filter(None, [busy.warning(runs)])),
        runtime=SDK,
    )
    if simulated:
        return Calibrated(calibration, "These are the simulation's costs, so they were not stored.")
    return Calibrated(
        calibration, calibrations.keep(calibration, path, is_named=output is not None)
    )
