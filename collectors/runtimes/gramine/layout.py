"""One installed loader, as the probe and the reader of stacks must know it. Nothing is guessed."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import tomli

from ....manifests.install import Install, Locate
from ....manifests.manifest import Manifest
from ... import _native
from ...stacks.owners import inner_path
from . import languages

# gdb_integration/sgx_gdb.h
INFO_ADDRESS, INFO_THREADS = 1 << 40, 4096
OCALL_PREFIX = "sgx_ocall_"

_LIBOS_TCB_OFFSET = 16
_ENTRY = slice(24, 32)  # of an ELF header
_NEEDED = (
    *("ocall_table", "do_syscall", "handle_sync_signal", "rpc_thread_loop"),
    *("async_exit_pointer", "async_exit_pointer_end"),
)
# A later commit calls itself "1.9post~UNRELEASED", and may have moved anything.
_RELEASE = re.compile(r"(\d+\.\d+)(\.\d+)?")


def table() -> dict[str, dict[str, tuple[str, str, int]]]:
    """By version."""
    text = Path(__file__).with_name("layouts.toml").read_text(encoding="utf-8")
    versions = tomli.loads(text)
    common = versions.pop("all")
    return {version: common | own for version, own in versions.items()}


@dataclass(frozen=True)
class Layout:
    loader: Path  # as sgxprof opens it
    entry: int
    symbols: Mapping[str, tuple[int, int]]  # address and size
    offsets: Mapping[str, int]

    @classmethod
    def of(cls, install: Install, locate: Locate = Path.resolve) -> Layout | str:
        """Or why there is none."""
        known, release = table(), _RELEASE.fullmatch(install.version or "")
        if not release or release[1] not in known:
            first, *_, last = known
            version = install.version or "of unknown version"
            return f"sgxprof knows the inside of Gramine {first} to {last}, and this is {version}"
        loader = locate(install.loader)
        symbols = {name: (at, size) for name, at, size in _native.list_symbols(str(loader))}
        if missing := [name for name in _NEEDED if name not in symbols]:
            return f"Gramine's loader is stripped or altered (it has no {missing[0]})"
        with loader.open("rb") as file:
            entry = int.from_bytes(file.read(_ENTRY.stop)[_ENTRY], "little")
        offsets = {name: offset for name, (_, _, offset) in known[release[1]].items()}
        return cls(loader, entry, symbols, offsets)

    @property
    def kinds(self) -> list[str]:
        """Of OCALL. A compiler may split off a part of one, which has a dot in its name."""
        names = (name for name in self.symbols if name.startswith(OCALL_PREFIX))
        return sorted(name.removeprefix(OCALL_PREFIX) for name in names if "." not in name)

    def unwinder(self, manifest: Manifest, attached_pid: int | None = None) -> _native.Unwinder:
        """Return an unwinder that can read this Gramine's debug enclaves.

        `attached_pid` is a loader that sgxprof did not start, and which may have other files.
        """
        loader = Path(inner_path(str(self.loader)))
        named = manifest.find("loader.entrypoint.uri") or manifest.find("loader.entrypoint")
        libos = loader.parent.parent / "libsysdb.so"
        at = self.offsets
        words = (
            *(INFO_ADDRESS, at["info_base"], at["info_frame_bytes"]),
            *(_LIBOS_TCB_OFFSET + at["tcb_syscall_entry"], at["tcb_ocall_context"]),
            *(at["vma_file"], at["vma_offset"], at["vma_offset"] + 8, at["handle_uri"]),
        )
        unwinder = languages.unwinder(manifest, attached_pid)
        unwinder.describe_stock(
            struct.pack(f"{len(words)}Q", *words),
            os.fsencode(loader.with_name("libpal.so")),
            os.fsencode(named.removeprefix("file:") if isinstance(named, str) else libos),
        )
        return unwinder
