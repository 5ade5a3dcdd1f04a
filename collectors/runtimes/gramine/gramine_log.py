"""Reads Gramine's log for statistics, load times, and messages that bear on performance.

The log may be gigabytes long, be an excerpt, or have the lines of several processes mixed. It may
also hold the program's data, so the resulting `Log` has only counts and names that are public.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter

from msgspec.structs import replace

from ....core.facts import Counters, Log
from ....core.units import power_of_two_above
from ...host import syscall_names
from ...running import numbers
from ...running.lines import Ends, ParsedLog

_STATS_TITLE = re.compile(rf"(Total )?SGX stats for (?:process|thread)\s+({numbers.DIGITS})")
_COUNTER = re.compile(
    rf"# of\s+(EENTER|EEXIT|AEX|sync signal|async signal)s:\s*({numbers.COUNT})", re.IGNORECASE
)
_LOAD_TIME = re.compile(rf"SGX enclave loading time =\s*({numbers.COUNT})\s+microseconds")
_PROFILE = re.compile(r"Profile data written to (sgx-perf(?:-\d{1,20}){0,2}\.data)")
_UNSUPPORTED = re.compile(r"Unsupported system call (\w+)")
# A slow call is traced twice: its first line ends in "...", and its second says "return from".
_TRACED = re.compile(
    r"\[(P\d{1,10}:T\d{1,10}|[ \d]{0,10})[^\[\]\n]{0,255}\] (?:trace: )?---- "
    r"((?:return from )?\w{1,64})\((.*)"
)
_PENDING = re.compile(r"\) \.\.\.(?: \w{1,64})?\s*$")
_LEVELS = {level: re.compile(rf"{level}: (?<![^\]) \n]{level}: )") for level in ("debug", "trace")}
_SIZE = re.compile(r"debug: +size: +(0x[0-9a-f]{1,16})\b")
_AREA = re.compile(r"Adding pages to enclave: (0x[0-9a-f]{1,16})-(0x[0-9a-f]{1,16}) \S+ \((\w+)")
# This is the default size with EDMM, which adds pages on demand. It says nothing about memory use.
_ON_DEMAND_BYTES = 1 << 40
_MOST_THREADS = 10_000
_SLOTS = re.compile(r"in the manifest\. The current value is (\d{1,9})\b")
_VERBOSE = re.compile(r"(?:^|[\]) ])(debug|trace): |\] ---- ")
_ENCLAVE_PREFIX = re.compile(r"\[P\d+:(?:T\d+:|libos\])")
# The log counts how often each of these texts occurs, under its key.
_MESSAGES = {
    "starting": "Gramine is starting",
    "debug_enclave": "sgx.debug = true",
    "raw_syscall": "Emulating a raw syscall instruction",
    "raw_syscall_direct": "Emulating a raw system/supervisor call",
    "raw_syscall_traced": "Emulating raw syscall instruction with number",
    "rdtsc_emulated": "RDTSC/RDTSCP instructions are emulated",
    "no_tsc": "Could not set up Invariant TSC",
    "no_thread_slot": "There are no available TCS pages left",
    "out_of_memory": "Out-of-memory in library OS",
    "wrong_key": "pf_open failed",
    "profile_overflow": "Unknown UNIX error (errno = -",
    "disk_full": "(ENOSPC)",
    "arena_refused": ", 0x8000000, PROT_NONE",
    "no_descriptor": ") = -24\n",
    "adding_pages": "Adding pages to ",
    "warning": "warning: ",
}
_COUNTER_FIELDS = Counters.__struct_fields__
_MOST_INTERLEAVED_BLOCKS = 8
_LINES_AT_ONCE = 200
_END_OF_TRACE_LINE_CHARACTERS = 80


def is_verbose(line: str) -> bool:
    """Says whether a line is of the level `debug` or `trace`."""
    return _VERBOSE.search(line) is not None


class LogReader:
    """Reads a log piece by piece. A "block" is the statistics of one process or thread."""

    def __init__(self) -> None:
        self._log = Log()
        self._thread_blocks: list[Counters] = []
        self._ends = Ends()
        self._open_blocks: deque[Counters] = deque(maxlen=_MOST_INTERLEAVED_BLOCKS)
        self._size_bytes = 0
        self._has_added_pages = False
        self._has_added_heap = False

    @property
    def log(self) -> Log:
        if self._log.counters or not self._thread_blocks:
            return self._log
        # This excerpt ends before the total, so its threads are taken to be one process's.
        return replace(self._log, counters=[replace(block, pid=0) for block in self._thread_blocks])

    @property
    def text(self) -> str:
        """The first and last lines that are not verbose. They may hold the program's data."""
        return self._ends.text

    def read_lines(self, lines: Iterable[str]) -> None:
        """Counts these lines, and keeps those that may be among the log's first or last."""
        remaining = iter(lines)
        while batch := list(islice(remaining, _LINES_AT_ONCE)):
            for line in batch:
                if not is_verbose(line):
                    self._ends.add(line)
            self.read_text("".join(line.removesuffix("\n") + "\n" for line in batch))

    def read_text(self, text: str) -> None:
        """Counts whole lines without keeping them. For speed, each search covers them all."""
        log = self._log
        for level, pattern in _LEVELS.items():
            _add(log.messages, level, len(pattern.findall(text)))
        _add(log.messages, "trace", text.count("] ---- "))
        for kind, words in _MESSAGES.items():
            _add(log.messages, kind, text.count(words))
        _add(log.messages, "from_enclave", len(_ENCLAVE_PREFIX.findall(text)))
        if "---- " in text:
            self._read_trace(text)
        for name, number in Counter(_UNSUPPORTED.findall(text)).items():
            _add(log.unsupported_syscalls, syscall_names.public(name), number)
        log.load_times_s += [numbers.count(micros) / 1e6 for micros in _LOAD_TIME.findall(text)]
        log.profile_files += _PROFILE.findall(text)
        if "no_thread_slot" in log.messages and (slots := _SLOTS.search(text)):
            log.thread_slots = int(slots[1])
        if log.is_building or "Adding pages" in text or " size: " in text:
            self._read_building(text)
        if "# of" in text or "SGX stats" in text:
            for line in text.splitlines():
                self._read_stats(line)

    def _read_trace(self, text: str) -> None:
        """Counts the program's system calls, and notes the call that each thread is waiting in."""
        log = self._log
        calls = _TRACED.findall(text)
        for name, count in Counter(map(itemgetter(1), calls)).items():
            if not name.startswith("return from "):
                _add(log.app_syscalls, syscall_names.public(name.removeprefix("shim_")), count)

        # A thread is named like "P1:T2". Only its last line in the text matters.
        last_calls = dict(zip(map(itemgetter(0), calls), calls, strict=True))
        ended_processes = set()
        for padded_thread, traced_name, rest in last_calls.values():
            thread = padded_thread.strip()
            name = traced_name.removeprefix("shim_")
            log.waiting.pop(thread, None)
            if "exit_g" in name:
                ended_processes.add(padded_thread.partition("T")[0])
            if name == "exit" or name.startswith("return from "):
                continue
            is_pending = _PENDING.search(rest[-_END_OF_TRACE_LINE_CHARACTERS:])
            if is_pending and len(log.waiting) < _MOST_THREADS:
                log.waiting[thread] = syscall_names.public(name)
        if ended_processes:
            log.waiting = {
                thread: name
                for thread, name in log.waiting.items()
                if thread.partition("T")[0] not in ended_processes
            }

    def _read_building(self, text: str) -> None:
        """Notes the enclave's size, and whether the log ends while its pages are being added."""
        log = self._log
        if size := _SIZE.search(text):
            self._size_bytes = int(size[1], 16)
        for start, end, area in _AREA.findall(text):
            self._has_added_pages = True
            if area == "free":  # This is the heap, which is most of an enclave.
                self._has_added_heap = True
                if not self._size_bytes:
                    self._size_bytes = power_of_two_above(max(int(end, 16) - int(start, 16), 1))

        _, adding, afterwards = text.rpartition("Adding pages to ")
        is_built = "Added all pages" in afterwards or "Enclave initializing" in afterwards
        has_run_since = "from_enclave" in log.messages and _ENCLAVE_PREFIX.search(afterwards)
        log.is_building = bool(adding or log.is_building) and not is_built and not has_run_since

        # An enclave that is built without its heap uses EDMM, so its size is only an upper limit.
        may_use_edmm = self._size_bytes >= _ON_DEMAND_BYTES or (self._has_added_pages and is_built)
        if self._size_bytes and (self._has_added_heap or not may_use_edmm):
            log.enclave_bytes = self._size_bytes
        else:
            log.enclave_bytes = None

    def _read_stats(self, line: str) -> None:
        if match := _STATS_TITLE.search(line):
            # Up to 1.7 each thread has a block too, which the total repeats.
            self._open_block(int(match[2]), is_total=bool(match[1]))
        elif match := _COUNTER.search(line):
            name = match[1].lower().replace(" signal", "_signals")
            # Processes that share the log can interleave, so the earliest block that has not got
            # this far gets the line. An excerpt may begin below a block's title.
            later_fields = _COUNTER_FIELDS[_COUNTER_FIELDS.index(name) :]
            for block in self._open_blocks:
                if all(getattr(block, field) is None for field in later_fields):
                    break
            else:
                block = self._open_block(0, is_total=True)
            setattr(block, name, numbers.count(match[2]))

    def _open_block(self, pid: int, is_total: bool) -> Counters:
        block = Counters(pid=pid)
        self._open_blocks.append(block)
        if is_total:
            self._log.counters.append(block)
        else:
            self._thread_blocks.append(block)
        return block


def _add(counts: dict[str, int], key: str, number: int = 1) -> None:
    if number:
        counts[key] = counts.get(key, 0) + number


def read(lines: Iterable[str]) -> ParsedLog:
    """Reads a whole log. The result also has its first and last lines, and if Gramine started."""
    reader = LogReader()
    reader.read_lines(lines)
    return ParsedLog(reader.log, reader.text, "starting" in reader.log.messages)


def parse(text: str) -> Log:
    """Returns the counts of a whole log."""
    return read(text.splitlines()).log
