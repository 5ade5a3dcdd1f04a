"""Chooses the profile from which a view of a flame graph is drawn, or says why there is none.

A view is what the graph's widths measure: "time", "ocalls", "traps" or "waits". A profile is a set of
sampled stacks. Each comes from a pass, which is one run of the program under `sgxprof record`.
"""

from __future__ import annotations

from ..core.errors import SgxprofError
from ..core.facts import EvidenceKind, Facts
from ..core.recording import Recording
from ..core.runtimes import RUNTIMES, names_calls
from ..core.stacks import Profile
from .runtimes.span import Span
from .views import KINDS

# Besides the pass "stacks", which gives every kind, these passes give one kind of profile.
_PASSES: dict[EvidenceKind, tuple[str, ...]] = {
    "time": ("aex",),
    "calls": ("ocall_inner", "no_tsc"),
    "call_kinds": ("ocall_outer",),
    "native_time": ("native_profile",),
    "ssbd_time": ("ssbd_profile",),
    "hotspots": ("vtune",),
    "traps": (),
}
NO_WAITS_IN_A_FORECAST = (
    "A forecast has no waits, since only a run on SGX shows how long they take."
)


def is_made_without_sgx(facts: Facts) -> bool:
    """Tell whether the recording is a forecast for Gramine: emulated, direct or native."""
    return facts.forecast or facts.runtime in ("native", "gramine-direct")


def choose(span: Span, view: str) -> tuple[EvidenceKind, Profile]:
    """Return the best profile for a view, and its kind. Raise an error if there is none."""
    kinds = list(KINDS[view])
    if span.recording.facts.runtime == "gramine-sgx" and "native_time" in kinds:
        # The native run's profile must not pass for the enclave's.
        kinds.remove("native_time")
    for kind in kinds:
        if profile := span.profile(kind):
            return kind, profile
    reason = _why_missing(span.recording, view, kinds)
    raise SgxprofError(f"There are no stacks for the {view} view. {reason}")


def _why_missing(recording: Recording, view: str, kinds: list[EvidenceKind]) -> str:
    facts = recording.facts
    if view == "waits" and is_made_without_sgx(facts):
        return NO_WAITS_IN_A_FORECAST

    passes = [name for kind in kinds for name in _PASSES[kind]]
    if facts.runtime == "gramine-sgx" or names_calls(facts.runtime):
        passes.insert(0, "stacks")
    for skipped in facts.skipped:
        if skipped.pass_name in passes:
            return f"The {skipped.pass_name} pass was left out: {skipped.reason}. {skipped.remedy}"

    if facts.runtime == "occlum":
        return "sgxprof counts Occlum's OCALLs, but reads no stacks in its enclave."
    if names_calls(facts.runtime):
        if view == "traps":
            return f"Traps raise no signal in {RUNTIMES[facts.runtime].title}, so none is seen."
        if recording.runs_of("stacks"):
            return (
                "No sample fell in a debug enclave. Give the program more work, or the debug flag."
            )
        return "Record again, with the stacks pass."
    if facts.runtime in (*RUNTIMES, "sgx"):
        return "sgxprof sees this runtime only from the host."
    if recording.runs_of("stacks"):
        return "The stacks pass ran, but took no such sample. Give the program more work."
    if is_made_without_sgx(facts):
        return "Without SGX, `sgxprof record --emulate -- gramine-sgx APP` records them."
    return f"It needs the {passes[0]} pass of `sgxprof record -- gramine-sgx APP`."
