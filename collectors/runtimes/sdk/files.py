"""What the files of an SDK program say: the names of its calls, and its enclave's layout."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import PurePath

from ....core.units import PAGE_BYTES
from ...stacks.languages.reading import GARBAGE, Binary
from ...stacks.naming import storable

_RELATIVE = 8  # R_X86_64_RELATIVE
# common/inc/internal/metadata.h
_MAGIC = struct.pack("<Q", 0x86A80294635D0E4C)
_METADATA = struct.Struct("<40xQ1832xII")  # the enclave's size, and where the layout is
_ENTRY, _IS_GROUP, _ENTRY_BYTES = struct.Struct("<HHI"), 1 << 12, 32
_HEAP, _TCS, _STACK, _THREADS = (1, 2), 4, (7, 8), _IS_GROUP | 9


class ElfFile:
    """One that cannot be read says nothing."""

    def __init__(self, path: str) -> None:
        self._binary: Binary | None = None
        with contextlib.suppress(*GARBAGE):
            self._binary = Binary(path)

    @cached_property
    def _names(self) -> dict[int, str]:
        symbols = self._binary.symbols("") if self._binary else {}
        return {address: name for name, (address, size) in symbols.items() if size}

    def ocall(self, bridge: int) -> str | None:
        """A bridge is called `EDL_function`, and the table of them `ocall_table_EDL`."""
        edls = (
            n.removeprefix("ocall_table_")
            for n in self._names.values()
            if n.startswith("ocall_table_")
        )
        name = _plain(self._names.get(bridge, ""))
        prefix = max((f"{edl}_" for edl in edls if name.startswith(f"{edl}_")), key=len, default="")
        return name.removeprefix(prefix) or None

    @cached_property
    def _pointers(self) -> dict[int, int]:
        """An enclave is position-independent, so its pointers are in its relocations."""
        assert self._binary
        _, offset, size = self._binary.sections.get(".rela.dyn", (0, 0, 0))
        entries = struct.iter_unpack("<QQq", self._binary.bytes[offset : offset + size])
        return {at: target for at, kind, target in entries if kind == _RELATIVE}

    def ecall(self, index: int) -> str | None:
        """The table has a count, and then 16 bytes for each function, which is `sgx_NAME`."""
        table = next((at for at, name in self._names.items() if name == "g_ecall_table"), None)
        with contextlib.suppress(*GARBAGE):
            target = self._pointers.get(table + 8 + 16 * index, 0) if table else 0
            return _plain(self._names.get(target, "")).removeprefix("sgx_") or None
        return None

    @cached_property
    def image_bytes(self) -> int:
        sections = self._binary.sections.values() if self._binary else ()
        return int(max((at + size for at, _, size in sections if at), default=0))

    def _entries(self, start: int, size: int) -> Iterator[tuple[int, int]]:
        assert self._binary
        for at in range(start, start + size, _ENTRY_BYTES):
            kind, _, amount = _ENTRY.unpack_from(self._binary.bytes, at)
            yield kind, amount

    def layout(self) -> tuple[int, int, int, int] | None:
        """The bytes that are built, those of the heap and of each stack, and the number of TCSs."""
        with contextlib.suppress(*GARBAGE):
            if not self._binary or (start := self._binary.find(".note.sgxmeta", _MAGIC)) < 0:
                return None
            _, offset, size = _METADATA.unpack_from(self._binary.bytes, start)
            entries = list(self._entries(start + offset, size))
            first = dict(reversed(entries))
            heap, stack = (
                PAGE_BYTES * sum(first.get(k, 0) for k in kinds) for kinds in (_HEAP, _STACK)
            )
            slots = sum(
                1 if kind == _TCS else amount * (kind == _THREADS) for kind, amount in entries
            )
            return self.image_bytes + heap + slots * stack, heap, stack, slots
        return None


def _plain(symbol: str) -> str:
    return symbol.partition(".")[0]


@cache
def _opened(path: bytes, modified_ns: int) -> ElfFile:
    return ElfFile(os.fsdecode(path))


def opened(path: bytes) -> ElfFile:
    modified_ns = 0
    with contextlib.suppress(OSError):
        modified_ns = os.stat(path).st_mtime_ns  # noqa: PTH116
    return _opened(path, modified_ns)


def base_name(path: bytes) -> str:
    return storable(PurePath(os.fsdecode(path)).name)
