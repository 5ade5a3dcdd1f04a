"""Causes that are planted in a program of Intel's SDK, on emulated hardware.

The counts are held to the emulator's ledger. `make sdk` holds the seconds to the program's clock.
"""

import shutil
import subprocess

import pytest

from sgxprof.core.recording import Recording

from .. import rig, sdk_plants, sdk_rig

pytestmark = pytest.mark.skipif(
    bool(sdk_rig.missing_hardware()), reason=str(sdk_rig.missing_hardware())
)
# With these, each event takes longer than its published cost, so that no price has to be clipped.
DELAYS = {"ROUND_TRIP_NS": 8000, "AEX_NS": 12000, "EPC_MIB": 32}


@pytest.fixture(scope="module")
def plants(tmp_path_factory):
    return sdk_plants.Plants(tmp_path_factory.mktemp("sdk") / "plants", DELAYS)


class Outcome:
    """One recorded run, with the emulator's own counts of it."""

    def __init__(self, plants, cli, work, knobs=None, **which):
        ledger = plants.folder / "ledger.jsonl"
        ledger.unlink(missing_ok=True)
        recording = plants.record(plants.command(work, **which), LEDGER=ledger, **knobs or {})
        self.ledger = sdk_rig.read_ledger(ledger)
        self.events = Recording.load(recording).facts.runs[0].enclaves[0].events
        self.result = cli("explain", recording, "--format=json").json
        # The time of the start is measured, and so grows on a busy machine.
        self.causes = [cause for cause in self.result["causes"] if cause["id"] != "startup"]
        self.advice = {piece["id"]: piece for piece in self.result["advice"]}
        self.unjudged = {cause["id"] for cause in self.result["unjudged"]}

    @property
    def ids(self):
        return [cause["id"] for cause in self.causes]

    @property
    def culprit(self):
        return self.causes[0]["culprits"][0]["function"]

    @property
    def first_count(self):
        return int(self.causes[0]["evidence"][0].split()[0].replace(",", ""))


@pytest.fixture
def run(plants, cli):
    return lambda work, **options: Outcome(plants, cli, work, **options)


@pytest.mark.parametrize(
    ("instruction", "function", "advice"),
    [("cpuid", "detect_features", "cache_cpuid"), ("rdtsc", "read_clock", "avoid_rdtsc")],
)
def test_traps_are_counted_and_named(run, instruction, function, advice):
    outcome = run(f"{instruction} 10000", knobs={"TRAP_RDTSC": 1})
    assert outcome.result["counts"]["traps"] == outcome.ledger[f"trap_{instruction}"] == 10000
    assert list(outcome.causes[0]["parts"]) == [instruction]
    assert outcome.culprit == function
    assert function in outcome.advice[advice]["text"]


@pytest.mark.alone
def test_a_heap_that_grows_is_found_and_its_advice_ends_that(plants, run):
    outcome = run("regrow 4 12", enclave="growing")
    assert outcome.ids[0] == "edmm"
    assert outcome.first_count == pytest.approx(outcome.ledger["edmm_add"], rel=0.01)
    assert outcome.culprit == "allocate_rows"

    advised = outcome.advice["heap_min_size"]["set"]
    settings = "".join(f"<{key}>{value}</{key}>" for key, value in advised.items())
    plants.sign("advised", sdk_plants.GROWS + settings)
    mended = run("regrow 4 12", enclave="advised")
    assert mended.ledger["edmm_add"] < 50
    assert "edmm" not in {*mended.ids, *mended.unjudged}


def test_paging_is_told_from_first_touches(run):
    outcome = run("scan 40 2", enclave="large")
    assert outcome.ids[0] == "epc_paging"
    assert outcome.events.faults == pytest.approx(outcome.ledger["epc_fault"], rel=0.02)
    assert outcome.first_count == pytest.approx(2 * 40 * 256, rel=0.02)
    assert outcome.culprit == "sum_rows"


def test_stacks_and_threads_that_are_added_are_counted(run):
    outcome = run("descend 3000", enclave="threaded")
    assert outcome.events.stack_exceptions == outcome.ledger["edmm_fault"]
    assert outcome.events.stack_pages == pytest.approx(3000 / 4, rel=0.05)
    assert outcome.result["counts"]["traps"] == 0
    # The runtime adds one more in advance, and may add the first before its creation has ended.
    assert run("threads 5", enclave="threaded").events.added_threads in (4, 5, 6)


def test_the_hosts_faults_are_not_the_enclaves(run):
    between_calls = run("host_faults 40", enclave="growing")
    assert between_calls.events.faults < 100
    assert set(between_calls.ids) <= {"transitions"}
    from_inside = run("host_buffer 64", enclave="growing")
    assert from_inside.events.faults >= 64 * 256
    assert not {"edmm", "epc_paging"} & {*from_inside.ids, *from_inside.unjudged}


def test_a_healthy_program_gets_no_cause_and_no_advice(run):
    outcome = run("compute 200000000", enclave="growing")
    assert (outcome.ids, outcome.advice) == ([], {})
    assert outcome.unjudged == {"store_bypass", "memory_encryption"}


def test_a_production_enclave_and_stripped_libraries_give_the_same_counts(
    plants, run, tmp_path, monkeypatch
):
    for name in ("libsgx_urts.so.2", "libsgx_enclave_common.so.1"):
        subprocess.run(
            ["strip", shutil.copy(sdk_rig.PREFIX / "lib64" / name, tmp_path)], check=True
        )
    monkeypatch.setitem(sdk_rig.ENVIRONMENT, "LD_LIBRARY_PATH", str(tmp_path))
    assert run("cpuid 3000", mode="production").result["counts"]["traps"] == 3000
    outcome = run("regrow 4 6", enclave="growing", mode="production")
    assert outcome.ids[0] == "edmm"
    assert outcome.first_count == pytest.approx(outcome.ledger["edmm_add"], rel=0.01)


def test_without_the_vdso_nothing_is_claimed(run):
    outcome = run("cpuid 1000", knobs={"VDSO": 0})
    assert outcome.events is None
    assert "emulation" in outcome.unjudged


def test_a_running_enclave_is_listed_and_only_what_the_host_sees_is_claimed(plants, cli):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        plants.command("until_eof"), cwd=plants.folder, env=plants.environment(), **pipes
    ) as program:
        assert program.stdout.readline() == b"ready\n"
        metrics = plants.run(rig.SGXPROF, "top", "--format=prometheus")
        plants.run(rig.SGXPROF, "record", "-o", "seen", "--pid", program.pid, "--duration", "0.5")
    own = [line for line in metrics.splitlines() if f'pid="{program.pid}"' in line]
    assert any('runtime="sgx-sdk"' in line for line in own)
    assert not [line for line in own if line.startswith(("sgxprof_ocalls", "sgxprof_traps"))]
    result = cli("explain", plants.folder / "seen", "--format=json").json
    assert (result["counts"]["ocalls"], result["counts"]["traps"]) == (None, None)
    assert {"transitions", "emulation", "edmm"} <= {cause["id"] for cause in result["unjudged"]}
