"""Chooses the chunks of a large imported text that are worth reading line by line.

A log can have millions of lines, of which few are commands or figures. A "mark" is a piece of text
that suggests such a line: a prompt, a tool's result, or a setting of a manifest. Only the chunks
at the two ends of the text, and those around a mark, need the slow and thorough reading.
"""

from collections.abc import Iterable, Iterator

import re2

from ...core.units import MIB
from . import endings, hyperfine_table, paste_lines, runtime_signs

# This many characters at the start of a text are read line by line, with or without marks.
_ALWAYS_READ_CHARACTERS = MIB

# Python's own `re` could not look for so many alternatives at the speed of the disk.
_MARKS = re2.compile(
    r"(?m)(?:^|[\s\]>~:])[$%] +[a-z./(]|@\S+[$#>] |\][$#%] |# +(?:time|perf|strace|\./|of )"
    r"|(?:time|strace|hyperfine) +(?:-\w|\./)|perf (?:stat|re)|gra(?:mi|phe)ne-|occlum run"
    r"|real\s+\d|\delapsed|Elapsed \(|time elapsed|% cpu|Benchmark #?\d+:|Time \(|Executed in"
    r"|being timed|page faults|counter stats|task-clock|page-faults|syscall\s*$|usecs?/call|us/call"
    r"|\d[.,]\d\d +\d+[.,]\d{6} |\d% .*\[[.k]\] |CPU Time|Gramine is starting|SGX stats|loading time"
    r"|EPC size|Mem(?:Total)?: +\d|PAL failed|\(\) failed in|load_enclave\(\)"
    r"|\b(?:sgx|loader|libos|fs|sys)\.[\w.]+ *=|^\s*\[+(?:sgx|loader|libos|fs|sys)[.\]]"
    r'|EPC (?:section|bank) |\[Peak \w|Function[ \t,;"]|<(?:EnclaveConf|Heap|TCS)|"(?:resource_lim|user_sp)'
    rf"|{runtime_signs.MARKS}|{endings.MARKS}|{hyperfine_table.MARK}".encode()
)


def classify_chunks(chunks: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Yields each chunk in normalised form, and whether it should be read line by line."""
    # A chunk is held back until the next has been searched, since a mark there counts too.
    current = None
    previous_is_marked = False
    current_is_marked = False
    characters_read = 0
    for following in map(paste_lines.normalised, chunks):
        following_is_marked = (
            characters_read < _ALWAYS_READ_CHARACTERS
            or _MARKS.search(following.encode()) is not None
        )
        if current is not None:
            yield current, previous_is_marked or current_is_marked or following_is_marked
        current = following
        previous_is_marked = current_is_marked
        current_is_marked = following_is_marked
        characters_read += len(following)
    if current is not None:
        yield current, True
