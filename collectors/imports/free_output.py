"""Reads the size of the machine's RAM from the pasted output of `free`, or from /proc/meminfo."""

import re

from ...core.facts import Machine
from ..running import numbers

# The total is followed by "kB" in /proc/meminfo, by a suffix with `free -h`, or by the next column.
_TOTAL = re.compile(
    r"\bMem(?:Total)?:[ \t]+(\d{1,20}(?:[.,]\d)?)(?: (k)B|([KMGT])i?\b|(?=[ \t]+\d))"
)
# This matches the command itself, and captures the option that chooses the unit, as in `free -m`.
_FREE_COMMAND = re.compile(r"\bfree(?: +-[a-z]{0,4}([bkmg])[a-z]{0,4})?[ \t]*$", re.MULTILINE)


def read(text: str, machine: Machine) -> bool:
    """Sets `machine.ram_bytes`, and says whether the text gave both a total and its unit."""
    total = _TOTAL.search(text)
    if not total:
        return False
    unit = total[2] or total[3]
    if not unit:
        # A table of bare numbers has a known unit only if its command was pasted too.
        command = _FREE_COMMAND.search(text)
        if not command:
            return False
        unit = command[1] or "k"
    machine.ram_bytes = round(numbers.decimal(total[1]) * 1024 ** "bkmgt".index(unit.lower()))
    return True
