"""Counts a program's system calls in a log of Occlum, a library OS for SGX.

Occlum can report them in two ways: at the trace level it logs each call, and with its timing of
system calls switched on, each thread prints a table of its calls.
"""

import re
from collections import Counter

from ...core.facts import Run
from ..host import syscall_names

_TRACED = re.compile(r"\[TRACE\]\[T\d{1,10}\]\[#\d{1,20}\].{0,80}?Syscall \{ num = (\w{1,40})")
_TITLES = re.compile(r"\bsyscall\s+% time\s+seconds\s+us/call\s+calls\s+errors\b")
# Occlum is written in Rust, which prints numbers alike in every locale.
_ROW = re.compile(
    r"\b([A-Z]\w{1,40})\s+(?:[\d.]{1,20}|NaN)\s+[\d.]{1,20}\s+\d{1,20}\s+(\d{1,20})\s+\d{1,20}\s+\["
)
# Occlum counts these as system calls, although Linux has none of these names.
_PSEUDO_CALLS = ("handle_exception", "handle_interrupt")


def _linux_name(occlum_name: str) -> str:
    """Turns `ClockGettime`, or an old version's `SysClockGettime`, into `clock_gettime`."""
    without_prefix = re.sub(r"^Sys(?=[A-Z])", "", occlum_name)
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", without_prefix).lower()
    return name if name in _PSEUDO_CALLS else syscall_names.public(name)


def count_traced_calls(text: str) -> Counter[str]:
    """Counts the calls in the trace lines of a text, by Occlum's names for them."""
    if "[TRACE]" not in text:
        return Counter()
    return Counter(_TRACED.findall(text))


def with_linux_names(occlum_calls: Counter[str]) -> dict[str, int]:
    """Returns counts of calls under Linux's names for them, in place of Occlum's."""
    calls = Counter[str]()
    for occlum_name, count in occlum_calls.items():
        calls[_linux_name(occlum_name)] += count
    return dict(calls)


def read(text: str, run: Run) -> bool:
    """Sets `run.app_syscalls` to the sum of the tables in a text, and says whether it had any."""
    if not _TITLES.search(text):
        return False
    occlum_calls = Counter[str]()
    for occlum_name, count in _ROW.findall(text):
        occlum_calls[occlum_name] += int(count)
    if occlum_calls:
        run.app_syscalls = with_linux_names(occlum_calls)
    return bool(occlum_calls)
