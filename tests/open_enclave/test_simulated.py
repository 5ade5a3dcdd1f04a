"""A program of Open Enclave in simulation mode, whose calls are known."""

import re
import shutil
import subprocess

import pytest

from sgxprof.collectors.running import preloading
from sgxprof.collectors.stacks.languages.reading import Binary
from sgxprof.core.recording import Recording
from sgxprof.core.units import KIB, MIB

from ..rig import ROOT, SANITIZED
from . import rig
from .rig import advice, callers, counts

pytestmark = rig.needs_open_enclave
HOST = ("./host", "enclave.signed")


def planted(result):
    return [counts(result).get(name) for name in ("add", "report", "note", "rare_note")]


def test_calls_are_counted_named_and_traced_to_both_sides(cli, record, mixed):
    result = record(mixed, *HOST, "calls", "30000")
    assert result["stdout"] == "sum 30000\nnotes 60000\n"
    assert planted(result) == [30_000, 1, 60_000, 1]
    assert (callers(result)["add"], callers(result)["note"]) == ("feed", "note_each")
    assert result["advice"][0]["function"] == "note_each"
    stacks = cli("flame", "run", "--view=ocalls", "--format=folded", "-o", "-").out
    assert re.search(r";main;.*;report;note_each;note;.*ocall note 60000$", stacks, re.MULTILINE)
    assert cli("timeline", "run").status == 0


def test_the_runtimes_own_ocalls_are_traced_through_its_c_library(record, mixed):
    result = record(mixed, *HOST, "runtime", "500")
    expected = {
        "OE_OCALL_GET_TIME": "stamp",
        "oe_syscall_writev_ocall": "print_line",
        "OE_OCALL_MALLOC": "send_block",
        "OE_OCALL_FREE": "send_block",
        "take_block": "send_block",
    }
    assert {name: callers(result)[name] for name in expected} == expected
    assert {counts(result)[name] for name in expected} == {500}


@pytest.mark.alone
def test_time_in_the_enclave_goes_to_its_functions(cli, record, mixed):
    result = record(mixed, *HOST, "compute", "1500")
    assert result["hotspots"][0]["function"] == "spin"
    stacks = cli("flame", "run", "--format=folded", "-o", "-").out
    assert re.search(r";main;.*;compute;(heavy|light);spin ", stacks)


def test_ecalls_that_found_no_memory_come_first_and_get_a_larger_heap(cli, record, mixed):
    result = record(mixed, *HOST, "overfill", "2")
    expected = "2 ECALLs to enclave.signed failed with OE_OUT_OF_MEMORY."
    assert cli("explain", "run").out.startswith(expected)
    assert [piece["set"] for piece in result["advice"]] == [{"NumHeapPages": 8192}]


def test_a_running_host_is_not_taken_for_emulated_hardware(cli, mixed):
    with subprocess.Popen([*HOST, "compute", "10000000"], cwd=mixed) as host:
        try:
            assert cli("record", "-o", "seen", "--pid", host.pid, "--duration", "0.2").status == 0
        finally:
            host.kill()
    result = cli("explain", "seen", "--format=json").json
    assert (result["emulated"], result["wall_s"]["sgx"]) == (False, None)
    assert not any("emulated" in warning for warning in result["warnings"])


def test_switchless_calls_and_their_fallbacks_equal_the_programs_own_count(record, mixed):
    result = record(mixed, *HOST, "switchless", "60")
    by_workers = int(re.search(r"by workers (\d+)", result["stdout"])[1])
    calls = {call["name"]: call for call in result["calls"]}
    assert (calls["quick_in"]["count"], calls["quick_in"]["switchless"]) == (60, 60)
    assert (calls["quick_out"]["count"], calls["quick_out"]["switchless"]) == (60, by_workers)
    assert by_workers > 0
    assert result["counts"]["fallbacks"] == 60 - by_workers


def test_without_workers_each_switchless_ecall_falls_back(record, mixed):
    result = record(mixed, *HOST, "no_workers", "200")
    assert (counts(result)["quick_in"], counts(result)["quick_out"]) == (200, 200)
    assert (result["counts"]["switchless"], result["counts"]["fallbacks"]) == (0, 200)


def test_a_refused_ecall_is_not_counted_and_asks_for_a_tcs(record, mixed):
    result = record(mixed, *HOST, "refused", "7")
    assert "add" not in counts(result)
    assert advice(result)["more_tcs"]["set"] == {"NumTCS": 4}
    assert (
        "7 ECALLs to enclave.signed failed with OE_OUT_OF_THREADS"
        in advice(result)["more_tcs"]["text"]
    )


def test_waits_for_a_mutex_are_traced_to_their_function(record, mixed):
    result = record(mixed, *HOST, "lock", "200")
    assert counts(result)["pause_briefly"] == 600
    assert callers(result)["OE_OCALL_THREAD_WAIT"] == "hold_the_lock"


def test_the_peaks_of_heap_and_stack_give_sizes_in_pages(record, mixed, tmp_path):
    result = record(mixed, *HOST, "memory", options=["--memory"])
    [enclave] = Recording.load(tmp_path / "run").runs_of("stacks")[0].enclaves
    assert (enclave.heap_bytes, enclave.stack_bytes, enclave.slots) == (16 * MIB, MIB, 3)
    assert enclave.peak_heap_bytes == pytest.approx(3 * MIB, rel=0.02)
    assert max(peak.bytes for peak in enclave.stack_peaks) == pytest.approx(100 * KIB, rel=0.05)
    assert advice(result)["heap_size"]["set"] == {"NumHeapPages": 2048}


def test_enclaves_that_come_and_go_are_all_counted(record, mixed, tmp_path):
    result = record(mixed, *HOST, "again", "100")
    assert (counts(result)["add"], counts(result)["OE_ECALL_INIT_ENCLAVE"]) == (200, 3)
    [enclave] = Recording.load(tmp_path / "run").runs_of("stacks")[0].enclaves
    assert enclave.created == 3


def test_a_production_enclave_is_counted_but_not_read(record, mixed):
    result = record(mixed, *HOST, "production", "100")
    assert planted(result) == [100, 1, 200, 1]
    assert callers(result)["note"] == "main"


def test_a_host_at_fixed_addresses_behind_a_wrapper(record, mixed):
    rig.link_host(mixed, "fixed", "-no-pie", "-Wl,--gc-sections")
    result = record(mixed, "env", "A=1", "./fixed", "enclave.signed", "calls", "100")
    assert planted(result) == [100, 1, 200, 1]
    assert callers(result)["note"] == "note_each"


def test_a_runtime_in_a_shared_library(record, mixed):
    rig.link_host(mixed, "libhost.so", "-shared")
    rig.run("gcc", "-o", "thin", "-L.", "-lhost", f"-Wl,-rpath,{mixed}", cwd=mixed)
    result = record(mixed, "./thin", "enclave.signed", "calls", "100")
    assert planted(result) == [100, 1, 200, 1]
    assert callers(result)["note"] == "note_each"


def changed_host(mixed, folder, symbol, replacement):
    """Returns a copy of the host with other bytes at a symbol."""
    binary = Binary(str(mixed / "host"))
    offset = binary.offset_of(binary.symbols(symbol)[symbol][0])
    with shutil.copy(mixed / "host", folder / "changed").open("r+b") as file:
        file.seek(offset)
        file.write(replacement)
    return folder / "changed"


@pytest.mark.parametrize("kind", ["stripped", "another version"])
def test_a_host_that_cannot_be_hooked_runs_as_it_is(record, mixed, tmp_path, kind):
    if kind == "stripped":
        host, reason = tmp_path / "bare", "bare is stripped"
        rig.run("strip", "-o", host, mixed / "host")
    else:
        host = changed_host(mixed, tmp_path, "oe_debugger_contract_version", b"\x03")
        reason = "not those of Open Enclave 0.19"
    result = record(mixed, host, "enclave.signed", "calls", "100")
    assert result["stdout"] == "sum 100\nnotes 200\n"
    assert reason in " ".join(result["warnings"])
    assert (result["runtime"], result["calls"], result["causes"]) == ("open-enclave", [], [])
    assert (result["wall_s"]["sgx"], result["overhead_s"]) == (None, None)
    assert result["counts"]["ocalls"] is None
    assert "transitions" in {cause["id"] for cause in result["unjudged"]}


def test_a_probe_whose_sgxprof_is_gone_changes_nothing(mixed):
    environment = {"LD_PRELOAD": str(preloading.library("_open_enclave_probe"))}
    done = subprocess.run(
        [*HOST, "calls", "100"], cwd=mixed, env=environment, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"sum 100\nnotes 200\n", b"")


def test_the_probe_under_sanitizers(cli, mixed, tmp_path, monkeypatch):
    library = tmp_path / "sanitized.so"
    folders = ("common", "calls", "open_enclave")
    sources = [source for name in folders for source in ROOT.glob(f"probe/{name}/*.c")]
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-fno-omit-frame-pointer"]
    subprocess.run([*SANITIZED, *flags, "-o", library, *sources], check=True)
    monkeypatch.setattr(preloading, "library", lambda _: library)
    monkeypatch.chdir(mixed)
    done = cli("record", "-o", tmp_path / "run", "--", *HOST, "switchless", "20")
    assert done.status == 0, done.err
    assert counts(cli("explain", tmp_path / "run", "--format=json").json)["quick_out"] == 20
