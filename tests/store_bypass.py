"""Disables speculative store bypass without sgxprof's own code, for tests and benchmarks."""

import ctypes
from pathlib import Path

import pytest

CAN_BE_DISABLED = pytest.mark.skipif(
    "Speculation_Store_Bypass:\tthread vulnerable" not in Path("/proc/self/status").read_text(),
    reason="needs a kernel that leaves store bypass to each process",
)
_PR_SET_SPECULATION_CTRL = 53
_PR_SPEC_DISABLE = 4
_PR_SPEC_FORCE_DISABLE = 8


def disable(how=_PR_SPEC_DISABLE):
    arguments = map(ctypes.c_ulong, (0, how, 0, 0))
    assert ctypes.CDLL(None).prctl(_PR_SET_SPECULATION_CTRL, *arguments) == 0


def disable_by_force():
    disable(_PR_SPEC_FORCE_DISABLE)
