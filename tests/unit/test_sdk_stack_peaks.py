"""The search for the peak of an SDK enclave's stack, under the conditions of hardware."""

import math

import pytest

from sgxprof.collectors.probing.calls.stack_peaks import StackBounds, find
from sgxprof.core.probed import StackPeak
from sgxprof.core.units import KIB, MIB, PAGE_BYTES


class Stack:
    """A stack of 1 MiB at address 0. As with the SGX driver, an absent page cannot be read."""

    def __init__(self, *written, lowest_page=0):
        self.bounds = StackBounds(top=MIB, limit=0, lowest_page=lowest_page)
        self.pages_read = 0
        self._bytes = bytearray(b"\xcc" * MIB)
        for depth, size in written:
            self._bytes[MIB - depth : MIB - depth + size] = bytes(size)

    def read(self, address, size):
        if address < self.bounds.lowest_page:
            raise OSError("absent")
        self.pages_read += size // PAGE_BYTES
        return bytes(self._bytes[address : address + size])


@pytest.mark.parametrize("depth", [0, 8, PAGE_BYTES, 70_000, MIB])
def test_the_peak_is_exact_to_the_word(depth):
    stack = Stack((depth, depth))
    assert find(stack, stack.bounds, deadline_s=math.inf) == StackPeak(bytes=depth, is_exact=True)


def test_a_call_below_an_unwritten_array_is_found_unless_time_runs_out():
    stack = Stack((KIB, KIB), (900 * KIB, 8))
    assert find(stack, stack.bounds, deadline_s=0) == StackPeak(bytes=KIB, is_exact=False)
    assert stack.pages_read <= 10
    assert find(stack, stack.bounds, deadline_s=math.inf).bytes == 900 * KIB


def test_a_stack_that_grows_by_edmm_has_the_pages_that_were_added():
    stack = Stack(lowest_page=MIB - 40 * KIB)
    assert find(stack, stack.bounds, deadline_s=math.inf).bytes == 40 * KIB
