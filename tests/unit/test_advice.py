"""Each piece of advice appears with its evidence, and not without."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.core.facts import Load
from sgxprof.core.timeline import Ending, ThreadEnd
from sgxprof.core.units import MIB

from ..builders import (
    COSTS,
    HASH,
    MMAP,
    SYSCALL,
    WRITE,
    compute,
    recording,
    saved,
    small_writes,
    stack,
    with_ssbd,
)
from ..scenes import raw_syscalls, touching


def advice(made):
    return {piece.id: piece for piece in explain(made).advice}


def with_samples(path, details=None, **options):
    """One second in `path`, in a program with nothing else to tune."""
    defaults = {
        "native_s": 0.5,
        "load_s": (0.02,),
        "aex": [compute(0.5), stack(path, 200, **(details or {}))],
    }
    return recording(1.52, **defaults | options)


def trapping(kind, site="main;hot"):
    aex = [compute(0.5), stack(f"{site};pal:_PalExceptionHandler", 375, by_trap=True, trap=kind)]
    return recording(2.25, native_s=0.5, traps=100_000, aex=aex, version="1.7")


def test_a_healthy_program_has_nothing_worth_tuning(cli):
    made = recording(10.06, native_s=10, load_s=(0.06,), aex=[compute(10)])
    assert [cause.id for cause in explain(made).causes] == ["startup"]
    assert "Nothing worth tuning." in cli("explain", saved(made, "run")).out


def test_batching_names_the_function_and_the_size():
    first = explain(small_writes()).advice[0]
    assert first.text == "Batch the writes in append_log (app.c:41): they average 19 bytes."
    assert first.saving_s == pytest.approx(2.4, rel=0.02)


def test_enclave_size_from_measured_peak():
    made = recording(
        4.5,
        native_s=0.5,
        load_s=(4,),
        peak_mib=100,
        aex=[compute(0.5)],
        keys={"sgx.enclave_size": "4G"},
    )
    (piece,) = explain(made).advice
    assert (piece.set, piece.saving_s) == (
        {"sgx.enclave_size": "256M"},
        pytest.approx(3.75, rel=0.01),
    )
    made.facts.machine.sgx_level = 2
    assert advice(made)["edmm_on"].set == {"sgx.edmm_enable": True, "sgx.use_exinfo": True}
    made.facts.gramine.version = "1.7"
    assert advice(made)["edmm_on"].set == {"sgx.edmm_enable": True}


@pytest.mark.parametrize(
    ("peak_mib", "disables_aslr", "size"),
    [(150, False, "512M"), (34, False, "128M"), (150, True, "256M"), (34, True, "64M")],
)
def test_a_smaller_enclave_has_a_hole_for_the_peak_in_any_layout(peak_mib, disables_aslr, size):
    keys = {"sgx.enclave_size": "4G", "loader.insecure__disable_aslr": disables_aslr}
    made = recording(
        4.5, native_s=0.5, load_s=(4,), peak_mib=peak_mib, aex=[compute(0.5)], keys=keys
    )
    assert advice(made)["enclave_size"].set == {"sgx.enclave_size": size}


def test_arenas_are_never_answered_by_shrinking():
    found = advice(with_samples(f"w;c:malloc;c:arena_get2;{MMAP}", load_s=(0.3,)))
    assert found["malloc_arena_max"].set == {"loader.env.MALLOC_ARENA_MAX": "1"}
    assert "enclave_size" not in found


def test_exitless_needs_spare_cores_and_is_never_first():
    assert "exitless_on" not in advice(small_writes(machine={"cores": 8}))
    pieces = explain(small_writes(machine={"cores": 32})).advice
    (exitless,) = (piece for piece in pieces if piece.insecure)
    assert exitless.set == {"sgx.insecure__rpc_thread_num": 8}
    assert pieces[0] is not exitless


def test_a_setting_that_is_in_force_is_not_advised():
    path, keys = f"w;c:malloc;c:arena_get2;{MMAP}", {"loader.env.MALLOC_ARENA_MAX": "1"}
    assert "malloc_arena_max" not in advice(with_samples(path, keys=keys))


def test_batching_counts_the_calls_of_every_function():
    writes = [stack(f"main;step{n};pal:ocall_pwrite", 10_000 + n) for n in range(30)]
    first = explain(small_writes(ocalls=writes)).advice[0]
    assert "in step29 (app.c:41) and elsewhere" in first.text
    assert first.saving_s == pytest.approx(2.4, rel=0.02)


@pytest.mark.parametrize(
    ("chunks_read", "expected"),
    [(10_000, set()), (1000, {"large_trusted_files"}), (100_000, {"cache_trusted_file"})],
)
@pytest.mark.parametrize("files", [1, 7000])
def test_only_hashing_beyond_one_reading_can_be_saved(chunks_read, expected, files):
    opening, reading = "main;os:load_trusted_file", f"main;{HASH}"
    made = recording(
        2.52 + 8e-6 * (10_000 + chunks_read + 3 * files),
        native_s=0.5,
        load_s=(0.02,),
        aex=[compute(0.5), stack(opening, 200), stack(reading, 200)],
        ocalls=[
            stack(f"{opening};pal:ocall_pread", 10_000),
            *(stack(f"{opening};pal:ocall_{kind}", files) for kind in ("open", "fstat", "close")),
            stack(f"{reading};pal:ocall_pread", chunks_read),
        ],
    )
    assert set(advice(made)) == expected


def test_one_large_block_that_is_mapped_again_and_again():
    details = {"request_bytes": 200 * 64 * MIB}
    assert "reuse_memory" in advice(
        with_samples(f"main;{MMAP}", details, peak_mib=70, faults=18_000)
    )
    assert "reuse_memory" not in advice(touching(800))


CASES = {
    "cache_cpuid": lambda: trapping("cpuid"),
    "avoid_rdtsc": lambda: trapping("rdtsc"),
    "newer_cpu": lambda: trapping("rdtsc"),
    "libc_syscalls": lambda: trapping("syscall"),
    "go_syscalls": lambda: trapping("syscall", "main.main;runtime.futex"),
    "patched_libgomp": lambda: raw_syscalls("release"),
    "release_build": lambda: raw_syscalls("debug"),
    "working_set": lambda: touching(200, reloads=150_000, machine={"epc_bytes": 92 * MIB}),
    "preheat_on": lambda: touching(800),
    "edmm_off": lambda: touching(
        800,
        keys={"sgx.edmm_enable": True, "sgx.use_exinfo": True},
        peak_mib=20,
        costs=COSTS | {"edmm_page": 6e-6},
    ),
    "preheat_off": lambda: with_samples(
        "pal:do_preheat_enclave", {"phase": "startup"}, keys={"sgx.preheat_enclave": True}
    ),
    "huge_manifest": lambda: with_samples("pal:toml_parse", {"phase": "startup"}),
    "python_pyc": lambda: with_samples("PyImport_ImportModuleLevelObject;Py_CompileStringObject"),
    "check_invalid_pointers": lambda: with_samples(f"main;{SYSCALL};os:is_user_memory_readable"),
    "log_level": lambda: with_samples(
        f"main;{SYSCALL};os:libos_log", keys={"loader.log_level": "trace"}
    ),
    "thread_churn": lambda: with_samples(f"main;{SYSCALL};os:libos_syscall_clone"),
    "avoid_fork": lambda: with_samples(f"main;{SYSCALL};os:do_clone_new_vm"),
    "cache_trusted_file": lambda: with_samples(f"main;{HASH}"),
    "large_trusted_files": lambda: with_samples("main;os:load_trusted_file"),
    "encrypted_files": lambda: with_samples("main;os:pf_write"),
    "pipes": lambda: with_samples("main;pal:_PalStreamSecureRead"),
    "reuse_memory": lambda: with_samples(f"main;{MMAP}", {"request_bytes": 200 * MIB}),
    "more_arenas": lambda: with_samples(
        f"w;c:malloc;c:__lll_lock_wait_private;{SYSCALL}",
        keys={"loader.env.MALLOC_ARENA_MAX": "1"},
        threads=6,
    ),
    "locality": lambda: with_ssbd(with_samples("main;join")),
    "measure_store_bypass": lambda: with_samples("main;join"),
    "numa": lambda: with_samples("main;join", machine={"numa_nodes": 2}),
    "cpu_features": lambda: with_samples(
        "main;join", machine={"cpu_flags": ["avx"]}, keys={"sgx.cpu_features.avx": "disabled"}
    ),
    "omp_num_threads": lambda: with_samples(
        f"main;gomp:GOMP_parallel;{SYSCALL};os:spinlock_lock", threads=18
    ),
    "exitless_off": lambda: with_samples(
        f"main;{SYSCALL};pal:ocall_read", keys={"sgx.insecure__rpc_thread_num": 8}
    ),
    "max_threads": lambda: with_samples("main;x", messages={"no_thread_slot": 1}),
    "fewer_time_queries": lambda: small_writes(
        ocalls=[stack("main;now;pal:ocall_gettime", 300_000)]
    ),
    "newer_gramine": lambda: small_writes(
        ocalls=[stack("main;now;pal:ocall_gettime", 300_000)], version="1.5"
    ),
    "keep_files_open": lambda: small_writes(
        ocalls=[stack(f"main;save;pal:ocall_{k}", 100_000) for k in ("open", "fstat", "close")]
    ),
    "fewer_calls": lambda: small_writes(ocalls=[stack("main;spin;pal:ocall_sched_yield", 300_000)]),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    assert advice(CASES[name]())[name].evidence
    assert name not in advice(small_writes())


def in_the_libos(path):
    return recording(7.0, native_s=1.0, aex=[compute(1.0), stack(path, 1150)], peak_mib=None)


def test_time_in_the_libos_names_the_call_and_its_caller():
    made = in_the_libos(f"main;scan;c:stat;{SYSCALL};os:libos_syscall_stat;os:path_lookupat")
    (piece,) = explain(made).advice
    assert piece.text.startswith("Make fewer stat calls in scan (app.c:41)")
    assert piece.saving_s == pytest.approx(5.74, rel=0.01)


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_large_cause_without_a_remedy_is_not_nothing(cli, form):
    folder = saved(in_the_libos("os:ipc_worker_main"), "run")
    text = cli("explain", folder, "--format", form).out
    assert "sgxprof knows no remedy for libos (5.74 s)." in text
    assert "Nothing worth" not in text


def test_without_stacks_the_clock_does_not_take_the_writes_saving():
    calls = {"gettimeofday": 300_000, "pwrite64": 200_000}
    found = advice(recording(4.75, native_s=0.5, load_s=(), syscalls=calls | {"clone": 6}))
    assert found.keys() == {"fewer_time_queries", "newer_cpu", "batch_io"}
    assert found["batch_io"].text.startswith("Batch the writes")
    assert found["batch_io"].saving_s == pytest.approx(1.6, rel=0.02)


def test_an_unseen_size_is_not_a_small_one():
    large = stack(WRITE, 100_000, request_bytes=100_000 * 32768)
    unseen = stack(WRITE.replace("append_log", "flush"), 200_000)
    pieces = explain(small_writes(ocalls=[large, unseen])).advice
    assert [piece.function for piece in pieces if piece.id == "batch_io"] == ["flush"]
    assert "if they are small" in advice(small_writes(ocalls=[unseen]))["batch_io"].text


def test_a_functions_kinds_are_one_piece_which_start_up_does_not_hide():
    """Of the 17.7 s, opening takes 2.7% and writing 0.9%."""
    kinds = ("open", "fstat", "close", "pwrite")
    ocalls = [stack(f"main;audit_log;pal:ocall_{kind}", 20_000) for kind in kinds]
    made = recording(17.7, native_s=5, load_s=(12,), peak_mib=160, aex=[compute(5)], ocalls=ocalls)
    (piece,) = explain(made).advice
    assert "Open files less often in audit_log" in piece.text
    assert "Batch the writes" in piece.text
    assert piece.saving_s == pytest.approx(0.64, rel=0.01)


@pytest.mark.parametrize(("clones", "advised"), [(6, False), (10, True)])
def test_arenas_are_not_advised_for_a_program_that_starts_no_thread(clones, advised):
    made = recording(1, native_s=0.5, load_s=(), syscalls={"clone": clones})
    assert ("malloc_arena_max" in advice(made)) == advised


@pytest.mark.parametrize(("threads", "advised"), [(1, False), (2, True)])
def test_arenas_are_not_advised_for_a_running_server_with_one_thread(threads, advised):
    states = ["io"] * threads + ["helper"] * 2
    ends = [ThreadEnd(pid=7, state=state, quiet_s=0, cpu_share=0) for state in states]
    made = recording(1, load_s=())
    made.facts.window = "load"
    for run in made.facts.runs:
        run.load = Load(ready_s=None)
        run.ending = Ending(age_s=1, threads=ends)
    assert ("malloc_arena_max" in advice(made)) == advised


def test_ocalls_that_are_spread_over_many_functions_get_advice():
    paths = [WRITE.replace("append_log", f"handler_{number}") for number in range(1500)]
    ocalls = [
        stack(path.replace("write", verb), 100) for path in paths for verb in ("read", "write")
    ]
    advice = explain(small_writes(ocalls=ocalls)).advice
    assert [piece.id for piece in advice[:2]] == ["batch_io", "batch_io"]
