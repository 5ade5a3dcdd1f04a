"""`sgxprof doctor --self-test`: checks that recording works on this machine.

It runs small enclaves whose behaviour is known, in the way that `record` would, and has each result
judged against what it should be. Without SGX it uses the emulator.
"""

from __future__ import annotations

import os
from importlib.metadata import version
from pathlib import Path

from ...analyzers.self_test import CASES, IDLE, Finding, SelfTest, SelfTestRun
from ...collectors.host import machine
from ...collectors.running.process import Workspace
from ...collectors.runtimes.gramine import refusals
from ...collectors.runtimes.gramine.passes import EMULATED
from ...collectors.runtimes.gramine.probe_passes import PROBE, STACKS
from ...core import storage
from ...core.errors import SgxprofError
from ...manifests import signing
from ...manifests.install import Install
from . import kernel_programs
from .engine.runner import Runner, raise_if_all_must_end
from .plan import Options, make_plan
from .progress import step

_TIMEOUT_S = 60
_KEYS = {"sgx.enclave_size": "128M", "sgx.max_threads": 12}


class _TestEnclave:
    """A signed production enclave, in the current folder."""

    def __init__(self, install: Install, workspace: Workspace) -> None:
        self.emulate = False
        self._launcher, self._runner, folder = install.launcher, Runner(workspace), Path.cwd()
        kernel_programs.furnish(folder)
        manifest = kernel_programs.manifest(
            kernel_programs.build(folder, "known"), folder, (), install
        )
        signing.sign_copy(manifest.changed(_KEYS), folder / "known", install, workspace.folder)

    def record(self, arguments: str, *, with_stacks: bool) -> SelfTestRun | str:
        """Runs the test program with these arguments. Returns the run, or why it failed."""
        command = [str(self._launcher), "known", "-b", "1", *arguments.split()]
        counting_pass = EMULATED if self.emulate else PROBE
        passes = [STACKS.name if with_stacks else counting_pass.name]
        try:
            plan = make_plan(Options(command, passes=passes, emulate=self.emulate))
            result = self._runner.run_pass(plan, plan.chosen[0], timeout_s=_TIMEOUT_S)
        except SgxprofError as error:
            return str(error)
        raise_if_all_must_end(result)
        run = result.run
        if run.stopped:
            return f"it had not finished after {_TIMEOUT_S} s"
        if run.status:
            ending = f"it exited with status {run.status}"
            return refusals.diagnose(result.log_text, run.status) or ending
        if result.blind or not run.probe:
            return result.blind or plan.probe_problem or "the probe counted nothing"
        return SelfTestRun(run, result.profiles)


def _examine(subject: _TestEnclave, result: SelfTest) -> None:
    with step("Starting an enclave"):
        idle = subject.record(IDLE, with_stacks=False)
        if isinstance(idle, str) and not result.machine.sgx_device:
            subject.emulate = True
            idle = subject.record(IDLE, with_stacks=False)
    if isinstance(idle, str):
        result.findings.append(
            Finding(name="Probe", passed=False, text=idle, at_stake="the passes probe and stacks")
        )
        return
    result.runs["Idle"] = idle.run
    for name, case in CASES.items():
        with step(name):
            trial = subject.record(case.arguments, with_stacks=case.with_stacks)
        if isinstance(trial, str):
            result.findings.append(
                Finding(name=name, passed=False, text=trial, at_stake="recordings of such programs")
            )
        else:
            result.runs[name] = trial.run
            result.findings += case.judge(trial, idle)


def self_test(output: Path) -> SelfTest:
    storage.require_writable(output)
    if not (install := Install.on_path()):
        raise SgxprofError("The self-test runs enclaves. Install Gramine, and put it on PATH.")
    this_machine = machine.describe()
    home = Path.cwd()
    result = SelfTest(
        schema=1,
        sgxprof=version("sgxprof"),
        created=storage.timestamp(),
        emulated=not this_machine.sgx_device,
        machine=this_machine,
        gramine=install.summary,
        findings=[],
        runs={},
    )
    with Workspace() as workspace:
        (folder := workspace.folder / "self-test").mkdir()
        os.chdir(folder)
        try:
            _examine(_TestEnclave(install, workspace), result)
        finally:
            os.chdir(home)
    storage.write(output, result)
    return result
