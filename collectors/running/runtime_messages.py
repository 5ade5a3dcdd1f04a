"""Describes what a runtime for enclaves prints, and how people write of it.

By these words `import` tells which runtime a pasted text is about, and why its program failed. All
patterns are in the syntax of RE2, in which `^` and `$` match at each line.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# Several runtimes fail to start for these reasons.
NO_DEVICE = (
    "The SGX device is missing, or you may not open it. `sgxprof doctor` says what is missing; "
    "in a container, pass --device /dev/sgx_enclave."
)
NOT_SIGNED_FOR_DEBUG = (
    "The host asks for a debug enclave, but this one was not signed as such. Change either."
)
BAD_SIGNATURE = (
    "The enclave is unsigned, was changed after signing, or is for another version of the "
    "runtime. Build and sign it again."
)


@dataclass(frozen=True, kw_only=True)
class RuntimeMessages:
    name: str
    # It prints the messages of this runtime too.
    built_on: RuntimeMessages | None = None
    # A framework is recorded under the name of the runtime that it is built on.
    is_framework: bool = False

    # These match a command that starts it, its own output, and its name in someone's prose.
    command: str | None = None
    output: str
    prose: str | None = None
    # In a large file, only the text near a match of this is searched for its output.
    marks: str

    # One of these shows that the program never ran. An error's name alone does not, since a later
    # call may return it too. Nor does a missing device, after which it may go on in simulation.
    start_failures: Sequence[str] = ()
    # Each entry has a pattern, and what the user is then told. The first entry that matches wins.
    start_remedies: Sequence[tuple[str, str]] = ()
    # These are its messages for each of the kinds in shortages.py.
    shortages: Mapping[str, Sequence[str]] = field(default_factory=dict)
