"""`record --emulate` forecasts a host that was built for hardware, on a machine without SGX."""

import os
import subprocess

import pytest

from sgxprof.collectors.host import machine

from .. import rig, sdk_plants, sdk_rig

pytestmark = [
    sdk_rig.needs_hardware_mode,
    pytest.mark.skipif(bool(machine.sgx_device()), reason="--emulate is for machines without SGX"),
]


@pytest.fixture(scope="module")
def plants(tmp_path_factory):
    return sdk_plants.Plants(tmp_path_factory.mktemp("sdk") / "plants", {})


@pytest.fixture
def record(plants, tmp_path):
    def run(work, *options, enclave="fixed"):
        argv = [rig.SGXPROF, "record", "--emulate", "-o", tmp_path / "run", *options, "--"]
        return subprocess.run(
            [*argv, *plants.command(work, enclave=enclave)],
            cwd=plants.folder,
            env=os.environ | sdk_rig.ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.fixture
def forecast(record, cli, tmp_path):
    def run(*arguments, **which):
        done = record(*arguments, **which)
        assert done.returncode == 0, done.stderr
        return cli("explain", tmp_path / "run", "--format=json").json

    return run


def counts_by_cause(result):
    """The first line of a cause's evidence begins with its count."""
    return {
        cause["id"]: int(cause["evidence"][0].split()[0].replace(",", ""))
        for cause in result["causes"]
    }


def test_traps_are_forecast_and_the_emulators_time_is_not_used(forecast):
    result = forecast("cpuid 10000")
    assert (result["kind"], result["runtime"]) == ("forecast", "sgx-sdk")
    assert (result["counts"]["ecalls"], result["counts"]["traps"]) == (1, 10000)
    assert result["causes"][0]["culprits"][0]["function"] == "detect_features"
    assert result["wall_s"]["sgx"] is None


def test_the_native_run_is_the_baseline_of_the_total(forecast):
    result = forecast("calls 50000", "--native=true", "--repeat=1")
    assert (result["counts"]["ecalls"], result["causes"][0]["id"]) == (50000, "transitions")
    times = result["wall_s"]
    assert times["sgx"] == pytest.approx(times["native"] + result["overhead_s"], rel=0.01)


def test_a_heap_that_grows_is_forecast(forecast):
    result = forecast("regrow 4 12", enclave="growing")
    assert counts_by_cause(result)["edmm"] == pytest.approx(12 * 4 * 256, rel=0.02)
    assert result["causes"][0]["culprits"][0]["function"] == "allocate_rows"


def test_pages_are_reloaded_in_the_epc_that_is_given(forecast):
    result = forecast("scan 40 2", "--epc=32M", enclave="large")
    assert counts_by_cause(result)["epc_paging"] == pytest.approx(2 * 40 * 256, rel=0.02)


def test_without_an_epc_the_paging_of_a_smaller_one_is_left_open(forecast, plants, cli, tmp_path):
    plants.sign("huge", "<HeapMaxSize>0x7000000</HeapMaxSize>")
    result = forecast("scan 100 1", enclave="huge")
    assert "epc_paging" not in [cause["id"] for cause in (*result["causes"], *result["unjudged"])]
    older = cli("explain", tmp_path / "run", "--platform=skylake", "--format=json").json
    commands = {cause["id"]: cause["command"] for cause in older["unjudged"]}
    assert "--emulate --epc SIZE" in commands["epc_paging"]


def test_a_program_never_gets_the_emulators_seal_key(record, plants, tmp_path):
    done = record("seal")
    assert (done.returncode, "Record a run that seals nothing" in done.stderr) == (1, True)
    assert not (plants.folder / "sealed").exists()
    assert not (tmp_path / "run").exists()
    plants.run(*plants.command("seal"))
    assert (plants.folder / "sealed").exists(), "with the key, it does write that file"


def test_a_machine_with_sgx_is_not_emulated(plants, cli, monkeypatch):
    monkeypatch.setattr(machine, "sgx_device", lambda: "/dev/sgx_enclave")
    outcome = cli("record", "--emulate", "--", plants.folder / "app")
    assert (outcome.status, "Drop --emulate" in outcome.err) == (2, True)
