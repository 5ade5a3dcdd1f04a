"""Reads the tables of functions in Intel VTune's reports, as CSV or as aligned text.

These are the reports hotspots, summary, hw-events, callstacks and top-down. Only the last gives
callers: each of its rows is indented below the function that calls it. `modules` says which libraries
belong to the enclave's runtime. This module was written from VTune's documentation.
"""

from __future__ import annotations

import csv
import itertools
import re
from typing import NamedTuple

from ...core.stacks import Frame, Profile, ProfileBuilder, Stack
from ..running import numbers
from ..stacks.owners import Modules, owner_of

_TREE_COLUMNS = ("Function Stack", "Source Function Stack")
# In a table with this column, the indented rows are the callers of the row above them.
_BOTTOM_UP_COLUMN = "Function / Call Stack"
# A row is named by the first of these that its table has.
NAME_COLUMNS = ("Function", "Source Function", _BOTTOM_UP_COLUMN, *_TREE_COLUMNS, "Module")
_SHARE_COLUMN = "% of CPU Time(%)"
# The time is read from the first of these columns that a report has. No report of the analysis
# sgx-hotspots has been published, so if it has none of them, any column of numbers is taken.
_TIME_COLUMNS = (
    "CPU Time",
    "CPU Time:Self",
    "Precise Clockticks",
    "Precise Clockticks:Self",
    "Clockticks",
    "Clockticks:Self",
    "Hardware Event Count:CPU_CLK_UNHALTED.THREAD",
    "Hardware Event Count:CPU_CLK_UNHALTED.REF_TSC",
    "Hardware Event Count:INST_RETIRED.PREC_DIST",
)
# These include the time of a function's callees.
_TOTAL_COLUMNS = ("CPU Time:Total", "Precise Clockticks:Total", "Clockticks:Total")
_MEASURES = (*_TIME_COLUMNS, *_TOTAL_COLUMNS, _SHARE_COLUMN, "Instructions Retired")
# These titles are known to be VTune's own, and so are safe to store.
COLUMNS = (*NAME_COLUMNS, *_MEASURES)
_TITLE_BY_LOWER_CASE = {title.lower(): title for title in COLUMNS}
_NAME_WORD = re.compile("function|module", re.IGNORECASE)

_DELIMITERS = ("\t", ",", ";", "|")
_GAP = re.compile(r" {2,}")
_RULE = re.compile(r"[\s|:,;]*-{2}[-\s|:,;]*")
_SECONDS_BY_UNIT = {"s": 1, "ms": 1e-3, "usec": 1e-6, "%": 1, "": 1}
_NUMBER = re.compile(
    rf"({numbers.DIGITS}(?:[.,]{numbers.DIGITS})?(?:[eE][-+]?\d\d?)?)(s|ms|usec|%|)"
)
_COUNT = re.compile(numbers.COUNT)
# A row with a damaged number is still a row, since leaving it out would inflate the others' shares.
_FIGURE = re.compile(rf"\d[\w.,%+-]{{0,60}}|{numbers.COUNT}")
# A report has no counts of samples, so this many are shared out in proportion to the time.
_TOTAL_SAMPLES = 100_000
# This frame gets the time of the functions that a report does not list.
_NOT_SHOWN = Frame(function="[not shown]", module="", owner="unknown")
# VTune rounds its figures, so a smaller remainder than this is none.
_LEAST_MISSING_SHARE = 0.01


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _COUNT.fullmatch(cell))


def _value(cell: str, title: str) -> float:
    number = _NUMBER.fullmatch(cell)
    # In a column of events, 300,000 is a whole number.
    if not number or ("Time" not in title and _COUNT.fullmatch(cell)):
        return numbers.count(cell)
    return float(number[1].replace(",", ".")) * _SECONDS_BY_UNIT[number[2]]


def _split(line: str, delimiter: str | None) -> list[str]:
    """Splits a single line, so that a stray quote cannot swallow the rows below it.

    Without a delimiter, the line is aligned text.
    """
    body = line.strip(" ")
    if delimiter is None:
        return _GAP.split(body)
    if delimiter == "|":
        body = body.strip("|")
    try:
        return next(csv.reader([body], delimiter=delimiter, skipinitialspace=delimiter != "|"))
    except csv.Error:
        return []


def _title(cell: str) -> str:
    """Spells a title as VTune's command line does. Its windows have a space after the colon."""
    title = cell.strip().replace(": ", ":")
    return _TITLE_BY_LOWER_CASE.get(title.lower(), title)


class ReportRow(NamedTuple):
    cells: dict[str, str]  # By title.
    indentation: int


class ReportTable:
    """One table of a report. It is made from its line of titles, and is then given each line."""

    def __init__(self, titles: list[str], delimiter: str | None) -> None:
        self.titles = titles
        self.delimiter = delimiter
        self.name_column = next(title for title in NAME_COLUMNS if title in titles)
        # In aligned text, the dashes below the titles show where each column is.
        self._spans: list[tuple[int, int]] = []

    @classmethod
    def beginning_at(cls, line: str) -> ReportTable | None:
        """Returns a table if the line has its titles."""
        if not _NAME_WORD.search(line):
            return None
        for delimiter in (*_DELIMITERS, None):
            cells = _split(line, delimiter)
            titles = [_title(cell) for cell in cells]
            is_csv_of_functions = delimiter in (",", ";", "\t") and cells[:1] == ["Function"]
            is_known = any(title in titles for title in NAME_COLUMNS) and any(
                title in titles for title in _MEASURES
            )
            if len(titles) > 1 and (is_known or is_csv_of_functions):
                return cls(titles, delimiter)
        return None

    def passes_over(self, line: str) -> bool:
        """Says whether a line is blank or a rule of dashes, neither of which ends the table."""
        if not _RULE.fullmatch(line):
            return not line.strip(" \t,;")
        spans = [dashes.span() for dashes in re.finditer("-+", line)]
        if self.delimiter is None and len(spans) == len(self.titles):
            self._spans = spans
        return True

    def _cells(self, line: str) -> list[str]:
        """Cuts a line by the columns if it keeps to them, since a cell may be empty or have gaps."""
        gaps = (line[end:start] for (_, end), (start, _) in itertools.pairwise(self._spans))
        if not self._spans or "".join(gaps).strip():
            return _split(line, self.delimiter)
        edges = [0, *(start for start, _ in self._spans[1:]), len(line)]
        return [line[start:end] for start, end in itertools.pairwise(edges)]

    def row_of(self, line: str) -> ReportRow | None:
        """Returns the cells of a line, or None if it is no row of this table."""
        cells = self._cells(line)
        if len(cells) != len(self.titles):
            return None
        by_title = dict(zip(self.titles, (cell.strip() for cell in cells), strict=True))
        measures = [cell for title, cell in by_title.items() if title in _MEASURES and cell]
        if not all(map(_FIGURE.fullmatch, measures)):
            return None
        if not measures and not any(map(is_number, by_title.values())):
            return None
        # In CSV, a name's indentation may stand before its quotes or within them.
        indentation = len(line) - len(line.lstrip(' "|')) - line.lstrip(" ").startswith('"')
        return ReportRow(cells=by_title, indentation=indentation)


def _read_table(text: str) -> tuple[ReportTable, list[ReportRow]] | None:
    """Returns the first table of functions in a text, or else the first of modules, with its rows."""
    tables: list[tuple[ReportTable, list[ReportRow]]] = []
    is_open = False
    for line in text.splitlines():
        if len(line) > csv.field_size_limit():
            return None
        if table := ReportTable.beginning_at(line):
            tables.append((table, []))
            is_open = True
        elif is_open:
            table, rows = tables[-1]
            if table.passes_over(line):
                continue
            if row := table.row_of(line):
                # In the report callstacks, the rows without a name are the callers of the last.
                if row.cells[table.name_column]:
                    rows.append(row)
            elif not (table.delimiter and table.delimiter in line):
                is_open = False
    filled = [(table, rows) for table, rows in tables if rows]
    return min(filled, key=lambda pair: pair[0].name_column == "Module", default=None)


def _column(rows: list[ReportRow], titles: tuple[str, ...]) -> list[float] | None:
    """Returns the values of the first of these columns that has a number in each row."""
    for title in titles:
        if all(is_number(row.cells.get(title, "")) for row in rows):
            return [_value(row.cells[title], title) for row in rows]
    return None


def _callers(rows: list[ReportRow]) -> list[int | None]:
    """Returns the index of each row's caller in a tree, or None for a root."""
    callers = []
    path: list[int] = []
    for index, row in enumerate(rows):
        while path and rows[path[-1]].indentation >= row.indentation:
            path.pop()
        callers.append(path[-1] if path else None)
        path.append(index)
    return callers


def _own_times(
    table: ReportTable, rows: list[ReportRow], callers: list[int | None]
) -> tuple[list[float], float]:
    """Returns each row's time without its callees, and the whole time as far as the table tells.

    The whole is more than the rows' sum if the report, or the paste, was cut short.
    """
    shares = _column(rows, (_SHARE_COLUMN,))
    totals = _column(rows, _TOTAL_COLUMNS)
    times = _column(rows, _TIME_COLUMNS)
    if times is None and shares:
        return shares, 100
    if times is None and totals:
        times = list(totals)
        for caller, total in zip(callers, totals, strict=True):
            if caller is not None:
                times[caller] = max(times[caller] - total, 0)
        return times, 0
    if times is None:
        others = tuple(title for title in table.titles if title not in NAME_COLUMNS)
        return _column(rows, others) or [], 0

    hottest = times.index(max(times))
    if any(cell.endswith("%") for title, cell in rows[0].cells.items() if title in _TIME_COLUMNS):
        return times, 100
    if shares and shares[hottest]:
        return times, times[hottest] * 100 / shares[hottest]
    if totals and totals[hottest] and rows[0].cells[table.name_column] == "Total":
        return times, times[hottest] * totals[0] / totals[hottest]
    return times, 0


def _frame(table: ReportTable, row: ReportRow, modules: Modules | None) -> Frame:
    name = row.cells[table.name_column]
    if name == "[Others]" or (name == "Total" and table.name_column in _TREE_COLUMNS):
        return _NOT_SHOWN
    module = row.cells.get("Module", "")
    function = f"[{name}]" if table.name_column == "Module" else name
    return Frame(function=function, module=module, owner=owner_of(module, modules))


def parse(text: str, modules: Modules | None = None) -> Profile | None:
    """Returns the profile in a report, or None if the text has no report."""
    found = _read_table(text)
    if not found:
        return None
    table, rows = found
    # A spreadsheet may have added a sum below the rows.
    if len(rows) > 1 and rows[-1].cells[table.name_column].lower() == "total":
        rows.pop()
    if table.name_column == _BOTTOM_UP_COLUMN:
        rows = [row for row in rows if row.indentation <= rows[0].indentation]
    callers: list[int | None] = [None] * len(rows)
    if table.name_column in _TREE_COLUMNS:
        callers = _callers(rows)
    times, whole_time = _own_times(table, rows, callers)
    if not sum(times):
        return None
    missing_time = whole_time - sum(times)
    if missing_time < _LEAST_MISSING_SHARE * whole_time:
        missing_time = 0
    samples_per_time = _TOTAL_SAMPLES / (sum(times) + max(missing_time, 0))

    builder = ProfileBuilder()
    frames = [_frame(table, row, modules) for row in rows]
    for index, time in enumerate(times):
        if samples := round(time * samples_per_time):
            stack = [frames[index]]
            caller = callers[index]
            while caller is not None and frames[caller] is not _NOT_SHOWN:
                stack.append(frames[caller])
                caller = callers[caller]
            builder.add(Stack(frames=tuple(map(builder.frame, reversed(stack))), samples=samples))
    if missing_time > 0:
        samples = round(missing_time * samples_per_time)
        builder.add(Stack(frames=(builder.frame(_NOT_SHOWN),), samples=samples))
    return builder.build()
