"""Recognises a running process as Gramine's loader, the untrusted program that hosts an enclave."""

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
    """Says whether a command is `loader libpal.so init APP ARGS` or `loader libpal.so child FD`."""
    return (
        len(command) > 3
        and command[1].endswith("sgx/libpal.so")
        and command[2] in ("init", "child")
    )


def first_loader(process: psutil.Process) -> tuple[int, list[str]]:
    """Returns the pid of the loader that gramine-sgx started, and the words that it was given.

    That is the process itself, or an ancestor if it hosts a child enclave. There are no words if
    that ancestor has ended.
    """
    with contextlib.suppress(psutil.Error):
        for ancestor in (process, *process.parents()):
            words = ancestor.cmdline()
            if is_loader(words) and words[2] == "init":
                return ancestor.pid, words[3:]
    return process.pid, []


def origin(process: psutil.Process) -> tuple[list[str], Manifest | None]:
    """Returns the gramine-sgx command that started a loader, and its manifest if that can be read."""
    pid, words = first_loader(process)
    manifest = None
    if words:
        with contextlib.suppress(OSError, SgxprofError):
            manifest = Manifest.load(namespaces.locate_file(pid, Path(f"{words[0]}.manifest.sgx")))
    return ["gramine-sgx", *words], manifest


def inspect(process: psutil.Process) -> RunningEnclave | None:
    """Describes the enclave that a process hosts, or returns None if it is no loader."""
    try:
        loader_command = process.cmdline()
    except psutil.Error:
        return None
    if not is_loader(loader_command):
        return None
    command, manifest = origin(process)
    locate = functools.partial(namespaces.locate_file, process.pid)
    install = Install.of_loader(Path(loader_command[0]), locate)
    size_bytes: int | None = None
    if manifest:
        size_bytes = manifest.enclave_bytes
    elif mapped := enclaves.inspect(process):
        size_bytes = mapped.size_bytes
    return RunningEnclave(
        pid=process.pid,
        command=command,
        size_bytes=size_bytes,
        runtime="gramine-sgx" if install else "sgx",
        settings=manifest.redacted() if manifest else None,
        install=install.summary if install else Gramine(),
    )
