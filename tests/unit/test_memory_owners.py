"""What fills an enclave, and who asked, from built memory profiles."""

import msgspec
import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.memory import summary
from sgxprof.core.units import MIB

from ..builders import small_writes
from ..memory_builders import allocated, memory_profile, process, region, with_memory


def memory_of(*contents, **details):
    return summary.of_profile(memory_profile(process(*contents, **details)))


def sizes(owner):
    return {culprit.function: culprit.bytes / MIB for culprit in owner.culprits}


def test_each_function_that_maps_memory_is_an_owner_and_the_difference_is_shown():
    memory = memory_of(
        region("mapping", 30, "main;cache;c:mmap", touched=1),
        region("mapping", 200, "main;table;c:mmap", touched=50),
        region("mapping", 100, "main;load;table;c:mmap", touched=50),
        region("runtime", 20, touched=20),
        total=353,
    )
    assert [sizes(owner) for owner in memory.owners] == [{"table": 300}, {"cache": 30}, {}]
    assert (memory.touched_bytes, memory.unaccounted_bytes) == (121 * MIB, 3 * MIB)


def test_the_callers_of_malloc_replace_whoever_happened_to_grow_the_heap():
    heap, arenas = memory_of(
        region("heap", 200, "main;unlucky;c:malloc"),
        region("arena", 64, "worker;c:malloc", name="1"),
        region("arena", 64, "worker;c:malloc", name="2"),
        allocated(150, "main;table;c:malloc"),
        allocated(10, "worker;parse;c:malloc", in_arena=True),
    ).owners
    assert (sizes(heap), heap.culprits[0].share) == ({"table": 150}, 0.75)
    assert (sizes(arenas), arenas.count, arenas.flag) == ({"parse": 10}, 2, "MALLOC_ARENA_MAX")


def test_estimates_never_exceed_the_heap_that_holds_them():
    (heap,) = memory_of(
        region("heap", 100), allocated(90, "main;a;c:malloc"), allocated(30, "main;b;c:malloc")
    ).owners
    assert sizes(heap) == {"a": 75, "b": 25}


def test_the_refused_process_comes_before_the_largest():
    large = process(region("heap", 500))
    refused = process(region("heap", 100), refused=(950, "main;grow;c:malloc"), free=900, pid=2)
    memory = summary.of_profile(memory_profile(process(region("heap", 5)), large))
    assert (memory.process, memory.refused, len(memory.processes)) == (2, None, 2)
    forked = process(region("heap", 501), pid=2)
    assert summary.of_profile(memory_profile(large, forked)).process == 1
    memory = summary.of_profile(memory_profile(large, refused))
    assert (memory.peak_bytes, memory.refused.largest_free_bytes) == (100 * MIB, 900 * MIB)
    assert sizes(memory.refused) == {"grow": 950}


def test_the_json_has_the_key_with_and_without_a_profile():
    plain = msgspec.to_builtins(explain(small_writes()).memory)
    assert (plain["enclave_bytes"], plain["peak_bytes"]) == (256 * MIB, 8 * MIB)
    assert (plain["touched_bytes"], plain["owners"], plain["refused"]) == (None, [], None)
    made = with_memory(small_writes(), process(region("heap", 9, "main;c:malloc", touched=3)))
    (owner,) = msgspec.to_builtins(explain(made).memory)["owners"]
    assert (owner["kind"], owner["bytes"], owner["touched_bytes"]) == ("heap", 9 * MIB, 3 * MIB)


def test_a_stripped_jvm_is_read_by_its_sizes_and_is_not_guessed_at():
    def ids(*mibs):
        regions = [
            region("mapping", mib, f"jvm:libjvm.so+0x{number};c:mmap")
            for number, mib in enumerate(mibs)
        ]
        return {owner.id: owner.bytes // MIB for owner in memory_of(*regions).owners}

    assert ids(512, 1040, 240, 8, 1) == {
        "jvm_class_space": 1040,
        "jvm_heap": 512,
        "jvm_code_cache": 240,
        "jvm_other": 9,
    }
    assert ids(64, 256, 240) == {"jvm_other": 320, "jvm_code_cache": 240}


def test_a_size_or_an_outer_frame_does_not_make_a_reservation():
    memory = memory_of(
        region("mapping", 240, "jvm:Universe::reserve_heap;c:mmap"),
        region("mapping", 100, "jvm:JavaCalls::call;java:App.main;native_table;c:mmap"),
    )
    assert [owner.id for owner in memory.owners] == ["jvm_heap", None]


def test_the_users_function_is_blamed_for_what_it_asks_of_a_package():
    (heap,) = memory_of(
        region("heap", 100),
        allocated(60, "py:load;numpy:ones;c:malloc"),
        allocated(30, "py:load;cpython:list_resize;c:malloc"),
    ).owners
    (culprit,) = heap.culprits
    assert (culprit.function, culprit.bytes, culprit.through) == ("load", 90 * MIB, "numpy")


def test_static_data_is_named_by_its_binary():
    (owner,) = memory_of(
        region("mapping", 300, name="static data of app"),
        region("mapping", 1, "main;c:dlopen", name="static data of libz.so"),
    ).owners
    assert (owner.name, owner.parts[0].name) == ("static data", "static data of app")


@pytest.mark.parametrize(
    "wrappers",
    [
        "Perl_safesysmalloc",
        "sqlite3MallocZero;sqlite3Malloc",
        "zmalloc_usable",
        "xstrdup;xmalloc",
        "ngx_palloc",
    ],
)
def test_the_callers_of_a_wrapper_of_malloc_are_blamed(wrappers):
    (heap,) = memory_of(
        region("heap", 100),
        allocated(60, f"main;table_alloc;{wrappers};c:malloc"),
        allocated(30, f"main;malloc_test;{wrappers};c:malloc"),
    ).owners
    assert sizes(heap) == {"table_alloc": 60, "malloc_test": 30}
    assert heap.culprits[0].through == wrappers.split(";")[0]


def test_a_wrapper_without_a_caller_is_blamed_itself():
    (heap,) = memory_of(region("heap", 9), allocated(9, "xmalloc;c:malloc")).owners
    assert (sizes(heap), heap.culprits[0].through) == ({"xmalloc": 9}, None)


def test_all_of_jemallocs_mappings_are_one_owner():
    inside = "main;store;zmalloc;/lib/libjemalloc.so.2:libjemalloc.so.2+0x{};c:mmap"
    (owner,) = memory_of(
        region("mapping", 64, inside.format(1)), region("mapping", 24, inside.format(2))
    ).owners
    assert (owner.name, sizes(owner)) == ("jemalloc's heap", {"store": 88})
    refused = memory_of(region("heap", 1), refused=(10, inside.format(1))).refused
    assert refused.stack == ["main", "store", "zmalloc", "mmap"]
