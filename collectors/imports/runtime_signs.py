"""Tells from a pasted text which enclave runtime it is about.

There are three kinds of sign, from the surest to the weakest: a command, a runtime's own output, and
its name in the prose. EGo is a framework on top of Open Enclave, with a settings file of its own.
"""

import re

import re2

from ...core.costs import SDK
from ..runtimes.launchers import mentioned_in

GRAMINE = "gramine-sgx"
OPEN_ENCLAVE = "open-enclave"
EGO = "ego"
# A recording has this name for a runtime that sgxprof does not know.
UNKNOWN = "sgx"

_EGO_COMMAND = re.compile(r"(?<![\w.-])ego (?:run|marblerun)\b")
# A runtime comes before the one that it is built on, whose messages it prints too.
_OUTPUT_BY_RUNTIME = {
    EGO: r"\[ego\] |\bEGo v\d|\bEGo version=",
    OPEN_ENCLAVE: r"\[erthost\] |oe_result_t=|\bOE_OUT_OF_(?:MEMORY|THREADS)\b"
    r"|\[\([HE]\)[A-Z]{4,7}\] tid\(0x",
    "occlum": r"occlum-pal: |failed to boot up LibOS|Error = E[A-Z]{2,12} \(#\d|ENOMEM \(#12, "
    r"|SGX protected file I/O error|occlum_libos|\[(?:ERROR| WARN| INFO|DEBUG|TRACE)\]\[T\d+\]\[#",
    SDK: r"\bSGX_ERROR_(?:OUT_OF|STACK)_|Intel SGX SDK Developer Reference|Error: Out of EPC memory"
    r"|Enter a character before exit",
}
_OUTPUT_SEARCHES = {name: re2.compile(pattern) for name, pattern in _OUTPUT_BY_RUNTIME.items()}
_NAME_BY_RUNTIME = {
    GRAMINE: re2.compile(r"(?i)\bgra(?:mi|phe)ne\b"),
    "occlum": re2.compile(r"(?i)\bocclum\b"),
    EGO: re2.compile(r"\bEGo\b|\bego(?:-go| sign| run)\b|\"heapSize\" *:"),
    OPEN_ENCLAVE: re2.compile(r"(?i)\bopen ?enclave\b"),
    UNKNOWN: re2.compile(r"(?i)\b(?:scone|mystikos|enarx|asylo|sgx-lkl|ftxsgx)\b"),
}
_SDK_NAME = re2.compile(r"(?i)\bsgx[ _-]?sdk\b|\bEnclave\.config\.xml\b")

# In a large file, only the text near a match of this pattern is searched for a runtime's output.
MARKS = r"occlum-pal: |\[ego\] |\[erthost\] |_OUT_OF_|ego run"


def recorded_name(runtime: str) -> str:
    """Returns the name that a recording has for a runtime, or for the one below a framework."""
    return OPEN_ENCLAVE if runtime == EGO else runtime


def in_command(command: str) -> str | None:
    """Returns the runtime that a command starts, if it shows one."""
    return EGO if _EGO_COMMAND.search(command) else mentioned_in(command)


def in_output(text: str) -> str | None:
    """Returns the runtime, other than Gramine, whose own messages are in a text."""
    return next((name for name, search in _OUTPUT_SEARCHES.items() if search.search(text)), None)


def in_prose(text: str) -> str | None:
    """Returns the runtime that a text names. Of several, only one that it gives a command of."""
    named = {name for name, search in _NAME_BY_RUNTIME.items() if search.search(text)}
    if EGO in named:
        named.discard(OPEN_ENCLAVE)
    if len(named) == 1:
        return named.pop()
    # The users of every runtime mention Intel's SDK, so it counts only by itself.
    if not named and _SDK_NAME.search(text):
        return SDK
    return mentioned_in(text)
