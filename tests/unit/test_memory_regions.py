"""How the mappings that Gramine's LibOS lists become regions, touched bytes and refusals."""

import ctypes
import mmap
import os

import pytest

from sgxprof.collectors._native import list_sections
from sgxprof.collectors.running import preloading
from sgxprof.collectors.runtimes.gramine.memory import board, regions
from sgxprof.collectors.runtimes.gramine.memory.assembly import MemoryAssembler
from sgxprof.collectors.runtimes.gramine.memory.board import BoardHeader, ListedMapping, Notice
from sgxprof.collectors.runtimes.gramine.memory.patched_libos import UnpatchableLibos, with_helper
from sgxprof.collectors.runtimes.gramine.memory.process_watch import ProcessWatch
from sgxprof.collectors.runtimes.gramine.memory.stack_depths import StackDepths
from sgxprof.collectors.runtimes.gramine.memory.touched import TouchedPages
from sgxprof.collectors.stacks.heap_samples import HeapSamples
from sgxprof.core.stacks import Frame, ProfileBuilder, Stack
from sgxprof.core.units import MIB

PAGE = mmap.PAGESIZE
MAP_STACK = 0x20000
# A stack's id is its position here plus one. Functions in capitals are the program's own.
STACKS = [
    "MAIN TABLE mmap",
    "WORK malloc arena_get2 alloc_new_heap mmap",
    "WORK malloc sysmalloc alloc_new_heap mmap",
    "MAIN GROW malloc sysmalloc mmap",
    "MAIN pthread_create mmap",
    "MAIN GROW malloc sysmalloc sbrk brk",
]
TABLE, ARENA, FULL_ARENA, BLOCK, THREAD, BRK = range(1, 7)


def tag(stack, serial=0, *, sign="="):
    return f"[{sign}{stack:05x}{serial:07x}]"


def mapping(begin_mib, size_mib, comment, *, protection=3, flags=0, file=0):
    begin = begin_mib * MIB
    return ListedMapping(begin, begin + size_mib * MIB, file, protection, flags, comment)


class Process:
    """Stands for the helper: it writes a board in this process, and sends notices about it."""

    def __init__(self):
        self.board = ctypes.create_string_buffer(MIB)
        memory = board.LoaderMemory(os.getpid(), board=ctypes.addressof(self.board))
        self.watch = ProcessWatch(7, memory=memory, now_s=0)

    def send(self, notice, mappings=(), *, value=0, stack=0, **fields):
        total = sum(item.size for item in mappings)
        header = BoardHeader(top=1024 * MIB, total_bytes=total, count=len(mappings), **fields)
        listed = (board.MAPPING.pack(*item[:-1], item.comment.encode()) for item in mappings)
        self.board.raw = bytes(header) + b"".join(listed)
        self.watch.note(notice, value=value, stack=stack, command="app", now_s=1)

    def profile(self, *, has_failed=False):
        self.watch.close()
        builder = ProfileBuilder()
        gramine = builder.frame(Frame("libos_syscall_mmap", "libsysdb.so", "libos"))

        def frame(name):
            if name.isupper():
                return builder.frame(Frame(name, "app", "application"))
            return builder.frame(Frame(name, "libc.so.6", "library"))

        stacks = [
            Stack(frames=(*map(frame, names.split()), gramine), samples=1, syscall=9)
            for names in STACKS
        ]
        assembler = MemoryAssembler(
            stacks=stacks, frames=builder.build().frames, heap=HeapSamples()
        )
        return assembler.profile([self.watch], has_failed=lambda _: has_failed)


def test_each_mapping_gets_its_kind_and_none_is_lost():
    uri = ctypes.create_string_buffer(b"file://lib/./libbig.so", 256)
    handle = (ctypes.c_uint64 * 32)(0, 5, ctypes.addressof(uri))
    process = Process()
    mappings = [
        mapping(1, 9, tag(TABLE, 1), file=ctypes.addressof(handle)),
        mapping(10, 8, tag(TABLE, 1)),
        mapping(20, 7, tag(TABLE, 2)),
        mapping(30, 6, "heap"),
        mapping(40, 5, "stack"),
        mapping(50, 2, tag(THREAD, 3), flags=MAP_STACK),
        mapping(52, 2, tag(THREAD, 4), flags=MAP_STACK),
        mapping(60, 3, "PAL internal me", flags=board.VMA_INTERNAL),
        mapping(64, 1, tag(ARENA, 5)),
        mapping(65, 63, tag(ARENA, 5), protection=0),
        mapping(128, 64, tag(FULL_ARENA, 6)),
        mapping(200, 64, tag(BLOCK, 7)),
    ]
    process.send(Notice.PEAK, mappings)
    profile = process.profile()
    peak = profile.processes[0].peak
    assert [(item.kind, item.name, item.bytes // MIB, item.count) for item in peak.regions] == [
        ("arena", "1", 64, 1),
        ("heap", "full arenas", 64, 1),
        ("heap", "", 64, 1),
        ("file", "/lib/libbig.so", 9, 1),
        ("mapping", "static data of libbig.so", 8, 1),
        ("mapping", "", 7, 1),
        ("heap", "brk", 6, 1),
        ("stack", "main", 5, 1),
        ("runtime", "pal internal memory", 3, 1),
        ("stack", "thread 1", 2, 1),
        ("stack", "thread 2", 2, 1),
    ]
    assert [profile.frames[index].function for index in peak.regions[5].frames] == STACKS[0].split()
    assert {item.kind for item in peak.regions if item.touched_bytes is None} == {"file", "runtime"}
    assert (peak.largest_free_bytes, peak.free_bytes) == (760 * MIB, 1024 * MIB - peak.total_bytes)


def test_arenas_that_are_being_made_count_at_the_size_that_they_keep():
    process = Process()
    mappings = [
        mapping(10, 128, tag(ARENA, 1), protection=0),
        mapping(150, 42, tag(ARENA, 2), protection=0, flags=board.VMA_INTERNAL),
        mapping(192, 86, tag(ARENA, 2), protection=0),
        mapping(300, 128, "", protection=0),
        mapping(500, 128, tag(TABLE, 3), protection=0),
    ]
    process.send(Notice.PEAK, mappings)
    peak = process.profile().processes[0].peak
    found = [(item.kind, item.bytes // MIB) for item in peak.regions]
    assert found == [("mapping", 128), ("arena", 64), ("arena", 64), ("arena", 64)]
    assert (peak.total_bytes, peak.free_bytes) == (320 * MIB, 704 * MIB)


def test_the_smallest_of_very_many_regions_are_added_up(monkeypatch):
    monkeypatch.setattr(regions, "MOST_REGIONS", 2)
    process = Process()
    process.send(Notice.PEAK, [mapping(10 * size, size, f"part {size}") for size in range(1, 6)])
    found = process.profile().processes[0].peak.regions
    assert [(item.name, item.bytes // MIB) for item in found] == [
        ("", 6),
        ("part 5", 5),
        ("part 4", 4),
    ]


@pytest.mark.parametrize(("has_exited", "mib"), [(True, 10), (False, 20)])
def test_growth_stands_for_the_peak_only_of_a_process_that_was_killed(has_exited, mib):
    process = Process()
    process.send(Notice.PEAK, [mapping(1, 10, tag(TABLE))])
    process.send(Notice.GROWN, [mapping(1, 20, tag(TABLE))])
    if has_exited:
        process.send(Notice.EXIT)
    (region,) = process.profile().processes[0].peak.regions
    assert region.bytes == mib * MIB
    assert (region.touched_bytes is not None) == has_exited


@pytest.mark.parametrize(
    ("later", "has_failed", "refused_bytes"),
    [
        ({"notice": Notice.REFUSED, "stack": ARENA, "value": 64 * MIB}, True, 900),
        ({"notice": Notice.MAPPED, "stack": THREAD}, True, 900),
        ({"notice": Notice.MAPPED, "stack": BLOCK}, True, None),
        ({"notice": Notice.MAPPED, "stack": BRK}, True, None),
        ({"notice": Notice.MAPPED, "stack": THREAD}, False, None),
    ],
    ids=[
        "an arena is not missed",
        "others go on",
        "a second try works",
        "brk works",
        "it succeeds",
    ],
)
def test_a_refusal_is_kept_only_if_the_program_did_not_get_over_it(
    later, has_failed, refused_bytes
):
    process = Process()
    held = [mapping(1, 10, tag(TABLE))]
    process.send(Notice.REFUSED, held, value=900, stack=BLOCK, refused_protection=3)
    process.send(mappings=held, **later)
    refused = process.profile(has_failed=has_failed).processes[0].refused
    assert (refused and refused.bytes) == refused_bytes


def test_a_refusal_of_gramines_own_request_is_the_libos_shortage():
    process = Process()
    held = [mapping(1, 10, tag(TABLE))]
    process.send(Notice.REFUSED, held, value=PAGE, refused_flags=board.VMA_INTERNAL)
    assert process.profile(has_failed=True).processes[0].refused.shortage == "libos"


@pytest.mark.parametrize(("sign", "warnings"), [("=", 0), ("~", 1)])
def test_borrowed_stacks_are_declared(sign, warnings):
    process = Process()
    process.send(Notice.PEAK, [mapping(1, 10, tag(TABLE, sign=sign))])
    assert len(process.profile().warnings) == warnings


def test_touched_pages_are_estimated_and_only_their_own_mapping_can_add_to_them():
    used_below = 30 * MIB

    def read(address, size):
        if address >= 90 * MIB:
            raise OSError("an absent page")
        return bytes(size - 1) + bytes([address < used_below and size == PAGE])

    held = [mapping(0, 100, tag(TABLE, 1))]
    touched = TouchedPages(held, pages=1000, depths=StackDepths(lambda _: False))
    assert touched.look(read, held) == 1000
    assert touched.bytes_of(0) == pytest.approx(30 * MIB, rel=0.01)
    used_below = 80 * MIB
    touched.look(read, [mapping(0, 50, tag(TABLE, 1)), mapping(50, 50, tag(TABLE, 2))])
    assert touched.bytes_of(0) == pytest.approx(50 * MIB, rel=0.01)


def stack_in(memory, serial):
    begin = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    return ListedMapping(begin, begin + len(memory), 0, 3, MAP_STACK, tag(THREAD, serial))


def end_thread(process, memory, stack, *, used_bytes):
    memory[-used_bytes:] = b"x" * used_bytes
    process.send(Notice.CLEARING, [stack])
    memory[:] = bytes(len(memory))


@pytest.mark.parametrize("ends_before_peak", [True, False])
def test_a_stack_that_was_cleared_keeps_its_depth(ends_before_peak):
    memory, process = mmap.mmap(-1, 2 * MIB), Process()
    stack = stack_in(memory, 1)
    if not ends_before_peak:
        process.send(Notice.PEAK, [stack])
    for used_bytes in (300 << 10, PAGE):
        end_thread(process, memory, stack, used_bytes=used_bytes)
    if ends_before_peak:
        process.send(Notice.PEAK, [stack])
    (region,) = process.profile().processes[0].peak.regions
    assert region.touched_bytes == 512 << 10


def test_a_stack_that_is_gone_counts_for_the_process_and_not_for_its_successor():
    memory, process = mmap.mmap(-1, 2 * MIB), Process()
    end_thread(process, memory, stack_in(memory, 1), used_bytes=700 << 10)
    memory[-1:] = b"x"
    process.send(Notice.PEAK, [stack_in(memory, 2)])
    (found,) = process.profile().processes
    assert (found.peak.regions[0].touched_bytes, found.deepest_stack_bytes) == (PAGE, MIB)


def test_an_array_that_was_never_written_does_not_hide_the_frames_below_it():
    memory, process = mmap.mmap(-1, 2 * MIB), Process()
    memory[MIB : -400 << 10] = b"x" * (MIB - (400 << 10))
    process.send(Notice.PEAK, [stack_in(memory, 1)])
    assert process.profile().processes[0].deepest_stack_bytes == MIB


def test_the_helper_needs_no_relocation_and_imports_nothing():
    sections = list_sections(str(preloading.library("_libos_helper")))
    assert [name for name, *_, size in sections if name.startswith(".rel") and size] == []


def test_a_file_that_is_no_libos_is_refused_with_the_reason(tmp_path):
    other = preloading.library("_probe")
    (tmp_path / "libpal.so").symlink_to(other)
    with pytest.raises(UnpatchableLibos, match="does not import PalProcessExit"):
        with_helper(other, loader_path=tmp_path / "loader")
