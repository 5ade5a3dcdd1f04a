"""Reads command lines as the user gives them.

A *wrapper* is a program such as `taskset` or `env`, which runs the rest of its command line.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

from ...core.errors import SgxprofError, UsageError

# Programs that run the rest of their command line.
_WRAPPER = re.compile(
    "bwrap|cgexec|chrt|env|flock|gdb|ionice|ltrace|nice|nohup|numactl|perf|prlimit|setarch|setpriv"
    "|setsid|stdbuf|strace|sudo|systemd-run|taskset|time|timeout|unshare"
)
_WRAPPERS_THAT_WRITE = ("gdb", "ltrace", "perf", "strace", "systemd-run")
_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*\w+=")


def only_wraps(words: list[str]) -> bool:
    """Says whether every program among these words is a known wrapper."""
    programs = (word for index, word in enumerate(words) if not index or shutil.which(word))
    return all(_WRAPPER.fullmatch(Path(word).name) for word in programs)


def wrappers_leave_nothing(words: list[str]) -> bool:
    """Says whether the programs in front of a command are known to write no file of their own."""
    names = {Path(word).name for word in words}
    if "time" in names and any(re.match("-[a-z]*o|--o", word) for word in words):
        return False
    return only_wraps(words) and names.isdisjoint(_WRAPPERS_THAT_WRITE)


def require_program(name: str) -> None:
    if not shutil.which(name):
        hint = (
            f"Write ./{name}" if os.access(name, os.X_OK) and "/" not in name else "Check its name"
        )
        if " " in name:
            hint = "If it is a line for the shell, put sh -c in front"
        raise SgxprofError(f"{name} is not a program that can be run. {hint}, and try again.")


def split_command(text: str, option: str) -> list[str]:
    """Splits a command that was given as the value of `option`. A shell is added only where it is needed."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"Cannot read {option}: {error}. Check its quotes.") from None
    if not words:
        raise UsageError(f"{option} is empty. Give it a command, in quotes.")
    if _NEEDS_SHELL.search(text):
        return ["sh", "-c", text]
    require_program(words[0])
    return words
