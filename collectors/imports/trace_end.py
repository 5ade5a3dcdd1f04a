"""Finds out whether a trace of Gramine's ends because the program was refused memory.

A refused mapping alone shows nothing. glibc's malloc goes on without a new arena, or falls back to
brk, and other programs ask again for less.
"""

import re

# Only this much of a trace's end is looked at. It has about 300 lines, in which a program that
# reports an error has time to exit.
_KEPT_CHARACTERS = 32_000
_REFUSED = "-12"  # This is ENOMEM.
# A slow call is traced twice: its first line ends in "...", and its second says "return from".
_CALL = re.compile(
    r"\[(?P<thread>[^\[\]\n]{0,255})\] (?:trace: )?---- (?P<returning>return from )?(?:shim_)?"
    r"(?P<name>mmap|brk)\((?P<arguments>[^()\n]{0,400})\)(?: = (?P<result>-?\w{1,20}))?"
)
_FIRST_TWO_NUMBERS = re.compile(r"(\w{1,20})(?:, ?(0x[0-9a-f]{1,16}|[1-9]\d{0,19})\b)?")
_EXIT = re.compile(
    r"exit_group ?\((?:returning )?(-?\d{1,10})\)|exited with status (\d{1,3})|killed by signal"
)
# glibc reserves these sizes, without access, for a thread's arena.
_ARENA_BYTES = (64 << 20, 128 << 20)


class TraceEnd:
    """Is given a log piece by piece, and keeps the end of its trace."""

    def __init__(self) -> None:
        self._text = ""

    def add(self, text: str) -> None:
        if self._text or "---- " in text:
            self._text = (self._text + text)[-_KEPT_CHARACTERS:]

    @property
    def is_out_of_memory(self) -> bool:
        """Whether a refusal was never made good, and the program then failed or the trace ends."""
        if f"= {_REFUSED}" not in self._text:
            return False
        position = self._last_refusal()
        if position is None:
            return False
        exits = _EXIT.findall(self._text, position)
        return not exits or "0" not in exits[-1]

    def _last_refusal(self) -> int | None:
        """Returns the position of the last refused mapping, unless the program got its memory."""
        arguments_by_thread: dict[str, str] = {}
        position = None
        refused_bytes = 0
        for call in _CALL.finditer(self._text):
            if not call["returning"]:
                arguments_by_thread[call["thread"]] = call["arguments"]
            if not call["result"]:
                continue
            arguments = arguments_by_thread.pop(call["thread"], "")
            numbers = _FIRST_TWO_NUMBERS.match(arguments)
            size_bytes = int(numbers[2], 0) if numbers and numbers[2] else 0
            if call["name"] == "brk":
                # brk returns the address that it was given, if it succeeds.
                if call["result"] == arguments.strip():
                    position = None
            elif size_bytes in _ARENA_BYTES and "PROT_NONE" in arguments:
                continue
            elif call["result"] == _REFUSED:
                position = call.end()
                refused_bytes = size_bytes
            elif not call["result"].startswith("-") and 0 < refused_bytes <= 2 * size_bytes:
                position = None
        return position
