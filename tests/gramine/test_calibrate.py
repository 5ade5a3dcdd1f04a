"""`calibrate`: what it does on a disturbed machine, and its values against planted delays."""

import json
from collections import Counter

import pytest

from sgxprof.tools.workflows import calibrations

from .. import rig

# Each cost's events in the emulator's ledger, and the delays that are planted in one of them. `aex`
# is what is left of a trap, and on a shared machine that is within the noise of the other kernels.
PLANTED = {
    "ocall": ("ocall", ["ROUND_TRIP_NS"]),
    "trap_syscall": ("trap_syscall", ["AEX_NS", "ROUND_TRIP_NS"]),
    "first_touch": ("first_touch", ["AEX_NS"]),
    "epc_reload": ("epc_fault", ["AEX_NS", "EPC_FAULT_NS"]),
    "edmm_page": ("edmm_add", ["AEX_NS"]),
}
# The ledger has the emulator's own time too, but not Gramine's or that of cold caches.
MARGIN = 1.5


def planted_s(name):
    return sum(rig.CALIBRATED[knob] for knob in PLANTED[name][1]) / 1e9


def emulators_s(release, name):
    """The delays, and the emulator's overhead, as they were in the calibration's own runs."""
    totals = Counter()
    for line in release.calibration().with_suffix(".jsonl").read_text().splitlines():
        totals.update(json.loads(line)["causes"][PLANTED[name][0]])
    return totals["ns"] / totals["count"] / 1e9


def test_calibration_measures_every_cost(release):
    wanted = (
        "aex ocall_byte build_gib first_touch_beyond_epc fork hash_byte encrypt_byte cache_miss"
    )
    assert {*PLANTED, *wanted.split()} <= calibrations.load(release.calibration()).costs.keys()
    assert {"ocall_refill", "file_write"} <= calibrations.load(release.calibration()).costs.keys()
    assert not (release.folder / "data/sgxprof/calibrations").exists()


@pytest.mark.parametrize("name", PLANTED)
def test_each_cost_is_near_its_planted_delays(release, name):
    """A shared machine takes its time in bursts, so the value has more room than the interval."""
    cost = calibrations.load(release.calibration()).costs[name]
    assert cost.high >= planted_s(name) / MARGIN
    assert cost.low <= emulators_s(release, name) * MARGIN
    assert planted_s(name) / 2 < cost.value < emulators_s(release, name) * 2
