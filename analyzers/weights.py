"""Microseconds for each stack, for graphs that are weighted by time."""

from msgspec.structs import replace

from ..core.errors import SgxprofError
from ..core.facts import EvidenceKind
from ..core.recording import Recording
from ..core.stacks import Profile
from ..core.units import format_time
from .budget.pricing import describe_cost
from .budget.stages import build_budget
from .observations import samples
from .observations.runs import mean_of
from .runtimes import models
from .runtimes.span import Span
from .timeline import waits

_MICROSECONDS = 1e6


def forecast(recording: Recording, view: str) -> tuple[Profile, list[float], str]:
    """The OCALLs or the traps that a native run's callers would make, and the time that each loses."""
    model, trace = models.read(recording), recording.trace()
    assert trace
    profile = replace(trace.profile, stacks=[])
    for use in model.uses():
        kind = use.cost.removeprefix("trap_")
        if use.rows and (use.cost == "ocall" if view == "ocalls" else kind != use.cost):
            stack = replace(use.rows[0][0].stack, samples=round(use.count.value))
            if view == "traps":
                stack = replace(stack, by_trap=True, trap=kind)
            profile.stacks.append(stack)
    each_us = model.costs["ocall" if view == "ocalls" else "trap"].seconds.value * _MICROSECONDS
    note = "A forecast from the native run, without Gramine's own frames and its start."
    return profile, [stack.samples * each_us for stack in profile.stacks], note


def by_time(
    recording: Recording, view: str, kind: EvidenceKind, profile: Profile
) -> tuple[list[float], str]:
    """The weight of each of the profile's stacks, and a note on what it rests on."""
    model = models.read(recording)
    if view == "ocalls":
        each, per_byte = model.own_costs[0]["ocall"], model.costs["ocall_byte"].seconds.value
        lost = [
            (
                row.count * each.seconds.value
                + row.copies_request * row.stack.request_bytes * per_byte
            )
            * _MICROSECONDS
            for row in samples.read(profile, model.symbols)
        ]
        return lost, f"Time lost: each OCALL at {describe_cost(each)}, plus its copying."

    if kind not in ("time", "traps"):
        cpu, system = (mean_of(model.native_runs, name) for name in ("cpu_s", "system_s"))
        if not (cpu and system):
            raise SgxprofError("Nothing says how long these samples are. Use --weight samples.")
        user_s = max(cpu.value - system.value, 0)
        each_us = user_s * _MICROSECONDS / profile.samples
        note = f"Scaled to {format_time(user_s)} of user CPU time."
        return [stack.samples * each_us for stack in profile.stacks], note

    seen = model.observe()
    budget, seconds = build_budget(seen, model.causes), dict[samples.Samples, float]()
    if view == "traps":
        for charge in budget.charges:
            if charge.was_sampled and all(row.stack.by_trap for row, _ in charge.rows):
                whole = sum(weight for _, weight in charge.rows)
                seconds |= {row: charge.cpu.value * weight / whole for row, weight in charge.rows}
        note = "Time lost: the count of each kind of trap times its unit cost."
    else:
        assert budget.inside
        inside_s, whole = budget.inside.cpu.value, sum(budget.inside.weights.values())
        seconds = {row: inside_s * weight / whole for row, weight in budget.inside.weights.items()}
        source = "the timed run's CPU time" if seen.cpu else "the sampling period"
        note = (
            f"Samples undercount, so they are scaled to the {format_time(inside_s)} spent inside "
            f"the enclave (from {source}), without transitions, traps and page faults."
        )
    rows = seen.stacks.traps if kind == "traps" else seen.stacks.time
    return [seconds.get(row, 0) * _MICROSECONDS for row in rows], note


def of_waits(recording: Recording, profile: Profile) -> tuple[list[float], str]:
    model = models.read(recording)
    if not any(stack.host_s for stack in profile.stacks):
        raise SgxprofError(
            "There are no waits to draw. They need the stacks pass of `sgxprof record`."
        )
    course = model.course if model.course and model.course.has("calls") else None
    rows = Span(recording, whole=len(profile.stacks) > len(model.call_rows)).rows(
        "calls", model.symbols
    )

    def seconds(row: samples.Samples) -> float:
        if course:
            return sum(track.total for track in waits.of_workers(course, row))
        return row.stack.host_s * bool(waits.kind_of(row))

    note = "The time for which working threads waited. The native program may wait as long."
    return [seconds(row) * _MICROSECONDS for row in rows], note
