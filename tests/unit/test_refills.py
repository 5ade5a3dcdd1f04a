"""The after-effect of an OCALL: how it is calibrated, and where the budget finds it."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.runtimes.gramine import unit_costs
from sgxprof.core.costs import Costs
from sgxprof.core.units import GIB, MIB

from ..builders import COSTS, probed, small_writes
from ..scenes import near, sizes

WITH_REFILL = COSTS | {"ocall_refill": 1e-6}


def test_calibrate_finds_what_work_and_an_ocall_cost_together_beyond_each_alone():
    walk, both = unit_costs.WALK, unit_costs.WALK_AND_YIELD
    others = dict.fromkeys(("getppid", "syscall", "cpuid", "rdtsc", "signal"), 0.1)
    native_us = others | {"yield": 0.5, walk: 1, both: 1.6}
    inside_us = others | {"yield": 4.5, walk: 1.5, both: 12.1}
    native, inside = (
        {kernel: [us / 1e6] * 3 for kernel, us in times.items()} for times in (native_us, inside_us)
    )
    costs = unit_costs.derive(
        unit_costs.Measurements(
            enclave_bytes=256 * MIB,
            native=native,
            enclave=inside,
            native_start_s=[0.001] * 3,
            start_s={256 * MIB: [0.3] * 3, GIB: [1.0] * 3},
        )
    )
    assert (costs["ocall"].value, costs["ocall_refill"].value) == pytest.approx((4e-6, 6e-6))


def test_a_calibrated_ocall_includes_it_and_keeps_the_bare_cost_as_its_low_end():
    bare = Costs("icelake", small_writes().facts.calibration)
    loaded = Costs("icelake", small_writes(costs=WITH_REFILL).facts.calibration)
    assert (bare["ocall"].seconds.value, loaded["ocall"].seconds.value) == pytest.approx(
        (8e-6, 9e-6)
    )
    assert loaded["ocall"].seconds.low == bare["ocall"].seconds.low
    assert loaded.bare_ocall == bare.bare_ocall
    assert "file_write" not in loaded


@pytest.mark.parametrize("costs", [None, WITH_REFILL])
def test_a_run_that_was_no_slower_inside_is_charged_no_refills(costs):
    assert sizes(probed(costs=costs))["transitions"] == near(2.4)


def test_slower_code_after_ocalls_is_charged_to_them_and_not_to_memory_encryption():
    # The program's own code takes 0.5 s inside. Refills at the published cost explain all the excess.
    found = sizes(probed(costs=None, native_s=0.1))
    assert found["transitions"] == near(2.4 + 0.4)
    assert "memory_encryption" not in found


def test_what_calibrated_refills_cannot_explain_stays_with_memory_encryption():
    result = explain(probed(costs=WITH_REFILL, native_s=0.1))
    found = {cause.id: cause.seconds for cause in result.causes}
    assert found["transitions"] == near(2.4 + 0.3)
    assert found["memory_encryption"] == pytest.approx(0.1, abs=0.02)


def test_without_a_native_run_only_calibrated_refills_are_believed():
    assert sizes(probed(costs=None, native_s=None))["transitions"] == near(2.4)
    assert sizes(probed(costs=WITH_REFILL, native_s=None))["transitions"] == near(2.7)
