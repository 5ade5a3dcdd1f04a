"""Takes a paste apart as a terminal session: a part for each command, and a manifest's lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import re2

from ...core.errors import SgxprofError
from ...core.units import MIB, format_size
from ..host import strace, vtune
from ..running.lines import LONGEST_LINE
from ..runtimes.gramine import gramine_log
from . import endings, hyperfine_table, occlum_log, paste_lines, prompts
from .prompts import PastedCommand

MAX_LINES = 5_000_000  # a trace of 256 MiB has about half as many
MAX_RUNS = 1_000
MAX_KEPT = 16 * MIB  # characters, around the tools' lines
TOO_MUCH = "Leave out Gramine's debug and trace lines, or import only the end of the file."
_READ_WHOLE = MIB  # of the start of a file

# Only the pieces around one of these are read line by line; of the rest, log lines are counted.
# It takes RE2 to look for so many things at the speed of the disk.
_MARKS = re2.compile(
    r"(?m)(?:^|[\s\]>~:])[$%] +[a-z./(]|@\S+[$#>] |\][$#%] |# +(?:time|perf|strace|\./|of )"
    r"|(?:time|strace|hyperfine) +(?:-\w|\./)|perf (?:stat|re)|gra(?:mi|phe)ne-|occlum run"
    r"|real\s+\d|\delapsed|Elapsed \(|time elapsed|% cpu|Benchmark #?\d+:|Time \(|Executed in"
    r"|being timed|page faults|counter stats|task-clock|page-faults|syscall\s*$|usecs?/call|us/call"
    r"|\d[.,]\d\d +\d+[.,]\d{6} |\d% .*\[[.k]\] |CPU Time|Gramine is starting|SGX stats|loading time"
    r"|EPC size|Mem(?:Total)?: +\d|PAL failed|\(\) failed in|load_enclave\(\)"
    r"|\b(?:sgx|loader|libos|fs|sys)\.[\w.]+ *=|^\s*\[+(?:sgx|loader|libos|fs|sys)[.\]]"
    rf"|{endings.MARKS}|{hyperfine_table.MARK}".encode()
)
# A tool's last word on a run. It says that once, so the same again is of another run.
_RESULT = re.compile(
    r"^\W{0,40}(?:(?P<shell>real\s+\d)|(?P<fish>Executed in\s)|(?P<hyperfine>Time \((?:mean|abs)))"
    r"|(?P<gnu>\delapsed |Elapsed \(wall clock\))|(?P<perf>seconds time elapsed)|(?P<zsh>% cpu \d)"
)
_HEADING = re.compile(
    r"\s*(?:#{1,6} +(?!of )(\w.{0,60})|[*_]{2}(.{1,60})[*_]{2}:?|(\w.{0,60}):)\s*"
)
_SIDES = {
    "direct": r"gramine[- ]direct|(?<!out )gramine\W{1,4}(?:but )?(?:no|non|without)[- ]sgx",
    "native": r"\b(?:nativ|baseline|(?:without|outside|no|non)[- ](?:of )?(?:the )?(?:sgx|gramine|enclave))",
    "sgx": r"\b(?:sgx|gramine|enclave)\b",
}
_TOOLS_COMMENT = re.compile(r"\s*#\s*(?:of |Overhead|Children|Samples)")


class ManifestLineFilter(Protocol):
    """Knows the lines of a manifest."""

    has_setting: bool
    is_open: bool

    def takes(self, line: str) -> bool: ...


@dataclass
class Part:
    """What one command printed."""

    first: int
    command: PastedCommand | None = None
    last: int = 0
    label: str | None = None  # the side that a heading gives it
    lines: list[str] = field(default_factory=list)  # without debug and trace lines
    results: set[str] = field(default_factory=set)
    started: list[Part] = field(default_factory=list)  # services that printed meanwhile
    log: gramine_log.LogReader = field(default_factory=gramine_log.LogReader)
    occlum_calls: Counter[str] = field(default_factory=Counter)
    shortages: set[str] = field(default_factory=set)

    def count(self, text: str) -> None:
        self.log.read_text(text)
        self.occlum_calls += occlum_log.traced(text)

    @property
    def is_timed(self) -> bool:
        return bool(self.results - {"start", "strace"})

    @property
    def awaits_time(self) -> bool:
        return bool(self.command and self.command.tools - {"strace"} and not self.is_timed)


def side_named(words: str) -> str | None:
    """None also where a heading names both, as "native and SGX" does."""
    words = words.lower()
    for side, pattern in _SIDES.items():
        rest, found = re.subn(pattern, " ", words)
        if found:
            return None if side != "sgx" and re.search(r"\b(and|vs|versus)\b", rest) else side
    return None


class Paste:
    def __init__(self, name: str, pieces: Iterable[str], picker: ManifestLineFilter) -> None:
        self.parts: list[Part] = []
        self.manifest: list[str] = []
        self.lines = self.too_long = self._kept = self._timed = 0
        self._name, self._picker, self._in_table = name, picker, False
        self._open: dict[str, Part] = {}
        self._unread: list[tuple[Part, list[str]]] = []
        self._source, self._hyperfine = "", hyperfine_table.HyperfineTable()
        for text, is_wanted in _with_marks(pieces):
            if is_wanted or self._in_table or (self._picker.is_open and self._picker.has_setting):
                self._read_lines(text.splitlines())
            else:
                self._skim(text)
            if self.lines > MAX_LINES:
                raise SgxprofError(f"{name} has over {MAX_LINES:,} lines. {TOO_MUCH}")
        self.manifest *= self._picker.has_setting

    def _skim(self, text: str) -> None:
        part = self._open.get(self._source) or self._begin(None)
        part.count(text)
        part.shortages.update(endings.shortages(text))
        self.lines += text.count("\n")
        self.too_long += len(text) > LONGEST_LINE
        part.last = self.lines

    def _read_lines(self, lines: list[str]) -> None:
        for line in lines:
            self.lines += 1
            if len(line) > LONGEST_LINE:
                self.too_long += 1
                continue
            self._source, bare = paste_lines.without_prefix(line)
            for printed in self._hyperfine.as_printed(bare):
                self._read_line(printed)
        for part, own in self._unread:
            part.count("\n".join([*own, ""]))
        self._unread = []
        if self._kept > MAX_KEPT:
            raise SgxprofError(
                f"{self._name} has over {format_size(MAX_KEPT)} of text among its commands and "
                "figures. Import only the run in question."
            )

    def _read_line(self, line: str) -> None:
        is_verbose = gramine_log.is_verbose(line)
        if self._picker.takes(line):
            self.manifest.append(line)
            is_comment = line.lstrip().startswith("#")
            if not (is_comment and (_TOOLS_COMMENT.match(line) or prompts.typed(line))):
                return
        part = self._open.get(self._source) or self._begin(None)
        if not is_verbose:
            part = self._place(line, part) if line.strip() else part
            part.lines.append(line)
            self._kept += len(line) + 1
        if line.strip():
            part.last = self.lines
        if not self._unread or self._unread[-1][0] is not part:
            self._unread.append((part, []))
        self._unread[-1][1].append(line)

    def _place(self, line: str, part: Part) -> Part:
        """The part that the line belongs to, which may be a new one."""
        result = _result_in(line, part)
        if command := prompts.titled(line):
            part = self._titled(command, part, result)
        elif command := prompts.typed(line):
            # A program that is being timed may have a prompt of its own.
            is_inner = not command.tools and command.application == command.words
            if not (part.awaits_time and is_inner):
                self._in_table = False
                return self._begin(command)
        elif result in part.results and not (result == "start" and part.awaits_time):
            part = self._begin(part.command if part.command and part.command.is_repeated else None)
        elif result == "start" and part.is_timed:
            part = self._begin(None)
        elif (heading := _HEADING.fullmatch(line)) and not part.awaits_time:
            words = next(filter(None, heading.groups()))
            if (side := side_named(words)) and not words.startswith("Gramine detected"):
                part = self._begin(None) if part.results - {"start"} else part
                part.label = side
        self._in_table |= bool(vtune.delimiter_of(line))
        if result:
            part.results.add(result)
            self._timed += result != "start"
        if self._timed > MAX_RUNS:
            raise SgxprofError(f"{self._name} has over {MAX_RUNS:,} timed runs. Import fewer.")
        return part

    def _titled(self, command: PastedCommand, part: Part, result: str | None) -> Part:
        typed = part.command
        is_same = bool(typed and typed.words == command.words)
        if typed and typed.is_piped and result == "zsh" and not is_same:
            return Part(self.lines)  # zsh times each member of a pipeline
        if part.is_timed:
            return self._begin(command)
        part.command = typed._replace(text=command.text) if typed else command
        return part

    def _begin(self, command: PastedCommand | None) -> Part:
        part, outer = Part(self.lines or 1, command, self.lines), self._open.get("")
        if self._source and outer:
            outer.started.append(part)
        self._open[self._source] = part
        self.parts.append(part)
        if len(self.parts) > 10 * MAX_RUNS:
            raise SgxprofError(f"{self._name} has over {10 * MAX_RUNS:,} commands. Import fewer.")
        return part


def _result_in(line: str, part: Part) -> str | None:
    if found := _RESULT.search(line):
        return found.lastgroup
    # Occlum prints a table for each thread, and strace one for each mode of the processor.
    if "us/call" not in line and strace.titles_of(line):
        return None if part.lines and "usage summary for" in part.lines[-1] else "strace"
    return "start" if "Gramine is starting" in line else None


def _with_marks(pieces: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each piece, normalised, and whether it is at an end of the text or beside a mark."""
    held, read, before, here = None, 0, False, False
    for piece in map(paste_lines.normalised, pieces):
        after = read < _READ_WHOLE or _MARKS.search(piece.encode()) is not None
        if held is not None:
            yield held, before or here or after
        held, before, here, read = piece, here, after, read + len(piece)
    if held is not None:
        yield held, True
