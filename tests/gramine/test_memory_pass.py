"""The pass `memory` in a release build: planted mappings, refusals, children and busy mappers."""

import gzip

import pytest

from sgxprof.core.units import MIB

from ..builders import PROGRAMS
from ..enclaves import newest

LARGE = {"sgx.enclave_size": "512M", "loader.insecure__disable_aslr": True}
EDMM = {"sgx.edmm_enable": True, "sgx.use_exinfo": True}


def record(machine, *arguments, changes=None, options=()):
    source = (PROGRAMS / "plants_memory.c").read_text()
    folder = machine.example("plants_memory", source=source, changes=changes)
    command = ["gramine-sgx", "plants_memory", *arguments]
    done = machine.record(folder, "--passes=memory", *options, "--", *command, check=False)
    assert "Exception ignored" not in done.stderr
    recording = newest(folder)
    profile = recording.memory_profile()
    assert profile, done.stderr
    for process in profile.processes:
        assert sum(region.bytes for region in process.peak.regions) == process.peak.total_bytes
    return recording, profile


def functions(profile, frames):
    return [profile.frames[index].function for index in frames]


def largest_of(profile, snapshot, function):
    return next(
        region for region in snapshot.regions if function in functions(profile, region.frames)
    )


@pytest.mark.parametrize("changes", [LARGE, LARGE | EDMM], ids=["static", "edmm"])
def test_each_planted_owner_has_its_kind_size_and_stack(release, changes):
    recording, profile = record(release, "owners", changes=changes)
    (process,) = profile.processes
    peak = process.peak
    assert process.command == "plants_memory" and not process.refused

    planted = largest_of(profile, peak, "half_used")
    assert (planted.kind, planted.bytes) == ("mapping", 32 * MIB)
    assert planted.touched_bytes == pytest.approx(16 * MIB, rel=0.05)
    assert "main" in functions(profile, planted.frames)
    reserved = largest_of(profile, peak, "reserves")
    assert (reserved.bytes, reserved.touched_bytes, reserved.count) == (16 * MIB, 0, 1)
    arena = largest_of(profile, peak, "allocates")
    assert (arena.kind, arena.bytes) == ("arena", 64 * MIB)
    assert 0 < arena.touched_bytes < MIB
    assert largest_of(profile, peak, "spawns").kind == "stack"
    by_name = {region.name: region for region in peak.regions}
    assert by_name["static data of plants_memory"].bytes == pytest.approx(6 * MIB, rel=0.01)
    assert by_name["main"].kind == "stack" and by_name["slab"].kind == "runtime"
    assert any(name.endswith("/libc.so.6") for name in by_name)

    # malloc's attempt at 128 MiB is above the peak, and is not taken for it.
    assert process.momentary_peak_bytes > 128 * MIB + 6 * MIB > peak.total_bytes - 4 * MIB
    assert max(point.total_bytes for point in process.points) == peak.total_bytes
    assert 500 * MIB < peak.total_bytes + peak.free_bytes < profile.enclave_bytes
    stored = gzip.decompress((recording.path / "memory.json.gz").read_bytes())
    assert b"planted contents" not in stored


def test_arenas_that_are_made_at_once_neither_inflate_the_peak_nor_hide_it(release):
    changes = LARGE | {"sgx.enclave_size": "1G", "sgx.max_threads": 12}
    _, profile = record(release, "races", changes=changes)
    peak = profile.processes[0].peak
    assert [region.bytes for region in peak.regions if region.kind == "arena"] == [64 * MIB] * 6
    assert largest_of(profile, peak, "half_used").bytes == 32 * MIB


@pytest.mark.parametrize("changes", [LARGE, LARGE | EDMM], ids=["static", "edmm"])
def test_threads_that_have_ended_keep_the_depth_of_their_stacks(release, changes):
    _, profile = record(release, "ended", changes=changes)
    (process,) = profile.processes
    kept = largest_of(profile, process.peak, "pthread_create")
    assert (kept.bytes // MIB, kept.touched_bytes) == (2, MIB // 2)
    assert process.deepest_stack_bytes == 4 * MIB


def test_the_refused_request_has_its_size_and_stack(release):
    _, profile = record(release, "refused", changes={"sgx.enclave_size": "128M"})
    refused = profile.processes[0].refused
    assert (refused.shortage, refused.bytes) == ("enclave", 100 * MIB)
    assert "half_used" in functions(profile, refused.frames)
    assert largest_of(profile, refused.snapshot, "half_used").bytes == 32 * MIB
    assert 0 < refused.snapshot.largest_free_bytes <= refused.snapshot.free_bytes


def test_refusals_that_a_failing_program_got_over_are_not_blamed(release):
    _, profile = record(release, "recovers", changes={"sgx.enclave_size": "64M"})
    (process,) = profile.processes
    assert largest_of(profile, process.peak, "settles_for_less").bytes == 16 * MIB
    assert process.refused is None


def test_a_child_inherits_the_stacks_and_an_exec_is_followed(release):
    _, profile = record(release, "forks")
    parent, child = profile.processes
    assert largest_of(profile, child.peak, "half_used").bytes == 8 * MIB
    assert largest_of(profile, child.peak, "reserves").bytes == 16 * MIB
    leaked = largest_of(profile, parent.peak, "leaks")
    assert (leaked.bytes, leaked.count) == (2500 * 16384, 2500)
    assert "cpstore" not in {region.name for region in parent.peak.regions}


def test_a_process_that_is_killed_has_its_peak(release):
    _, profile = record(release, "hangs", options=["--timeout=8"])
    assert largest_of(profile, profile.processes[0].peak, "half_used").bytes == 32 * MIB


def test_a_debug_build_with_exitless_ocalls_gives_the_same(debug):
    _, profile = record(debug, "leaks", "100", changes={"sgx.insecure__rpc_thread_num": 4})
    leaked = largest_of(profile, profile.processes[0].peak, "leaks")
    assert (leaked.bytes, leaked.count) == (100 * 16384, 100)
