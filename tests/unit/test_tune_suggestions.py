"""What `tune` tries beyond the advice: libraries, exitless workers and pinning."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.analyzers.result import Advice, Cause, Concurrency, Hotspot, ThreadTimes
from sgxprof.analyzers.runtimes.gramine import tuning
from sgxprof.analyzers.runtimes.gramine.adjustments import Adjustments
from sgxprof.analyzers.runtimes.gramine.suggestions import Equipment, suggest
from sgxprof.analyzers.runtimes.gramine.tuning import EXITLESS, Candidate, Tuning
from sgxprof.collectors.host import cpu_setup, libraries
from sgxprof.manifests import patch, preloading
from sgxprof.manifests.edits import AddEntries, key_path
from sgxprof.manifests.manifest import Manifest
from sgxprof.manifests.preloading import Preload
from sgxprof.tools import reports
from sgxprof.tools.workflows.tune import equipment

from ..builders import recording

NEEDED = (Path("/host/libstdc++.so.6"), Path("/host/libc.so.6"))
TCMALLOC = Preload(name="tcmalloc", role="malloc", path=Path("/host/tc.so"), dependencies=NEEDED)
MIMALLOC = Preload(name="mimalloc", role="malloc", path=Path("/host/mi.so"))
LIBGOMP = Preload(name="patched_libgomp", role="openmp", path=Path("/gramine/libgomp.so.1"))
GLIBC = Manifest({"sgx": {"max_threads": 16, "trusted_files": ["file:/gramine/libc.so.6"]}})
FOUR_CORES = [[[0], [1], [2], [3]]]
HYPER_THREADED = [[[0, 2], [1, 3]]]
TWO_NODES = [[[0], [1]], [[2], [3], [4]]]


def suggested(*, nodes=FOUR_CORES, may_pin=True, manifest=GLIBC, **fields):
    """The changes for a run of 10 s, whose explanation has nothing but these fields."""
    result = replace(explain(recording(10)), **{"causes": [], "advice": []} | fields)
    has = Equipment(preloads=[TCMALLOC, MIMALLOC, LIBGOMP], nodes=nodes, may_pin=may_pin)
    return [line for candidate in suggest(result, manifest, has) for line in candidate.lines]


def cause(name, seconds):
    bounds = {"low_s": seconds, "high_s": seconds}
    details = {"basis": "measured", "evidence": [], "parts": {}, "culprits": []}
    return [Cause(id=name, seconds=seconds, **bounds, **details)]


def hotspot(function, module):
    return [Hotspot(function=function, module=module, share=0.2)]


def threads(count):
    return [ThreadTimes(name="", inside_s=1, host_s=0, blocked_s=0, runnable_s=0)] * count


def running(at_once, held_back_by=None):
    return Concurrency(threads=8, at_once=at_once, held_back_by=held_back_by)


def test_nothing_is_tried_without_evidence():
    assert suggested() == []
    assert suggested(causes=cause("malloc_arena", 0.2) + cause("transitions", 0.2)) == []
    assert suggested(hotspots=hotspot("malloc", "libjemalloc.so.2")) == []


@pytest.mark.parametrize(
    "evidence",
    [
        {"causes": cause("malloc_arena", 2)},
        {"hotspots": hotspot("unlink_chunk.constprop.0", "libc.so.6")},
        {"advice": [Advice(id="reuse_memory", cause="", text="", set={"a": "b"})]},
    ],
)
def test_a_slow_malloc_gets_each_allocator(evidence):
    assert suggested(**evidence) == ["preload /host/tc.so", "preload /host/mi.so"]


def test_the_patched_libgomp_is_tried_where_it_is_advised():
    advice = [Advice(id="patched_libgomp", cause="emulation", text="")]
    assert suggested(advice=advice) == ["preload /gramine/libgomp.so.1"]


def test_exitless_gets_no_fewer_workers_than_threads_and_needs_spare_cpus():
    slow = {"causes": cause("transitions", 5)}
    assert suggested(**slow, threads=threads(3)) == [f"{EXITLESS} = 4", f"{EXITLESS} = 16"]
    assert suggested(**slow, threads=threads(40)) == [f"{EXITLESS} = 16"]
    assert suggested(**slow, concurrency=running(2.5)) == []
    assert suggested(**slow, nodes=[[[0]]]) == []


@pytest.mark.parametrize(
    ("nodes", "concurrency", "pinnings"),
    [
        (FOUR_CORES, running(1.2, "lock"), ["0"]),
        (FOUR_CORES, running(1.0, "gil"), ["0"]),
        (FOUR_CORES, running(3.9, "lock"), []),
        (FOUR_CORES, running(2), []),
        (HYPER_THREADED, running(2), ["0,1"]),
        (HYPER_THREADED, running(3), []),
        (HYPER_THREADED, None, []),
        (TWO_NODES, None, ["2,3,4"]),
        (TWO_NODES, running(4), []),
        (TWO_NODES, running(3, "cores"), []),
        (TWO_NODES, running(2.1, "lock"), ["2,3,4", "2,3"]),
    ],
)
def test_pinning_leaves_a_cpu_for_each_running_thread(nodes, concurrency, pinnings):
    expected = [f"taskset -c {cpus}" for cpus in pinnings]
    assert suggested(nodes=nodes, concurrency=concurrency) == expected
    assert suggested(nodes=nodes, concurrency=concurrency, may_pin=False) == []


def test_exitless_workers_are_never_pinned_to_their_threads_cpu():
    exitless = GLIBC.changed({EXITLESS: 16})
    assert suggested(manifest=exitless, concurrency=running(1, "lock")) == ["taskset -c 0,1"]
    assert Adjustments(cpus=(0,)).plus(Candidate(id="", changes={EXITLESS: 4})).cpus == ()


def test_the_cores_and_nodes_come_from_sysfs(tmp_path):
    for cpu, (node, siblings) in enumerate([(0, "0,2"), (1, "1,3"), (0, "0,2"), (1, "1,3")]):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/node{node}").mkdir()
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(f"{siblings}\n")
    assert cpu_setup.cores_by_node({0, 1, 2}, tmp_path) == [[[0, 2]], [[1]]]
    assert cpu_setup.cores_by_node({7, 8}, tmp_path) == [[[7], [8]]]


def with_libraries(*preloads):
    adjustments = Adjustments()
    for preload in preloads:
        adjustments = adjustments.plus(Candidate(id="", changes={}, preload=preload))
    return adjustments


def test_a_second_allocator_replaces_the_first_and_no_other_library():
    original = GLIBC.changed({preloading.KEY: "/lib/mine.so"})
    keys = with_libraries(TCMALLOC, LIBGOMP, MIMALLOC).manifest_keys(original)
    assert keys[preloading.KEY] == "/lib/mine.so:/preload/libgomp.so.1:/preload/mi.so"
    assert original.changed(keys).trusted_files == [
        "file:/gramine/libc.so.6",
        "file:/gramine/libgomp.so.1",
        "file:/host/mi.so",
    ]


def test_a_library_brings_only_the_dependencies_that_the_enclave_lacks():
    assert preloading.new_values(GLIBC, [TCMALLOC]) == {
        preloading.KEY: "/preload/tc.so:/preload/libstdc++.so.6"
    }
    trusted = [*GLIBC.trusted_files, "file:/app/libstdc++.so.6.0.33", "file:/host/tc.so"]
    assert preloading.new_entries(GLIBC.changed({"sgx.trusted_files": trusted}), [TCMALLOC]) == {
        "fs.mounts": [{"path": "/preload/tc.so", "uri": "file:/host/tc.so"}]
    }


@pytest.mark.parametrize(
    "lists",
    [
        'fs.mounts = [\n  { path = "/a", uri = "file:a" },\n]\nsgx.trusted_files = ["file:a"]\n',
        '[[fs.mounts]]\npath = "/a"\nuri = "file:a"\n[[sgx.trusted_files]]\nuri = "file:a"\n',
        'sgx.trusted_files = [\r\n  "file:a",\r\n]\r\n',
    ],
)
def test_the_patch_gives_the_manifest_that_was_timed(tmp_path, lists):
    source = tmp_path / "app.manifest"
    source.write_bytes(f'libos.entrypoint = "/a"\n{lists}'.encode())
    original, adjustments = Manifest.load(source), with_libraries(MIMALLOC)
    entries = adjustments.new_entries(original).items()
    additions = [AddEntries(key_path(key), added) for key, added in entries]
    diff = patch.unified(source, adjustments.new_values(original), additions)
    subprocess.run(["patch", "--binary", source], input=diff, check=True, capture_output=True)
    assert Manifest.load(source).data == original.changed(adjustments.manifest_keys(original)).data


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, ["mimalloc", "patched_libgomp"]),
        ({preloading.KEY: "/lib/libjemalloc.so.2"}, ["patched_libgomp"]),
        ({preloading.KEY: {"value": "/lib/libiomp5.so"}}, ["mimalloc"]),
        ({preloading.KEY: {"passthrough": True}}, []),
        ({"loader.env_src_file": "file:env"}, []),
        ({"sgx.trusted_files": ["file:/musl/libc.so"]}, []),
    ],
)
def test_only_libraries_that_are_installed_and_can_be_preloaded(tmp_path, monkeypatch, keys, names):
    monkeypatch.setattr(libraries, "installed", lambda: {"libmimalloc.so.2": tmp_path / "mi.so"})
    command = SimpleNamespace(
        manifest=GLIBC.changed(keys),
        install=SimpleNamespace(loader=tmp_path / "sgx/loader"),
        wrapper=["numactl", "-N", "0"],
        command=[],
    )
    assert LIBGOMP.name not in [each.name for each in equipment.available_to(command).preloads]
    (tmp_path / "runtime/glibc").mkdir(parents=True)
    (tmp_path / "runtime/glibc/libgomp.so.1").touch()
    available = equipment.available_to(command)
    assert ([preload.name for preload in available.preloads], available.may_pin) == (names, False)


def test_only_exitless_needs_allow_insecure():
    candidates = [
        Candidate(id="", changes={}, preload=MIMALLOC),
        Candidate(id="", changes={}, cpus=(0,)),
        Candidate(id="", changes={EXITLESS: 4}),
    ]
    objections = [tuning.objection(each, GLIBC, allow_insecure=False) for each in candidates]
    assert [bool(objection) for objection in objections] == [False, False, True]


def test_the_report_says_how_to_reproduce_what_no_patch_holds():
    adjustments = with_libraries(MIMALLOC)
    times = {"schema": 1, "command": ["gramine-sgx", "app"], "before_s": 2, "after_s": 1}
    pinned = reports.render("tune_text", Tuning(**times, cpus=[2, 3]), False).decode()
    assert pinned.startswith("2.0x as fast")
    assert "taskset -c 2,3 gramine-sgx app" in pinned
    result = Tuning(**times, set=adjustments.new_values(GLIBC), add=adjustments.new_entries(GLIBC))
    unpatched = reports.render("tune_text", result, False).decode()
    assert 'LD_PRELOAD = "/preload/mi.so"' in unpatched
    assert '{ uri = "file:/host/mi.so" } to sgx.trusted_files' in unpatched
