"""Advice on memory that is reserved and not used, from built memory profiles."""

from sgxprof.analyzers import explain
from sgxprof.core.units import MIB

from ..builders import compute, recording
from ..memory_builders import allocated, process, region, with_memory

JVM = [
    region("mapping", 2048, "jvm:Universe::reserve_heap;c:mmap", touched=5),
    region("mapping", 1040, "jvm:MetaspaceShared::reserve_address_space;c:mmap", touched=14),
    region("mapping", 240, "jvm:CodeCache::reserve_heap_memory;c:mmap", touched=50),
]


def advice(*contents, keys=None, heap_mib=None, others=(), **details):
    made = recording(1.25, native_s=1, aex=[compute(1)], keys=keys, peak_mib=None)
    made.facts.runs[-1].heap_bytes = heap_mib and heap_mib * MIB
    with_memory(made, process(*contents, **details), *others)
    return {piece.id: piece for piece in explain(made).advice if piece.id != "enclave_size"}


def stacks(mib, *, touched):
    return [region("stack", mib, touched=touched, name=str(number)) for number in range(16)]


def test_memory_that_is_used_gets_no_advice():
    table = region("mapping", 400, "main;table;c:mmap", touched=390)
    assert advice(table, region("arena", 64, touched=50, name="1"), *stacks(0.25, touched=0)) == {}


def test_empty_arenas_are_given_up_unless_their_number_was_chosen():
    arenas = [region("arena", 64, touched=1, name=str(number)) for number in range(6)]
    piece = advice(*arenas)["malloc_arena_max"]
    assert piece.set == {"loader.env.MALLOC_ARENA_MAX": "1"}
    assert piece.text.endswith("frees about 378 MiB, and an enclave of 32 MiB will then do.")
    assert advice(*arenas, keys={"loader.env.MALLOC_ARENA_MAX": "7"}) == {}
    assert advice(*arenas, refused=(64, "main;c:malloc")) == {}


def test_no_smaller_stack_is_advised_since_a_thread_that_has_ended_looks_shallow():
    assert "stack_size" not in advice(*stacks(8, touched=0.1), keys={"sys.stack.size": "8M"})


def test_the_jvms_heap_is_sized_by_what_it_committed_and_never_by_its_pages():
    class_space = "-XX:CompressedClassSpaceSize=64m"
    assert advice(*JVM)["jvm_reservations"].arguments == [class_space]
    assert "reserves 2 GiB" in advice(*JVM)["jvm_heap_limit"].text
    assert "jvm_heap_limit" not in advice(*JVM, heap_mib=300)
    assert advice(*JVM, heap_mib=300)["jvm_reservations"].arguments == ["-Xmx512m", class_space]


def test_openblas_keeps_threads_that_work():
    def buffers(touched):
        return region("mapping", 512, "blas_memory_alloc;c:mmap", touched=touched, count=4)

    assert "frees about 384 MiB" in advice(buffers(0))["blas_threads"].text
    assert advice(buffers(20)) == {}


def test_a_function_that_reserves_far_more_than_the_heap_holds_is_named():
    heap = region("heap", 420, touched=30)
    piece = advice(heap, allocated(400, "main;make_pool;c:calloc"))["reserve_less"]
    assert (piece.function, "frees up to 370 MiB" in piece.text) == ("make_pool", True)
