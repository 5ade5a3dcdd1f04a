"""The symbols and structure offsets of one installed Gramine.

The probe, which is the library that sgxprof preloads into Gramine's untrusted loader, needs them to
count, and the reader of stacks needs them to find registers and files in a debug enclave. Offsets
come from the build's debug info, or from layouts.toml for a known release. None is ever guessed.
"""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import tomli

from ....manifests.install import Install, Locate
from ....manifests.keys import version_tuple
from ....manifests.manifest import Manifest
from ... import _native
from ...stacks.owners import inner_path
from . import languages
from .debug_offsets import INFO_THREADS as INFO_THREADS
from .debug_offsets import LIBOS_TCB_OFFSET, Member, read_offsets

# The loader keeps a record for debuggers at this fixed address (gdb_integration/sgx_gdb.h).
INFO_ADDRESS = 1 << 40
# The loader has a function with this prefix for each kind of OCALL.
OCALL_PREFIX = "sgx_ocall_"

_ELF_ENTRY_POINT = struct.Struct("<24xQ")
_REQUIRED_SYMBOLS = (
    "ocall_table",
    "do_syscall",
    "handle_sync_signal",
    "rpc_thread_loop",
    "async_exit_pointer",
    "async_exit_pointer_end",
)
# The loader's map of threads only saves stopping a thread, so a build may lack it.
_THREAD_MAP_KEY = "thread_map_tcb"
_THREAD_MAP_SYMBOLS = ("g_enclave_thread_map", "g_enclave_thread_num")
# A later commit calls itself "1.9post~UNRELEASED", and may have moved anything.
_RELEASE = re.compile(r"(\d+\.\d+)(\.\d+)?")
# An earlier LibOS does not subtract what is cut out of a mapping, so its peak grows without bound.
_FIRST_THAT_COUNTS_MEMORY = (1, 4)


def table() -> dict[str, dict[str, tuple[str, str, int]]]:
    """Returns, for each known version from the oldest, each key's structure, member and offset."""
    text = Path(__file__).with_name("layouts.toml").read_text(encoding="utf-8")
    versions = tomli.loads(text)
    common = versions.pop("all")
    return {version: common | entries for version, entries in versions.items()}


def offsets_from_debug_info(
    install: Install, locate: Locate = Path.resolve
) -> dict[str, int] | str:
    """Returns the offsets that a build's own debug info gives, or the reason why it gives none."""
    pal = install.loader.with_name("libpal.so")
    libos = install.loader.parent.parent / "libsysdb.so"
    files = []
    for path in (install.loader, pal, libos):
        with contextlib.suppress(OSError):
            files.append(locate(path))
    newest = list(table().values())[-1]
    members = {key: Member(structure, name) for key, (structure, name, _) in newest.items()}
    optional = {_THREAD_MAP_KEY: members.pop(_THREAD_MAP_KEY)}
    return read_offsets(files, required=members, optional=optional)


def _find_offsets(install: Install, locate: Locate) -> dict[str, int] | str:
    """Prefers debug info, except for the release build of a known version, which rarely has any."""
    versions = table()
    release = _RELEASE.fullmatch(install.version or "")
    if release and release[1] in versions:
        if install.build == "debug":
            offsets = offsets_from_debug_info(install, locate)
            if not isinstance(offsets, str):
                return offsets
        return {key: offset for key, (_, _, offset) in versions[release[1]].items()}

    offsets = offsets_from_debug_info(install, locate)
    if isinstance(offsets, str):
        first, *_, last = versions
        version = install.version or "of unknown version"
        return (
            f"sgxprof knows the inside of Gramine {first} to {last}, but this is {version} and "
            f"{offsets}"
        )
    return offsets


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where things are in one build of Gramine."""

    loader: Path  # This is the path by which sgxprof opens the loader.
    entry: int  # This is the loader's entry point, from which its load address can be found.
    symbols: Mapping[str, tuple[int, int]]  # Each of the loader's has an address and a size.
    offsets: Mapping[str, int]  # The keys are those of layouts.toml.
    counts_memory: bool = True  # It is false if the LibOS's count of its memory is wrong.

    @classmethod
    def of(cls, install: Install, locate: Locate = Path.resolve) -> Layout | str:
        """Returns the layout of an install, or the reason why it cannot be known."""
        offsets = _find_offsets(install, locate)
        if isinstance(offsets, str):
            return offsets
        loader = locate(install.loader)
        symbols = {
            name: (address, size) for name, address, size in _native.list_symbols(str(loader))
        }
        for name in _REQUIRED_SYMBOLS:
            if name not in symbols:
                return f"Gramine's loader is stripped or altered (it has no {name})"
        if not all(name in symbols for name in _THREAD_MAP_SYMBOLS):
            offsets.pop(_THREAD_MAP_KEY, None)
        with loader.open("rb") as file:
            (entry,) = _ELF_ENTRY_POINT.unpack(file.read(_ELF_ENTRY_POINT.size))
        return cls(
            loader=loader,
            entry=entry,
            symbols=symbols,
            offsets=offsets,
            counts_memory=version_tuple(install.version) >= _FIRST_THAT_COUNTS_MEMORY,
        )

    @property
    def kinds(self) -> list[str]:
        """The names of the kinds of OCALL that this loader serves, sorted."""
        names = (name for name in self.symbols if name.startswith(OCALL_PREFIX))
        # A compiler may split off a part of a function, which has a dot in its name.
        return sorted(name.removeprefix(OCALL_PREFIX) for name in names if "." not in name)

    def unwinder(self, manifest: Manifest, attached_pid: int | None = None) -> _native.Unwinder:
        """Returns an unwinder that can read this Gramine's debug enclaves.

        `attached_pid` is a loader that sgxprof did not start, and which may have other files.
        """
        loader = Path(inner_path(str(self.loader)))
        libos = str(loader.parent.parent / "libsysdb.so")
        libos_uri = manifest.find("loader.entrypoint.uri") or manifest.find("loader.entrypoint")
        if isinstance(libos_uri, str):
            libos = libos_uri.removeprefix("file:")
        # This is a struct sgxprof_gramine_layout, from native/gramine/enclave_reader.h.
        packed = struct.pack(
            "10Q",
            INFO_ADDRESS,
            self.offsets["info_base"],
            self.offsets["info_frame_bytes"],
            LIBOS_TCB_OFFSET + self.offsets["tcb_syscall_entry"],
            self.offsets["tcb_ocall_context"],
            self.offsets["vma_file"],
            self.offsets["vma_offset"],
            self.offsets["vma_offset"] + 8,  # A mapping's node in the tree follows its offset.
            self.offsets["handle_uri"],
            self.counts_memory,
        )
        unwinder = languages.unwinder(manifest, attached_pid)
        unwinder.describe_gramine(
            packed, os.fsencode(loader.with_name("libpal.so")), os.fsencode(libos)
        )
        return unwinder
