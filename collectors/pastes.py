"""Takes apart a text in which someone has pasted several commands and their output."""

import re

# A prompt with a timed command, or the title that perf stat and `time -v` give their output.
# strace's `% time  seconds` is none.
_PROMPT = re.compile(
    r"^\W*(?:\S*[$#%] +)(?:\S+=\S+ +)*(?:(?:/usr/bin/)?time|perf stat)\b(?! +seconds\b)(.*)"
)
_TITLE = re.compile(r"""(?:Performance counter stats for '|Command being timed: ")(.*)['"]""")
_TIMING = re.compile(r"^\W*real\s+\d|\delapsed |Elapsed \(wall clock\)|seconds time elapsed")


def split_runs(text: str) -> list[tuple[str | None, str]]:
    """A piece for each command that was timed, with that command where the text names it."""
    pieces: list[tuple[str | None, list[str]]] = [(None, [])]
    timed = False
    for line in text.splitlines(keepends=True):
        prompt, title = _PROMPT.match(line), _TITLE.search(line)
        is_timing = bool(_TIMING.search(line))
        if timed and (prompt or title or is_timing):
            pieces.append((None, []))
            timed = False
        command, lines = pieces[-1]
        lines.append(line)
        if named := title or prompt:
            command = named[1].strip()
        pieces[-1] = (command, lines)
        timed = timed or is_timing
    return [(command, "".join(lines)) for command, lines in pieces]
