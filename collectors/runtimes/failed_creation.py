"""Says why a program has no enclave, where the probe saw it try to create one, and what to do."""

import os

from ..host import machine
from ..probing.calls.session import NOT_CREATED, NOT_CREATED_ON_HARDWARE
from ..running.execution import Instrument, RunResult

_NO_SGX = "the enclave could not be created, since this machine has no SGX"
_NO_DEVICE = (
    "the enclave could not be created, since the SGX device is missing or you may not open it"
)
_SEE_ITS_MESSAGES = "See the program's own messages, and make the command work by itself first."


def remedies(*, simulating: str) -> dict[str, str]:
    """Return the next step for each reason. `simulating` says how to get simulation mode."""
    in_simulation = f"For a forecast without SGX, record it in simulation mode: {simulating}."
    return {
        NOT_CREATED: _SEE_ITS_MESSAGES,
        NOT_CREATED_ON_HARDWARE: _SEE_ITS_MESSAGES,
        _NO_SGX: in_simulation,
        _NO_DEVICE: f"`sgxprof doctor` says what is missing. {in_simulation}",
    }


class MissingSgxCheck(Instrument):
    """Finds out whether it was for want of SGX. It must follow the probe's instrument."""

    def __init__(self, *, simulating: str) -> None:
        self._remedies = remedies(simulating=simulating)

    def finish(self, result: RunResult) -> None:
        if result.blind != NOT_CREATED_ON_HARDWARE or any(map(_can_open, machine.DEVICES)):
            return
        reason = _NO_DEVICE if machine.sgx_level() else _NO_SGX
        result.blind = reason
        # A program that went on without its enclave is recorded all the same.
        if result.run.status:
            result.problem = reason, self._remedies[reason]


def _can_open(device: str) -> bool:
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError:
        return False
    return True
