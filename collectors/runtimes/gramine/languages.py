"""Prepares for naming the frames of Python, Java, JavaScript and Go in one of Gramine's enclaves.

The unwinder must know the host's path of each file that the enclave sees. Java and Node also hide
inlined functions unless they get some flags, which sgxprof adds to its own copy of the manifest.
"""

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
# Without these flags, compiled code says which method it is inlined from only at its calls.
_JAVA_FLAGS = ("-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints")
# A function that V8 inlines has no frame, so inlining is limited to what V8 itself calls small.
_V8_LIMIT = "max_inlined_bytecode_size"
_MAGLEV_LIMIT = "max_maglev_inlined_bytecode_size"
_SMALL_BYTECODE_BYTES = 27


def unwinder(manifest: Manifest, attached_pid: int | None = None) -> Unwinder:
    """Returns an unwinder that knows Gramine's functions, and finds files by the manifest's mounts.

    `attached_pid` is a loader that sgxprof did not start, with its own folder and root.
    """

    def on_host(path: str) -> str:
        if attached_pid is None:
            return mounts.on_host(manifest, path)
        mounted = mounts.on_host(manifest, path, loader_folder=Path())
        return str(namespaces.locate_path(attached_pid, Path(mounted)) or mounted)

    entrypoint = manifest.get("libos.entrypoint", "")
    return Unwinder(landmarks.TABLE, Languages(on_host, entrypoint=entrypoint))


@dataclass(kw_only=True)
class LanguageFlags(Instrument):
    """The flags for a language's runtime, and how a copy gets them.

    It is an instrument only so that it can add a warning about them to the run's result.
    """

    words: tuple[str, ...] = ()  # These are the flags themselves.
    keys: Mapping[str, Any] = field(default_factory=dict)  # These manifest keys pass them.
    arguments: tuple[str, ...] = ()  # Otherwise these go before the user's own arguments.

    def finish(self, result: RunResult) -> None:
        if self.words:
            result.warnings.append(
                f"So that inlined functions get their names, the copy that gave the stacks ran with "
                f"{' '.join(self.words)}. Your own enclave ran as it is."
            )


def _for_java(manifest: Manifest) -> LanguageFlags:
    key = f"loader.env.{_JAVA_VARIABLE}"
    users_flags = manifest.env(_JAVA_VARIABLE)
    if users_flags is None:
        # That file may set the variable, and a key in the manifest would replace its value.
        if manifest.find("loader.env_src_file"):
            return LanguageFlags()
        if manifest.find(key) or manifest.get("loader.insecure__use_host_env", False):
            users_flags = os.environ.get(_JAVA_VARIABLE)
    value = " ".join([*_JAVA_FLAGS, users_flags or ""]).strip()
    return LanguageFlags(words=_JAVA_FLAGS, keys={key: value})


def _for_node(manifest: Manifest, program: str) -> LanguageFlags:
    limits = [_V8_LIMIT]
    with contextlib.suppress(*GARBAGE):
        # Node refuses a flag that it does not know, and only newer versions know this one.
        if Binary(mounts.on_host(manifest, program)).find(".rodata", _MAGLEV_LIMIT.encode()) >= 0:
            limits.append(_MAGLEV_LIMIT)
    words = tuple(f"--{name.replace('_', '-')}={_SMALL_BYTECODE_BYTES}" for name in limits)
    if argv := manifest.get("loader.argv", list[str]()):
        return LanguageFlags(words=words, keys={"loader.argv": [argv[0], *words, *argv[1:]]})
    if manifest.get("loader.insecure__use_cmdline_argv", False):
        return LanguageFlags(words=words, arguments=words)
    return LanguageFlags()


def flags(manifest: Manifest) -> LanguageFlags:
    """Returns the flags for a manifest's program, which are none unless it is Java or Node."""
    program = manifest.get("libos.entrypoint", "")
    name = PurePosixPath(program).name
    if name == "java":
        return _for_java(manifest)
    if name in ("node", "nodejs"):
        return _for_node(manifest, program)
    return LanguageFlags()
