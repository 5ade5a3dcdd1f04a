"""Reads from DWARF where a build of Gramine keeps the members that sgxprof looks at.

The probe, which is the library that sgxprof preloads into Gramine's loader, and the reader of
stacks both follow pointers through Gramine's own structures. They can be told the offsets of some
members. Other offsets are fixed in their code, so a build that has moved one of those is refused.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ... import _native

# The length of the arrays of threads in `enclave_dbginfo` (gdb_integration/sgx_gdb.h).
INFO_THREADS = 4096
# The LibOS's thread control block (TCB) begins this far into that of the PAL, the layer below it.
LIBOS_TCB_OFFSET = 16


class Member(NamedTuple):
    """A member of one of Gramine's C structures."""

    structure: str
    name: str

    def __str__(self) -> str:
        return f"{self.structure}.{self.name}"


class MissingMember(NamedTuple):
    """The debug info does not describe all that is needed, or the build has none."""

    member: Member
    others: dict[str, int]  # These are the offsets that it does give.


# native/gramine/contexts.c expects saved registers in this order.
_REGISTERS = "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rflags rip"
_FIXED_OFFSETS = {
    Member("pal_host_tcb", "self"): 0,
    Member("pal_tcb", "libos_tcb"): LIBOS_TCB_OFFSET,
    Member("libos_vma", "begin"): 0,
    Member("libos_vma", "end"): 8,
    Member("avl_tree", "root"): 0,
    Member("avl_tree_node", "left"): 0,
    Member("avl_tree_node", "right"): 8,
    **{
        Member("sgx_cpu_context_t", register): 8 * index
        for index, register in enumerate(_REGISTERS.split())
    },
}
# Each of these must lie a fixed number of bytes after another member of its structure.
_FIXED_DISTANCES = {
    Member("pal_host_tcb", "eexit_cnt"): ("eenter_cnt", 8),
    Member("pal_host_tcb", "aex_cnt"): ("eexit_cnt", 8),
    Member("pal_host_tcb", "sync_signal_cnt"): ("aex_cnt", 8),
    Member("pal_host_tcb", "async_signal_cnt"): ("sync_signal_cnt", 8),
    Member("enclave_dbginfo", "tcs_addrs"): ("thread_tids", 4 * INFO_THREADS),
    Member("libos_vma", "tree_node"): ("offset", 8),
}


def find_members(files: Iterable[Path], members: Iterable[Member]) -> dict[Member, int]:
    """Returns the offset of each member, from the first file whose debug info describes it."""
    offsets: dict[Member, int] = {}
    missing = tuple(members)
    for file in files:
        for member, offset in zip(missing, _native.find_offsets(str(file), missing), strict=True):
            if offset is not None:
                offsets[member] = offset
        missing = tuple(member for member in missing if member not in offsets)
    return offsets


def read_offsets(
    files: Iterable[Path], *, required: Mapping[str, Member], optional: Mapping[str, Member]
) -> dict[str, int] | MissingMember | str:
    """Returns the offsets of members under the caller's keys, or else what is missing.

    A text says which member has left the place that is fixed for it.
    """
    preceding = {
        member: Member(member.structure, name) for member, (name, _) in _FIXED_DISTANCES.items()
    }
    needed = [*required.values(), *_FIXED_OFFSETS, *preceding, *preceding.values()]
    offsets = find_members(files, dict.fromkeys([*needed, *optional.values()]))

    expected = dict(_FIXED_OFFSETS)
    for member, (_, distance) in _FIXED_DISTANCES.items():
        if preceding[member] in offsets:
            expected[member] = offsets[preceding[member]] + distance
    for member, offset in expected.items():
        if offsets.get(member, offset) != offset:
            return f"its debug info shows that {member} has moved"

    wanted = {**required, **optional}
    found = {key: offsets[member] for key, member in wanted.items() if member in offsets}
    for member in needed:
        if member not in offsets:
            return MissingMember(member, others=found)
    return found
