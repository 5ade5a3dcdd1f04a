"""softsgx's parts against independent judges, and `record --emulate`."""

import pytest

from ..enclaves import contents, folded, newest, repairing_example, under


def test_emulate_gives_exact_counts_and_stacks_and_no_measured_time(debug):
    folder, command = debug.example("small_writes"), ["gramine-sgx", "small_writes", "5000"]
    truth = debug.ledger(command, folder)
    done = debug.record(folder, "--emulate", "--", *command, emulated=False)
    assert done.stdout == "5000 orders, 2497500 cents\n"
    assert "protects nothing" in done.stderr
    result = debug.explain(folder, "--platform", "all")
    assert (result["kind"], result["emulated"]) == ("forecast", True)
    assert "sgx" not in result["intervals"]
    assert [platform["name"] for platform in result["platforms"]] == ["skylake", "icelake"]
    counts = debug.explain(folder)["counts"]
    assert counts["ocalls"] == pytest.approx(truth["ocalls"], rel=0.02)
    writes = under(folded(debug, folder, "--view", "ocalls"), "main;append_log;write")
    assert writes in (5000, 5001)  # the write of flush_log may get no stack of its own
    debug.record(
        folder, "--emulate", "--passes=emulated,ocall_inner", "--", *command, emulated=False
    )
    assert under(folded(debug, folder, "--view", "ocalls"), "write;libos_syscall_entry") >= 5000


def test_the_clock_is_an_ocall_only_on_the_old_platform(debug):
    folder = debug.example("hot_clock")
    command = ["gramine-sgx", "hot_clock", "5000", "clock"]
    debug.record(folder, "--emulate", "--", *command, emulated=False)
    old, new = (
        debug.explain(folder, "--platform", name)["counts"]["ocalls"]
        for name in ("skylake", "icelake")
    )
    assert 5000 <= old - new < 5500


def test_sealed_mounts_never_reach_the_emulator(debug):
    folder = repairing_example(debug)
    before, command = contents(folder), ["--emulate", "--", "gramine-sgx", "repairs"]
    refused = debug.record(folder, *command, emulated=False, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--scratch-mounts" in refused.stderr
    done = debug.record(folder, "--scratch-mounts", *command, emulated=False)
    assert (done.stdout, contents(folder)) == ("reset\n", before)
    assert newest(folder).runs_of("stacks")


def test_threads_with_raw_system_calls_do_not_crash_a_debug_loader(debug):
    arguments = ["--emulate", "--passes", "emulated", "--", "gramine-sgx", "openmp", "8000"]
    assert debug.record(debug.example("openmp"), *arguments, emulated=False).returncode == 0


@pytest.mark.own_emulator("it is about where this emulator keeps its own pages")
def test_an_enclave_of_the_default_size_with_edmm_starts(release):
    changes = {"sgx.edmm_enable": True, "sgx.use_exinfo": True, "sgx.enclave_size": None}
    folder = release.example("hot_cpuid", changes=changes)
    assert release.run(["gramine-sgx", "hot_cpuid", "1"], folder).returncode == 0
