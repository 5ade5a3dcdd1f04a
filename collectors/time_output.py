"""The output of `time`: the shell's keyword, `time -p`, and GNU time with and without -v."""

import re

from ..core.facts import Run
from . import numbers

_CLOCK = r"(?:\d+[hm:] ?){0,2}\d+(?:[.,]\d+)?s?"
_FIELDS = {
    "wall": (
        rf"^\W*real\s+({_CLOCK})",
        rf"Elapsed \(wall clock\).*\): ({_CLOCK})",
        rf"({_CLOCK})elapsed",
        rf"% cpu ({_CLOCK}) total",
    ),
    "user": (
        rf"^\W*user\s+({_CLOCK})",
        rf"User time \(seconds\): ({_CLOCK})",
        rf"({_CLOCK})user ",
        rf"({_CLOCK}) user .*% cpu",
    ),
    "system": (
        rf"^\W*sys\s+({_CLOCK})",
        rf"System time \(seconds\): ({_CLOCK})",
        rf"({_CLOCK})system ",
        rf"({_CLOCK}) system .*% cpu",
    ),
}
_FAULTS = re.compile(rf"Minor \(reclaiming a frame\) page faults: ({numbers.COUNT})|\+(\d+)minor\)")


def _seconds(clock: str) -> float:
    total = 0.0
    for part in re.split(r"[hm:] ?", clock.rstrip("s")):
        total = total * 60 + numbers.decimal(part)
    return total


def read(text: str, run: Run) -> bool:
    """The resident size is never read: it leaves out the enclave."""
    found = {}
    for name, patterns in _FIELDS.items():
        matches = (re.search(pattern, text, re.MULTILINE) for pattern in patterns)
        if match := next(filter(None, matches), None):
            found[name] = _seconds(match[1])
    run.wall_s = run.wall_s or found.get("wall")
    if "user" in found and "system" in found:  # one without the other says nothing
        run.cpu_s = run.cpu_s or found["user"] + found["system"]
    if faults := _FAULTS.search(text):
        run.faults = run.faults or numbers.count(faults[1] or faults[2])
    return bool(found or faults)
