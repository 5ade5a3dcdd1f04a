"""Programs of Intel's SDK in its simulation mode, whose calls are known."""

import csv
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sgxprof.collectors.running import preloading
from sgxprof.core.recording import Recording

from .. import rig, sdk_rig


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name, value in sdk_rig.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def tally(tmp_path_factory):
    return sdk_rig.example(tmp_path_factory.mktemp("sdk") / "tally")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return sdk_rig.mixed(tmp_path_factory.mktemp("sdk") / "mixed")


@pytest.fixture
def record(cli, tmp_path):
    def run(folder, *command, options=("--repeat=1",), name="run"):
        argv = [
            Path(sys.executable).with_name("sgxprof"),
            "record",
            "-o",
            tmp_path / name,
            *options,
        ]
        done = subprocess.run(
            [*argv, "--", *command],
            cwd=folder,
            input="\n",
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return cli("explain", name, "--format=json").json | {"output": done.stdout}

    return run


def counts(result):
    return {call["name"]: call["count"] for call in result["calls"]}


def by_name(items, key="name"):
    return {item[key]: item for item in items}


def callers(result):
    return {c["name"]: c["culprits"][0]["function"] for c in result["calls"] if c["culprits"]}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_planted_calls_are_counted_and_named(record, tmp_path, level):
    result = record(sdk_rig.example(tmp_path / "tally", f"CFLAGS={level}"), "./app", "60000")
    assert (result["runtime"], result["kind"]) == ("sgx-sdk", "forecast")
    assert counts(result) == {"add_reading": 60_000, "write_audit": 30_000, "close_books": 1}
    assert callers(result) == {
        "add_reading": "feed_readings",
        "write_audit": "audit_entries",
        "close_books": "main",
    }
    waiting = {culprit["function"] for wait in result["waits"] for culprit in wait["culprits"]}
    assert "main" not in waiting, "a long ECALL is no wait"


def test_the_advice_removes_what_it_predicts_and_every_view_works(record, tally, cli):
    before = record(tally, "./app", "100000", name="before")
    after = record(tally, "./app", "100000", "batched", name="after")
    batching = [piece for piece in before["advice"] if piece["id"] == "batch_calls"]
    assert [piece["function"] for piece in batching] == ["feed_readings", "audit_entries"]
    made = [report["counts"]["ecalls"] + report["counts"]["ocalls"] for report in (before, after)]
    assert sum(piece["transitions"] for piece in batching) == pytest.approx(
        made[0] - made[1], rel=0.01
    )
    assert by_name(after["advice"], "id")["heap_size"]["set"] == {"HeapMaxSize": "0x100000"}

    stacks = cli("flame", "before", "--view=ocalls", "--format=folded", "-o", "-").out
    (line,) = (line for line in stacks.splitlines() if "audit_entries" in line)
    assert line.index(";main;") < line.index("sgx_close_books") < line.index("audit_entries")
    for command in (["explain", "before"], ["timeline", "before"], ["diff", "before", "after"]):
        done = cli(*command)
        assert done.status == 0, done.err
        assert "gramine" not in done.out.lower()
    assert cli("explain", "before", "-o", "report.html").status == 0
    page = Path("report.html").read_text()
    assert "add_reading" in page and "gramine" not in page.lower()
    assert cli("diff", "after", "before", "--fail-over", "ecalls=5").status == 1


def test_nesting_threads_and_two_enclaves(record, mixed):
    result = record(mixed, "./app", "nested")
    assert counts(result) == {
        "come_back": 1500,
        "inner": 1500,
        "outer": 3,
        "hold_memory": 1,
        "enclave.signed.so:nothing": 20,
        "second.signed.so:nothing": 10,
    }
    assert (callers(result)["come_back"], callers(result)["inner"]) == ("outer", "come_back")
    peak_bytes = Recording.load(Path("run")).runs_of("stacks")[0].enclaves[0].peak_heap_bytes
    assert peak_bytes == pytest.approx(5 << 20, rel=0.02)


@pytest.mark.parametrize("mode", ["nested", "switchless"])
def test_the_probe_under_sanitizers(cli, mixed, tmp_path, monkeypatch, mode):
    library = tmp_path / "sanitized.so"
    sources = [*rig.ROOT.glob("probe/common/*.c"), *rig.ROOT.glob("probe/calls/*.c")]
    sources += rig.ROOT.glob("probe/sdk/*.c")
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-fno-omit-frame-pointer"]
    subprocess.run([*rig.SANITIZED, *flags, "-o", library, *sources], check=True)
    monkeypatch.setattr(preloading, "library", lambda _: library)
    monkeypatch.chdir(mixed)
    done = cli(
        "record", "-o", tmp_path / "run", "--passes=stacks", "--repeat=1", "--", "./app", mode
    )
    assert done.status == 0, done.err
    found = counts(cli("explain", tmp_path / "run", "--format=json").json)
    assert found.get("come_back") == 1500 or found.get("quick_out") == 1000


def test_a_contended_mutex_is_traced_to_its_function(record, mixed):
    result = record(mixed, "./app", "contend")
    assert callers(result)["sgx_thread_wait_untrusted_event_ocall"] == "update_shared"
    assert by_name(result["waits"], "kind")["lock"]["culprits"][0]["function"] == "update_shared"
    calls = by_name(result["calls"])
    assert calls["doze"]["p50_s"] > 0.8e-3
    assert calls["contend"]["self_s"] < calls["doze"]["self_s"], "its OCALLs are not its own time"


def test_threads_that_share_a_budget_for_stacks_still_name_the_right_caller(record, mixed):
    result = record(mixed, "./app", "share", "2000")
    assert (counts(result)["note"], callers(result)["note"]) == (4 * 2000, "often")


@pytest.mark.parametrize("wrapper", [(), ("env", "A=1")])
def test_a_simulation_without_the_probe_is_not_taken_for_hardware(record, mixed, wrapper):
    options = ("--passes=timing", "--repeat=1")
    result = record(mixed, *wrapper, "./app", "calls", "10", options=options)
    assert (result["runtime"], result["wall_s"]["sgx"], result["causes"]) == ("sgx-sdk", None, [])


def test_running_out_of_tcss(record, mixed):
    result = record(mixed, "./app", "crowd")
    assert result["output"].split()[0] == "2"
    assert counts(result)["linger"] == 4
    assert result["advice"][0]["id"] == "more_tcs"
    assert "2 ECALLs" in result["advice"][0]["text"]


def test_failed_ecalls_are_reported_though_the_program_succeeds(record, mixed):
    result = record(mixed, "./app", "private", options=["--once"])
    expected = "3 ECALLs to enclave.signed.so failed with SGX_ERROR_ECALL_NOT_ALLOWED."
    assert result["warnings"][0].startswith(expected)


def test_a_running_host_is_not_taken_for_emulated_hardware(cli, mixed):
    with subprocess.Popen(["./app", "calls", "1000000000"], cwd=mixed) as host:
        try:
            while "libsgx_urts" not in Path(f"/proc/{host.pid}/maps").read_text():
                assert host.poll() is None
                time.sleep(0.01)
            assert cli("record", "-o", "seen", "--pid", host.pid, "--duration", "0.2").status == 0
        finally:
            host.kill()
    result = cli("explain", "seen", "--format=json").json
    assert (result["emulated"], result["wall_s"]["sgx"]) == (False, None)
    assert not any("emulated" in warning for warning in result["warnings"])


def test_switchless_figures_are_the_sdks_own(record, mixed):
    result = record(mixed, "./app", "switchless", options=["--once"])
    _, served_out, missed_out, served_in, missed_in = map(int, result["output"].split())
    calls = by_name(result["calls"])
    assert (calls["quick_out"]["count"], calls["quick_in"]["count"]) == (1000, 700)
    assert (calls["quick_out"]["switchless"], calls["quick_in"]["switchless"]) == (
        served_out,
        served_in,
    )
    assert result["counts"]["fallbacks"] == missed_out + missed_in


def test_a_production_enclave_is_counted_and_never_read(record, mixed):
    result = record(mixed, "./app", "production")
    assert counts(result)["come_back"] == 1500
    assert callers(result)["come_back"] == "nest"
    assert any("no debug enclave" in text for text in result["warnings"])


def test_stripped_files_give_indices(record, tally, tmp_path):
    folder = shutil.copytree(tally, tmp_path / "stripped")
    subprocess.run(["strip", "app", "enclave.so"], cwd=folder, check=True)
    result = record(sdk_rig.make(folder), "./app", "1000")
    assert [(call["kind"], call["name"], call["count"]) for call in result["calls"]] == [
        ("ecall", "#0", 1000),
        ("ocall", "#0", 500),
        ("ecall", "#2", 1),
    ]
    assert any("before `strip`" in text for text in result["warnings"])


def test_a_runtime_that_comes_by_dlopen(record, tally):
    sources = ["app.c", "tally_u.c", f"-I{sdk_rig.PREFIX}/include", f"-L{sdk_rig.PREFIX}/lib64"]
    build = ["cc", "-g", "-shared", "-fPIC", "-o", "plug.so", *sources, "-lsgx_urts_sim"]
    subprocess.run(build, cwd=tally, check=True)
    script = "import ctypes, time; ctypes.CDLL('./plug.so').main(1, None); time.sleep(0.3)"
    result = record(tally, sys.executable, "-c", script)
    assert counts(result)["add_reading"] == 200_000
    assert callers(result)["add_reading"] == "feed_readings"


@pytest.mark.optional
@pytest.mark.skipif(not (sdk_rig.PREFIX / "SampleCode").is_dir(), reason="needs the SDK's samples")
def test_the_sdks_own_sample(record, tmp_path):
    result = record(sdk_rig.sample("SampleEnclave", tmp_path / "sample"), "./app")
    found = counts(result)
    assert (found["ecall_increase_counter"], found["ecall_consumer"], found["ecall_producer"]) == (
        4,
        4,
        1,
    )
    assert found["ocall_function_allow"] == 1
    assert not [name for name in found if name.startswith("#")]
    assert callers(result)["ocall_print_string"] == "printf"


def test_bench_runs_the_same_kernels_in_an_enclave(cli):
    options = ["--runner=sdk-sim", "--rounds=1", "--window=2", "--sweep=16K", "-o", "out"]
    done = cli("bench", "memory", "crossing", "processes", *options, "--format=json")
    assert "sdk-sim skips processes" in json.dumps(done.json["warnings"])
    with Path("out/results.csv").open() as file:
        rates = {
            (row["module"], row["runner"]): float(row["ops_per_s"]) for row in csv.DictReader(file)
        }
    simulated = {module for module, runner in rates if runner == "sdk-sim"}
    assert simulated == {"read", "write", "copy", "zero", "random", "ecall", "ocall"}


def test_the_simulations_costs_are_shown_and_never_stored(cli):
    done = cli("calibrate", "--sdk", "simulated")
    assert done.status == 0, done.err
    assert "ecall_byte" in done.out and "ECALLs a second" in done.out
    assert not list(Path().rglob("*.json"))


@pytest.mark.parametrize(
    "settings",
    [
        {"HeapMaxSize": "0x100000", "TCSNum": "2"},
        {"HeapMaxSize": "1000000"},
        {"HeapMaxSize": "64M"},
        {"HeapMaxSize": "0x100000", "HeapInitSize": "0x200000"},
        {"HeapInitSize": "0x2000000"},
        {"StackMaxSize": "0x2000", "StackMinSize": "0x4000"},
        {"StackMaxSize": "0"},
        {"TCSNum": "0"},
        {"TCSNum": "4", "TCSMaxNum": "2"},
        {"TCSPolicy": "2"},
        {"DisableDebug": "2"},
    ],
    ids=str,
)
def test_lint_refuses_what_the_signer_does(cli, tally, settings):
    body = "".join(f"<{key}>{value}</{key}>" for key, value in settings.items())
    Path("config.xml").write_text(f"<EnclaveConfiguration>{body}</EnclaveConfiguration>")
    files = [
        "-key",
        tally / "example-key.pem",
        "-enclave",
        tally / "enclave.so",
        "-out",
        "signed.so",
    ]
    done = subprocess.run(
        [sdk_rig.SIGNER, "sign", *files, "-config", "config.xml"], capture_output=True
    )
    advice = cli("lint", "config.xml", "--format=json").json["advice"]
    assert any(piece["error"] for piece in advice) == bool(done.returncode)
