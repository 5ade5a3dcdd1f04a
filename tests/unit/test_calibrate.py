"""`calibrate`: what it does on a disturbed machine, and its values against planted delays."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from sgxprof.analyzers.runtimes.gramine.unit_costs import STREAMS, Measurements, derive
from sgxprof.collectors.running.execution import RunResult
from sgxprof.core import storage
from sgxprof.core.errors import SgxprofError
from sgxprof.core.facts import Calibration, Contention, Gramine, Machine, Run
from sgxprof.core.units import GIB, MIB
from sgxprof.manifests.install import Install
from sgxprof.tools.workflows import calibrate, calibrations
from sgxprof.tools.workflows.calibration_runs import CalibrationRuns

GRAMINE = Gramine(version="1.9", build="release")


def quiet(wall_s=1):
    return Run(
        pass_name="probe",
        wall_s=wall_s,
        status=0,
        cpu_s=wall_s,
        contention=Contention(
            running_s=wall_s, queued_s=0, machine_s=wall_s, stolen_s=0, throttled_s=0
        ),
    )


def disturbed(wall_s=1):
    half_s = wall_s / 2
    return Run(
        pass_name="probe",
        wall_s=wall_s,
        status=0,
        cpu_s=half_s,
        contention=Contention(
            running_s=half_s, queued_s=half_s, machine_s=wall_s, stolen_s=0, throttled_s=0
        ),
    )


class Script:
    """Stands in for the runner. Each run reports its own number as the time of `yield`."""

    def __init__(self, runs, folder):
        self.runs, self.made, self.workspace = runs, 0, SimpleNamespace(folder=folder)

    def run(self, job):
        self.made += 1
        with open(job.stdout, "w", closefd=False) as output:
            print(f"result yield {self.made:e} {self.made:e}", file=output)
        return RunResult(self.runs[self.made - 1])


@pytest.fixture
def probed(tmp_path):
    def run(count, *runs):
        calibration_runs = CalibrationRuns(Script(runs, tmp_path), folder=tmp_path, remedy="")
        timings = [calibration_runs.measure(["yield"])["yield"][0] for _ in range(count)]
        return timings, next(iter(calibration_runs.warnings()), None)

    return run


def test_a_disturbed_run_is_repeated_and_left_out(probed):
    assert probed(2, disturbed(), quiet(), quiet()) == ([2, 3], None)


def test_one_run_that_stays_disturbed_is_reported_among_many_quiet_ones(probed):
    used, warning = probed(31, *[disturbed()] * 3, *[quiet()] * 30)
    assert (used[0], "busy: 50%" in warning) == (3, True)


def test_repeats_end_when_they_are_no_longer_cheap(probed):
    assert probed(2, *[disturbed(15)] * 3)[0] == [2, 3]


def test_a_full_disk_is_not_blamed_on_the_program(probed):
    with pytest.raises(SgxprofError, match="Free some space"):
        probed(1, Run(pass_name="probe", wall_s=1, status=137, stopped="disk"))


def measurements(ocall_s, **rest):
    native = {name: [0.0] for name in ("getppid", "yield", "cpuid", "rdtsc", "signal")}
    native[STREAMS["hash_byte"]] = [0.0]
    inside = native | {"syscall": [0.0], "yield": [ocall_s], STREAMS["hash_byte"]: [64e-6]}
    starts = {256 * MIB: [0.5], GIB: [2.0]}
    return Measurements(256 * MIB, native, inside, native_start_s=[0], start_s=starts, **rest)


@pytest.fixture
def calibrating(cli, monkeypatch):
    """The command, with its measurements given."""

    def run(ocall_s, seen, *options, gramine=GRAMINE):
        def measure(calibrator):
            assert seen, "nothing should have run"
            calibrator.runs._kept_runs.append(seen)
            calibrator.measured = measurements(ocall_s)

        install = Install(Path("gramine-sgx"), Path("loader"), gramine.version, gramine.build)
        monkeypatch.setattr(Install, "on_path", lambda: install)
        monkeypatch.setattr(calibrate.kernel_programs, "build", lambda folder, name: folder / name)
        monkeypatch.setattr(calibrate._Calibrator, "measure_all", measure)
        return cli("calibrate", *options)

    return run


def used(gramine=GRAMINE):
    return calibrations.find(calibrate.machine.describe(None), gramine)


def test_a_disturbed_calibration_says_so_first_and_is_stored_with_that(calibrating):
    outcome = calibrating(9e-6, disturbed())
    assert outcome.out.startswith("The machine was busy")
    assert used().warnings[0].startswith("The machine was busy")
    assert "busy" not in calibrating(5e-6, quiet()).out
    assert (used().costs["ocall"].value, used().warnings) == (5e-6, [])


@pytest.mark.parametrize("options", [(), ("-o", "costs.json")])
def test_it_does_not_replace_a_quiet_one(calibrating, options):
    calibrating(5e-6, quiet(), *options)
    assert "were not stored" in calibrating(9e-6, disturbed(), *options).err
    kept = calibrations.load(Path(options[1])) if options else used()
    assert (kept.costs["ocall"].value, kept.warnings) == (5e-6, [])


def test_it_does_not_outrank_a_quiet_one_with_another_gramine(calibrating):
    calibrating(5e-6, quiet(), gramine=Gramine(version="1.8", build="release"))
    assert "will keep to one" in calibrating(9e-6, disturbed()).err
    assert used().gramine.version == "1.8"


def test_it_outranks_a_quiet_one_of_another_microcode():
    then, now = Machine(cpu="Xeon", microcode="0x1"), Machine(cpu="Xeon", microcode="0x2")
    for machine, warnings in ((then, []), (now, ["The machine was busy."])):
        made = Calibration(
            format=1, created="2026", machine=machine, gramine=GRAMINE, costs={}, warnings=warnings
        )
        storage.write(calibrations.path_for(machine, GRAMINE), made)
    assert calibrations.find(now, GRAMINE).machine == now


def test_a_store_that_cannot_be_written_is_refused_before_the_first_run(calibrating):
    Path(".data").write_text("a file, where the folder would be")
    outcome = calibrating(5e-6, None)
    assert (outcome.status, "Cannot write" in outcome.err) == (1, True)


def test_before_1_8_no_ocall_is_taken_out_of_the_cost_of_hashing(calibrating):
    calibrating(8e-6, quiet(), gramine=Gramine(version="1.7", build="release"))
    assert used().costs["hash_byte"].value == pytest.approx(64e-6 / 16384)
    assert derive(measurements(8e-6))["hash_byte"].value == pytest.approx(56e-6 / 16384)


def test_a_dear_native_cpuid_is_not_taken_out_of_an_aex():
    measured = measurements(8e-6)
    measured.native |= {"cpuid": [2e-6], "signal": [3e-6]}
    measured.enclave |= {"cpuid": [16e-6], "syscall": [40e-6]}
    costs = derive(measured)
    assert (costs["trap_cpuid"].value, costs["aex"].value) == pytest.approx((14e-6, 5e-6))
