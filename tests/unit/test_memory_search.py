"""From a refusal of memory to its cause and its smallest cure, with programs that are only models."""

import pytest

from sgxprof.analyzers.memory import shortage, summary
from sgxprof.analyzers.runtimes.gramine import economies
from sgxprof.collectors.host import free_memory
from sgxprof.collectors.runtimes.gramine import mends, refusals, refused_calls
from sgxprof.core.units import GIB, MIB
from sgxprof.manifests.manifest import Manifest
from sgxprof.tools.workflows.memory_search import MemorySearch, MemoryTrial
from sgxprof.tools.workflows.mend_search import MendTrial, diagnose

from ..memory_builders import memory_profile, process, region

SIZE, ARENAS = "sgx.enclave_size", "loader.env.MALLOC_ARENA_MAX"
LIMITS = mends.SizeLimits(free_bytes=8 * GIB, piecemeal_bytes=2 * GIB)
RISING = [(second, 10 * second) for second in range(10)]


def mapped(mib, result=-12, protection="PROT_READ|PROT_WRITE", flags="MAP_ANONYMOUS"):
    size = hex(int(mib * MIB))
    return f"[P1:T1:app] trace: ---- mmap(0, {size}, {protection}, {flags}, -1, 0x0) = {result}"


def manifest_of(size, **keys):
    return Manifest({}).changed({SIZE: size} | keys)


def suspects(manifest, *lines, limits=LIMITS):
    return mends.suspects(refused_calls.read(lines), manifest, limits=limits)


def run(requests, manifest, curve):
    """Grants each (kind, MiB, stack) in turn. An arena that does not fit is done without."""
    enclave, granted, refused = manifest.enclave_bytes / MIB, [], None
    left = enclave
    for kind, mib, stack in requests:
        if kind == "arena" and (manifest.arena_limit == 1 or mib > left):
            continue
        if mib > left:
            refused = (mib, stack)
            break
        granted.append(region(kind, mib, stack, touched=0))
        left -= mib
    made = process(*granted, free=left, refused=refused, curve=curve)
    return MemoryTrial(worked=not refused, profile=memory_profile(made, enclave=enclave)), refused


def diagnosis(requests, size, *, curve=(), can_read=True, limits=LIMITS):
    own = manifest_of(size)

    def try_mends(mended):
        manifest = own.changed(mends.changes(own, mended))
        trial, refused = run(requests, manifest, curve)
        found = suspects(manifest, mapped(refused[0]), limits=limits) if refused else []
        return MendTrial(worked=trial.worked, ending=trial.worked, suspects=found)

    def try_keys(keys):
        trial, _ = run(requests, own.changed(keys), curve)
        return trial if can_read else MemoryTrial(worked=trial.worked)

    def refine(finding):
        search = MemorySearch(finding.suspect, own, try_keys)
        if finding.is_confirmed:
            return search.smallest_cure()
        filled = own.changed(finding.outgrown.set if finding.outgrown else {})
        return search.without_cure(filled_bytes=filled.enclave_bytes)

    return diagnose(try_mends([]), try_mends, refine)


def blocks(count, mib, function="load"):
    return [("mapping", mib, f"main;{function}")] * count


@pytest.mark.parametrize(
    ("requests", "size"),
    [
        (blocks(20, 4), "128M"),
        (blocks(1, 100), "256M"),  # It fits into 128M only at a lucky start.
        (blocks(1, 120), "256M"),
        (blocks(150, 4), "1G"),
    ],
)
def test_the_size_is_the_smallest_with_room_at_every_start(requests, size):
    found = diagnosis(requests, "64M")
    assert (found.set, found.is_confirmed, found.shortage) == ({SIZE: size}, True, "enclave")


def test_without_a_profile_the_size_that_worked_is_doubled():
    assert diagnosis(blocks(20, 4), "64M", can_read=False).set == {SIZE: "256M"}


def test_one_arena_is_preferred_to_a_larger_enclave():
    found = diagnosis([*[("arena", 64, "work")] * 8, *blocks(20, 4)], "256M")
    assert found.set == {ARENAS: "1"}
    assert found.cause == "the enclave has too little memory for malloc's arenas"


def test_an_economy_that_saves_no_size_is_not_advised():
    found = diagnosis([("arena", 64, "work"), *blocks(70, 4)], "256M")
    assert found.set == {SIZE: "512M"}


def test_a_leak_is_named_and_gets_no_size():
    found = diagnosis([*blocks(1, 40), *blocks(3000, 1, "remember")], "64M")
    assert (found.cause, found.set, found.is_confirmed) == ("of a leak in remember", {}, False)
    assert "2 GiB" in found.remedy


def test_a_program_that_ends_natively_is_followed_beyond_the_limit_for_a_leak():
    limits = mends.SizeLimits(free_bytes=8 * GIB)
    assert diagnosis(blocks(3000, 1), "64M", limits=limits).set == {SIZE: "4G"}


def test_growth_up_to_the_end_gets_a_size_and_no_promise():
    found = diagnosis(blocks(100, 1, "remember"), "64M", curve=RISING)
    assert found.set == {SIZE: "128M"}
    assert found.cause.startswith("remember kept taking memory")
    assert "no size cures it" in found.remedy


def test_data_that_is_loaded_and_then_used_is_no_leak():
    found = diagnosis(blocks(100, 1), "64M", curve=[*RISING, (60, 90)])
    assert "leak" not in found.cause + found.remedy


def test_a_need_beyond_the_machine_is_not_tried():
    found = diagnosis(blocks(1, 20_000), "64M")
    assert (found.set, found.is_confirmed) == ({SIZE: "32G"}, False)
    assert "only 8 GiB free" in found.remedy


def test_a_reservation_beyond_the_machine_gets_edmm():
    (suspect,) = suspects(manifest_of("64M"), mapped(20_000, protection="PROT_NONE"))
    assert suspect.can_be_tried
    assert suspect.set == {SIZE: "64G", "sgx.edmm_enable": True, "sgx.use_exinfo": True}


@pytest.mark.parametrize(
    "lines",
    [
        [mapped(4_000_000), mapped(15, result="0x1000")],
        [mapped(128, protection="PROT_NONE", flags="MAP_ANONYMOUS|MAP_NORESERVE")],
        ["[P1:T1:app] trace: ---- msync(0x1000, 0x1000, 1) = -12"],
    ],
    ids=["made_do", "arena", "asked_about_an_address"],
)
def test_a_harmless_refusal_is_not_blamed(lines):
    trial = MendTrial(worked=False, ending=3, suspects=suspects(manifest_of("64M"), *lines))
    found = diagnose(trial, lambda mended: trial)
    assert (found.cause, found.shortage) == ("", None)


def test_under_gramine_direct_it_is_the_host_that_refuses():
    limits = mends.SizeLimits(free_bytes=GIB, has_enclave=False)
    (suspect,) = suspects(manifest_of("64M"), mapped(100), limits=limits)
    assert (suspect.shortage, suspect.set) == ("host", {})


def test_an_enclave_that_the_host_cannot_build_is_not_called_too_small():
    log = "error: Allocation of EPC memory failed: Cannot allocate memory (ENOMEM)\n"
    log += "error: load_enclave() failed with error: Cannot allocate memory (ENOMEM)\n"
    assert refusals.diagnose(log, 244).startswith("The host ran out of memory")
    assert not refusals.may_be_too_small(log)


def test_a_containers_limit_and_its_kills_are_read(tmp_path):
    files = {
        "inner/memory.max": "max",
        "inner/memory.events": "oom 5\noom_kill 2\noom_group_kill 0\n",
        "memory.max": 100 * MIB,
        "memory.current": 90 * MIB,
        "memory.stat": f"anon 1\ninactive_file {20 * MIB}\n",
    }
    (tmp_path / "inner").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    groups = [tmp_path / "inner", tmp_path]
    assert (free_memory.available_bytes(groups), free_memory.kill_count(groups)) == (30 * MIB, 2)


def jvm():
    stack = "main;Metaspace::reserve_address_space_for_compressed_classes"
    return summary.of_profile(memory_profile(process(region("mapping", 1024, stack, touched=1))))


def test_the_users_own_options_for_the_jvm_are_neither_replaced_nor_stored():
    manifest = manifest_of("1G", **{"loader.env.JAVA_TOOL_OPTIONS": "-Dpassword=hunter2"})
    (economy,) = economies.proposed([jvm()], manifest)
    assert economy.set == {"loader.env.JDK_JAVA_OPTIONS": "-XX:CompressedClassSpaceSize=64M"}
    assert economies.only_sizes_the_jvm(*economy.set.popitem())
    assert not economies.only_sizes_the_jvm("loader.env.JDK_JAVA_OPTIONS", "-javaagent:x.jar")


def with_stacks(deepest_mib, *, count=20):
    made = process(*(region("stack", 8, name=str(number), touched=0.01) for number in range(count)))
    made.deepest_stack_bytes = deepest_mib and round(deepest_mib * MIB)
    return made


@pytest.mark.parametrize(
    ("processes", "sizes"),
    [
        ([with_stacks(0.4)], ["2M"]),
        ([with_stacks(0.1), with_stacks(1, count=1)], ["4M"]),
        ([with_stacks(2)], []),
        ([with_stacks(None)], []),
    ],
    ids=["ended thread", "small child", "too deep", "unknown"],
)
def test_stacks_keep_room_for_more_than_any_thread_touched(processes, sizes):
    memory = summary.of_profile(memory_profile(*processes))
    found = economies.proposed([memory], manifest_of("128M", **{"sys.stack.size": "8M"}))
    assert [economy.set["sys.stack.size"] for economy in found] == sizes


@pytest.mark.parametrize(("arguments", "keys"), [(["Main"], {SIZE: "2G"}), (["-Xmx64m"], {})])
def test_a_larger_enclave_helps_a_full_java_heap_only_if_no_flag_sizes_that(arguments, keys):
    manifest = manifest_of("512M")
    calls = refused_calls.in_output("Exception java.lang.OutOfMemoryError: Java heap space\n")
    has_flag = mends.has_java_heap_flag(manifest, arguments)
    limits = mends.SizeLimits(free_bytes=8 * GIB, sizes_java_heap=not has_flag)
    (suspect,) = mends.suspects(calls, manifest, limits=limits)
    assert (suspect.set, suspect.can_be_tried) == (keys, bool(keys))


@pytest.mark.parametrize(("free_mib", "expected"), [(6, False), (100, True)])
def test_an_enclave_that_is_nearly_full_is_not_called_fragmented(free_mib, expected):
    made = process(region("heap", 256 - free_mib), free=3, refused=(4, "main"))
    made.peak.free_bytes = free_mib * MIB
    memory = summary.of_profile(memory_profile(made, enclave=256))
    assert shortage.is_fragmented(memory) == expected
