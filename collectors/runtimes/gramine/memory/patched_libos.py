"""Writes a temporary copy of Gramine's LibOS with sgxprof's helper in it.

Without EDMM an mmap never leaves the enclave, and a static program loads no library, so only code
in the LibOS sees every mapping. The helper (probe/libos/) becomes a further segment of the file,
and the LibOS's calls of a few functions are redirected to it. That needs the file's symbols, which
a release build has, and no debug info. Nothing that is installed is changed.
"""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .... import _native
from ....running import preloading
from ....stacks import heap_samples
from ....stacks.languages.reading import Binary
from ..layout import OCALL_PREFIX

# These are the position and the number of an ELF file's program headers, and one such header.
_HEADERS = struct.Struct("<32xQ16xH")
_SEGMENT = struct.Struct("<2I6Q")
_RELOCATION = struct.Struct("<Q2Iq")
_SYMBOL = struct.Struct("<I20x")
_DISPLACEMENT = struct.Struct("<i")
# This is `struct links` in probe/libos/helper.h.
LINKS = struct.Struct("<12q2Q")
_PT_LOAD = 1
_PT_GNU_STACK = 0x6474E551
_READ_WRITE_EXECUTE = 7
_R_X86_64_RELATIVE = 8

# These begin the instructions whose last four bytes are a distance from the next instruction: a
# call, a jump or the loading of an address, and then a jump through a pointer.
_REFERENCE = re.compile(rb"[\xe8\xe9]|[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]")
_INDIRECT_JUMP = re.compile(rb"\xff\x25")
_NOP_AND_JUMP = b"\x90\xe9"

# The helper has a hook for each of these functions. They are in the order of `struct links`.
_HOOKS = {
    "bkeep_mmap_any_in_range": "sgxprof_map_in_range",
    "bkeep_mmap_fixed": "sgxprof_map_fixed",
    "bkeep_munmap": "sgxprof_unmap",
    "pal_mem_bkeep_alloc": "sgxprof_pal_allocate",
    "libos_syscall_sched_yield": "sgxprof_sched_yield",
    "libos_syscall_madvise": "sgxprof_madvise",
}
_VARIABLES = ("vma_tree", "vma_tree_lock", "g_total_memory_size", "g_peak_total_memory_size")
# The LibOS puts off a signal that arrives in its own code, which it takes to end at this symbol.
_END = "__load_address_end"
_EXIT = "PalProcessExit"


class UnpatchableLibos(Exception):
    """A build of Gramine lacks something that the helper needs. The message says what."""


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_bytes: int
    memory_bytes: int
    alignment: int


def _in_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


class _ElfFile(Binary):
    """An ELF file, with what is needed to redirect its references."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._addresses = {name: address for name, address, _ in _native.list_symbols(self.path)}

    def address_of(self, symbol: str) -> int:
        if symbol not in self._addresses:
            raise UnpatchableLibos(f"{Path(self.path).name} has no symbol {symbol}")
        return self._addresses[symbol]

    def segments(self) -> dict[int, _Segment]:
        """Returns the program headers, by their offsets in the file."""
        first, count = _HEADERS.unpack_from(self.bytes)
        offsets = range(first, first + count * _SEGMENT.size, _SEGMENT.size)
        return {at: _Segment._make(_SEGMENT.unpack_from(self.bytes, at)) for at in offsets}

    def image(self) -> bytearray:
        """Returns the file as it would lie in memory."""
        loaded = [segment for segment in self.segments().values() if segment.kind == _PT_LOAD]
        image = bytearray(max(segment.address + segment.memory_bytes for segment in loaded))
        for _, _, offset, address, _, size, _, _ in loaded:
            image[address : address + size] = self.bytes[offset : offset + size]
        return image

    def relocations(self, section: str) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yields each one's offset in the file, and its address, type, symbol and addend."""
        if section in self.sections:
            _, offset, size = self.sections[section]
            for at in range(offset, offset + size, _RELOCATION.size):
                yield at, _RELOCATION.unpack_from(self.bytes, at)

    def slot_of(self, function: str) -> int:
        """Returns the address of the pointer through which the file calls an imported function."""
        name = function.encode() + b"\0"
        for _, (address, _, symbol, _) in self.relocations(".rela.plt"):
            entry = self.sections[".dynsym"].offset + symbol * _SYMBOL.size
            start = self.sections[".dynstr"].offset + _SYMBOL.unpack_from(self.bytes, entry)[0]
            if self.bytes[start : start + len(name)] == name:
                return address
        raise UnpatchableLibos(f"{Path(self.path).name} does not import {function}")

    def references(self, section: str, opcode: re.Pattern[bytes]) -> Iterator[tuple[int, int]]:
        """Yields the offset of the distance in each such instruction, and where it leads.

        Other bytes may look like an instruction. One in 2**32 of those leads to a given address.
        """
        if section not in self.sections:
            return
        address, offset, size = self.sections[section]
        for match in opcode.finditer(self.bytes, offset, offset + size - _DISPLACEMENT.size):
            (distance,) = _DISPLACEMENT.unpack_from(self.bytes, match.end())
            yield match.end(), match.end() + _DISPLACEMENT.size - offset + address + distance


def _add_to_distance(patched: bytearray, offset: int, change: int) -> None:
    _DISPLACEMENT.pack_into(patched, offset, _DISPLACEMENT.unpack_from(patched, offset)[0] + change)


def _redirect(libos: _ElfFile, patched: bytearray, new_addresses: dict[str, int]) -> None:
    """Makes all references to these symbols, in code and in data, lead to other addresses."""
    moved = {libos.address_of(symbol): address for symbol, address in new_addresses.items()}
    found = set()
    for offset, target in libos.references(".text", _REFERENCE):
        if target in moved:
            _add_to_distance(patched, offset, moved[target] - target)
            found.add(target)
    for offset, (address, kind, symbol, target) in libos.relocations(".rela.dyn"):
        if kind == _R_X86_64_RELATIVE and target in moved:
            _RELOCATION.pack_into(patched, offset, address, kind, symbol, moved[target])
            # Gramine's PAL takes the addend from the place itself.
            if (place := libos.offset_of(address)) is not None:
                struct.pack_into("<Q", patched, place, moved[target])
            found.add(target)
    for name in new_addresses:
        if libos.address_of(name) not in found:
            raise UnpatchableLibos(f"its LibOS makes no use of {name} that can be redirected")


def _redirect_import(libos: _ElfFile, patched: bytearray, *, slot: int, hook: int) -> None:
    """Makes the stub that jumps through a pointer jump to the hook."""
    for section in (".plt", ".plt.sec"):
        for offset, target in libos.references(section, _INDIRECT_JUMP):
            if target == slot:
                patched[offset - len(_NOP_AND_JUMP) : offset] = _NOP_AND_JUMP
                _add_to_distance(patched, offset, hook - slot)
                return
    raise UnpatchableLibos(f"its LibOS has no stub for {_EXIT}")


def _number_of_yield(loader: _ElfFile) -> int:
    """Returns the position of sched_yield in the loader's table of OCALLs."""
    table = loader.address_of("ocall_table")
    function = loader.address_of(f"{OCALL_PREFIX}sched_yield")
    for _, (address, kind, _, target) in loader.relocations(".rela.dyn"):
        if kind == _R_X86_64_RELATIVE and target == function:
            return (address - table) // 8
    raise UnpatchableLibos("its loader has no OCALL for sched_yield")


def _append_segment(libos: _ElfFile, patched: bytearray, *, address: int, image: bytes) -> None:
    """The new segment takes the header that describes the stack, which Gramine does not read."""
    segments = libos.segments()
    last_loaded = max(at for at, segment in segments.items() if segment.kind == _PT_LOAD)
    spare = [at for at, segment in segments.items() if segment.kind == _PT_GNU_STACK]
    if not spare or spare[0] < last_loaded:
        raise UnpatchableLibos("its LibOS has no room for a further segment")
    offset = _in_pages(len(patched))
    patched += bytes(offset - len(patched)) + image
    segment = _Segment(
        kind=_PT_LOAD,
        flags=_READ_WRITE_EXECUTE,
        offset=offset,
        address=address,
        physical_address=address,
        file_bytes=len(image),
        memory_bytes=len(image),
        alignment=mmap.PAGESIZE,
    )
    _SEGMENT.pack_into(patched, spare[0], *segment)


def with_helper(libos_path: Path, *, loader_path: Path) -> bytes:
    """Returns the contents of a LibOS that has the helper, for use with this loader and its PAL."""
    libos = _ElfFile(libos_path)
    pal = _ElfFile(loader_path.with_name("libpal.so"))
    helper = _ElfFile(preloading.library("_libos_helper"))
    base = _in_pages(len(libos.image()))
    image = helper.image()
    exit_slot = libos.slot_of(_EXIT)

    links = helper.address_of("sgxprof_links")
    targets = [*map(libos.address_of, [*_HOOKS, *_VARIABLES]), exit_slot]
    LINKS.pack_into(
        image,
        links,
        *(target - (base + links) for target in targets),
        pal.address_of("sgx_ocall") - pal.address_of(_EXIT),
        _number_of_yield(_ElfFile(loader_path)),
        heap_samples.MARK,
    )

    patched = bytearray(libos.bytes)
    hooks = {function: base + helper.address_of(hook) for function, hook in _HOOKS.items()}
    _redirect(libos, patched, hooks | {_END: base + _in_pages(len(image))})
    exit_hook = base + helper.address_of("sgxprof_process_exit")
    _redirect_import(libos, patched, slot=exit_slot, hook=exit_hook)
    _append_segment(libos, patched, address=base, image=bytes(image))
    return bytes(patched)
