"""Gramine's log: statistics, load times, and messages that bear on performance."""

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

_BLOCK = re.compile(rf"(Total )?SGX stats for (?:process|thread)\s+({numbers.DIGITS})")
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
_ON_DEMAND_BYTES = 1 << 40  # the size that EDMM brings with it
_MOST_THREADS = 10_000
_SLOTS = re.compile(r"in the manifest\. The current value is (\d{1,9})\b")
_VERBOSE = re.compile(r"(?:^|[\]) ])(debug|trace): |\] ---- ")
_ENCLAVE_PREFIX = re.compile(r"\[P\d+:(?:T\d+:|libos\])")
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
_FIELDS = Counters.__struct_fields__
_INTERLEAVED_BLOCKS, _LINES_AT_ONCE = 8, 200


def is_verbose(line: str) -> bool:
    return _VERBOSE.search(line) is not None


class LogReader:
    def __init__(self) -> None:
        self._log = Log()
        self._threads: list[Counters] = []
        self._ends = Ends()
        self._open_blocks: deque[Counters] = deque(maxlen=_INTERLEAVED_BLOCKS)
        self._size_bytes, self._areas = 0, set[str]()

    @property
    def log(self) -> Log:
        if self._log.counters or not self._threads:
            return self._log
        # An excerpt that ends before the total: the threads are taken to be one process's.
        return replace(self._log, counters=[replace(block, pid=0) for block in self._threads])

    @property
    def text(self) -> str:
        """Both ends of the log, less debug and trace lines. It may hold the program's data."""
        return self._ends.text

    def read_lines(self, lines: Iterable[str]) -> None:
        rest = iter(lines)
        while some := list(islice(rest, _LINES_AT_ONCE)):
            for line in some:
                if not is_verbose(line):
                    self._ends.add(line)
            self.read_text("".join(line.removesuffix("\n") + "\n" for line in some))

    def read_text(self, text: str) -> None:
        """Whole lines, which are counted and not kept. Each search is over all of them at once."""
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
        log.load_times_s += [numbers.count(one) / 1e6 for one in _LOAD_TIME.findall(text)]
        log.profile_files += _PROFILE.findall(text)
        if "no_thread_slot" in log.messages and (slots := _SLOTS.search(text)):
            log.thread_slots = int(slots[1])
        if log.is_building or "Adding pages" in text or " size: " in text:
            self._read_building(text)
        if "# of" in text or "SGX stats" in text:
            for line in text.splitlines():
                self._read_stats(line)

    def _read_trace(self, text: str) -> None:
        log, calls = self._log, _TRACED.findall(text)
        for name, number in Counter(map(itemgetter(1), calls)).items():
            if " " not in name:
                _add(log.app_syscalls, syscall_names.public(name.removeprefix("shim_")), number)
        latest = dict(zip(map(itemgetter(0), calls), calls, strict=True))
        for thread, name, rest in latest.values():
            thread, name = thread.strip(), name.removeprefix("shim_")
            log.waiting.pop(thread, None)
            is_pending = " " not in name and name != "exit" and _PENDING.search(rest[-80:])
            if is_pending and len(log.waiting) < _MOST_THREADS:
                log.waiting[thread] = syscall_names.public(name)
        for process in {t.partition("T")[0] for t, name, _ in latest.values() if "exit_g" in name}:
            log.waiting = {t: n for t, n in log.waiting.items() if t.partition("T")[0] != process}

    def _read_building(self, text: str) -> None:
        log = self._log
        if size := _SIZE.search(text):
            self._size_bytes = int(size[1], 16)
        for start, end, area in _AREA.findall(text):
            self._areas.add("free" if area == "free" else "other")
            if area == "free" and not self._size_bytes:  # the heap, which is most of an enclave
                self._size_bytes = power_of_two_above(max(int(end, 16) - int(start, 16), 1))
        since = text.rpartition("Adding pages to ")
        is_built = "Added all pages" in since[2] or "Enclave initializing" in since[2]
        is_first = "from_enclave" not in log.messages or not _ENCLAVE_PREFIX.search(since[2])
        log.is_building = bool(since[1] or log.is_building) and not is_built and is_first
        on_demand = self._size_bytes >= _ON_DEMAND_BYTES or (self._areas and is_built)
        is_whole = "free" in self._areas or not on_demand
        log.enclave_bytes = self._size_bytes if self._size_bytes and is_whole else None

    def _read_stats(self, line: str) -> None:
        if match := _BLOCK.search(line):
            # Up to 1.7 each thread has a block too, which the total repeats.
            self._open_block(int(match[2]), is_total=bool(match[1]))
        elif match := _COUNTER.search(line):
            name = match[1].lower().replace(" signal", "_signals")
            # Processes that share the log can interleave, so the earliest block that has not got
            # this far gets the line. An excerpt may begin below a block's title.
            rest = _FIELDS[_FIELDS.index(name) :]
            waiting = (b for b in self._open_blocks if all(getattr(b, f) is None for f in rest))
            block = next(waiting, None) or self._open_block(0, is_total=True)
            setattr(block, name, numbers.count(match[2]))

    def _open_block(self, pid: int, is_total: bool) -> Counters:
        block = Counters(pid=pid)
        self._open_blocks.append(block)
        (self._log.counters if is_total else self._threads).append(block)
        return block


def _add(counts: dict[str, int], key: str, number: int = 1) -> None:
    if number:
        counts[key] = counts.get(key, 0) + number


def read(lines: Iterable[str]) -> ParsedLog:
    reader = LogReader()
    reader.read_lines(lines)
    return ParsedLog(reader.log, reader.text, "starting" in reader.log.messages)


def parse(text: str) -> Log:
    return read(text.splitlines()).log
