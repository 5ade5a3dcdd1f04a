"""Open Enclave's unmodified hardware mode on the emulator, against the emulator's true counts."""

import pytest

from .. import sdk_rig
from . import rig
from .rig import callers, counts

# In that mode Open Enclave loads its enclaves through a library of Intel's.
_MISSING = sdk_rig.missing_hardware()
pytestmark = [rig.needs_open_enclave, pytest.mark.skipif(bool(_MISSING), reason=str(_MISSING))]


@pytest.fixture
def on_hardware(record, mixed, tmp_path):
    def run(*arguments, **knobs):
        ledger = tmp_path / "ledger.jsonl"
        environment = sdk_rig.hardware_environment(LEDGER=ledger, **knobs) | {"ON_HARDWARE": "1"}
        result = record(mixed, "./host", "enclave.signed", *arguments, environment=environment)
        return result, sdk_rig.read_ledger(ledger)

    return run


@pytest.mark.parametrize("through_vdso", [1, 0])
def test_the_counts_equal_the_ledgers(on_hardware, through_vdso):
    result, ledger = on_hardware("runtime", "300", VDSO=through_vdso)
    assert result["kind"] == "recorded"
    assert result["counts"]["ecalls"] == ledger["ecall"] + ledger["runtime_ecall"]
    assert result["counts"]["ocalls"] == ledger["ocall"] + ledger["runtime_ocall"]
    assert counts(result)["take_block"] == 300
    assert callers(result)["take_block"] == "send_block"


@pytest.mark.parametrize("through_vdso", [1, 0])
def test_traps_are_counted_by_their_ecalls(on_hardware, through_vdso):
    result, ledger = on_hardware("cpuid", "2000", VDSO=through_vdso)
    assert result["counts"]["traps"] == ledger["trap_cpuid"] >= 2000
    assert result["counts"]["ecalls"] == ledger["ecall"] + ledger["runtime_ecall"]
