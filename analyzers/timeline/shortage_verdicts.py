"""Says what a run ran out of, from the messages in its log, and which setting gives it more.

The kinds of message are those of collectors/running/shortages.py and of Gramine's log. Under Gramine
the remedy is a piece of advice, with the manifest's line. For other runtimes it is in the verdict.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from ...core.facts import Facts
from ..result import Verdict


class _Remedies(NamedTuple):
    memory_setting: str  # The setting that gives the program memory, with its file.
    more_threads: str
    # By the kind of message, these replace the advice to raise `memory_setting`.
    particular: dict[str, str] = {}  # noqa: RUF012
    warning: str = ""  # This follows any of the remedies.


_GRAMINE = _Remedies(memory_setting="sgx.enclave_size", more_threads="")
_UNKNOWN = _Remedies(
    memory_setting="the enclave's size in the runtime's settings",
    more_threads="Raise the number of threads in the runtime's settings.",
)
_REMEDIES_BY_RUNTIME = {
    "sgx-sdk": _Remedies(
        memory_setting="HeapMaxSize in Enclave.config.xml (and HeapInitSize, unless MiscSelect is 1)",
        more_threads="Raise TCSNum in Enclave.config.xml, and sign the enclave again.",
    ),
    "occlum": _Remedies(
        memory_setting="resource_limits.user_space_size in Occlum.json (and user_space_max_size, "
        "if that is set)",
        more_threads="Raise resource_limits.max_num_of_threads in Occlum.json.",
        warning="Save the instance's files before `occlum build`, which deletes run/.",
        particular={
            "full_libos_heap": "It is Occlum's own heap that is full. Raise "
            "resource_limits.kernel_space_heap_size in Occlum.json (and kernel_space_heap_max_size, "
            "if that is set).",
            "refused_to_rust": "If the program is written in Rust, raise "
            "resource_limits.user_space_size in Occlum.json. Otherwise the message is Occlum's "
            "own: raise resource_limits.kernel_space_heap_size.",
        },
    ),
    "open-enclave": _Remedies(
        memory_setting="NumHeapPages in the enclave's .conf",
        more_threads="Raise NumTCS in the enclave's .conf, and sign the enclave again.",
    ),
    "ego": _Remedies(
        memory_setting="heapSize in enclave.json",
        more_threads="`ego sign` allows 32: lower GOMAXPROCS or EGOMAXTHREADS, or sign the enclave "
        "with a .conf that has a larger NumTCS.",
    ),
}


def _remedies(facts: Facts, *, is_gramine: bool) -> _Remedies:
    if is_gramine:
        return _GRAMINE
    runs_ego = any(PurePath(word).name == "ego" for word in facts.command[:1])
    name = "ego" if runs_ego else facts.framework or facts.runtime
    return _REMEDIES_BY_RUNTIME.get(name, _UNKNOWN)


def judge(facts: Facts, *, logged: Callable[[str], int], is_gramine: bool) -> Verdict | None:
    """Return the verdict, if the log shows a shortage. `logged` counts its messages of a kind."""
    remedies = _remedies(facts, is_gramine=is_gramine)
    # A program that ran without an enclave has no runtime's settings to raise.
    has_remedy_in_text = not is_gramine and facts.runtime != "native"
    verdict = _judge(logged, remedies, has_remedy_in_text=has_remedy_in_text)
    if verdict and remedies.warning and verdict.state != "out_of_descriptors":
        return Verdict(state=verdict.state, text=f"{verdict.text} {remedies.warning}")
    return verdict


def _judge(
    logged: Callable[[str], int], remedies: _Remedies, *, has_remedy_in_text: bool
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
