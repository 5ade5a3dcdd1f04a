"""Says what a run ran out of, from the messages in its log, and which setting gives it more.

The kinds of message are those of collectors/running/shortages.py and of Gramine's log. Under Gramine
the remedy is a piece of advice, with the manifest's line. For other runtimes it is in the verdict.
"""

from __future__ import annotations

from collections.abc import Callable

from ..result import Verdict
from ..runtimes.model import RuntimeModel
from ..runtimes.shortage_remedies import ShortageRemedies

_GRAMINE = ShortageRemedies(memory_setting="sgx.enclave_size", more_threads="")


def judge(model: RuntimeModel) -> Verdict | None:
    """Return the verdict, if the log shows a shortage."""
    remedies = _GRAMINE if model.is_gramine else model.shortage_remedies()
    # A program that ran without an enclave has no runtime's settings to raise.
    has_remedy_in_text = not model.is_gramine and model.facts.runtime != "native"
    verdict = _judge(model.logged, remedies, has_remedy_in_text=has_remedy_in_text)
    if verdict and remedies.warning and verdict.state != "out_of_descriptors":
        return Verdict(state=verdict.state, text=f"{verdict.text} {remedies.warning}")
    return verdict


def _judge(
    logged: Callable[[str], int], remedies: ShortageRemedies, *, has_remedy_in_text: bool
) -> Verdict | None:
    if logged("enclave_not_built"):
        text = (
            "Out of memory: the host could not build so large an enclave. Lower "
            f"{remedies.memory_setting}, or give the host more RAM."
        )
        return Verdict(state="out_of_memory", text=text)
    if logged("out_of_memory"):
        return Verdict(state="out_of_memory", text="Out of memory: Gramine had no more.")
    if logged("refused_memory"):
        text = "Out of memory: the program was refused more."
        if has_remedy_in_text:
            particular = (remedy for kind, remedy in remedies.particular.items() if logged(kind))
            text += " " + next(particular, f"Raise {remedies.memory_setting}.")
        return Verdict(state="out_of_memory", text=text)
    if logged("full_heap"):
        text = (
            "Out of memory: the language's own heap is full. Raise its limit (-Xmx, "
            f"--max-old-space-size, memory_limit), and {remedies.memory_setting} with it."
        )
        return Verdict(state="out_of_memory", text=text)
    if logged("no_thread_slot"):
        text = "Out of threads: Gramine had no slot for a new one."
        return Verdict(state="out_of_threads", text=text)
    if logged("refused_thread"):
        text = "Out of threads: the program was refused a new one."
        if has_remedy_in_text:
            text += f" {remedies.more_threads}"
        return Verdict(state="out_of_threads", text=text)
    if logged("no_descriptor"):
        text = "Out of file descriptors: the program could not open another file or socket."
        return Verdict(state="out_of_descriptors", text=text)
    return None
