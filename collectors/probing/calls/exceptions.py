"""Names the exceptions for which the probe holds a thread, by the instruction that raised them.

A stack's event is a number: the id of a call, TICK for a sample of time, or one of those below.
"""

from ....core.stacks import Trap
from .memory import NEW_PAGE, TRAP

# The probe asks for the stack of any trap as TRAP, which stays its event if it is none of these.
_CPUID, _RDTSC, _SYSCALL = range(NEW_PAGE + 1, NEW_PAGE + 4)
_EVENTS_BY_INSTRUCTION = {
    b"\x0f\xa2": _CPUID,
    b"\x0f\x31": _RDTSC,
    b"\x0f\x01\xf9": _RDTSC,  # This is RDTSCP.
    b"\x0f\x05": _SYSCALL,
}
INSTRUCTION_BYTES = max(map(len, _EVENTS_BY_INSTRUCTION))
TRAPS_BY_EVENT: dict[int, Trap] = {
    TRAP: "other",
    _CPUID: "cpuid",
    _RDTSC: "rdtsc",
    _SYSCALL: "syscall",
}


def event_of_trap(code: bytes) -> int:
    """Return the event of a trap at the instruction with which these bytes begin."""
    for instruction, event in _EVENTS_BY_INSTRUCTION.items():
        if code.startswith(instruction):
            return event
    return TRAP
