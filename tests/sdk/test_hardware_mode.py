"""sgxprof on programs of the SDK in hardware mode, judged by the emulator's ledger."""

import csv
import json
import os
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.host import machine

from .. import rig, sdk_rig
from ..commands import FAST

pytestmark = sdk_rig.needs_hardware_mode

HAS_SGX = any(map(os.path.exists, machine.DEVICES))
ROUND_TRIP_NS = 50_000
ROUND_TRIP_S = ROUND_TRIP_NS / 1e9


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return sdk_rig.mixed(tmp_path_factory.mktemp("sdk") / "mixed", sdk_rig.HARDWARE)


@pytest.fixture(scope="module")
def hardware(tmp_path_factory):
    return sdk_rig.hardware(tmp_path_factory.mktemp("sdk") / "hardware")


def on_the_emulator(*argv, cwd=None, **knobs):
    knobs = {"LEDGER": Path("ledger.jsonl").absolute(), "ROUND_TRIP_NS": ROUND_TRIP_NS} | knobs
    done = subprocess.run(
        list(map(str, argv)),
        cwd=cwd,
        env=os.environ | sdk_rig.hardware_environment(**knobs),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def record(cli, tmp_path):
    """Records one run with stacks, and returns its explanation and the ledger's counts."""

    def run(folder, *arguments, **knobs):
        options = ["-o", tmp_path / "run", "--passes=stacks", "--repeat=1"]
        on_the_emulator(
            rig.SGXPROF, "record", *options, "--", "./app", *arguments, cwd=folder, **knobs
        )
        return cli("explain", "run", "--format=json").json, sdk_rig.read_ledger("ledger.jsonl")

    return run


@pytest.mark.parametrize(
    ("mode", "vdso"), [("nested", 1), ("nested", 0), ("contend", 1), ("switchless", 1)]
)
def test_the_counts_equal_the_ledgers(record, mixed, mode, vdso):
    result, ledger = record(mixed, mode, VDSO=vdso)
    assert (result["kind"], result["emulated"]) == ("recorded", not HAS_SGX)
    assert ledger["ecall"] >= 3
    counted = result["counts"]["ecalls"], result["counts"]["ocalls"]
    assert counted == (ledger["ecall"], ledger["ocall"])


def test_a_tick_in_a_fault_leads_to_the_function_that_grew_the_heap(record, cli, hardware):
    record(hardware, "heap", 12_000, 1, AEX_NS=200_000)
    stacks = cli("flame", "run", "--format=folded", "-o", "-").out.splitlines()
    accepting = [stack for stack in stacks if "do_eaccept" in stack]
    assert accepting
    commonest = max(accepting, key=lambda stack: int(stack.split()[-1]))
    assert ";sgx_sweep_heap;" in commonest
    assert ";sbrk;" in commonest


def test_calibrate_finds_the_planted_round_trip_and_with_it_the_calls_rank_first(
    record, cli, hardware
):
    """Other programs can only add to a cost. `make sdk` shows how close it is without them."""
    on_the_emulator(rig.SGXPROF, "calibrate", "--sdk", "-o", "costs.json")
    costs = json.loads(Path("costs.json").read_text())["costs"]
    assert min(costs["ecall"]["value"], costs["sdk_ocall"]["value"]) >= ROUND_TRIP_S

    record(hardware, "calls", 10_000, 10_000)
    result = cli("explain", "run", "--calibration=costs.json", "--format=json").json
    assert result["causes"][0]["id"] == "transitions"
    assert "batch_calls" in {piece["id"] for piece in result["advice"]}


@pytest.mark.skipif(HAS_SGX, reason="needs a machine without SGX")
def test_calibrate_without_a_device_says_so(cli, monkeypatch):
    for name, value in sdk_rig.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    done = cli("calibrate", "--sdk")
    assert done.status != 0
    assert "This machine has no SGX device" in done.err
    assert not list(Path().rglob("*.json"))


@pytest.mark.skipif(HAS_SGX, reason="needs a machine without SGX")
def test_record_without_a_device_suggests_simulation(mixed, tmp_path):
    done = subprocess.run(
        [rig.SGXPROF, "record", "-o", tmp_path / "run", "--", "./app", "switchless"],
        cwd=mixed,
        env=os.environ | sdk_rig.ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode != 0
    assert "Nothing was recorded: the enclave could not be created" in done.stderr
    assert "SGX_MODE=SIM" in done.stderr
    assert "statically" not in done.stderr


def test_bench_runs_the_calls_and_says_that_the_hardware_is_emulated():
    report = on_the_emulator(rig.SGXPROF, "bench", "crossing", "--runner=sdk", "-o", "out", *FAST)
    assert ("Made on emulated hardware" in report) != HAS_SGX
    with Path("out/results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["runner"] == "sdk"]
    assert {row["module"] for row in rows} == {"ecall", "ocall"}
    assert all(0 < float(row["ops_per_s"]) < 1 / ROUND_TRIP_S for row in rows)
