"""The logic for Open Enclave and EGo, without either of them.

`recording/` is `./host enclave.signed runtime 40000` of programs/open_enclave_mixed, in the simulation
mode of Open Enclave 0.19.15. Only the names of folders were replaced, and `raw/` was removed.
"""

import struct
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.collectors.runtimes import launchers
from sgxprof.collectors.runtimes.open_enclave.files import OpenEnclaveFile
from sgxprof.collectors.runtimes.open_enclave.runtime import runtime_sources
from sgxprof.core.probed import Calls
from sgxprof.core.recording import Recording
from sgxprof.core.timeline import NONE, Tracks
from sgxprof.core.units import KIB, MIB
from sgxprof.tools.reports import render

RECORDING = Path(__file__).with_name("recording")
ABOUT_6_US = 50  # This is a bin of the histograms.


def with_calls(added, **enclave):
    recording = Recording.load(RECORDING)
    [run] = recording.facts.runs
    for label, count in added.items():
        calls = Calls(count=count, host_s=count * 6e-6, bins={ABOUT_6_US: count})
        run.probe.thread_slots[0].calls[label] = calls
    run.enclaves = [replace(run.enclaves[0], **enclave)]
    return recording


def advice(result):
    return {piece.id: piece for piece in result.advice}


def test_each_of_the_runtimes_ocalls_has_its_own_remedy():
    result = explain(with_calls({}))
    assert (result.runtime, result.kind, result.counts.traps) == ("open-enclave", "forecast", None)
    found = advice(result)
    assert {name: found[name].function for name in found.keys() - {"switchless"}} == {
        "host_buffer": "send_block",
        "fewer_time_queries": "stamp",
        "buffer_writes": "print_line",
        "batch_calls": "send_block",
    }
    assert found["host_buffer"].transitions == 80_000
    assert "take_block" in found["switchless"].text
    assert "max_host_workers" in found["switchless"].text
    text = render("text", result, False).lower()
    assert b"gramine" not in text
    assert b"sgx_mode" not in text


def test_the_other_views_name_its_functions(cli):
    assert "use_the_runtime" in cli("timeline", RECORDING).out
    assert "send_block" in cli("flame", RECORDING, "--view=ocalls", "-o", "-").out
    assert "send_block" in cli("explain", RECORDING, "--format=html", "-o", "-").out


def test_fallbacks_are_known_for_each_name():
    added = {"switchless ecall put": 900, "ecall put": 100, "switchless ecall get": 500}
    added |= {"switchless ocall log": 70, "ocall log": 30}
    recording = with_calls(added, switchless_ecalls=(1400, 100), switchless_ocalls=(70, 0))
    result = explain(recording)
    served = {call.name: (call.switchless, call.count) for call in result.calls if call.switchless}
    assert served == {"put": (900, 1000), "get": (500, 500), "log": (70, 100)}
    assert (result.counts.switchless, result.counts.fallbacks) == (1470, 130)


def test_on_hardware_an_exceptions_ecall_is_a_trap_and_no_transition():
    quiet = explain(with_calls({}, simulated=False))
    trapping = explain(
        with_calls({"ecall OE_ECALL_VIRTUAL_EXCEPTION_HANDLER": 9000}, simulated=False)
    )
    assert (quiet.counts.traps, trapping.counts.traps) == (0, 9000)
    assert trapping.counts.ecalls == quiet.counts.ecalls
    assert "emulation" not in {cause.id for cause in [*quiet.causes, *quiet.unjudged]}
    assert "emulation" in {cause.id for cause in trapping.causes}


@pytest.mark.parametrize("runtime", ["open-enclave", "sgx-sdk"])
@pytest.mark.parametrize(
    ("simulated", "headline"), [(True, b"under SGX, the part of ./host"), (False, b" ran for ")]
)
def test_a_run_that_was_stopped_says_so_first(runtime, simulated, headline):
    recording = with_calls({}, simulated=simulated)
    recording.facts.runtime = runtime
    recording.facts.runs[0].stopped = "timeout"
    text = render("text", explain(recording), False)
    assert text.startswith(b"The run did not finish: it was stopped by its time limit")
    assert headline in text


def test_an_error_without_a_known_name_is_given_by_its_code():
    result = explain(with_calls({}, failed_ecalls={0x7777: 4}))
    assert result.warnings[0].startswith("4 ECALLs to enclave.signed failed with error 0x7777.")


def test_the_report_of_a_failed_run_has_its_failed_ecalls():
    recording = with_calls({}, failed_ecalls={20: 1})
    recording.facts.runs[0].status = 1
    text = render("text", explain(recording), False)
    assert text.startswith(b"Failed.")
    assert b"1 ECALL to enclave.signed failed with OE_ENCLAVE_ABORTED" in text


def test_a_program_of_ego_gets_no_advice_on_an_edl_or_a_conf_file():
    result = explain(with_calls({"ecall emain": 1}, out_of_tcs=5))
    assert advice(result).keys() == {"host_buffer", "fewer_time_queries", "buffer_writes"}


@pytest.mark.parametrize(
    ("command", "enclave_bytes", "kind", "has_ocalls"),
    [
        (["./host"], None, "recorded", False),
        (["./host"], 32 * MIB, "recorded", False),
        (["ego", "run"], None, "forecast", True),
        (["ego", "run"], 32 * MIB, "recorded", True),
    ],
)
def test_the_hosts_system_calls_stand_for_ocalls_only_with_ego(
    command, enclave_bytes, kind, has_ocalls
):
    facts = Recording.load(RECORDING).facts
    run = replace(facts.runs[0], probe=None, enclaves=[], syscalls={"write": 50_000})
    unseen = replace(facts, command=command, enclave_bytes=enclave_bytes, runs=[run])
    result = explain(Recording(replace(unseen, profiles={}, timelines={})))
    assert (result.kind, result.counts.ocalls is not None) == (kind, has_ocalls)
    assert (result.wall_s.direct is None) == bool(enclave_bytes)
    assert b"no run time" not in render("text", result, False)


@pytest.mark.parametrize(
    ("words", "runtime"),
    [
        ("./ego run app", "open-enclave"),
        ("env OE_SIMULATION=1 ./ego marblerun app", "open-enclave"),
        ("./ego sign app", "native"),
        ("echo ./ego run", "native"),
    ],
)
def test_ego_is_recognised_by_its_command(words, runtime):
    Path("ego").touch(mode=0o755)
    assert launchers.recognise(words.split()).runtime == runtime


def test_the_runtimes_sources_are_found_wherever_it_was_built():
    own = {"/b/oe/enclave/core/sgx/calls.c", "/b/oe/3rdparty/musl/src/stdio/vfprintf.c"}
    users = {"/b/oe/samples/hello/enclave/enc.c", "/home/me/enclave/enc.c", ""}
    assert runtime_sources(own | users) == own
    assert runtime_sources(users) == set()


def test_an_enclaves_settings_are_read_from_its_file():
    Path("settings").write_bytes(struct.pack("<8xQQQ40xQ", 1024, 16, 5, 2))
    subprocess.run(["objcopy", "--add-section", ".oeinfo=settings", "/bin/true", "e"], check=True)
    assert OpenEnclaveFile("e").properties == (4 * MIB, 64 * KIB, 5, True)
    assert OpenEnclaveFile("/bin/true").properties is None
    assert OpenEnclaveFile("absent").ecall_name(0x1000) is None


def words_of(result):
    return " ".join(render("text", result, False).decode().split())


def test_the_report_shows_every_term_of_the_transitions():
    added = {"ecall put": 200_000, "switchless ecall get": 900_000}
    result = explain(with_calls(added, switchless_ecalls=(900_000, 0)))
    words = words_of(result)
    assert f"{result.counts.ecalls:,} ECALLs x" in words
    assert f"{result.counts.ocalls:,} OCALLs x" in words
    assert "900,000 switchless calls x" in words


def test_a_single_call_has_its_exact_time_and_no_percentiles():
    result = explain(with_calls({"ecall once": 1}))
    [call] = [call for call in result.calls if call.name == "once"]
    assert call.self_s == call.p50_s == call.p99_s == 6e-6
    assert "ECALL once x 1: 6.0 µs " in words_of(replace(result, calls=[call]))
    assert "median" not in words_of(replace(result, calls=[call]))


def test_a_median_fits_into_the_total():
    # The bin is from 6,144 to 7,168 ns.
    calls = Calls(count=2, host_s=2 * 6.2e-6, bins={ABOUT_6_US: 2})
    assert calls.quantile_s(0.5) == pytest.approx(6.2e-6)


def io_wait_s(ocall, *, state):
    """Returns the wait for I/O of a thread that is in this OCALL and this state for half of a run."""
    recording = Recording.load(RECORDING)
    profile = recording.profile(recording.names_of("calls")[0])
    leaves = [profile.frames[stack.frames[-1]].function for stack in profile.stacks]
    stack = leaves.index("ocall take_block")
    leaf = profile.stacks[stack].frames[-1]
    profile.frames[leaf] = replace(profile.frames[leaf], function=f"ocall {ocall}")
    timeline = recording.timeline_of(recording.facts.timelines[0])
    timeline.seconds, timeline.builds = 2, []
    tracks = Tracks()
    tracks.add(("inside", 0, NONE), 0, 1, 1)
    tracks.add((state, 0, NONE), 1, 2, 1)
    tracks.add(("waiting", 0, stack), 1, 2, 1)
    timeline.tracks = tracks.build()
    return sum(wait.seconds for wait in explain(recording).waits if wait.kind == "io")


def test_only_an_ocall_of_the_programs_that_blocks_is_a_wait_for_io():
    assert io_wait_s("take_block", state="io") == pytest.approx(1, rel=0.01)
    assert io_wait_s("take_block", state="host") == 0
    assert io_wait_s("oe_sgx_wake_switchless_worker_ocall", state="lock") == 0
    assert io_wait_s("OE_OCALL_THREAD_WAKE", state="lock") == 0
