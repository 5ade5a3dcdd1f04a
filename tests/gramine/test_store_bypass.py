"""The cost of disabled store bypass, beside a run of real Gramine."""

import pytest

from .. import store_bypass
from ..enclaves import newest

pytestmark = [pytest.mark.gramine, store_bypass.CAN_BE_DISABLED]


def test_a_histogram_gets_the_cause_with_its_function_and_its_phase(release):
    folder = release.example("histogram")
    options = ["--repeat=3", "--native", "./histogram count 2000"]
    release.record(folder, *options, "--", "gramine-sgx", "histogram", "count", "2000")
    made = newest(folder)
    native_s, ssbd_s = (min(run.cpu_s for run in made.runs_as(role)) for role in ("native", "ssbd"))
    if ssbd_s < 2 * native_s:
        pytest.skip("this CPU loses little without store bypass")

    result = release.explain(folder)
    causes = {cause["id"]: cause for cause in result["causes"]}
    assert causes["store_bypass"]["culprits"][0]["function"] == "count_keys"
    assert ("batch_stores", "count_keys") in [(a["id"], a["function"]) for a in result["advice"]]
    by_phase = [{c["id"]: c["seconds"] for c in phase["causes"]} for phase in result["phases"]]
    in_phases_s = [phase.get("store_bypass", 0) for phase in by_phase]
    assert sum(in_phases_s) == pytest.approx(causes["store_bypass"]["seconds"])
    assert max(in_phases_s) > in_phases_s[0]  # The first phase builds the enclave.
