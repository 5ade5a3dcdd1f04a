"""Explaining Occlum from recordings and a log of the real one, which tests/samples/README.md lists."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.collectors.runtimes import launchers
from sgxprof.core import Recording
from sgxprof.core.facts import Run
from sgxprof.core.probed import Calls

from ..rig import ROOT

SAMPLES = ROOT / "tests/samples/occlum"
WRITES = 200_000
ABOUT_1_US, ABOUT_2_MS = 39, 83  # bins


def sample(name="named", *, calls=None, on_hardware=False, duration=ABOUT_1_US):
    """With `calls`, those counts take the place of the program's writes."""
    facts = Recording.load(SAMPLES / name).facts
    (run,) = facts.runs
    if calls is not None:
        slot = run.probe.thread_slots[0]
        slot.calls = {label: made for label, made in slot.calls.items() if made.count != WRITES}
        for ocall, count in calls.items():
            slot.calls[f"ocall {ocall}"] = Calls(count=count, host_s=0.1, bins={duration: count})
    if on_hardware:
        run.enclaves = [replace(run.enclaves[0], simulated=False, creating_s=0.4)]
        run.wall_s = run.cpu_s = 3.0
    return Recording(replace(facts, timelines=[], simulated=not on_hardware))


def advice_on_calls(result):
    return [piece for piece in result.advice if piece.cause == "transitions"]


def parts(result, cause_id):
    return next(cause.parts for cause in result.causes if cause.id == cause_id)


@pytest.mark.parametrize(
    ("name", "ocall"), [("named", "u_pwrite64_ocall"), ("stripped", "#46(pwrite64)")]
)
def test_the_counts_are_priced_and_small_writes_get_advice(name, ocall):
    result = explain(Recording.load(SAMPLES / name))
    assert (result.runtime, result.kind) == ("occlum", "forecast")
    assert (result.calls[0].name, result.calls[0].count) == (ocall, WRITES)
    assert result.counts.ocalls == sum(call.count for call in result.calls)
    assert (result.counts.ecalls, result.counts.traps) == (None, None)
    assert result.causes[0].id == "transitions"
    buffering = result.advice[0]
    assert buffering.text.startswith("Buffer the writes to files on a hostfs mount")
    assert buffering.saving_s == pytest.approx(result.causes[0].seconds * 15 / 16, rel=0.02)


def test_the_reports_speak_of_no_ecalls_and_warn_that_building_deletes_files(cli):
    report = " ".join(cli("explain", SAMPLES / "named").out.split())
    assert "OCALL u_pwrite64_ocall x 200,000" in report
    assert "building deletes run/" in report
    both = report + cli("timeline", SAMPLES / "named").out
    assert "making OCALLs" in both
    for foreign in ("ECALL", "outside the enclave", "Gramine"):
        assert foreign not in both


@pytest.mark.parametrize(
    ("ocalls", "advice_id"),
    [
        (("u_sgxprotectedfs_fread_node", "#114(fread)"), "sefs_cache"),
        (("u_sgxprotectedfs_fwrite_node", "#115(fwrite)"), "sefs_writes"),
        (("u_pread64_ocall", "#42(pread64)", "u_write_ocall", "#45(write)"), "batch_calls"),
        (("occlum_ocall_sendmsg", "#29(recvmsg)"), "io_uring"),
        (("occlum_ocall_print_log", "#35(gettimeofday,gmtime)"), "log_level"),
        (
            ("sgx_thread_wait_untrusted_event_timeout_ocall", "u_thread_set_event_ocall"),
            "contention",
        ),
        (("occlum_ocall_sched_yield", "#17(sched_yield)"), "yielding"),
        (("vdso_ocall_clock_gettime", "#149(clock_gettime)"), "fewer_time_queries"),
        (("occlum_ocall_mprotect", "#12(mprotect)"), "keep_memory"),
    ],
)
def test_each_kind_of_ocall_gets_its_own_advice(ocalls, advice_id):
    for ocall in ocalls:
        result = explain(sample(calls={ocall: 300_000}))
        assert [piece.id for piece in advice_on_calls(result)] == [advice_id]


@pytest.mark.parametrize(
    ("calls", "duration"),
    [
        ({}, ABOUT_1_US),
        ({"#103": 300_000}, ABOUT_1_US),
        ({"u_pwrite64_ocall": 300_000}, ABOUT_2_MS),
        ({"u_write_ocall": 300_000, "occlum_ocall_eventfd_poll": 300_000}, ABOUT_1_US),
    ],
    ids=["start-up alone", "an unknown call", "large writes", "writes that wake threads"],
)
def test_no_advice_is_given_that_the_counts_do_not_support(calls, duration):
    assert advice_on_calls(explain(sample(calls=calls, duration=duration))) == []


def test_on_hardware_the_building_is_measured_and_interrupts_are_no_traps():
    made = sample(
        calls={"occlum_ocall_tkill": 30_000, "occlum_ocall_rdtsc": 20_000}, on_hardware=True
    )
    result = explain(made)
    assert (result.kind, result.counts.traps) == ("recorded", 20_000)
    assert parts(result, "startup")["building"] == pytest.approx(0.4)
    assert parts(result, "interrupts")["signals"] > parts(result, "emulation")["rdtsc"]

    syscalls = {"rt_sigreturn": 57_000, "tgkill": 30_000}
    made.facts.runs.append(Run(pass_name="syscalls", syscalls=syscalls))
    assert explain(made).counts.traps == 27_000


def test_the_size_is_that_of_the_signed_enclave_whatever_the_settings_now_say():
    made = sample()
    made.facts.settings["resource_limits.user_space_size"] = "30GB"
    (building,) = [cause for cause in explain(made).causes if cause.id == "startup"]
    assert "369 MiB" in building.evidence[0]  # sgx_sign had reported 378,228 KiB.


def test_the_hosts_evidence_takes_a_seek_and_a_read_for_one_ocall():
    made = sample()
    made.facts.runs[0].probe, made.facts.runs[0].enclaves = None, []
    made.facts.runs.append(Run(pass_name="syscalls", syscalls={"read": 90_000, "lseek": 90_000}))
    assert explain(made).counts.ocalls == 90_000


def test_a_real_trace_is_imported(cli):
    assert cli("import", "-o", "out", SAMPLES / "trace.txt").status == 0
    result = cli("explain", "out", "--format=json").json
    by_kind = {row["kind"]: row["count"] for row in result["ocalls_by_kind"]}
    assert (result["runtime"], by_kind["sendto"], by_kind["recvfrom"]) == ("occlum", 5, 5)
    assert any("There may be many more" in warning for warning in result["warnings"])


@pytest.mark.parametrize(("untrusted", "is_used"), [("HOME", True), ("LD_PRELOAD", False)])
def test_the_probe_stays_out_if_its_variable_would_reach_the_program(untrusted, is_used):
    Path("Occlum.json").write_text(json.dumps({"env": {"untrusted": [untrusted]}}))
    launcher = launchers.recognise(["env", "occlum", "run", "/bin/app"])
    assert (launcher.probe_problem() is None) == is_used
