"""VTune's sgx-hotspots analysis. Written from its documentation: it has never run against VTune."""

import csv
import re
import shutil
import subprocess

from ...core.stacks import Frame, Profile, ProfileBuilder, Stack
from ..running import numbers
from ..running.execution import Instrument, RunResult
from ..running.process import Workspace, probe
from ..stacks.owners import Modules, owner_of

ANALYSIS = "sgx-hotspots"
REMEDY = "Install VTune, and source its env/vars.sh."

_TITLES = re.compile(r'"?Function"?([\t,;])')
# No report of this analysis has been published, so any column of numbers will do after these.
_PREFERRED = ("CPU Time", "CPU Time:Self", "Precise Clockticks", "Clockticks")
NAME_COLUMNS = ("Function", "Module")
COLUMNS = (*NAME_COLUMNS, *_PREFERRED, "Instructions Retired")
_NUMBER = re.compile(rf"{numbers.DIGITS}(?:[.,]{numbers.DIGITS})?(?:[eE][-+]?\d\d?)?s?")
_WHOLE = 100_000


def _value(cell: str) -> float:
    text = cell.strip()
    if _NUMBER.fullmatch(text):
        return float(text.removesuffix("s").replace(",", "."))
    return numbers.count(text)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()) or re.fullmatch(numbers.COUNT, cell.strip()))


def delimiter_of(line: str) -> str | None:
    """None unless it is a report's line of titles. Without -csv-delimiter, VTune uses tabs."""
    titles = _TITLES.match(line)
    return titles[1] if titles else None


def cells_of(line: str, delimiter: str) -> list[str]:
    """Line by line, so that a stray quote does not swallow the rows below it."""
    try:
        return next(csv.reader([line], delimiter=delimiter))
    except csv.Error:
        return []


def parse(text: str, own: Modules | None = None) -> Profile | None:
    """A hotspots report in CSV."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    titled = ((n, found) for n, line in enumerate(lines) if (found := delimiter_of(line)))
    start, delimiter = next(titled, (0, None))
    if not delimiter or max(map(len, lines)) > csv.field_size_limit():
        return None
    titles, *table = (cells_of(line, delimiter) for line in lines[start:])
    rows = [dict(zip(titles, cells, strict=True)) for cells in table if len(cells) == len(titles)]
    numeric = [
        name
        for name in (rows[0] if rows and "Function" in titles else ())
        if name != "Function" and all(is_number(row[name]) for row in rows)
    ]
    metric = next((name for name in (*_PREFERRED, *numeric) if name in numeric), None)
    whole = sum(_value(row[metric]) for row in rows) if metric else 0
    if not metric or not whole:
        return None
    builder = ProfileBuilder()
    for row in rows:
        module = row.get("Module", "")
        if samples := round(_value(row[metric]) / whole * _WHOLE):
            frame = Frame(row["Function"], module, owner_of(module, own))
            builder.add(Stack((builder.frame(frame),), samples))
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

    def __init__(self, workspace: Workspace, own: Modules | None = None) -> None:
        self._own = own
        self._results, self._report = workspace.folder / "vtune", workspace.folder / "vtune.csv"

    def wrap(self, argv: list[str]) -> list[str]:
        return ["vtune", "-collect", ANALYSIS, "-result-dir", str(self._results), "--", *argv]

    def finish(self, result: RunResult) -> None:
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
            if profile := parse(text, self._own):
                result.profiles["hotspots"] = profile
        if "hotspots" not in result.profiles:
            reason = f"VTune failed: {failure or 'its report has no hotspots'}"
            result.problem = reason, "It needs hardware counters, and its driver or perf's rights."
