"""The callers of malloc in the pass `memory`: in threads, in children and at a refusal."""

import gzip
from collections import Counter

import pytest

from sgxprof.core.units import MIB

from ..builders import PROGRAMS
from ..enclaves import newest

OWNERS = {"small_blocks": 24, "large_block": 16, "in_thread": 8}
# With no room for its arena, a thread would map and unmap 64 MiB in each malloc.
ROOMY = {"sgx.enclave_size": "512M"}
EDMM = {"sgx.edmm_enable": True, "sgx.use_exinfo": True}


def record(release, case, *, changes=None):
    source = (PROGRAMS / "holds_blocks.c").read_text()
    folder = release.example("holds_blocks", source=source, changes=changes)
    command = ["gramine-sgx", "holds_blocks", case]
    done = release.record(folder, "--passes=memory", "--timeout=60", "--", *command, check=False)
    recording = newest(folder)
    assert recording.memory_profile(), done.stderr
    return recording, recording.memory_profile()


def held_mib(profile, snapshot):
    """Returns the MiB of each function that has called malloc for one or more."""
    sizes = Counter()
    for held in snapshot.allocations:
        frames = [profile.frames[index] for index in held.frames]
        real = [frame.function for frame in frames if not frame.inlined]
        sizes[real[-1] if real else ""] += held.bytes / MIB
    return {function: size for function, size in sizes.items() if size >= 1}


@pytest.mark.parametrize("changes", [ROOMY, ROOMY | EDMM], ids=["static", "edmm"])
def test_each_function_has_its_bytes_at_the_peak(release, changes):
    recording, profile = record(release, "owners", changes=changes)
    (process,) = profile.processes
    assert held_mib(profile, process.peak) == pytest.approx(OWNERS, abs=2)
    most_bytes = max(point.malloc_bytes or 0 for point in process.points)
    assert most_bytes == pytest.approx(48 * MIB, rel=0.05)
    assert not any("malloc" in str(warning) for warning in profile.warnings)
    for path in filter(lambda path: path.is_file(), recording.path.rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"ZYXWVUTS" not in content


def test_a_child_inherits_its_blocks_and_an_exec_starts_afresh(release):
    _, profile = record(release, "children", changes=ROOMY)
    parent, forked, executed = (held_mib(profile, process.peak) for process in profile.processes)
    assert parent == pytest.approx({"small_blocks": 24}, abs=2)
    assert forked == pytest.approx({"small_blocks": 24, "in_child": 8}, abs=2)
    assert executed == pytest.approx(OWNERS, abs=2)


def test_a_leak_is_named_at_the_refusal(release):
    _, profile = record(release, "leak")
    snapshot = profile.processes[0].refused.snapshot
    held = held_mib(profile, snapshot)
    assert list(held) == ["leaks"]
    assert 0.8 * snapshot.total_bytes < held["leaks"] * MIB < snapshot.total_bytes
