"""Profiles an enclave with Intel VTune's sgx-hotspots analysis, and reads VTune's CSV reports.

A report gives each function's share of the time, without callers. Throughout, `modules` says which
libraries belong to the enclave's runtime. This module was written from VTune's documentation, and
has never run against VTune.
"""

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
# This tells the user what to do if `problem` finds one.
REMEDY = "Install VTune, and source its env/vars.sh."

_TITLES = re.compile(r'"?Function"?([\t,;])')
# The time is read from the first of these columns that a report has. No report of this analysis
# has been published, so if it has none of them, any column of numbers is taken.
_TIME_COLUMNS = ("CPU Time", "CPU Time:Self", "Precise Clockticks", "Clockticks")
NAME_COLUMNS = ("Function", "Module")
# These titles are known to be VTune's own, and so are safe to store.
COLUMNS = (*NAME_COLUMNS, *_TIME_COLUMNS, "Instructions Retired")
_NUMBER = re.compile(rf"{numbers.DIGITS}(?:[.,]{numbers.DIGITS})?(?:[eE][-+]?\d\d?)?s?")
# A report has no counts of samples, so this many are shared out in proportion to the time.
_TOTAL_SAMPLES = 100_000


def _value(cell: str) -> float:
    text = cell.strip()
    if _NUMBER.fullmatch(text):
        return float(text.removesuffix("s").replace(",", "."))
    return numbers.count(text)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()) or re.fullmatch(numbers.COUNT, cell.strip()))


def delimiter_of(line: str) -> str | None:
    """Returns the delimiter in a report's line of titles, or None for any other line."""
    titles = _TITLES.match(line)
    return titles[1] if titles else None


def cells_of(line: str, delimiter: str) -> list[str]:
    """Splits a single line, so that a stray quote cannot swallow the rows below it."""
    try:
        return next(csv.reader([line], delimiter=delimiter))
    except csv.Error:
        return []


def _read_rows(text: str) -> list[dict[str, str]]:
    """Returns the rows below the first line of titles, each with its cells by title."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if any(len(line) > csv.field_size_limit() for line in lines):
        return []
    for index, title_line in enumerate(lines):
        if delimiter := delimiter_of(title_line):
            titles = cells_of(title_line, delimiter)
            table = (cells_of(line, delimiter) for line in lines[index + 1 :])
            return [
                dict(zip(titles, cells, strict=True))
                for cells in table
                if len(cells) == len(titles)
            ]
    return []


def _time_column(rows: list[dict[str, str]]) -> str | None:
    numeric_columns = [
        title
        for title in rows[0]
        if title != "Function" and all(is_number(row[title]) for row in rows)
    ]
    for title in _TIME_COLUMNS:
        if title in numeric_columns:
            return title
    return numeric_columns[0] if numeric_columns else None


def parse(text: str, modules: Modules | None = None) -> Profile | None:
    """Returns the profile in a CSV report of hotspots, or None if the text has no such report."""
    rows = _read_rows(text)
    if not rows or "Function" not in rows[0]:
        return None
    time_column = _time_column(rows)
    if not time_column:
        return None
    total_time = sum(_value(row[time_column]) for row in rows)
    if not total_time:
        return None
    builder = ProfileBuilder()
    for row in rows:
        module = row.get("Module", "")
        if samples := round(_value(row[time_column]) / total_time * _TOTAL_SAMPLES):
            frame = Frame(function=row["Function"], module=module, owner=owner_of(module, modules))
            builder.add(Stack(frames=(builder.frame(frame),), samples=samples))
    return builder.build()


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
            if profile := parse(text, self._modules):
                result.profiles["hotspots"] = profile
        if "hotspots" not in result.profiles:
            reason = f"VTune failed: {failure or 'its report has no hotspots'}"
            result.problem = reason, "It needs hardware counters, and its driver or perf's rights."
