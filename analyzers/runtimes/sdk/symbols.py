"""Tells from the names in a call stack what a thread of a program of Intel's SGX SDK is doing.

sgxprof ends the stack of each call into or out of an enclave with a made-up frame, such as
`ocall log`. An OCALL is a call from the enclave to the host.
"""

from ....core.stacks import Frame
from ...observations.tags import Symbols, Tag

# With these OCALLs a thread goes to sleep. The second also wakes another thread first.
WAIT_OCALL = "sgx_thread_wait_untrusted_event_ocall"
_WAKE_AND_WAIT_OCALL = "sgx_thread_setwait_untrusted_events_ocall"
_LOCKING_FUNCTIONS = (
    "sgx_thread_mutex_lock",
    "sgx_thread_rwlock_rdlock",
    "sgx_thread_rwlock_wrlock",
)


class _SdkSymbols(Symbols):
    def tags(self, frame: Frame) -> int:
        """Returns a frame's tags as a bit mask. A function that takes a lock gets `Tag.EVENT`."""
        tags = super().tags(frame)
        if frame.function in _LOCKING_FUNCTIONS:
            tags |= Tag.EVENT
        return tags

    def ocall(self, frame: Frame) -> str | None:
        """Returns the name of the call that a made-up frame stands for, and None for any other.

        A wait is named "futex", after the host's system call, as it is under other runtimes.
        """
        # The made-up frames have the owner that Gramine's layer next to the host has.
        if frame.owner != "pal":
            return None
        is_wait = frame.function.endswith((WAIT_OCALL, _WAKE_AND_WAIT_OCALL))
        return "futex" if is_wait else frame.function


SYMBOLS = _SdkSymbols()
