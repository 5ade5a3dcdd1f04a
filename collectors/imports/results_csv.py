"""Reads results.csv as `sgxprof bench` wrote it, or as a spreadsheet saved it again.

A spreadsheet may change the delimiter, the decimal mark and the spelling of the titles, may group
thousands, and may add lines above or below the table.
"""

from __future__ import annotations

import csv
import math
import re
import reprlib
from pathlib import Path

import msgspec

from ...core.errors import SgxprofError
from ...core.recording import FACTS_FILE
from ...core.results import FILE, Row
from ...core.text_files import read_text
from ...core.units import MIB

_MAX_BYTES = 64 * MIB
_REQUIRED_COLUMNS = ("suite", "module", "parameters", "runner", "threads", "ops_per_s")
_REMEDY = f"Name the {FILE} of `sgxprof bench`, saved as UTF-8, or a recording's folder."
# The table's delimiter is the character after, or before, the title ops_per_s.
_DELIMITER = re.compile(r"ops.per.s\"? *([,;\t])|([,;\t]) *\"?ops.per.s", re.IGNORECASE)
# The last mark in a number is its decimal mark, unless exactly three digits follow it.
_DECIMAL_MARK = re.compile(r"([.,])(?!\d{3}$)\d+(?:[Ee].*)?$")
# A line with fewer filled cells than this is a caption or some other text.
_FEWEST_CELLS = 3


def locate(path: Path) -> Path | None:
    """Returns the table that a file or folder stands for, or None if it may be a recording."""
    if path.is_dir():
        return path / FILE if (path / FILE).is_file() else None
    return path if path.is_file() and path.name != FACTS_FILE else None


def _parse_rate(text: str, decimal_mark: str) -> float:
    """Parses a cell of ops_per_s. Raises ValueError unless it is a positive number."""
    grouping_mark = "." if decimal_mark == "," else ","
    digits = re.sub(rf"[{grouping_mark}'\u2019\s](?=\d{{3}}(?!\d))", "", text)
    if grouping_mark not in digits:
        rate = float(digits.replace(decimal_mark, "."))
        if 0 < rate < math.inf:
            return rate
    raise ValueError(f"ops_per_s is {reprlib.repr(text)}")


def _find_decimal_mark(rates: list[str], path: Path) -> str:
    """Returns the point or the comma, whichever the cells of ops_per_s use as a decimal mark."""
    marks = {match[1] for match in map(_DECIMAL_MARK.search, rates) if match}
    if len(marks) > 1 or (not marks and any("," in rate for rate in rates)):
        raise SgxprofError(
            f"{path}: the commas in ops_per_s could be decimal marks or could group thousands. "
            "Save it with one decimal mark and without grouping."
        )
    return "," if marks == {","} else "."


def _find_titles(lines: list[str], path: Path) -> tuple[int, str]:
    """Returns the index of the line of titles, and the table's delimiter."""
    for index, line in enumerate(lines):
        if "runner" in line.lower() and (match := _DELIMITER.search(line)):
            return index, match[1] or match[2]
    raise SgxprofError(f"{path} has no line of titles with runner and ops_per_s. {_REMEDY}")


def _read_cells(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """Returns the names of the columns, and the cells of each row by its line number."""
    text = read_text(path, limit_bytes=_MAX_BYTES, remedy=_REMEDY)
    lines = [line.strip(" ") for line in text.splitlines()]
    start, delimiter = _find_titles(lines, path)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    cells_by_line = {}
    try:
        titles = [title.strip() for title in next(reader)]
        columns = [title.lower().replace(" ", "_") for title in titles]
        if missing := [name for name in _REQUIRED_COLUMNS if name not in columns]:
            raise SgxprofError(f"{path} has no column {missing[0]}. {_REMEDY}")
        for row in reader:
            cells = [cell.strip() for cell in row]
            # Tables that were joined into one file repeat their titles.
            if len(cells) - cells.count("") >= _FEWEST_CELLS and cells != titles:
                cells_by_line[start + reader.line_num] = cells
    except csv.Error as error:
        raise SgxprofError(f"{path} is not a table ({error}). {_REMEDY}") from None
    return columns, cells_by_line


def read(path: Path) -> list[Row]:
    """Returns the rows of a table, or raises an error that names the first bad line."""
    columns, cells_by_line = _read_cells(path)
    rate_index = columns.index("ops_per_s")
    rates = [cells[rate_index] for cells in cells_by_line.values() if len(cells) > rate_index]
    decimal_mark = _find_decimal_mark(rates, path)
    rows = []
    for line_number, cells in cells_by_line.items():
        try:
            if len(cells) != len(columns):
                raise ValueError(f"it has {len(cells)} cells for {len(columns)} titles")
            values = dict(zip(columns, cells, strict=True))
            if not (values["module"] or values["runner"]):  # This is a row of totals or of units.
                continue
            # A comparison does not use bytes_per_op, so its format does not matter.
            parsed = {
                "ops_per_s": _parse_rate(values["ops_per_s"], decimal_mark),
                "bytes_per_op": 0,
            }
            rows.append(msgspec.convert(values | parsed, Row, strict=False))
        except (ValueError, msgspec.ValidationError) as error:
            raise SgxprofError(f"{path}, line {line_number}: {error}. Mend or remove it.") from None
    if not rows:
        raise SgxprofError(f"{path} has no results. {_REMEDY}")
    return rows
