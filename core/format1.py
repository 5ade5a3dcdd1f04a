"""Format 1 knew evidence only by the name of its pass, and warnings only as sentences."""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import Any

from .facts import FORMAT, EvidenceKind, Role
from .notes import TEXTS, Note, Warnings

ROLES: dict[str, Role] = {
    "timing": "timed",
    "native": "native",
    "direct": "direct",
    "emulated": "emulated",
}
KINDS: dict[str, EvidenceKind] = {
    "aex": "time",
    "ocall_inner": "calls",
    "no_tsc": "calls",
    "ocall_outer": "call_kinds",
    "native_profile": "native_time",
    "vtune": "hotspots",
    "host_profile": "hotspots",
}


def _note(text: Note | str) -> Note | str:
    if isinstance(text, Note):
        return text
    for kind, wording in TEXTS.items():
        if match := re.fullmatch("(.*)".join(map(re.escape, wording.split("{}"))), text, re.S):
            return Note(kind=kind, values=match.groups())
    return text


def notes(warnings: Warnings) -> Warnings:
    return list(map(_note, warnings))


def upgrade(facts: dict[str, Any]) -> dict[str, Any]:
    """What recording.json would hold in today's format. Raises on what is not a recording."""
    names = [run["pass_name"] for run in facts.get("runs", ())]
    runs = [
        run | {"role": ROLES.get(name, "instrumented"), "traps_rdtsc": name == "no_tsc"}
        for name, run in zip(names, facts.get("runs", ()), strict=True)
    ]
    first = {name: names.index(name) for name in set(names)}
    warnings = notes(facts.get("warnings", []))
    is_occlum = any(PurePath(word).name == "occlum" for word in facts.get("command", ()))
    return facts | {
        "format": FORMAT,
        "runtime": "occlum" if is_occlum and facts["runtime"] == "sgx" else facts["runtime"],
        "emulated": facts.get("emulated", False) or Note(kind="emulated_hardware") in warnings,
        "runs": runs,
        "profiles": {
            name: {"kind": KINDS[name], "run": first.get(name)}
            for name in facts.get("profiles", ())
        },
        "trace": first.get("trace"),
        "warnings": warnings,
    }
