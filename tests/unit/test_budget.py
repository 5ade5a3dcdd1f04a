"""The budget, from recordings built with hardware's signature."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxprof.analyzers import explain
from sgxprof.core.facts import Counters
from sgxprof.core.stacks import Frame
from sgxprof.core.statistics import Estimate
from sgxprof.core.units import MIB

from ..builders import (
    COSTS,
    HASH,
    MMAP,
    SYSCALL,
    WRITE,
    add_profile,
    add_run,
    compute,
    profile,
    recording,
    run_of,
    small_writes,
    stack,
)
from ..scenes import near, raw_syscalls, sizes, touching


def test_transitions_with_their_culprit():
    result = explain(small_writes())
    first, second = result.causes
    assert (first.id, first.seconds, first.basis) == ("transitions", near(2.4), "calibrated")
    assert (second.id, second.seconds, second.basis) == ("startup", near(0.25), "measured")
    assert (first.culprits[0].function, first.culprits[0].line) == ("append_log", 41)
    assert result.overhead_s == near(2.65)
    assert result.overhead_low_s < result.overhead_s < result.overhead_high_s
    assert abs(result.unexplained_s) < 0.02


def test_what_no_cause_explains_stays_unexplained():
    made = small_writes(costs=COSTS | {"ocall": 2e-6})
    assert sizes(made).keys() == {"transitions", "startup"}
    assert explain(made).unexplained_s == near(1.8)


def test_a_slower_timed_run_does_not_shrink_a_sampled_cause():
    def hashing(seconds):
        return sizes(recording(0.25 + seconds, aex=[stack(f"main;c:read;{HASH}", 300)]))["crypto"]

    assert hashing(1.9) < hashing(2.2) == near(300 * 0.0066)


def test_a_published_cost_is_clipped_to_the_measured_time():
    made = recording(
        1.0, native_s=0.5, aex=[compute(0.5)], ocalls=[stack(WRITE, 1_000_000)], costs=None
    )
    result = explain(made)
    assert sizes(made)["transitions"] == near(0.25)
    assert all(cause.high_s <= result.overhead_high_s for cause in result.causes)
    assert any("do not fit this machine" in text for text in result.warnings)


def test_an_older_cpus_cost_is_an_upper_bound():
    cause = explain(touching(500, costs=None)).causes[0]
    assert (cause.basis, cause.low_s) == ("published", pytest.approx(0, abs=0.001))
    assert "upper bound" in cause.evidence[0]


def test_blocked_time_is_no_overhead():
    sleep = f"main;c:nanosleep;{SYSCALL};pal:ocall_futex"
    made = recording(10.75, cpu_s=0.75, aex=[compute(0.5)], ocalls=[stack(sleep, 10)])
    result = explain(made)
    assert (result.baseline, result.wall_s.native, result.overhead_s) == (
        "estimated",
        near(10.5),
        near(0.25),
    )
    assert list(sizes(made)) == ["startup"]


def test_threads_overlap_even_with_pauses_between():
    ocalls = [stack(WRITE, 1_000_000)]
    made = recording(
        4.75,
        cpu_s=10.25,
        busy_s=2.75,
        native_s=2.5,
        native_cpu_s=2,
        aex=[compute(2)],
        ocalls=ocalls,
    )
    assert sizes(made) == {"transitions": near(2), "startup": near(0.25)}


def test_a_childs_building_is_fork():
    aex = [compute(0.5), stack("os:libos_init;os:restore_checkpoint", 40, phase="startup", pid=2)]
    made = recording(1.95, native_s=0.5, load_s=(0.25,) * 5, aex=aex)
    assert sizes(made) == {"fork": near(1.2), "startup": near(0.25)}
    assert explain(made).counts.processes == 5


def test_traps_by_kind_with_their_ocalls():
    rdtsc = "main;now;pal:_PalExceptionHandler"
    aex = [
        stack(rdtsc, 575, by_trap=True, trap="rdtsc"),
        stack("main;features;pal:_PalExceptionHandler", 75, by_trap=True, trap="cpuid"),
        compute(0.5),
    ]
    ocalls = [stack(f"{rdtsc};pal:ocall_gettime", 100_000, trap="rdtsc")]
    cause = explain(recording(3.35, native_s=0.5, traps=120_000, aex=aex, ocalls=ocalls)).causes[0]
    assert (cause.id, cause.parts) == ("emulation", {"rdtsc": near(2.3), "cpuid": near(0.3)})
    assert [culprit.function for culprit in cause.culprits] == ["now", "features"]


def test_a_time_query_is_a_transition_and_not_a_trap():
    ocalls = [stack(f"main;now;c:clock_gettime;{SYSCALL};pal:ocall_gettime", 100_000)]
    cause = explain(recording(1.55, native_s=0.5, aex=[compute(0.5)], ocalls=ocalls)).causes[0]
    assert (cause.id, cause.parts) == ("transitions", {"time_queries": near(0.8)})


def test_debug_only_ocalls_count_only_where_timing_had_them():
    assert sizes(raw_syscalls("debug")) == {
        "emulation": near(1.5),
        "debug_build": near(0.8),
        "startup": near(0.25),
    }
    assert sizes(raw_syscalls("release")) == {"emulation": near(1.5), "startup": near(0.25)}
    assert explain(raw_syscalls("release")).counts.ocalls == 0


def test_traps_that_cost_more_than_their_price_are_not_slower_code():
    made = raw_syscalls("release")
    made.facts.calibration.costs["trap"] = Estimate.exact(5e-6)
    assert sizes(made) == {"emulation": near(0.5), "startup": near(0.25)}
    assert explain(made).unexplained_s == near(1)
    made.facts.runs = [run for run in made.facts.runs if run.pass_name != "native"]
    assert explain(made).overhead_high_s >= 1.75


@pytest.mark.parametrize(
    ("runtime", "file"),
    [
        ("<std::sys::fd::unix::FileDesc>::write", "library/std/src/sys/fd/unix.rs"),
        ("internal/runtime/syscall/linux.Syscall6", "/go/src/internal/runtime/syscall/linux/asm.s"),
        ("os.(*File).Write", "os/file.go"),
    ],
)
def test_a_languages_own_library_is_not_the_culprit(runtime, file):
    made = small_writes(ocalls=[stack(WRITE.replace("c:write", runtime), 300_000)])
    frames = made.profile("ocall_inner").frames
    frames[2] = Frame(runtime, "app", "application", file, 7)
    assert explain(made).causes[0].culprits[0].function == "append_log"


def test_the_library_that_traps_is_named():
    culprit = explain(raw_syscalls("release")).causes[0].culprits[0]
    assert (culprit.module, culprit.caller) == ("libgomp.so.1", "diffuse (app.c:41)")


def test_hashing_is_found_without_a_native_run():
    read = f"main;lookup;c:pread;{SYSCALL}"
    aex = [stack(f"{read};{HASH}", 400), compute(0.5)]
    ocalls = [stack(f"{read};os:read_and_verify_trusted_file;pal:ocall_pread", 25_000)]
    made = recording(2.95, aex=aex, ocalls=ocalls)
    made.facts.runs.append(run_of("direct", 2.6))
    result = explain(made)
    assert sizes(made) == {"crypto": near(2.2), "startup": near(0.25)}
    assert (result.baseline, result.wall_s.native, result.wall_s.direct) == (
        "estimated",
        near(0.5),
        2.6,
    )


@pytest.mark.parametrize(
    ("path", "details", "cause"),
    [
        (f"worker;c:malloc;c:arena_get2;{MMAP}", {}, "malloc_arena"),
        (MMAP, {"cut": True, "syscall": 9, "request_bytes": 200 * 64 * MIB}, "malloc_arena"),
        (f"main;{MMAP}", {"syscall": 9, "request_bytes": 200 * 64 * MIB}, "first_touch"),
        (
            f"runtime.sysReserve;{MMAP}",
            {"cut": True, "syscall": 9, "request_bytes": 200 * 64 * MIB},
            "first_touch",
        ),
        (
            f"w;c:malloc;c:sysmalloc;{MMAP}",
            {"syscall": 9, "request_bytes": 200 * 4096},
            "malloc_arena",
        ),
        (f"main;c:write;{SYSCALL};os:pf_write;os:mbedtls_gcm_update", {}, "crypto"),
        (f"main;c:write;{SYSCALL};pal:_PalStreamSecureWrite;pal:mbedtls_gcm_update", {}, "crypto"),
        ("pal:thread_handshake_func;pal:mbedtls_gcm_update", {}, "libos"),
        (f"main;c:dlopen;ld:_dl_open;{SYSCALL};{HASH}", {}, "startup"),
        ("main;PyImport_ImportModuleLevelObject;Py_CompileStringObject;parse", {}, "startup"),
        (f"_PyEval_EvalFrameDefault;app+0x4517d5;PyObject_CallMethodObjArgs;{HASH}", {}, "startup"),
        (f"_PyEval_EvalFrameDefault;run_hook;PyObject_CallMethodObjArgs;{HASH}", {}, "crypto"),
        (f"main;c:fork;{SYSCALL};os:do_clone_new_vm;pal:_PalStreamSecureWrite", {}, "fork"),
    ],
)
def test_stacks_are_classified_by_their_ancestors(path, details, cause):
    found = sizes(recording(1.75, native_s=0.5, aex=[compute(0.5), stack(path, 200, **details)]))
    assert found[cause] == near(1.25 if cause == "startup" else 1)


@pytest.mark.parametrize(("sampled_cpu_s", "crypto_s"), [(1.25, 1.7), (1.95, 1.32)])
def test_samples_stand_for_more_only_if_their_run_was_the_faster(sampled_cpu_s, crypto_s):
    made = recording(1.95, aex=[stack(f"main;load;c:read;{HASH}", 200)])
    add_run(made, "aex", cpu_s=sampled_cpu_s)
    assert sizes(made)["crypto"] == near(crypto_s)


def test_every_signal_return_is_a_trap():
    """Hardware's timer ticks are no signals, so none is subtracted."""
    made = recording(
        2.25, native_s=0.5, load_s=(), syscalls={"rt_sigreturn": 100_000, "pread64": 1000}
    )
    assert explain(made).counts.traps == 100_000
    assert sizes(made) == {"emulation": near(1.5), "startup": near(0.25)}


def test_slower_code_function_by_function():
    made = recording(3.25, native_s=1.5, aex=[stack("main;join", 400), stack("main;parse", 200)])
    add_profile(
        made,
        "native_profile",
        profile(stack("main;join", 50), stack("main;parse", 100), period_s=0.01),
    )
    cause = explain(made).causes[0]
    assert (cause.id, cause.seconds) == ("memory_encryption", near(1.5))
    assert [(culprit.function, round(culprit.share, 1)) for culprit in cause.culprits] == [
        ("join", 1)
    ]


def test_missing_is_not_zero():
    result = explain(recording(3, load_s=()))
    assert (result.baseline, result.overhead_s, result.unexplained_s, result.counts.ocalls) == (
        None,
    ) * 4
    assert {"transitions", "crypto", "emulation", "malloc_arena"} <= {
        cause.id for cause in result.unjudged
    }
    assert all(cause.command.startswith("sgxprof record ") for cause in result.unjudged)


@pytest.mark.parametrize(("locales", "missing_locales"), [(0, 0), (36, 32)])
def test_the_hosts_count_leaves_out_the_launch(locales, missing_locales):
    """The launcher opens 26 files and reads 18 times, the loader 60; the enclave reads 20 and misses 5."""
    calls = {"open": 85, "fstat": 20, "read": 98, "close": 106 + locales}
    calls["openat"] = 26 + locales + missing_locales
    made = recording(0.5, load_s=(), syscalls=calls)
    made.facts.runs[-1].failed_syscalls = {"openat": missing_locales, "open": 5}
    found = {ocall.kind: ocall.count for ocall in explain(made).ocalls_by_kind}
    assert found == {"open": 25, "fstat": 20, "read": 20, "close": 20}


def test_lost_main_thread():
    made = small_writes(50_000)
    made.facts.runs[-1].log.counters = [
        Counters(pid=1, eenter=93, eexit=86, aex=0, sync_signals=0, async_signals=0)
    ]
    add_profile(made, "ocall_outer", profile(stack("host:sgx_ocall_pwrite", 50_000)))
    result = explain(made)
    assert (result.counts.ocalls, result.counts.aex) == (50_000, None)
    assert any("lose the main thread" in text for text in result.warnings)


def test_counts_that_differ_between_passes_widen_the_range():
    made = small_writes(100_000)
    made.facts.runs[-1].log.counters[0].eexit = 30_000
    add_profile(made, "ocall_outer", profile(stack("host:sgx_ocall_pwrite", 30_000)))
    result = explain(made)
    cause = {cause.id: cause for cause in result.causes}["transitions"]
    assert cause.high_s > 3 * cause.seconds
    assert any("differs between passes" in text for text in result.warnings)


def test_forecast_from_a_native_run():
    made = recording(0.5, load_s=(), costs=None, syscalls={"write": 100_000, "getpid": 900_000})
    made.facts.runtime, made.facts.manifest = "native", None
    result = explain(made)
    assert (result.kind, result.counts.ocalls, result.unexplained_s) == ("forecast", 100_000, None)
    assert sizes(made) == {
        "transitions": near(1.1),
        "startup": near(0.21 - 0.0625),
        "teardown": near(0.0625),
    }
    assert result.wall_s.sgx == near(0.5 + 1.1 + 0.21)


@given(
    wall_s=st.floats(0.01, 50),
    native_s=st.none() | st.floats(0.001, 60),
    threads=st.floats(0.1, 8),
    counts=st.tuples(*[st.integers(1, 10**7)] * 3),
    samples=st.tuples(*[st.integers(1, 3000)] * 2),
    calibrated=st.booleans(),
)
def test_any_budget_adds_up_and_stays_in_bounds(
    wall_s, native_s, threads, counts, samples, calibrated
):
    aex = [stack("main;compute", samples[0]), stack(f"main;{HASH}", samples[1])]
    made = recording(
        wall_s,
        cpu_s=wall_s * threads,
        native_s=native_s,
        faults=counts[0],
        traps=counts[1],
        aex=aex,
        ocalls=[stack(WRITE, counts[2])],
        costs=COSTS if calibrated else None,
    )
    result = explain(made)
    assert sum(cause.seconds for cause in result.causes) + result.unexplained_s == pytest.approx(
        result.overhead_s, abs=1e-9
    )
    for cause in result.causes:
        assert 0 <= cause.low_s <= cause.seconds <= cause.high_s <= wall_s * 1.01
        assert sum(cause.parts.values()) == pytest.approx(cause.seconds)
    assert all((advice.saving_s or 0) <= wall_s * 1.01 for advice in result.advice)
    assert not (result.advice and result.advice[0].insecure)
