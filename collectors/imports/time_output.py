"""Reads a run's times from the pasted output of `time` or of hyperfine.

bash, zsh, fish and GNU time each have a format of their own, and all of those are understood.
"""

import re

from ...core.facts import Run
from ..running import numbers

# This matches a duration such as `1m2.5s`, `1:02.50` or `62.5`, but no part of a longer number.
CLOCK = (
    rf"(?<![\d.,])(?<!\d[hm:])(?:{numbers.DIGITS}[hm:] ?){{0,2}}{numbers.DIGITS}"
    rf"(?:[.,]{numbers.DIGITS})?(?![hm:]|[.,]\d)s?"
)
_START = r"^[^\w\n]*"  # A line may begin with spaces or with the marks of a quotation.
_SPACE = r"[^\S\n]+"
# Each figure has patterns for bash, for `time -v`, for GNU time's default format and for zsh.
# A pattern is tried only if the text has the keyword beside it, which is quicker to look for.
_PATTERNS_BY_FIGURE = {
    "wall": (
        ("real", rf"{_START}real{_SPACE}({CLOCK})"),
        ("Elapsed", rf"Elapsed \(wall clock\).{{0,80}}\): ({CLOCK})"),
        ("elapsed", rf"({CLOCK})elapsed"),
        ("% cpu", rf"% cpu ({CLOCK}) total"),
    ),
    "user": (
        ("user", rf"{_START}user{_SPACE}({CLOCK})"),
        ("User", rf"User time \(seconds\): ({CLOCK})"),
        ("user ", rf"({CLOCK})user "),
        ("% cpu", rf"({CLOCK}) user .{{0,80}}% cpu"),
    ),
    "system": (
        ("sys", rf"{_START}sys{_SPACE}({CLOCK})"),
        ("System", rf"System time \(seconds\): ({CLOCK})"),
        ("system ", rf"({CLOCK})system "),
        ("% cpu", rf"({CLOCK}) system .{{0,80}}% cpu"),
    ),
}
# zsh prints the command, and then this, on one line.
ZSH = re.compile(rf"{CLOCK} user {CLOCK} system {numbers.DIGITS}% cpu {CLOCK} total")
# fish and hyperfine choose a unit for each figure.
_SECONDS_BY_UNIT = {
    "micros": 1e-6,
    "millis": 1e-3,
    "secs": 1,
    "mins": 60,
    "\u03bcs": 1e-6,
    "ms": 1e-3,
    "s": 1,
}
WITH_UNIT = rf"{numbers.DIGITS}[.,]{numbers.DIGITS} +(?:{'|'.join(_SECONDS_BY_UNIT)})\b"
_PATTERN_WITH_UNIT_BY_FIGURE = {
    "wall": re.compile(rf"(?:Executed in|Time \((?:mean|abs) .{{1,3}}\):) +({WITH_UNIT})"),
    "user": re.compile(rf"(?:usr time|\[User:) +({WITH_UNIT})"),
    "system": re.compile(rf"(?:sys time|, System:) +({WITH_UNIT})"),
}
_FAULTS = re.compile(
    rf"Minor \(reclaiming a frame\) page faults: ({numbers.COUNT})|\+({numbers.DIGITS})minor\)"
)


def _seconds(clock: str) -> float:
    total = 0.0
    for part in re.split(r"[hm:] ?", clock.rstrip("s")):
        total = total * 60 + numbers.decimal(part)
    return total


def _find_seconds(text: str, figure: str) -> float | None:
    """Returns the "wall", the "user" or the "system" time in a text, if it is there."""
    for keyword, pattern in _PATTERNS_BY_FIGURE[figure]:
        if keyword in text and (match := re.search(pattern, text, re.MULTILINE)):
            return _seconds(match[1])
    if match := _PATTERN_WITH_UNIT_BY_FIGURE[figure].search(text):
        number, unit = match[1].split()
        return numbers.decimal(number) * _SECONDS_BY_UNIT[unit]
    return None


def read(text: str, run: Run) -> bool:
    """Fills in the times and page faults that `run` lacks, and says whether the text had any.

    GNU time's resident size is never read, because it leaves out the enclave's memory.
    """
    wall_s = _find_seconds(text, "wall")
    user_s = _find_seconds(text, "user")
    system_s = _find_seconds(text, "system")
    faults = _FAULTS.search(text)
    if not run.wall_s:
        run.wall_s = wall_s
    if not run.cpu_s and user_s is not None and system_s is not None:
        run.cpu_s = user_s + system_s
    if not run.faults and faults:
        run.faults = numbers.count(faults[1] or faults[2])
    return any(figure is not None for figure in (wall_s, user_s, system_s, faults))
