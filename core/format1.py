"""Converts recordings of format 1, which an early release wrote, to today's format as they load.

A "pass" is one way of running the program, such as timing it or sampling its stacks. Format 1 gave
only the name of the pass that made a run or a profile, and stored each warning as a sentence.
Today a run has a role, a profile has a kind, and a warning that code must recognise is a `Note`.

Only `Recording` may import this module. The tables here describe old files, and never change.
"""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import Any

from .facts import FORMAT, EvidenceKind, Role
from .notes import TEXTS, Note, Warnings

# The role of a run, by the name of its pass. The runs of all other passes were "instrumented".
ROLES: dict[str, Role] = {
    "timing": "timed",
    "native": "native",
    "direct": "direct",
    "emulated": "emulated",
}
# The kind of a profile, by its name, which was the name of its pass.
KINDS: dict[str, EvidenceKind] = {
    "aex": "time",
    "ocall_inner": "calls",
    "no_tsc": "calls",
    "ocall_outer": "call_kinds",
    "native_profile": "native_time",
    "vtune": "hotspots",
    "host_profile": "hotspots",
}


def _upgrade_warning(warning: Note | str) -> Note | str:
    if isinstance(warning, Note):
        return warning
    for kind, template in TEXTS.items():
        pattern = "(.*)".join(map(re.escape, template.split("{}")))
        if match := re.fullmatch(pattern, warning, re.DOTALL):
            return Note(kind=kind, values=match.groups())
    return warning


def upgrade_warnings(warnings: Warnings) -> Warnings:
    """Replaces each stored sentence that has the wording of a `Note` by that `Note`."""
    return [_upgrade_warning(warning) for warning in warnings]


def upgrade(facts: dict[str, Any]) -> dict[str, Any]:
    """Returns the decoded JSON of a recording.json of format 1, as today's format would have it.

    Raises KeyError, TypeError or AttributeError if the JSON is not that of a recording.
    """
    runs = []
    first_run_by_pass: dict[str, int] = {}
    for index, run in enumerate(facts.get("runs", ())):
        pass_name = run["pass_name"]
        first_run_by_pass.setdefault(pass_name, index)
        role = ROLES.get(pass_name, "instrumented")
        runs.append(run | {"role": role, "traps_rdtsc": pass_name == "no_tsc"})

    # Format 1 called every runtime but Gramine "sgx".
    runtime = facts["runtime"]
    runs_occlum = any(PurePath(word).name == "occlum" for word in facts.get("command", ()))
    if runtime == "sgx" and runs_occlum:
        runtime = "occlum"

    warnings = upgrade_warnings(facts.get("warnings", []))
    return facts | {
        "format": FORMAT,
        "runtime": runtime,
        "emulated": facts.get("emulated", False) or Note(kind="emulated_hardware") in warnings,
        "runs": runs,
        "profiles": {
            name: {"kind": KINDS[name], "run": first_run_by_pass.get(name)}
            for name in facts.get("profiles", ())
        },
        "trace": first_run_by_pass.get("trace"),
        "warnings": warnings,
    }
