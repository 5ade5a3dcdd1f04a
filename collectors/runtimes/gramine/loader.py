"""Recognises a process that is Gramine's untrusted loader."""

import contextlib
import functools
from pathlib import Path

import psutil

from ....core.errors import SgxprofError
from ....core.facts import Gramine
from ....manifests.install import Install
from ....manifests.manifest import Manifest
from ...host import enclaves
from ...running import namespaces
from ...running.enclave import RunningEnclave


def is_loader(command: list[str]) -> bool:
    """`loader libpal.so init APP ARGS`, or `child FD`."""
    return (
        len(command) > 3
        and command[1].endswith("sgx/libpal.so")
        and command[2] in ("init", "child")
    )


def origin(process: psutil.Process) -> tuple[list[str], Manifest | None]:
    """The command and the manifest of a loader. A child gets them from its parent."""
    manifest, shown = None, ["gramine-sgx"]
    with contextlib.suppress(psutil.Error, OSError, SgxprofError, StopIteration):
        first = next(
            p
            for p in (process, *process.parents())
            if is_loader(p.cmdline()) and p.cmdline()[2] == "init"
        )
        shown += first.cmdline()[3:]
        manifest = Manifest.load(
            namespaces.locate_file(first.pid, Path(f"{shown[1]}.manifest.sgx"))
        )
    return shown, manifest


def inspect(process: psutil.Process) -> RunningEnclave | None:
    try:
        if not is_loader(command := process.cmdline()):
            return None
    except psutil.Error:
        return None
    shown, manifest = origin(process)
    locate = functools.partial(namespaces.locate_file, process.pid)
    install, mapped = Install.of_loader(Path(command[0]), locate), enclaves.inspect(process)
    return RunningEnclave(
        process.pid,
        shown,
        manifest.enclave_bytes if manifest else mapped.size_bytes if mapped else None,
        "gramine-sgx" if install else "sgx",
        manifest.redacted() if manifest else None,
        install.summary if install else Gramine(),
    )
