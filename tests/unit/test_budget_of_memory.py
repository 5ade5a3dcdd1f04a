"""The budget's causes that come from memory: arenas, first touches and paging."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.core.units import GIB, MIB

from ..builders import (
    MMAP,
    SYSCALL,
    add_run,
    compute,
    recording,
    stack,
)
from ..scenes import PAGES_PER_MIB, near, sizes, touching


def test_futexes_under_malloc_belong_to_the_arenas():
    ocalls = [stack(f"w;c:malloc;c:arena_get2;c:mmap;{SYSCALL};pal:ocall_futex", 100_000)]
    assert (
        next(iter(sizes(recording(1.55, native_s=0.5, aex=[compute(0.5)], ocalls=ocalls))))
        == "malloc_arena"
    )


@pytest.mark.parametrize(("retrying_s", "arena_s"), [(0, 0.98), (10, 10.82)])
def test_the_part_of_an_arena_that_holds_data_is_first_touch(retrying_s, arena_s):
    """640 MiB take 0.98 s to fault in and 0.33 s to zero, and the data fills a quarter."""
    samples = round(0.98 / 0.004 + (0.33 + retrying_s) / 0.005)
    made = recording(
        2.06 + retrying_s,
        native_s=0.5,
        aex=[compute(0.5), stack(f"worker;c:malloc;c:arena_get2;{MMAP}", samples)],
        faults=640 * PAGES_PER_MIB,
        peak_mib=640,
        keys={"sgx.enclave_size": "1G"},
    )
    assert sizes(made)["malloc_arena"] == near(1.31 + retrying_s)
    made.facts.runs[-1].without_arenas_bytes = 160 * MIB
    found = sizes(made)
    assert found["malloc_arena"] == near(arena_s)
    assert found["first_touch"] == near(1.31 + retrying_s - arena_s)


def test_the_data_of_a_servers_start_is_not_in_the_arenas_of_its_load():
    creating = stack(f"worker;c:malloc;c:arena_get2;{MMAP}", 311, phase="load")
    made = recording(
        1.81,
        native_s=0.5,
        aex=[stack("main;compute", 100, phase="load"), creating],
        faults=640 * PAGES_PER_MIB,
        peak_mib=1280,
        keys={"sgx.enclave_size": "2G"},
    )
    made.facts.window = "load"
    made.facts.runs[-1].without_arenas_bytes = 600 * MIB
    found = sizes(made)
    assert found["malloc_arena"] == near(1.31)
    assert "first_touch" not in found


def test_only_the_faults_of_the_sampled_run_are_taken_out_of_its_samples():
    """The timed runs fault for 0.6 s and zero for 0.5 s. The sampled one faulted half as often."""
    aex = [stack(f"main;load;{MMAP}", round(0.3 / 0.004 + 0.5 / 0.005))]
    made = recording(1.35, aex=aex, faults=100_000, peak_mib=400, keys={"sgx.enclave_size": "1G"})
    add_run(made, "aex", faults=50_750)
    assert sizes(made)["first_touch"] == near(1.1)


@pytest.mark.parametrize("epc_bytes", [8 * GIB, None, 92 * MIB])
def test_many_first_touches_are_not_paging(epc_bytes):
    assert sizes(touching(800, machine={"epc_bytes": epc_bytes})) == {
        "first_touch": near(1.23),
        "startup": near(0.25),
    }


@pytest.mark.parametrize(
    "options",
    [
        {"machine": {"epc_bytes": 92 * MIB}},
        {"machine": {"epc_bytes": None}, "keys": {"sgx.enclave_size": "256M"}},
        {"timing": {"ksgxd_cpu_s": 1.5}},
    ],
    ids=["small EPC", "more faults than pages", "another enclave fills the EPC"],
)
def test_reloads(options):
    result = explain(touching(200, reloads=150_000, **options))
    assert (result.causes[0].id, result.causes[0].seconds) == ("epc_paging", near(3))
    assert result.causes[0].culprits[0].function == "scan"
    assert "memory_encryption" not in [cause.id for cause in result.causes]


def test_an_idle_reclaimer_rules_paging_out():
    assert "epc_paging" not in sizes(touching(200, reloads=150_000, timing={"ksgxd_cpu_s": 0.0}))


def test_faults_that_could_be_either_are_left_open():
    result = explain(touching(200, reloads=100_000, machine={"epc_bytes": None}))
    assert "epc_paging" not in [cause.id for cause in result.causes]
    assert "--epc" in {cause.id: cause.command for cause in result.unjudged}["epc_paging"]


def test_the_kernels_count_beats_retried_faults():
    made = touching(200, reloads=150_000, faults=900_000)
    made.facts.runs[-1].reloads = 150_000
    assert sizes(made)["epc_paging"] <= 3.001


def test_system_time_and_resident_size_change_nothing():
    """On hardware the driver's work is system time, and RSS leaves the enclave out."""
    small = {"machine": {"epc_bytes": 92 * MIB}, "reloads": 150_000}
    hardware = touching(200, timing={"system_s": 3.3, "max_rss_bytes": 6 * MIB}, **small)
    emulated = touching(200, timing={"system_s": 0.1, "max_rss_bytes": 900 * MIB}, **small)
    assert explain(hardware) == explain(emulated)
    assert next(iter(sizes(hardware))) == "epc_paging"
