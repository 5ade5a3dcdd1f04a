"""The symbols and structure offsets of one installed Gramine.

The probe, which is the library that sgxprof preloads into Gramine's untrusted loader, needs them to
count, and the reader of stacks needs them to find registers and files in a debug enclave. Offsets
come from the build's debug info, or else from layouts.toml, and never from the name of its version.
Their users check them against the running process before they rely on them.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli

from ....manifests.install import Install, Locate
from ....manifests.keys import version_tuple
from ....manifests.manifest import Manifest
from ... import _native
from ...stacks.owners import inner_path
from . import languages
from .debug_offsets import INFO_THREADS as INFO_THREADS
from .debug_offsets import LIBOS_TCB_OFFSET, Member, MissingMember, read_offsets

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
# An earlier LibOS does not subtract what is cut out of a mapping, so its peak grows without bound.
_FIRST_THAT_COUNTS_MEMORY = (1, 4)


def table() -> dict[str, dict[str, list[Any]]]:
    """Returns layouts.toml, whose parts are "usual" and "searched"."""
    return tomli.loads(Path(__file__).with_name("layouts.toml").read_text(encoding="utf-8"))


def offsets_from_debug_info(
    install: Install, locate: Locate = Path.resolve
) -> dict[str, int] | MissingMember | str:
    """Returns the offsets that a build's own debug info gives, or the reason why it gives none."""
    pal = install.loader.with_name("libpal.so")
    libos = install.loader.parent.parent / "libsysdb.so"
    files = []
    for path in (install.loader, pal, libos):
        with contextlib.suppress(OSError):
            files.append(locate(path))
    parts = table()
    entries = parts["usual"] | parts["searched"]
    members = {key: Member(structure, name) for key, (structure, name, *_) in entries.items()}
    optional = {_THREAD_MAP_KEY: members.pop(_THREAD_MAP_KEY)}
    return read_offsets(files, required=members, optional=optional)


def _find_offsets(install: Install, locate: Locate) -> dict[str, int] | str:
    """Takes the usual offsets only if the build has no debug info that says otherwise."""
    described = offsets_from_debug_info(install, locate)
    if isinstance(described, str):
        return f"this Gramine is not laid out as sgxprof needs: {described}"
    if not isinstance(described, MissingMember):
        return described
    usual = {key: offset for key, (_, _, offset) in table()["usual"].items()}
    if any(described.others.get(key, offset) != offset for key, offset in usual.items()):
        return f"this Gramine has unusual structures, and its debug info has no {described.member}"
    return usual


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where things are in one build of Gramine."""

    loader: Path  # This is the path by which sgxprof opens the loader.
    entry: int  # This is the loader's entry point, from which its load address can be found.
    symbols: Mapping[str, tuple[int, int]]  # Each of the loader's has an address and a size.
    offsets: Mapping[str, int]  # The keys are those of layouts.toml, and may lack the searched.
    counts_memory: bool = True  # It is false if the LibOS's count of its memory is wrong.

    @classmethod
    def of(cls, install: Install, locate: Locate = Path.resolve) -> Layout | str:
        """Returns the layout of an install, or the reason why it cannot be known."""
        offsets = _find_offsets(install, locate)
        if isinstance(offsets, str):
            return offsets
        try:
            loader = locate(install.loader)
        except OSError as error:
            return f"Gramine's loader cannot be read ({error.strerror})"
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

    def libos_of(self, manifest: Manifest) -> Path:
        """Returns the path of the LibOS that a manifest loads, as the loader knows it."""
        uri = manifest.find("loader.entrypoint.uri") or manifest.find("loader.entrypoint")
        if isinstance(uri, str):
            return Path(uri.removeprefix("file:"))
        return Path(inner_path(str(self.loader))).parent.parent / "libsysdb.so"

    def unwinder(self, manifest: Manifest, attached_pid: int | None = None) -> _native.Unwinder:
        """Returns an unwinder that can read this Gramine's debug enclaves.

        `attached_pid` is a loader that sgxprof did not start, and which may have other files.
        """
        loader = Path(inner_path(str(self.loader)))
        libos = self.libos_of(manifest)
        # A mapping's node in the tree follows its offset. For a 0 the unwinder searches.
        vma_offset = self.offsets.get("vma_offset", 0)
        vma_node = vma_offset + 8 if vma_offset else 0
        # This is a struct sgxprof_gramine_layout, from native/gramine/enclave_reader.h.
        packed = struct.pack(
            "10Q",
            INFO_ADDRESS,
            self.offsets["info_base"],
            self.offsets["info_frame_bytes"],
            LIBOS_TCB_OFFSET + self.offsets["tcb_syscall_entry"],
            self.offsets["tcb_ocall_context"],
            self.offsets.get("vma_file", 0),
            vma_offset,
            vma_node,
            self.offsets.get("handle_uri", 0),
            self.counts_memory,
        )
        unwinder = languages.unwinder(manifest, attached_pid)
        unwinder.describe_gramine(
            packed, os.fsencode(loader.with_name("libpal.so")), os.fsencode(libos)
        )
        return unwinder
