"""Tells code that the user can change from that of a packaged program or library.

Code counts as packaged if the package manager owned its file when it was recorded, if it is a
system's library, or if the table in `programs` knows it. The last also holds for a program that was
built from source, and in recordings that do not say which files were packaged. A row (`Samples`) is
one distinct call stack with the number of times it was sampled.
"""

from ...core.stacks import Frame
from ..observations.samples import Samples
from .programs import matches, program_of

# These run the user's own code, even where the stacks do not show it.
_INTERPRETERS = (
    *("python*", "libpython*", "java", "libjvm.so", "libjava.so", "libjli.so"),
    *("node", "nodejs", "libnode.so*", "perl*", "libperl.so*", "ruby*", "libruby*", "php*"),
    *("lua*", "R", "libR.so", "sh", "dash", "bash"),
)


def _is_packaged(frame: Frame) -> bool:
    return frame.packaged or frame.owner == "library" or program_of(frame) is not None


def packaged_name(row: Samples) -> str | None:
    """Names the packaged code that decides what this stack does, or returns None if the user does.

    A well-known library, such as SQLite, makes calls of its own accord whoever uses it. Any other
    library is taken to do as it is told by the user's function that called it.
    """
    if not row.blamed:
        return None
    culprit, _ = row.blamed
    program = program_of(culprit)
    if program and not program.is_helper:
        return program.name
    outermost = None
    for frame in row.blamable_frames:
        if not _is_packaged(frame) or (not frame.language and matches(frame.module, _INTERPRETERS)):
            return None
        outermost = outermost or frame
    # A library's stack whose callers were lost may well have been started by the user's code.
    if not outermost or (outermost.owner == "library" and not program_of(outermost)):
        return None
    program = program_of(outermost)
    return program.name if program else outermost.module
