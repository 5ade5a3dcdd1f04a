"""Profiles an enclave with Intel VTune's sgx-hotspots analysis.

`modules` says which libraries belong to the enclave's runtime. This module was written from VTune's
documentation, and has never run against VTune.
"""

import re
import shutil
import subprocess

from ..running.execution import Instrument, RunResult
from ..running.process import Workspace, probe
from ..stacks.owners import Modules
from . import vtune_report

ANALYSIS = "sgx-hotspots"
# This tells the user what to do if `problem` finds one.
REMEDY = "Install VTune, and source its env/vars.sh."


def problem() -> str | None:
    """Returns why VTune's analysis cannot be used here, or None if it can."""
    if not shutil.which("vtune"):
        return "vtune is not on PATH"
    listing = subprocess.run(
        ["vtune", "-help", "collect"], capture_output=True, text=True, errors="replace"
    )
    return None if ANALYSIS in listing.stdout else f"this VTune has no {ANALYSIS} analysis"


class Vtune(Instrument):
    """Runs a command under VTune, and adds the profile of its hotspots to the run's result."""

    wraps = True

    def __init__(self, workspace: Workspace, modules: Modules | None = None) -> None:
        self._modules = modules
        self._results = workspace.folder / "vtune"
        self._report = workspace.folder / "vtune.csv"

    def wrap(self, argv: list[str]) -> list[str]:
        return ["vtune", "-collect", ANALYSIS, "-result-dir", str(self._results), "--", *argv]

    def _write_report(self) -> str | None:
        """Has VTune write its results as CSV, and returns what went wrong, or None."""
        argv = ["vtune", "-report", "hotspots", "-r", str(self._results), "-format", "csv"]
        argv += ["-csv-delimiter", "comma", "-report-output", str(self._report)]
        return probe(*argv)

    def finish(self, result: RunResult) -> None:
        refusal = re.search(r"vtune: Error: (.*?)\.?$", result.log_text, re.MULTILINE)
        failure = refusal[1] if refusal else self._write_report()
        if not failure:
            text = self._report.read_text(errors="replace")
            result.raw["vtune.csv"] = text
            if profile := vtune_report.parse(text, self._modules):
                result.profiles["hotspots"] = profile
        if "hotspots" not in result.profiles:
            reason = f"VTune failed: {failure or 'its report has no hotspots'}"
            result.problem = reason, "It needs hardware counters, and its driver or perf's rights."
