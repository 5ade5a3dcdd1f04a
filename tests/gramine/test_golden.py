"""What each command prints for stored inputs. A change to tests/golden/ needs a commit that says why.

`SGXPROF_GOLDEN=update pytest tests/gramine/test_golden.py` writes the files again.
"""

import re
import shlex
from pathlib import Path

import pytest

from sgxprof.collectors.host import native_trace, perf_stat, ssbd, strace
from sgxprof.collectors.running.effects import Effects
from sgxprof.collectors.running.execution import RunResult
from sgxprof.collectors.running.process import Workspace
from sgxprof.core.facts import Run
from sgxprof.manifests import signing
from sgxprof.tools.commands.record import read_options
from sgxprof.tools.main import build_parser
from sgxprof.tools.workflows.engine.runner import Runner
from sgxprof.tools.workflows.plan import make_plan
from sgxprof.tools.workflows.plan_text import describe

from .. import rig
from ..goldens import check

SEALED = {"fs.root": {"type": "encrypted", "uri": "file:.", "key_name": "_sgx_mrsigner"}}
TARGETS = {
    "debug": ("debug", {}, "--native './healthy 9' -- gramine-sgx healthy 9"),
    "release": ("release", {}, "-- gramine-sgx healthy 9"),
    "both": ("release", {}, "--debug-gramine DEBUG --native ./healthy -- env gramine-sgx healthy"),
    "emulate": ("debug", {}, "--emulate -- gramine-sgx healthy"),
    "emulate_release": ("release", {}, "--emulate -- gramine-sgx healthy"),
    "direct": ("release", {}, "-- gramine-direct healthy"),
    "native": ("release", {}, "-- ./healthy 9"),
    "server": ("debug", {}, "--load true --native ./healthy -- gramine-sgx healthy"),
    "window": ("debug", {}, "--duration 5 --native ./healthy -- gramine-sgx healthy"),
    "sealed": ("debug", SEALED, "-- gramine-sgx healthy"),
    "scratch": ("debug", SEALED, "--scratch-mounts -- gramine-sgx healthy"),
    "attested": ("debug", {"sgx.remote_attestation": "dcap"}, "-- gramine-sgx healthy"),
}


class Rehearsal(Runner):
    """Writes down each job, and the keys in which its manifest is not the user's."""

    def run(self, job):
        argv, copy = job.argv, job.copy
        for instrument in job.instruments:
            argv = instrument.wrap(argv)
        names = " ".join(type(instrument).__name__ for instrument in job.instruments)
        self.lines += [f"{job.pass_name} [{names}]", f"  {shlex.join(argv)}"]
        for key, value in copy.manifest.items() if copy else ():
            if value != self.manifest.find(key) and not key.endswith("sha256"):
                self.lines.append(f"    {key} = {value}")
        return RunResult(Run(pass_name=job.pass_name), effects=Effects())


@pytest.mark.parametrize("name", TARGETS)
def test_plan(request, monkeypatch, name):
    build, changes, line = TARGETS[name]
    machine = request.getfixturevalue(build)
    monkeypatch.chdir(machine.example("healthy", changes=changes))
    monkeypatch.setenv("PATH", machine.env["PATH"])
    for module in (perf_stat, strace, native_trace, ssbd):
        monkeypatch.setattr(module, "problem", lambda: None)
    monkeypatch.setattr(signing, "sign_copy", lambda *_, **__: None)
    words = shlex.split(line.replace("DEBUG", str(rig.PREFIXES["debug"])))
    plan = make_plan(read_options(build_parser().parse_args(["record", *words])))
    with Workspace() as workspace:
        runner = Rehearsal(workspace)
        runner.lines, runner.manifest = (
            [*describe(plan), ""],
            getattr(plan.target, "manifest", None),
        )
        for pass_ in plan.chosen:
            runner.run_pass(plan, pass_, timeout_s=None)
    text = "\n".join(runner.lines).replace(str(workspace.folder), "TMP") + "\n"
    for label, prefix in rig.PREFIXES.items():
        text = text.replace(str(Path(prefix).resolve()), label.upper())
    text = re.sub(r"\S*python\S* -c '.*?'", "TRACER", text)
    check(f"plan/{name}.txt", re.sub(r"/lib\S*/gramine/", "/LIB/", text))
