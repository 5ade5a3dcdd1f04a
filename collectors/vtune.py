"""VTune's sgx-hotspots analysis. Written from its documentation: it has never run against VTune."""

import csv
import re
import shutil
import subprocess

from ..core.stacks import Frame, Profile, ProfileBuilder, Stack, owner_of
from . import numbers
from .execution import Instrument, Result
from .process import Workspace, probe

ANALYSIS = "sgx-hotspots"
REMEDY = "Install VTune, and source its env/vars.sh."

_DELIMITERS = "\t,;"
# No report of this analysis has been published, so any column of numbers will do after these.
_PREFERRED = ("CPU Time", "CPU Time:Self", "Precise Clockticks", "Clockticks")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?s?")
_WHOLE = 100_000


def _value(cell: str) -> float:
    text = cell.strip().removesuffix("s")
    grouped = re.fullmatch(numbers.COUNT, text) and len(re.findall(r"\D", text)) > 1
    return numbers.count(text) if grouped else float(text.replace(",", "."))


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()) or re.fullmatch(numbers.COUNT, cell.strip()))


def parse(text: str) -> Profile | None:
    """A hotspots report in CSV. Without -csv-delimiter, VTune separates by tabs."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    titled = (n for n, line in enumerate(lines) if re.match(rf'"?Function"?[{_DELIMITERS}]', line))
    if (start := next(titled, None)) is None:
        return None
    if max(map(len, lines)) > csv.field_size_limit():
        return None
    delimiter = next(c for c in lines[start] if c in _DELIMITERS)
    rows = [
        row
        for row in csv.DictReader(lines[start:], delimiter=delimiter)
        if None not in row and None not in row.values()
    ]
    numeric = [
        name
        for name in (rows[0] if rows else ())
        if name != "Function" and all(_is_number(row[name]) for row in rows)
    ]
    metric = next((name for name in (*_PREFERRED, *numeric) if name in numeric), None)
    whole = sum(_value(row[metric]) for row in rows) if metric else 0
    if not metric or not whole:
        return None
    builder = ProfileBuilder()
    for row in rows:
        module = row.get("Module", "")
        if samples := round(_value(row[metric]) / whole * _WHOLE):
            builder.add(
                Stack((builder.frame(Frame(row["Function"], module, owner_of(module))),), samples)
            )
    return builder.build()


def problem() -> str | None:
    if not shutil.which("vtune"):
        return "vtune is not on PATH"
    listing = subprocess.run(
        ["vtune", "-help", "collect"], capture_output=True, text=True, errors="replace"
    )
    return None if ANALYSIS in listing.stdout else f"this VTune has no {ANALYSIS} analysis"


class Vtune(Instrument):
    wraps = True

    def __init__(self, workspace: Workspace) -> None:
        self._results, self._report = workspace.folder / "vtune", workspace.folder / "vtune.csv"

    def wrap(self, argv: list[str]) -> list[str]:
        return ["vtune", "-collect", ANALYSIS, "-result-dir", str(self._results), "--", *argv]

    def finish(self, result: Result) -> None:
        refusal = re.search(r"vtune: Error: (.*?)\.?$", result.log_text, re.MULTILINE)
        failure = (
            refusal[1]
            if refusal
            else probe(
                *("vtune", "-report", "hotspots", "-r", str(self._results), "-format", "csv"),
                *("-csv-delimiter", "comma", "-report-output", str(self._report)),
            )
        )
        if not failure:
            result.raw["vtune.csv"] = text = self._report.read_text(errors="replace")
            result.profile = parse(text)
        if not result.profile:
            reason = f"VTune failed: {failure or 'its report has no hotspots'}"
            result.problem = reason, "It needs hardware counters, and its driver or perf's rights."
