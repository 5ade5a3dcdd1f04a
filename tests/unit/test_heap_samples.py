"""What `HeapSamples` makes of the helper's table, which these tests build in their own memory."""

import ctypes
import os
import struct

from sgxprof.collectors.stacks import heap_samples
from sgxprof.collectors.stacks.heap_samples import MARK, HeapSamples
from sgxprof.core.stacks import Frame

PID = os.getpid()


class Helper:
    """Keeps the table of probe/heap/shared.h, and makes the requests."""

    def __init__(self):
        self.samples = HeapSamples()
        self.blocks = {}
        self.memory = ctypes.create_string_buffer(1 << 16)
        self.mapped_bytes = 1000

    def _write(self):
        live_bytes = sum(size for size, _, _ in self.blocks.values())
        struct.pack_into("<4Q", self.memory, 0, MARK, live_bytes, len(self.blocks), 0)
        for index, (ticket, (size, stack_bytes, site)) in enumerate(self.blocks.items()):
            entry = (ticket, size, ticket, stack_bytes, site, 0)
            struct.pack_into("<4Q2I", self.memory, 32 + 40 * index, *entry)
        return live_bytes

    def malloc(self, ticket, size, *, stack=None, stack_bytes=None, site=0):
        self.blocks[ticket] = (size, 0 if stack is None else stack_bytes or size, site)
        live_bytes = self._write()
        if stack is not None:
            fields = struct.pack("<4Q", ctypes.addressof(self.memory), ticket, site, live_bytes)
            request = ctypes.create_string_buffer(fields)
            self.samples.answer(
                PID, request=ctypes.addressof(request), stack=stack, mapped_bytes=self.mapped_bytes
            )

    def free(self, ticket):
        del self.blocks[ticket]
        self._write()

    def map(self, mapped_bytes):
        self.mapped_bytes = mapped_bytes
        self.samples.note_peak(PID, mapped_bytes=mapped_bytes)

    def peak(self, frames_of=lambda stack: (stack,)):
        return {found.frames: found.bytes for found in self.samples.at_peak(PID, frames_of)}


def test_the_heaps_own_peak_needs_no_new_mapping():
    helper = Helper()
    helper.malloc(1, 100, stack=1)
    helper.malloc(2, 300, stack=2)
    helper.free(2)
    helper.malloc(3, 50, stack=3)
    helper.map(1000)
    assert helper.peak() == {(2,): 300, (1,): 100}


def test_a_larger_address_space_replaces_a_larger_heap():
    helper = Helper()
    helper.malloc(1, 100, stack=1)
    helper.malloc(2, 300, stack=2)
    helper.free(2)
    helper.map(5000)
    helper.map(1000)
    helper.malloc(3, 800, stack=3)
    assert helper.peak() == {(1,): 100}
    assert helper.samples.live_bytes(PID) == 900


def test_a_refusal_has_the_blocks_of_its_moment():
    helper = Helper()
    helper.malloc(1, 100, stack=1)
    helper.malloc(2, 300, stack=2)
    helper.free(2)
    helper.samples.note_refusal(PID)
    helper.free(1)
    [found] = helper.samples.at_refusal(PID, lambda stack: (stack,))
    assert (found.frames, found.bytes) == ((1,), 100)


def test_samples_without_a_stack_go_to_the_stacks_that_stand_for_them():
    helper = Helper()
    for ticket in range(10, 18):
        helper.malloc(ticket, 10)
    helper.malloc(1, 10, stack=1, stack_bytes=70)
    helper.malloc(2, 10, stack=2, stack_bytes=30)
    helper.malloc(3, 10, stack=3)
    helper.malloc(4, 10, stack=4, stack_bytes=500, site=1)
    assert helper.peak() == {(1,): 70, (2,): 30, (3,): 10, (4,): 10}


def test_a_site_whose_stacks_were_freed_gets_only_the_frames_that_they_share():
    helper = Helper()
    for ticket in (1, 2):
        helper.malloc(ticket, 10, stack=ticket)
        helper.free(ticket)
    helper.malloc(3, 500)
    helper.map(2000)
    assert helper.peak(lambda stack: (0, stack, 7, 8)) == {(7, 8): 500}


def test_freed_blocks_are_forgotten_and_live_ones_are_not(monkeypatch):
    monkeypatch.setattr(heap_samples, "_LEAST_TICKETS_TO_PRUNE", 10)
    helper = Helper()
    helper.malloc(1, 100, stack=1)
    for ticket in range(2, 200):
        helper.malloc(ticket, 1, stack=2)
        helper.free(ticket)
    helper.map(2000)
    assert helper.peak() == {(1,): 100}
    assert len(helper.samples._stack_by_ticket) <= 10


def test_many_small_callers_keep_their_stacks():
    helper = Helper()
    for ticket in range(1, 601):
        helper.malloc(ticket, ticket, stack=ticket, site=ticket)
    helper.map(2000)
    assert helper.peak() == {(ticket,): ticket for ticket in range(1, 601)}


def test_a_table_that_an_exec_took_away_is_not_read():
    helper = Helper()
    helper.malloc(1, 100, stack=1)
    assert helper.samples.live_bytes(PID) == 100
    helper.memory[:8] = b"anything"
    helper.map(5000)
    assert helper.peak() == {}
    assert helper.samples.live_bytes(PID) is None


def test_a_run_without_requests_says_why():
    samples = HeapSamples()
    samples.answer(PID, request=1 << 63, stack=1, mapped_bytes=1)
    assert "linked dynamically" in samples.warnings()[0]


def test_a_stack_ends_where_it_enters_the_helper():
    modules = ["app", "_heap.abi3.so", "libc.so.6"]
    frames = [Frame("function", module, "application") for module in modules]
    assert heap_samples.without_helper((0, 0, 1, 1, 2), frames) == (0, 0)
