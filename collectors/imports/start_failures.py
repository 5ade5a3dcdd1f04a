"""Recognises in a paste that a dynamic loader or a runtime could not start a program, and says why.

Each runtime's failures are in the messages.py of its folder. Gramine's own are in
runtimes/gramine/refusals.py, and a start that failed for lack of memory is in running/shortages.py.
"""

import re

import re2

from ...core.facts import Run
from ..runtimes.launchers import MESSAGES

# The host of any runtime may say this in its own words.
_NOT_CREATED = (
    r"""(?i:^[^"\n]*(?:failed to|cannot|could not|unable to) (?:create|load|initialize) """
    r"(?:the )?enclave(?:[.,:!]| with | ?\(|$))"
)
_RUNTIME_FAILURES = [pattern for each in MESSAGES for pattern in each.start_failures]
_RUNTIME_FAILURE = re2.compile(f"(?m){'|'.join([_NOT_CREATED, *_RUNTIME_FAILURES])}")
# A runtime fails if the one below it does, so that one's reason comes first.
_CAUSES = [cause for each in reversed(MESSAGES) for cause in each.start_remedies]
_UNKNOWN_CAUSE = "The runtime could not start it. Make the command work by itself first."

# These are the messages of glibc's and musl's loaders. After dlopen fails, a program that did start
# prints the same words, but behind its own.
_LOADER_FAILURE = re2.compile(
    r"(?m)^[ \t>]*(?:\S+: (?:error while loading shared libraries|symbol lookup error): "
    r"|[./]\S*: \S+: version \S+ not found \(required by "
    r"|Error (?:loading shared library|relocating) \S+: ).*"
)
# The next line is one of these if the program ended there: a timer's, a runtime's or make's.
_END_OF_RUN = re.compile(
    r"\W*(?:$|real\s|Command |Performance counter|Executed in|make\b|P\d+:|ERROR\]|Total SGX stats)"
    r"|.{0,500}(?:\delapsed|% cpu|exited with)"
)
_LIBRARY_OF_SGX = re.compile(r"libraries: libsgx_")
_NO_LIBRARY = "The dynamic loader cannot find a library, or a symbol in one."
_LIBRARY_REMEDY_BY_RUNTIME = {
    "gramine-sgx": "Mount and trust that library, and check loader.env.LD_LIBRARY_PATH.",
    "occlum": "Copy that library into image/, save the instance's files, and run `occlum build`.",
}


def diagnose(text: str, run: Run, *, runtime: str | None) -> str | None:
    """Returns why the program of one command never ran, with the remedy, or None if it did run.

    `run` has the figures in the text. `runtime` is the one that the command starts, if it is known.
    """
    if _RUNTIME_FAILURE.search(text):
        remedies = (remedy for pattern, remedy in _CAUSES if re2.search(pattern, text))
        return next(remedies, _UNKNOWN_CAUSE)

    messages = list(_LOADER_FAILURE.finditer(text))
    if not messages:
        return None
    # If a measured run went on, it was only one of its children that could not be loaded.
    next_line = text[messages[-1].end() :].lstrip().partition("\n")[0]
    if (run.wall_s or run.log.counters) and not _END_OF_RUN.match(next_line):
        return None
    if _LIBRARY_OF_SGX.search(text):
        remedy = (
            "Install Intel's libsgx packages or, for simulation, source the SDK's `environment`."
        )
    else:
        remedy = _LIBRARY_REMEDY_BY_RUNTIME.get(
            runtime or "", "Install that library, or add its folder to LD_LIBRARY_PATH."
        )
    return f"{_NO_LIBRARY} {remedy}"
