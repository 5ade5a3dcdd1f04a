"""The SDK's unmodified hardware runtime on the emulator, whose ledger must hold what was planted."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sgxprof.core.units import KIB, MIB, PAGE_BYTES

from .. import sdk_rig

pytestmark = sdk_rig.needs_hardware_mode

HANDLERS_ANSWER = 42
ENCLAVE_CRASHED = 0x1006
BOTH_ENTRIES = pytest.mark.parametrize("vdso", [1, 0], ids=["vdso", "signals"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return sdk_rig.hardware(tmp_path_factory.mktemp("sdk") / "hardware")


@pytest.fixture
def run(folder, tmp_path):
    """Runs the program, and returns the number that it prints and the ledger's counts."""

    def run(*arguments, libraries=None, **knobs):
        ledger = tmp_path / "ledger.jsonl"
        ledger.unlink(missing_ok=True)
        variables = os.environ | sdk_rig.hardware_environment(LEDGER=ledger, **knobs)
        if libraries:
            variables["LD_LIBRARY_PATH"] = str(libraries)
        argv = ["./app", *map(str, arguments)]
        output = subprocess.check_output(argv, cwd=folder, env=variables, timeout=60)
        return int(output), sdk_rig.read_ledger(ledger)

    return run


def ledger_line():
    return json.loads(Path("ledger.jsonl").read_text())


@BOTH_ENTRIES
def test_the_programs_calls_are_told_from_the_runtimes(run, vdso):
    _, counts = run("calls", 300, 200, VDSO=vdso, ROUND_TRIP_NS=10_000)
    assert (counts["ecall"], counts["ocall"]) == (300, 200)
    assert counts["runtime_ecall"] > 0
    assert counts["edmm_ocall"] > 0
    line = ledger_line()
    calls = sum(counts[cause] for cause in ("ecall", "ocall", "runtime_ecall", "edmm_ocall"))
    assert line["eenter"] == line["eexit"] == calls
    for cause in ("ecall", "ocall"):
        assert line["causes"][cause]["wait_ns"] == pytest.approx(counts[cause] * 10_000, rel=0.2)


def test_a_stripped_runtime_runs_too(run, tmp_path):
    for name in ("libsgx_urts.so.2", "libsgx_enclave_common.so.1"):
        subprocess.run(
            ["strip", shutil.copy(sdk_rig.PREFIX / "lib64" / name, tmp_path)], check=True
        )
    assert run("calls", 3, 2, libraries=tmp_path)[1]["ecall"] == 3


@BOTH_ENTRIES
@pytest.mark.parametrize("instruction", ["cpuid", "rdtsc"])
def test_the_enclaves_handler_reads_the_instruction_that_trapped(run, instruction, vdso):
    answered, counts = run(instruction, 50, VDSO=vdso, TRAP_RDTSC=1)
    assert answered == counts[f"trap_{instruction}"] == 50


def test_a_trap_that_no_handler_takes_crashes_the_enclave_and_raises_no_signal(run):
    assert run("unhandled")[0] == ENCLAVE_CRASHED


def test_another_exception_reaches_the_enclaves_handler(run):
    answer, counts = run("divide")
    assert (answer, counts["trap_other"]) == (HANDLERS_ANSWER, 1)


def test_the_hosts_handlers_run_outside_and_leave_the_enclaves_registers_alone(run):
    is_wrong, counts = run("signals", 20, TIMER_HZ=0)
    assert not is_wrong
    assert counts["async_signal"] > 0


def test_the_heap_grows_by_a_fault_for_each_page(run):
    added = [run("heap", size // KIB, 1)[1]["edmm_add"] for size in (4 * MIB, 12 * MIB)]
    # A thread that the runtime adds in the background may or may not be ready by the end.
    assert added[1] - added[0] == pytest.approx(8 * MIB // PAGE_BYTES, abs=32)


@BOTH_ENTRIES
def test_threads_are_added_and_their_stacks_grow(run, vdso):
    _, counts = run("threads", 6, 512, VDSO=vdso)
    assert counts["ecall"] == 6
    # At least four of them were added. One fault may bring two pages.
    assert counts["edmm_fault"] > 4 * (400 * KIB // PAGE_BYTES) / 2


def test_without_edmm_nothing_grows(run):
    _, counts = run("heap", 8192, 1, EDMM=0)
    assert counts["edmm_add"] == counts["edmm_ocall"] == 0
    assert counts["teardown"] == counts["build"]


def test_a_sweep_beyond_the_epc_reloads_every_page(run):
    reloads = [run("heap", 4096, rounds, EPC_MIB=3)[1]["epc_fault"] for rounds in (1, 3)]
    assert reloads[1] - reloads[0] == pytest.approx(2 * 4 * MIB // PAGE_BYTES, rel=0.05)


def test_enclaves_share_the_epc_and_give_it_back(run):
    """Twice over, it makes enclaves that fill 4 MiB each, and destroys them."""
    run("enclaves", 1, 4096, 1, EPC_MIB=10)
    assert ledger_line()["evictions"] == 0
    run("enclaves", 2, 4096, 1, EPC_MIB=10)
    assert ledger_line()["evictions"] > 0
