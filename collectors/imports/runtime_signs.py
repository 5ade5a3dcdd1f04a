"""Tells from a pasted text which enclave runtime it is about.

There are three kinds of sign, from the surest to the weakest: a command, a runtime's own output, and
its name in the prose. Each runtime but Gramine has its signs in a `RuntimeMessages`.
"""

import re2

from ...core.costs import SDK
from ..runtimes.launchers import MESSAGES, mentioned_in

GRAMINE = "gramine-sgx"
# A recording has this name for a runtime that sgxprof does not know.
UNKNOWN = "sgx"

_COMMAND_BY_RUNTIME = {each.name: re2.compile(each.command) for each in MESSAGES if each.command}
_OUTPUT_BY_RUNTIME = {each.name: re2.compile(each.output) for each in MESSAGES}
_NAME_BY_RUNTIME = {
    GRAMINE: re2.compile(r"(?i)\bgra(?:mi|phe)ne\b"),
    UNKNOWN: re2.compile(r"(?i)\b(?:scone|mystikos|enarx|asylo|sgx-lkl|ftxsgx)\b"),
    **{each.name: re2.compile(each.prose) for each in MESSAGES if each.prose},
}
_SDK_NAME = re2.compile(r"(?i)\bsgx[ _-]?sdk\b|\bEnclave\.config\.xml\b")
_FRAMEWORKS = {each.name for each in MESSAGES if each.is_framework}

# For a runtime that is built on another, this has the other's name.
BUILT_ON = {each.name: each.built_on.name for each in MESSAGES if each.built_on}
# In a large file, only the text near a match of this pattern is searched for a runtime's output.
MARKS = "|".join(each.marks for each in MESSAGES)


def recorded_name(runtime: str) -> str:
    """Returns the name that a recording has for a runtime, or for the one below a framework."""
    return BUILT_ON[runtime] if runtime in _FRAMEWORKS else runtime


def in_command(command: str) -> str | None:
    """Returns the runtime that a command starts, if it shows one."""
    for name, search in _COMMAND_BY_RUNTIME.items():
        if search.search(command):
            return name
    return mentioned_in(command)


def in_output(text: str) -> str | None:
    """Returns the runtime, other than Gramine, whose own messages are in a text."""
    return next((name for name, search in _OUTPUT_BY_RUNTIME.items() if search.search(text)), None)


def in_prose(text: str) -> str | None:
    """Returns the runtime that a text names. Of several, only one that it gives a command of."""
    named = {name for name, search in _NAME_BY_RUNTIME.items() if search.search(text)}
    named -= {below for above, below in BUILT_ON.items() if above in named}
    if len(named) == 1:
        return named.pop()
    # The users of every runtime mention Intel's SDK, so it counts only by itself.
    if not named and _SDK_NAME.search(text):
        return SDK
    return mentioned_in(text)
