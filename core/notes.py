"""Warnings that code has to recognise. Each has a kind and its values, and is worded only here."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "emulated_hardware", "emulator", "missing", "changed", "stripped", "unknown_language"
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
}
OF_EMULATION: tuple[Kind, ...] = ("emulated_hardware", "emulator")


class Note(Struct, kw_only=True, frozen=True, omit_defaults=True):
    kind: Kind
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        return TEXTS[self.kind].format(", ".join(self.values))


# A warning that is only ever shown is just its sentence.
Warnings = list[Note | str]


def of_kind(warnings: Warnings, *kinds: Kind) -> list[str]:
    return [str(one) for one in warnings if isinstance(one, Note) and one.kind in kinds]


def other_than(warnings: Warnings, *kinds: Kind) -> list[str]:
    return [str(one) for one in warnings if not (isinstance(one, Note) and one.kind in kinds)]


def failed_run(status: int) -> str:
    return f"The program exited with status {status}, so this is a failed run."
