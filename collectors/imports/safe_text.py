"""Filters a log down to what a recording may store, since a program's output can hold secrets.

The text is a mixture of that output with the lines of Gramine, perf, time, strace and VTune. Only
what a pattern here matches is kept, and each pattern is made of fixed words, numbers, and words
from closed lists. The exceptions are the names of functions and binaries in a report's rows, and
the command in a title, which has a filter of its own.
"""

from __future__ import annotations

import csv
import errno
import functools
import io
import os
import re
from pathlib import Path

import tomli

from ...core.secrets import public_title
from ..host import strace, syscall_names, vtune_report
from ..running import numbers
from ..running.lines import LONGEST_LINE, NOTE, note
from . import emmt_peaks, epc_size, perf_report, time_output

# The first pattern matches a number of any locale, and the second one with a point at most.
_NUM = rf"(?:{numbers.DECIMAL}|{numbers.COUNT})"
_PLAIN_NUM = r"\d{1,20}(?:\.\d{1,20})?"

# These are the events that perf stat counts, and the metrics that it derives from them.
_EVENT = (
    r"(?:cpu(?:_core|_atom)?/)?(?:(?:task|cpu)-clock|(?:(?:page|minor|major)-)?faults|cs"
    r"|context-switches|(?:cpu-)?migrations|(?:(?:cpu|ref|bus)-)?cycles|(?:branch-)?instructions"
    r"|branches|(?:branch|cache)-misses|cache-references|stalled-cycles-(?:front|back)end"
    r"|(?:L1-[di]cache|LLC|[di]TLB)-(?:loads|stores|(?:load|store)-misses)"
    r"|(?:duration|user|system)_time)(?:[:/][ukhGHp]{0,6}){0,2}"
)
_METRIC = (
    r"(?:CPUs utilized|[KMG]?/sec|GHz|insns? per cycle|of all (?:branches|cache refs)"
    r"|(?:front|back)end cycles idle)"
)
_NO_COUNT = r"<not (?:supported|counted)>"
_TIMESTAMP = r"\d{1,9}[.,]\d{9}"
_SPREAD = rf"(?:\s+\(\s*(?:\+-\s*)?{_NUM}%\s*\)){{0,2}}"
# These match perf stat's plain, CSV and JSON rows, its totals, and the first line of its file.
_PERF_STAT = (
    rf"(?:{_TIMESTAMP}\s+)?(?:{_NUM}|{_NO_COUNT})\s+(?:(?:msec|ns)\s+)?{_EVENT}(?: \(msec\))?"
    rf"(?=\s*(?:[#(]|$))(?:\s+#\s+{_NUM}%?\s+{_METRIC})?{_SPREAD}",
    rf"(?:{_TIMESTAMP}[,;\t])?(?:{_NUM}|{_NO_COUNT})[,;\t](?:msec|ns)?[,;\t]{_EVENT}"
    rf"(?:[,;\t](?:{_PLAIN_NUM}%?|{_METRIC})?){{0,12}}(?=[,;\t\s]|$)",
    r'\{(?:"(?:interval|counter-value|unit|event|event-runtime|pcnt-running|variance|metric-value'
    rf'|metric-unit)" ?: ?(?:{_NUM}|"(?:{_NUM}|{_NO_COUNT}|msec|ns|{_EVENT}|{_METRIC})?")(?:, ?)?)'
    r"{3,9}\}?",
    rf"{_NUM}(?: \+- {_NUM})?\s+seconds (?:time elapsed|user|sys)\b{_SPREAD}",
    r"# started on (?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) (?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)"
    r" [ \d]\d \d\d:\d\d:\d\d \d{4}",
)

_CLOCK = time_output.CLOCK
_WITH_UNIT = time_output.WITH_UNIT
# These match the lines of the shells' `time`, of GNU time and of hyperfine.
_TIME = (
    rf"(?:real|user|sys)\s+{_CLOCK}",
    rf"{_CLOCK}user {_CLOCK}system {_CLOCK}elapsed(?: (?:{_NUM}|\?)%CPU)?"
    rf"(?: \({_NUM}avgtext\+{_NUM}avgdata {_NUM}maxresident\)k)?",
    rf"{_NUM}inputs\+{_NUM}outputs \({_NUM}major\+{_NUM}minor\)pagefaults {_NUM}swaps",
    rf"Elapsed \(wall clock\) time \(h:mm:ss or m:ss\): {_CLOCK}",
    r"(?:(?:User|System) time \(seconds\)|Percent of CPU this job got|Swaps|Signals delivered"
    r"|(?:Average (?:shared text|unshared data|stack|total)|(?:Maximum|Average) resident set) size"
    r" \(kbytes\)|(?:Major \(requiring I/O\)|Minor \(reclaiming a frame\)) page faults"
    r"|(?:Voluntary|Involuntary) context switches|File system (?:in|out)puts|Exit status"
    rf"|Socket messages (?:sent|received)|Page size \(bytes\)): {_NUM}%?",
    rf"(?:Executed in|usr time|sys time) +{_WITH_UNIT}",
    rf"Time \((?:mean \u00b1 \u03c3|abs \u2261)\): +{_WITH_UNIT}(?: \u00b1 +{_WITH_UNIT})?"
    rf"(?: +\[User: {_WITH_UNIT}, System: {_WITH_UNIT}\])?",
    r"Command (?:exited with non-zero status|terminated by signal) \d{1,3}\b",
)

# These are the lines of Gramine's tool `is-sgx-available`.
_SGX_FEATURES = (
    "SGX supported by CPU",
    "SGX1 (ECREATE, EENTER, ...)",
    "SGX2 (EAUG, EACCEPT, EMODPR, ...)",
    "Flexible Launch Control (IA32_SGXPUBKEYHASH{0..3} MSRs)",
    "SGX extensions for virtualizers (EINCVIRTCHILD, EDECVIRTCHILD, ESETCONTEXT)",
    "Extensions for concurrent memory management (ETRACKC, ELDBC, ELDUC, ERDINFO)",
    "EDECCSSA instruction",
    "CET enclave attributes support (See Table 37-5 in the SDM)",
    "Key separation and sharing (KSS) support (CONFIGID, CONFIGSVN, ISVEXTPRODID, ISVFAMILYID "
    "report fields)",
    "AEX-Notify",
    "SGX driver loaded",
    "AESMD installed",
    "AESMD running",
    "SGX PSW/libsgx installed",
    "#PF/#GP information in EXINFO in MISC region of SSA supported",
    "#CP information in EXINFO in MISC region of SSA supported",
)
_SGX_AVAILABLE = (
    rf"(?:{'|'.join(map(re.escape, _SGX_FEATURES))}):\s*(?:true|false)",
    r"(?:Max enclave size \((?:32|64)-bit\)|EPC size):\s*0x[0-9a-f]{1,16}\b",
    r"MemTotal: +\d{1,20} kB",
    r"Not an Intel CPU|`cpuid` instruction not available",
)

_DASHES = r"-{5}[- ]*$"
_SAFE_START_OF_LINE = re.compile("|".join((*_PERF_STAT, *_TIME, *_SGX_AVAILABLE, _DASHES)))
# The kernel's log has a time and a name in front of its messages.
_SAFE_ANYWHERE = re.compile("|".join((*epc_size.SAFE_TEXT, emmt_peaks.PEAK.pattern)))
_TITLE = re.compile(
    r"(Performance counter stats for ')(.*?)('(?: \(\d{1,9} runs\))?:)"
    r'|(Command being timed: ")(.*?)(")(?!\S)'
)
_SYMBOL = re.compile(r"[\w:.@$~<>*&,()\[\]+-]+")
# Gramine's prefix is `[P1:T1:binary] `. The program chooses the last part, so that is not kept.
_LOG_PREFIX = re.compile(r"(?:(\[P\d{1,10}:(?:T\d{1,10}:)?)[^\]]{0,255}\] )?(error: |warning: )?$")
_LONGEST_PREFIX = 300


def keep(text: str) -> str:
    """Returns the lines and parts of lines that are safe, and a note of how much was left out."""
    kept: list[str] = []
    left_out = 0
    shortened = 0
    tables = _TableFilter()
    for line in text.splitlines():
        body = line.lstrip("> \t").strip()
        if earlier_note := NOTE.fullmatch(body):
            left_out += int(earlier_note["lines"])
            shortened += int(earlier_note["parts"] or 0)
        elif not body:
            if kept and kept[-1]:  # Several blank lines become one.
                kept.append("")
        elif len(line) <= LONGEST_LINE and (part := tables.safe_row(line) or _safe_part(body)):
            indentation = line[: len(line) - len(line.lstrip(" \t"))]
            kept.append(indentation + part)
            if part != body:
                shortened += 1
        else:
            left_out += 1
    ending = note(left_out, shortened) if left_out or shortened else ""
    return "".join(f"{line}\n" for line in kept) + ending


def _safe_part(line: str) -> str | None:
    """Returns the part of a line that may be stored, or None if no pattern knows the line."""
    if title := _TITLE.match(line):
        opening, command, closing = (part for part in title.groups() if part is not None)
        return opening + public_title(command) + closing
    if message := _gramine_message(line):
        return message
    if match := _SAFE_START_OF_LINE.match(line) or _SAFE_ANYWHERE.search(line):
        return match[0]
    if "% cpu" in line and (match := time_output.ZSH.search(line)):
        return match[0]
    row = perf_report.ROW.match(line) or perf_report.TREE_ROW.match(line)
    if row and (symbol := _SYMBOL.match(line, row.start("symbol"))):
        return line[: symbol.end()] if line[: symbol.end()].isprintable() else None
    return None


def _gramine_message(line: str) -> str | None:
    """Returns a known message of Gramine's from anywhere in a line, with its prefix and error.

    The text in front of it is dropped. That may be a timestamp, or the program's unfinished line.
    """
    messages, reasons = _gramine_patterns()
    if not (message := messages.search(line)):
        return None
    prefix = _LOG_PREFIX.search(line, max(message.start() - _LONGEST_PREFIX, 0), message.start())
    assert prefix
    reason = reasons.match(line, message.end())
    process = f"{prefix[1]}] " if prefix[1] else ""
    return process + (prefix[2] or "") + message[0] + (reason[0] if reason else "")


@functools.cache
def _gramine_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Returns a pattern for the messages in gramine_messages.toml, and one for an error's name."""
    pattern_by_placeholder = {
        "[[": "(?:",
        "]]": ")?",
        "{n}": numbers.COUNT,
        "{hex}": r"0x[0-9a-f]{1,16}\b",
        "{call}": rf"(?:{'|'.join(sorted(syscall_names.names()))}|\d{{1,3}})\b",
        "{s}": r"\s*",
    }
    text = Path(__file__).with_name("gramine_messages.toml").read_text(encoding="utf-8")
    messages = []
    for template in tomli.loads(text)["messages"]:
        parts = re.split(r"(\[\[|\]\]|\{\w+\})", template)
        messages.append(
            "".join(pattern_by_placeholder.get(part, re.escape(part)) for part in parts)
        )
    errors = sorted(map(os.strerror, errno.errorcode), key=len, reverse=True)
    codes = "|".join(errno.errorcode.values())
    error = rf"(?i:{'|'.join(map(re.escape, errors))})(?: \((?:{codes})\))?"
    return re.compile("|".join(messages)), re.compile(rf": {error}| \({error}\)")


class _TableFilter:
    """Filters the tables of strace and VTune, whose rows are known only by the titles above."""

    def __init__(self) -> None:
        self._strace_titles: list[str] | None = None
        self._vtune_table: vtune_report.ReportTable | None = None

    def safe_row(self, indented_line: str) -> str | None:
        """Returns what may be stored of the next line, or None if that is not part of a table."""
        line = indented_line.lstrip("> \t").strip()
        if titles := strace.titles_of(line):
            self._strace_titles = titles
            has_only_titles = re.sub(r"\s", "", line) == "".join(titles).replace(" ", "")
            return line if has_only_titles else "  ".join(titles)
        if row := strace.row_of(line, self._strace_titles):
            name = row["syscall"]
            safe_name = name if name == "total" else syscall_names.public(name)
            return line if safe_name == name else " ".join((row | {"syscall": safe_name}).values())
        return self._safe_vtune_row(indented_line.lstrip(">"))

    def _safe_vtune_row(self, line: str) -> str | None:
        if table := vtune_report.ReportTable.beginning_at(line):
            self._vtune_table = table
            titles = [title if title in vtune_report.COLUMNS else "" for title in table.titles]
            return _csv_line(titles, table)
        table = self._vtune_table
        if not table or table.passes_over(line):
            return None
        row = table.row_of(line)
        if not row:
            self._vtune_table = None  # The table has ended.
            return None
        safe_cells = []
        for title in table.titles:
            cell = row.cells[title]
            is_name = title in vtune_report.NAME_COLUMNS and cell.isprintable()
            safe_cells.append(cell if is_name or vtune_report.is_number(cell) else "")
        return _csv_line(safe_cells, table)


def _csv_line(cells: list[str], table: vtune_report.ReportTable) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=table.delimiter or ",", lineterminator="").writerow(cells)
    return line.getvalue()
