"""Tells from the names in a call stack what a thread of a host program is doing.

sgxprof ends the stack of each call into or out of an enclave with a made-up frame, such as
`ocall log`. An OCALL is a call from the enclave to the host.
"""

from ....core.stacks import Frame
from ...observations.tags import Symbols, Tag
from .terms import RuntimeTerms


class CallSymbols(Symbols):
    def __init__(self, terms: RuntimeTerms) -> None:
        super().__init__()
        self._terms = terms

    def tags(self, frame: Frame) -> int:
        """Returns a frame's tags as a bit mask. A function that takes a lock gets `Tag.EVENT`."""
        tags = super().tags(frame)
        if frame.function in self._terms.locking_functions:
            tags |= Tag.EVENT
        if frame.function in self._terms.exception_handlers:
            tags |= Tag.HANDLER
        return tags

    def ocall(self, frame: Frame) -> str | None:
        """Returns the name of the call that a made-up frame stands for, and None for any other.

        A call with which the runtime puts a thread to sleep or wakes one is named "futex", after the
        host's system call, as it is under other runtimes.
        """
        # The made-up frames have the owner that Gramine's layer next to the host has.
        if frame.owner != "pal":
            return None
        # An enclave's name and a colon may stand before the call's own name.
        name = frame.function.rpartition(" ")[2].rpartition(":")[2]
        if name.startswith(self._terms.lock_ocall_prefixes) or name in self._terms.worker_ocalls:
            return "futex"
        return frame.function
