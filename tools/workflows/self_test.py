"""`doctor --self-test`: records small enclaves in the way that `record` does."""

from __future__ import annotations

import os
from importlib.metadata import version
from pathlib import Path

from ...analyzers.self_test import CASES, IDLE, Finding, SelfTest, SelfTestRun
from ...collectors.host import machine
from ...collectors.running.process import Workspace
from ...collectors.runtimes.gramine import refusals
from ...collectors.runtimes.gramine.probe_passes import PROBE, STACKS
from ...core import storage
from ...core.errors import SgxprofError
from ...manifests import signing
from ...manifests.install import Install
from . import kernel_programs
from .plan import Options, make_plan
from .progress import step
from .runner import Runner, require_carrying_on

_TIMEOUT_S = 60
_KEYS = {"sgx.enclave_size": "128M", "sgx.max_threads": 12}


class _Subject:
    """A signed production enclave, in the current folder."""

    def __init__(self, install: Install, workspace: Workspace) -> None:
        self.emulate = False
        self._launcher, self._runner, folder = install.launcher, Runner(workspace), Path.cwd()
        kernel_programs.furnish(folder)
        manifest = kernel_programs.manifest(
            kernel_programs.build(folder, "known"), folder, (), install
        )
        signing.sign_copy(manifest.changed(_KEYS), folder / "known", install, workspace.folder)

    def record(self, arguments: str, with_stacks: bool) -> SelfTestRun | str:
        """Or why that failed."""
        command = [str(self._launcher), "known", "-b", "1", *arguments.split()]
        passes = [(STACKS if with_stacks else PROBE).name]
        try:
            plan = make_plan(Options(command, passes=passes, emulate=self.emulate))
            result = self._runner.run_pass(plan, plan.passes[0], False, _TIMEOUT_S)
        except SgxprofError as error:
            return str(error)
        require_carrying_on(result)
        run = result.run
        if run.stopped:
            return f"it had not finished after {_TIMEOUT_S} s"
        if run.status:
            ending = f"it exited with status {run.status}"
            return refusals.diagnose(result.log_text, run.status) or ending
        if result.blind or not run.probe:
            return result.blind or plan.probe_problem or "the probe counted nothing"
        return SelfTestRun(run, result.profiles)


def _examine(subject: _Subject, result: SelfTest) -> None:
    with step("Starting an enclave", None):
        idle = subject.record(IDLE, False)
        if isinstance(idle, str) and not result.machine.sgx_device:
            subject.emulate = True
            idle = subject.record(IDLE, False)
    if isinstance(idle, str):
        result.findings.append(Finding("Probe", False, idle, "the passes probe and stacks"))
        return
    result.runs["Idle"] = idle.run
    for name, case in CASES.items():
        with step(name, None):
            trial = subject.record(case.arguments, case.with_stacks)
        if isinstance(trial, str):
            result.findings.append(Finding(name, False, trial, "recordings of such programs"))
        else:
            result.runs[name] = trial.run
            result.findings += case.judge(trial, idle)


def self_test(output: Path) -> SelfTest:
    storage.require_writable(output)
    if not (install := Install.on_path()):
        raise SgxprofError("The self-test runs enclaves. Install Gramine, and put it on PATH.")
    this, home = machine.describe(), Path.cwd()
    about = (version("sgxprof"), storage.timestamp(), not this.sgx_device, this, install.summary)
    result = SelfTest(1, *about, [], {})
    with Workspace() as workspace:
        (folder := workspace.folder / "self-test").mkdir()
        os.chdir(folder)
        try:
            _examine(_Subject(install, workspace), result)
        finally:
            os.chdir(home)
    storage.write(output, result)
    return result
