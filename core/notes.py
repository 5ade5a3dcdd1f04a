"""The warnings that are stored in a recording, and that code has to recognise later.

Such a warning is a `Note`, which has a kind and some values. Code tests the kind, and only this
module knows the wording. A warning that is only ever shown is stored as a plain sentence.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "emulated_hardware",
    "emulator",
    "missing",
    "changed",
    "stripped",
    "unknown_language",
    "failed_run",
]

TEXTS: dict[Kind, str] = {
    "emulated_hardware": "Made on emulated hardware, since the machine had no SGX device: the "
    "times say nothing about real SGX.",
    "emulator": "--emulate protects nothing: the host can read the enclave, and its keys are "
    "public. Only its counts and stacks are used.",
    "missing": "Missing, so shown as module and offset: {}. Draw the profile where it was made, "
    "or use `sgxprof record`, which names stacks as it records.",
    "changed": "Changed since the profile was made, so shown as module and offset: {}. Profile "
    "again; if the files were only copied, add --trust-binaries.",
    "stripped": "Stripped, so some functions are shown as module and offset: {}. Build with -g, "
    "or install the debug symbols (a -dbg or -dbgsym package).",
    "unknown_language": "sgxprof cannot read the frames of {}, so only native ones are shown.",
    "failed_run": "The program exited with status {}, so this is a failed run.{}",
}
# These kinds say that a recording was not made on real SGX.
OF_EMULATION: tuple[Kind, ...] = ("emulated_hardware", "emulator")


class Note(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A warning of a known kind. `str` gives its sentence."""

    kind: Kind
    # The values are names of files or of languages. A failed run has its status, and a hint.
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.kind == "failed_run":
            status = "".join(self.values[:1])
            hint = "".join(self.values[1:])
            return TEXTS[self.kind].format(status, hint)
        return TEXTS[self.kind].format(", ".join(self.values))


Warnings = list[Note | str]


def failed_run(status: int, hint: str = "") -> Note:
    """Return the warning that the program exited with this status. `hint` suggests a reason."""
    return Note(kind="failed_run", values=(str(status), f" {hint}" if hint else ""))


def has_kind(warning: Note | str, *kinds: Kind) -> bool:
    return isinstance(warning, Note) and warning.kind in kinds


def of_kind(warnings: Warnings, *kinds: Kind) -> list[str]:
    """Return the sentences of the warnings that have one of these kinds."""
    return [str(warning) for warning in warnings if has_kind(warning, *kinds)]


def other_than(warnings: Warnings, *kinds: Kind) -> list[str]:
    """Return the sentences of the warnings that have none of these kinds."""
    return [str(warning) for warning in warnings if not has_kind(warning, *kinds)]
