"""Describes the settings with which a runtime gives a program more memory, or more threads."""

from typing import NamedTuple


class ShortageRemedies(NamedTuple):
    memory_setting: str  # The setting that gives the program memory, with its file.
    more_threads: str
    # By the kind of message, these replace the advice to raise `memory_setting`.
    particular: dict[str, str] = {}  # noqa: RUF012
    warning: str = ""  # This follows any of the remedies.


OF_ANY_RUNTIME = ShortageRemedies(
    memory_setting="the enclave's size in the runtime's settings",
    more_threads="Raise the number of threads in the runtime's settings.",
)
