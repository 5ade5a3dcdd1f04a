"""A planted teardown, and planted interrupts, against what sgxprof finds."""

import json

import pytest

from sgxprof.core import Recording


def cause(result, name):
    return next(found for found in result["causes"] if found["id"] == name)


def ledger_causes(path):
    return [json.loads(line)["causes"] for line in path.read_text().splitlines()]


def test_a_delay_in_the_kernel_after_the_last_instruction_is_teardown(release):
    folder = release.example("healthy", changes={"sgx.enclave_size": "256M"})
    command = ["gramine-sgx", "healthy", "1000"]
    release.record(folder, "--once", "--", *command, knobs={"PLANT_EXIT_MS": 1000})
    result = release.explain(folder)
    assert cause(result, "teardown")["seconds"] == pytest.approx(1, rel=0.2)
    assert sum(found["seconds"] for found in result["causes"]) <= result["wall_s"]["sgx"]


@pytest.mark.own_emulator("it plants the teardown")
def test_only_the_parents_teardown_is_waited_for(release, tmp_path):
    folder = release.example("forking", changes={"sgx.enclave_size": "256M"})
    knobs = {"PAGE_REMOVE_NS": 3000, "LEDGER": tmp_path / "ledger"}
    release.record(folder, "--once", "--", "gramine-sgx", "forking", "2", knobs=knobs)
    planted_s = [causes["teardown"]["wait_ns"] / 1e9 for causes in ledger_causes(knobs["LEDGER"])]
    assert planted_s == [pytest.approx(0.197, rel=0.05)] * 3
    (made,) = folder.glob("sgxprof-runs/*/")
    teardown = Recording.load(made).facts.runs[0].teardown
    # The planted delay is CPU time, which takes longer on a busy machine.
    assert teardown.waited_s >= 0.19
    assert teardown.overlapped_s >= 2 * 0.19
    assert cause(release.explain(folder), "teardown")["seconds"] == teardown.waited_s


def test_other_interrupts_are_counted_without_the_page_faults(release, tmp_path):
    folder = release.example("big_table", changes={"sgx.enclave_size": "256M"})
    knobs = {"PLANT_INTERRUPT_HZ": 20_000, "FIRST_TOUCH": 1, "LEDGER": tmp_path / "ledger"}
    # The loader's own 550 page faults are taken off too, so the interrupts must far outnumber those.
    release.record(folder, "--once", "--", "gramine-sgx", "big_table", "16", "12000", knobs=knobs)
    (truth,) = ledger_causes(knobs["LEDGER"])
    evidence = cause(release.explain(folder), "interrupts")["evidence"][0]
    assert "other interrupts" in evidence
    assert truth["first_touch"]["count"] > 4000
    found = int(evidence.split()[0].replace(",", ""))
    assert found == pytest.approx(truth["timer"]["count"], rel=0.15)
