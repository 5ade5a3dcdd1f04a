"""Works out the microseconds that each stack stands for, for flame graphs that are weighted by time.

What a stack's time means depends on the graph's view. For OCALLs (calls from the enclave to the host)
and for traps it is the time that they lose. For the view of time it is the CPU time inside the
enclave, and for the view of waits it is the time for which threads were blocked.
"""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from ..core.errors import SgxprofError
from ..core.facts import EvidenceKind
from ..core.stacks import Profile
from ..core.units import format_time
from .budget.pricing import describe_cost
from .budget.stages import build_budget
from .observations import samples
from .observations.runs import mean_of
from .observations.samples import Samples
from .runtimes.model import RuntimeModel
from .runtimes.span import Span
from .timeline import waits

_MICROSECONDS = 1e6


@dataclass(frozen=True, kw_only=True)
class StackTimes:
    """The time of each stack of a profile, and a note for the reader on what the times rest on."""

    microseconds: list[float]
    note: str


def forecast(model: RuntimeModel, view: str) -> tuple[Profile, StackTimes]:
    """Return the OCALLs or the traps that the traced calls of a native run would make under SGX."""
    trace = model.recording.trace()
    assert trace
    stacks = []
    for use in model.uses():
        if not use.rows:
            continue
        row, _ = use.rows[0]
        stack = replace(row.stack, samples=round(use.count.value))
        if view == "ocalls" and use.cost == "ocall":
            stacks.append(stack)
        elif view == "traps" and use.cost.startswith("trap_"):
            stacks.append(replace(stack, by_trap=True, trap=use.cost.removeprefix("trap_")))
    each_us = model.costs["ocall" if view == "ocalls" else "trap"].seconds.value * _MICROSECONDS
    times = StackTimes(
        microseconds=[stack.samples * each_us for stack in stacks],
        note="A forecast from the native run, without Gramine's own frames and its start.",
    )
    return replace(trace.profile, stacks=stacks), times


def of_view(model: RuntimeModel, *, view: str, kind: EvidenceKind, profile: Profile) -> StackTimes:
    """Return the times for the view of OCALLs, of traps or of time."""
    if view == "ocalls":
        return _lost_to_ocalls(model, profile)
    if kind not in ("time", "traps"):
        return _of_native_profile(model, profile)
    if view == "traps":
        return _lost_to_traps(model, kind)
    return _inside_the_enclave(model)


def of_waits(model: RuntimeModel, span: Span) -> StackTimes:
    """Return the time for which working threads were blocked in each stack of OCALLs."""
    timeline = model.timeline
    microseconds = []
    for row in span.rows("calls", model.symbols):
        if timeline and timeline.has_stacks("calls"):
            seconds = sum(track.total for track in waits.tracks_of_workers(timeline, row))
        elif waits.kind_of(row):
            seconds = row.stack.host_s
        else:
            seconds = 0
        microseconds.append(seconds * _MICROSECONDS)
    note = "The time for which working threads waited. The native program may wait as long."
    return StackTimes(microseconds=microseconds, note=note)


def _lost_to_ocalls(model: RuntimeModel, profile: Profile) -> StackTimes:
    measured_costs, _ = model.own_costs
    ocall_cost = measured_costs["ocall"]
    microseconds = []
    for row in samples.read(profile, model.symbols):
        seconds = row.count * ocall_cost.seconds.value
        if row.copies_request:
            seconds += row.stack.request_bytes * model.costs["ocall_byte"].seconds.value
        microseconds.append(seconds * _MICROSECONDS)
    note = f"Time lost: each OCALL at {describe_cost(ocall_cost)}, plus its copying."
    return StackTimes(microseconds=microseconds, note=note)


def _of_native_profile(model: RuntimeModel, profile: Profile) -> StackTimes:
    cpu = mean_of(model.native_runs, "cpu_s")
    system = mean_of(model.native_runs, "system_s")
    if not cpu or not system:
        raise SgxprofError("Nothing says how long these samples are. Use --weight samples.")
    user_s = max(cpu.value - system.value, 0)
    each_us = user_s * _MICROSECONDS / profile.samples
    return StackTimes(
        microseconds=[stack.samples * each_us for stack in profile.stacks],
        note=f"Scaled to {format_time(user_s)} of user CPU time.",
    )


def _lost_to_traps(model: RuntimeModel, kind: EvidenceKind) -> StackTimes:
    observations = model.observe()
    seconds: dict[Samples, float] = {}
    for charge in build_budget(observations, model.causes).charges:
        if charge.was_sampled and all(row.stack.by_trap for row, _ in charge.rows):
            seconds.update(charge.shared_out(charge.cpu.value))
    rows = observations.stacks.traps if kind == "traps" else observations.stacks.time
    return StackTimes(
        microseconds=[seconds.get(row, 0) * _MICROSECONDS for row in rows],
        note="Time lost: the count of each kind of trap times its unit cost.",
    )


def _inside_the_enclave(model: RuntimeModel) -> StackTimes:
    observations = model.observe()
    inside = build_budget(observations, model.causes).inside
    if not inside:
        # Part of the program runs on the host, so its CPU time cannot scale the samples.
        period_us = observations.stacks.period_s * _MICROSECONDS
        return StackTimes(
            microseconds=[row.count * period_us for row in observations.stacks.time],
            note=f"Each sample stands for {format_time(observations.stacks.period_s)}.",
        )
    inside_s = inside.cpu.value
    all_weight = sum(inside.weights.values())
    seconds = {row: inside_s * weight / all_weight for row, weight in inside.weights.items()}
    source = "the timed run's CPU time" if observations.cpu else "the sampling period"
    return StackTimes(
        microseconds=[seconds.get(row, 0) * _MICROSECONDS for row in observations.stacks.time],
        note=f"Samples undercount, so they are scaled to the {format_time(inside_s)} spent inside "
        f"the enclave (from {source}), without transitions, traps and page faults.",
    )
