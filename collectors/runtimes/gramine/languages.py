"""What the languages in an enclave need: the host's paths, and flags for the runtime of our copy."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from ....manifests import mounts
from ....manifests.manifest import Manifest
from ..._native import Unwinder
from ...running import namespaces
from ...running.execution import Instrument, RunResult
from ...stacks.languages.helper import Languages
from ...stacks.languages.reading import GARBAGE, Binary
from . import landmarks

_JAVA_VARIABLE = "JAVA_TOOL_OPTIONS"
# Otherwise compiled code says which method it is inlined from only at its calls.
_JAVA_FLAGS = ("-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints")
# An inlined function has no frame. Those that V8 itself calls small still are inlined.
_V8_LIMITS, _SMALL_BYTECODE = ("max_inlined_bytecode_size", "max_maglev_inlined_bytecode_size"), 27


def unwinder(manifest: Manifest, attached_pid: int | None = None) -> Unwinder:
    """`attached_pid` is a loader that sgxprof did not start, with its own folder and root."""

    def on_host(path: str) -> str:
        if attached_pid is None:
            return mounts.on_host(manifest, path)
        mounted = mounts.on_host(manifest, path, loader_folder=Path())
        return str(namespaces.locate_path(attached_pid, Path(mounted)) or mounted)

    return Unwinder(landmarks.TABLE, Languages(on_host))


@dataclass
class Flags(Instrument):
    """As an instrument, it tells the report."""

    words: tuple[str, ...] = ()
    keys: Mapping[str, Any] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()  # before the user's own

    def finish(self, result: RunResult) -> None:
        if self.words:
            result.warnings.append(
                f"So that inlined functions get their names, the copy that gave the stacks ran with "
                f"{' '.join(self.words)}. Your own enclave ran as it is."
            )


def _for_java(manifest: Manifest) -> Flags:
    key, own = f"loader.env.{_JAVA_VARIABLE}", manifest.env(_JAVA_VARIABLE)
    if own is None and manifest.find("loader.env_src_file"):  # which may set it, unseen
        return Flags()
    inherits = manifest.find(key) or manifest.get("loader.insecure__use_host_env", False)
    if own is None and inherits:
        own = os.environ.get(_JAVA_VARIABLE)
    return Flags(_JAVA_FLAGS, {key: " ".join([*_JAVA_FLAGS, own or ""]).strip()})


def _for_node(manifest: Manifest, program: str) -> Flags:
    known = list(_V8_LIMITS[:1])  # Node refuses a flag that it does not know
    with contextlib.suppress(*GARBAGE):
        binary = Binary(mounts.on_host(manifest, program))
        known += (name for name in _V8_LIMITS[1:] if binary.find(".rodata", name.encode()) >= 0)
    words = tuple(f"--{name.replace('_', '-')}={_SMALL_BYTECODE}" for name in known)
    if argv := manifest.get("loader.argv", list[str]()):
        return Flags(words, {"loader.argv": [argv[0], *words, *argv[1:]]})
    takes_arguments = manifest.get("loader.insecure__use_cmdline_argv", False)
    return Flags(words, {}, words) if takes_arguments else Flags()


def flags(manifest: Manifest) -> Flags:
    program = manifest.get("libos.entrypoint", "")
    name = PurePosixPath(program).name
    if name == "java":
        return _for_java(manifest)
    return _for_node(manifest, program) if name in ("node", "nodejs") else Flags()
