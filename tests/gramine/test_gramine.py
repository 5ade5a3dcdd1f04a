"""Against the unmodified Gramine, on emulated hardware whose ledger is the truth."""

import shutil
from pathlib import Path

import pytest

from ..enclaves import (
    DELAYS,
    TRAPS_UNDER_RELEASE,
    contents,
    folded,
    newest,
    repairing_example,
    under,
)
from ..rig import SGXPROF

NO_TSC = {"TRAP_RDTSC": 1}
COUNTING = ("--repeat", "1", "--passes", "timing,ocall_outer,syscalls")
STACKS = ("--repeat", "1", "--passes", "timing,ocall_outer,aex,ocall_inner")


def test_the_main_job(release):
    folder = release.example("small_writes")
    release.run(["./small_writes", "30000"], folder)
    before = contents(folder)
    command = ["env", "WRAPPED=1", "gramine-sgx", "small_writes", "30000"]
    done = release.record(
        folder, "--repeat=2", "--native", "./small_writes 30000", "--", *command, knobs=DELAYS
    )
    assert done.stdout == "30000 orders, 14985000 cents\n"
    assert contents(folder) == before
    assert newest(folder).facts.skipped == []

    result = release.explain(folder)
    assert result["wall_s"]["sgx"] > result["wall_s"]["native"] > 0
    assert result["ocalls_by_kind"][0] == {"kind": "pwrite", "count": 30001}
    causes = {cause["id"]: cause for cause in result["causes"]}
    culprit = causes["transitions"]["culprits"][0]
    assert (culprit["function"], culprit["line"]) == ("append_log", 24)
    whole = (
        "_start;__libc_start_main;__libc_start_call_main;main;append_log;write;libos_syscall_entry;"
    )
    assert under(folded(release, folder, "--view", "ocalls"), whole) == pytest.approx(30000, abs=2)


@pytest.mark.parametrize(
    ("build", "example", "arguments", "knobs"),
    [
        ("debug", "small_writes", "5000", {}),
        ("debug", "hot_clock", "5000 rdtsc", NO_TSC),
        ("debug", "hot_cpuid", "5000", {}),
        ("debug", "raw_syscalls", "5000", {}),
        ("debug", "forking", "3", {}),
        ("debug", "healthy", "1000", {}),
        ("debug", "python", "job.py 200", {}),
        pytest.param("release", "hot_clock", "5000 clock", NO_TSC, marks=TRAPS_UNDER_RELEASE),
        pytest.param("release", "hot_clock", "5000 rdtsc", NO_TSC, marks=TRAPS_UNDER_RELEASE),
        pytest.param("release", "hot_cpuid", "5000", {}, marks=TRAPS_UNDER_RELEASE),
        pytest.param("release", "raw_syscalls", "5000", {}, marks=TRAPS_UNDER_RELEASE),
        pytest.param("release", "python", "job.py 200", {}, marks=TRAPS_UNDER_RELEASE),
    ],
)
def test_counts_agree_with_the_ledger(request, build, example, arguments, knobs):
    machine = request.getfixturevalue(build)
    folder, command = machine.example(example), ["gramine-sgx", example, *arguments.split()]
    truth = machine.ledger(command, folder, knobs)
    machine.record(folder, *COUNTING, "--", *command, knobs=knobs)
    counts = machine.explain(folder)["counts"]
    assert counts["ocalls"] == pytest.approx(truth["ocalls"], rel=0.02)
    assert counts["processes"] == truth["processes"]
    assert counts["traps"] == pytest.approx(truth["traps"], rel=0.02)


@pytest.mark.parametrize(
    ("example", "arguments", "path"),
    [
        (
            "hot_cpuid",
            "20000",
            "CPUID;_start;__libc_start_main;__libc_start_call_main;main;has_wide_registers",
        ),
        (
            "hot_clock",
            "20000 rdtsc",
            "RDTSC;_start;__libc_start_main;__libc_start_call_main;main;read_clock",
        ),
        (
            "raw_syscalls",
            "20000",
            "SYSCALL;_start;__libc_start_main;__libc_start_call_main;main;current_thread",
        ),
    ],
)
def test_traps_name_their_function(debug, example, arguments, path):
    """Gramine's profiler copies only the handler's stack, so its files lack the function's callers."""
    folder = debug.example(example)
    command = ["--repeat=1", "--", "gramine-sgx", example, *arguments.split()]
    kind, *_, function = path.split(";")
    expected = {"stacks": path, "aex": f"{kind};[callers not captured];{function}"}
    for passes, expected_path in expected.items():
        debug.record(folder, "--passes", passes, *command, knobs=NO_TSC)
        paths = folded(debug, folder, "--view", "traps", "--no-startup")
        assert under(paths, expected_path) >= 0.95 * sum(paths.values()) > 0, passes


def test_time_has_whole_stacks_and_inline_frames(debug):
    folder = debug.example("healthy")
    # Few samples fall in the inlined function, so the run has to give a few hundred.
    debug.record(folder, "--passes", "aex", "--", "gramine-sgx", "healthy", "10000000")
    paths = folded(debug, folder, "--no-startup")
    assert under(paths, "_start;__libc_start_main;__libc_start_call_main;main") >= 0.95 * sum(
        paths.values()
    )
    assert under(paths, "main;chain_length;next_term") > 0


TWINS = """#include <time.h>
#include <unistd.h>
__attribute__((noinline)) void often(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); }
__attribute__((noinline)) void seldom(void) { struct timespec t; clock_gettime(CLOCK_REALTIME, &t); }
int main(void) {
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 1000; i++) often();
        /* The first call after a pause of 0.1 s always gets a stack of its own. */
        for (volatile long i = 0; i < 600000000; i++) {}
        seldom();
    }
}
"""


def test_callers_at_the_same_depth_are_told_apart_through_the_vdso(debug):
    folder = debug.example("twins", source=TWINS)
    debug.record(
        folder, "--passes=stacks", "--repeat=1", "--", "gramine-sgx", "twins", knobs=NO_TSC
    )
    paths = folded(debug, folder, "--view", "ocalls")
    assert under(paths, "main;often;") == pytest.approx(3000, rel=0.05)
    assert under(paths, "main;seldom;") == 3


def test_gramines_profiler_loses_no_ocall_and_missing_callers_are_marked(debug):
    folder = debug.example("small_writes")
    command = ["record", "--passes", "ocall_inner", "--", "gramine-sgx", "small_writes", "30000"]
    debug.run([SGXPROF, *command], folder, check=True)
    assert (
        under(
            folded(debug, folder, "--view", "ocalls"),
            "[callers not captured];write;libos_syscall_entry",
        )
        >= 30001
    )
    assert not list(folder.glob("sgx-perf*"))


def test_bare_profiles_of_a_process_tree(debug):
    keys = {
        "sgx.debug": True,
        "sgx.profile": {"enable": "all", "mode": "ocall_inner", "with_stack": True},
    }
    folder = debug.example("forking", changes=keys)
    truth = debug.ledger(["gramine-sgx", "forking", "2"], folder)
    paths = folded(debug, folder, "--by-process", *folder.glob("sgx-perf*.data"))
    assert {path.split(";")[0] for path in paths} == {"process_1", "process_2", "process_3"}
    assert sum(paths.values()) == pytest.approx(truth["ocalls"], rel=0.02)


LEAVES_EARLY = """#include <pthread.h>
#include <sched.h>
#include <unistd.h>
static void *last(void *unused) { usleep(200000); return unused; }
int main(void) { pthread_t t; for (int i = 0; i < 5000; i++) sched_yield(); pthread_create(&t, 0, last, 0);
                 syscall(60, 0); }
"""


def test_lost_main_thread_is_noticed(debug):
    folder = debug.example("early", source=LEAVES_EARLY)
    debug.record(folder, *COUNTING, "--", "gramine-sgx", "early")
    result = debug.explain(folder)
    assert result["counts"]["ocalls"] > 6000
    assert any("lose the main thread" in text for text in result["warnings"])


@pytest.mark.parametrize("options", [(), ("--scratch-mounts",)])
def test_sealed_state_comes_to_no_harm(debug, options):
    folder = repairing_example(debug)
    before = contents(folder)
    done = debug.record(folder, "--repeat", "1", *options, "--", "gramine-sgx", "repairs")
    assert (done.stdout, contents(folder)) == ("kept\n", before)
    ran = {run.pass_name for run in newest(folder).facts.runs}
    assert ran == ({"probe", "stacks"} if options else {"probe"})
    named = ("--passes", "timing,syscalls,direct,ocall_outer,aex,ocall_inner")
    done = debug.record(folder, "--repeat", "1", *named, *options, "--", "gramine-sgx", "repairs")
    assert (done.stdout, contents(folder)) == ("kept\n", before)
    ran = {run.pass_name for run in newest(folder).facts.runs}
    assert ran == {"timing", "syscalls"} | (
        {"direct", "ocall_outer", "aex", "ocall_inner"} if options else set()
    )

    # The danger is real: the same program under another key does destroy the file.
    shutil.copytree(folder, victim := folder.with_name(f"victim{len(options)}"))
    debug.run(["gramine-direct", "repairs"], victim)
    assert debug.run(["gramine-sgx", "repairs"], victim).stdout != "kept\n"


def test_piped_input_and_the_users_log_file(debug):
    source = (
        '#include <stdio.h>\nint main(void) { int n = 0; return scanf("%d", &n) != 1 || n != 42; }'
    )
    folder = debug.example(
        "reader", source=source, template=lambda text: text + 'loader.log_file = "own.log"\n'
    )
    debug.record(folder, *STACKS, "--", "gramine-sgx", "reader", input="42\n")
    assert [run.status for run in newest(folder).facts.runs] == [0] * 4
    assert newest(folder).facts.runs[1].log.counters
    assert "SGX stats" not in (folder / "own.log").read_text()


def test_a_release_build_alone(release):
    folder = release.example("raw_syscalls")
    done = release.run(
        [SGXPROF, "record", "--repeat", "1", "--", "gramine-sgx", "raw_syscalls", "5000"],
        folder,
        check=True,
    )
    assert "--debug-gramine" not in done.stderr
    assert release.explain(folder)["counts"]["traps"] >= 5000


def test_gramine_direct(release):
    folder = release.example("small_writes")
    release.record(
        folder, "--repeat", "1", "--", "gramine-direct", "small_writes", "5000", emulated=False
    )
    result = release.explain(folder)
    assert result["kind"] == "forecast"
    assert result["wall_s"]["sgx"] > result["wall_s"]["direct"] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sgx.debug": True, "sgx.enable_stats": True}, "a release build of Gramine refuses"),
        ({"loader.entrypoint.sha256": "0" * 64}, "loader.entrypoint.sha256"),
        ({"loader.insecure__use_cmdline_argv": None}, "does not accept arguments"),
        ({"loader.log_file": "log", "sgx.trusted_files": []}, "did not start"),
    ],
)
def test_real_refusals(release, changes, message):
    folder = release.example("healthy", changes=changes)
    done = release.record(folder, "--", "gramine-sgx", "healthy", "10", check=False)
    assert (done.returncode, (folder / "sgxprof-runs").exists()) == (1, False)
    assert message in done.stderr


@pytest.mark.optional
@pytest.mark.skipif(Path("/dev/sgx_enclave").exists(), reason="this machine has SGX")
def test_no_sgx(release):
    done = release.record(
        release.example("healthy"), "--", "gramine-sgx", "healthy", emulated=False, check=False
    )
    assert "This machine has no SGX device" in done.stderr


@pytest.fixture(scope="module")
def calibration(release):
    return release.calibration()


@pytest.mark.parametrize(
    ("example", "arguments", "knobs", "cause", "blamed", "advice"),
    [
        ("malloc_arenas", "40", {}, "malloc_arena", "build_record", "malloc_arena_max"),
        ("trusted_reads", "8000", {}, "crypto", "lookup_record", "cache_trusted_file"),
        ("encrypted_io", "2000 file", {}, "crypto", "save_snapshot", "encrypted_files"),
        ("encrypted_io", "2000 pipe", {}, "crypto", "relay_snapshot", "pipes"),
        (
            "big_table",
            "96 2",
            {"EPC_MIB": 64, "EPC_FAULT_NS": 10000},
            "epc_paging",
            "scan_table",
            "working_set",
        ),
        ("forking", "3", {}, "fork", "run_isolated", "avoid_fork"),
        ("openmp", "8000", {}, "emulation", "libgomp", "patched_libgomp"),
        ("thread_pool", "40000", {}, "transitions", "log_item", "batch_io"),
    ],
)
def test_hard_cases_find_cause_culprit_and_cure(
    release, calibration, example, arguments, knobs, cause, blamed, advice
):
    folder, epc = release.example(example), ["--epc", "64M"] if knobs else []
    release.record(
        folder,
        *epc,
        "--repeat=1",
        "--",
        "gramine-sgx",
        example,
        *arguments.split(),
        knobs=DELAYS | knobs,
    )
    result = release.explain(folder, "--calibration", calibration)
    culprit = {found["id"]: found for found in result["causes"]}[cause]["culprits"][0]
    assert blamed in (culprit["function"], culprit["module"].split(".")[0])
    assert advice in [piece["id"] for piece in result["advice"]]


FILLS_ARENA = """#include <pthread.h>
#include <stdlib.h>
static void *volatile kept;
static void *fill(void *unused) {
    for (int i = 0; i < 320; i++) kept = malloc(1 << 16);
    kept = malloc(40 << 20);
    for (volatile long i = 0; i < 500000000; i++);
    return unused;
}
int main(void) { pthread_t t; return pthread_create(&t, 0, fill, 0) || pthread_join(t, 0); }
"""


def test_the_memory_that_is_needed_without_arenas(debug):
    """20 MiB in the arena, 40 MiB beside it, and a few for the libraries and the LibOS."""
    folder = debug.example("fills", source=FILLS_ARENA, template=lambda t: t.replace("256M", "1G"))
    debug.record(folder, "--passes=stacks", "--repeat=1", "--", "gramine-sgx", "fills")
    (run,) = newest(folder).facts.runs
    assert 60 << 20 < run.without_arenas_bytes < 70 << 20 < 128 << 20 < max(run.peak_bytes.values())


def test_logging_is_the_debug_builds(debug):
    folder = debug.example("small_writes", changes={"loader.log_level": "trace"})
    debug.record(folder, *STACKS, "--", "gramine-sgx", "small_writes", "10000", knobs=DELAYS)
    assert "log_level" in [piece["id"] for piece in debug.explain(folder)["advice"]]
    assert "trace:" not in (newest(folder).path / "raw/timing-1.log").read_text()


def test_slower_code(release):
    folder = release.example("healthy")
    passes = ("--repeat", "1", "--passes", "timing,native,aex,native_profile")
    release.record(
        folder, *passes, "--native", "./healthy 500000", "--", "gramine-sgx", "healthy", "3000000"
    )
    causes = {cause["id"]: cause for cause in release.explain(folder)["causes"]}
    assert "chain_length" in causes["memory_encryption"]["evidence"][0]


@pytest.mark.packages("bowtie2", "bowtie2-examples")
def test_bowtie2_stalls_in_malloc(release):
    # In other layouts of its 256M it aborts instead, so this one is pinned.
    layout = {"loader.insecure__disable_aslr": True, "sys.brk.max_size": "24M"}
    folder = release.example("bowtie2", changes=layout)
    command = ["gramine-sgx", "bowtie2", "-x", "lambda", "-U", "reads.fq", "-S", "/dev/null"]
    done = release.record(
        folder, "--timeout", "6", "--passes", "probe,stacks", "--", *command, check=False
    )
    result = release.explain(folder)
    assert (done.returncode, result["causes"][0]["id"]) == (124, "malloc_arena")
    assert result["advice"][0]["set"] == {"loader.env.MALLOC_ARENA_MAX": "1"}
