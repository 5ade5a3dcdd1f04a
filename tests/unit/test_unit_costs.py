"""How unit costs are derived from the kernels' times, and when a calibration goes stale."""

from unittest.mock import Mock

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.runtimes.gramine.unit_costs import Measurements, derive
from sgxprof.core.costs import differences
from sgxprof.core.facts import CALIBRATION_FORMAT, Calibration, Gramine, Machine
from sgxprof.core.units import GIB, MIB
from sgxprof.tools.workflows import calibrate

from ..builders import (
    small_writes,
)


def test_stale_calibration():
    made = small_writes()
    made.facts.machine = type(made.facts.machine)(cpu="Other")
    assert any("stale (CPU was Xeon, is Other)" in text for text in explain(made).warnings)


@pytest.mark.parametrize(
    ("calibrated", "running", "is_stale"),
    [
        ("1.9", "1.9post~UNRELEASED", False),
        ("1.9post~UNRELEASED", "1.9", False),
        ("1.9", "1.8post~UNRELEASED", True),
        ("1.8", "1.9", True),
    ],
)
def test_a_calibration_holds_until_the_next_release(calibrated, running, is_stale):
    calibration = Calibration(
        format=CALIBRATION_FORMAT,
        created="",
        machine=Machine(),
        gramine=Gramine(version=calibrated),
        costs={},
    )
    assert bool(differences(calibration, Machine(), Gramine(version=running))) == is_stale


def test_unit_costs_from_kernel_times():
    def times(**microseconds):
        return {name: [value * 1e-6] * 2 for name, value in microseconds.items()}

    small = {"write:16": [1e-6] * 2}
    measured = Measurements(
        256 * MIB,
        native=times(
            getppid=0.2, cpuid=1, rdtsc=0.01, signal=3, map_fresh=1, scan=0, **{"yield": 0.5}
        )
        | small,
        enclave=times(
            getppid=0.1,
            cpuid=17,
            rdtsc=0.01,
            syscall=16.1,
            map_fresh=8,
            map_again=1,
            **{"yield": 8.4},
        ),
        beyond_epc=times(scan=25),
        native_start_s=[0.0, 0.0],
        start_s={256 * MIB: [0.6, 0.6], GIB: [2.1, 2.1]},
    )
    costs = {name: cost.value for name, cost in derive(measured).items()}
    expected = {
        "ocall": 8e-6,
        "trap": 16e-6,
        "aex": 5e-6,
        "first_touch": 6e-6,
        "epc_reload": 25e-6,
        "build_gib": 2,
        "start": 0.1,
    }
    assert {name: costs[name] for name in expected} == pytest.approx(expected)
    assert not {"trap_rdtsc", "edmm_page", "first_touch_beyond_epc"} & costs.keys()


def test_no_kernel_touches_pages_before_calibration_takes_them_for_fresh(monkeypatch, tmp_path):
    lists = []

    def measure(runs, command):
        lists.append([word.partition(":")[0] for word in command[1:] if word[0] != "-"])
        return {"wall": [1]}

    monkeypatch.setattr(calibrate.CalibrationRuns, "measure", measure)
    monkeypatch.setattr(calibrate.kernel_programs, "build", lambda folder, name: folder / name)
    monkeypatch.setattr(calibrate._Calibrator, "_enclave", lambda *_, **__: ["enclave"])
    runner = Mock(workspace=Mock(folder=tmp_path))
    calibrate._Calibrator(runner, None, epc_bytes=None).measure_all()
    assert {names.index("map_fresh") for names in lists if "map_fresh" in names} == {0}
