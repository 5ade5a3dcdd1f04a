"""Advises a packaged program's own settings, in place of changes to code that is not the user's.

The settings are in the table of `programs`. Each is credited with the cost of the stacks that it
removes, and never with a whole cause. A row (`Samples`) is one distinct call stack with the number
of times it was sampled. An OCALL is a call from the enclave to the host.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ...core.stacks import Frame
from ...core.statistics import Estimate
from ...core.units import format_time
from ..budget.files import short_path
from ..causes import crypto, emulation, libos, startup, teardown, transitions
from ..observations.samples import Samples, count
from ..result import Advice
from . import ocall_remedies
from .context import AdviceContext
from .packaged import packaged_name
from .programs import (
    KnownProgram,
    Setting,
    Work,
    path_of,
    program_of,
    syscall_of,
    table,
    well_known_names,
)
from .ranking import saves_enough

_FOR_CLIENTS = ("keep_alive", "pipeline")
# The advice with these ids is worked out from the user's own code alone, as it asks for an edit.
# That for a server's clients is among it, since the table may have better words for them.
_EDITS = frozenset(
    {
        *("avoid_rdtsc", "batch_io", "batch_stores", "cache_cpuid", "cache_trusted_file"),
        *("fewer_calls", "fewer_syscalls", "fewer_time_queries", "keep_files_open"),
        *("libc_syscalls", "locality", "pipes", "reuse_memory", "thread_churn"),
        *_FOR_CLIENTS,
    }
)
# These causes grow with the calls that a program makes, which its settings might have changed.
_CAUSES_OF_CALLS = (transitions.ID, libos.ID, crypto.ID, emulation.ID)
# Fewer calls than this may belong to the program's start, or to a switch from one mode to another.
_MIN_CALLS_SEEN = 10
_MOST_CALLS_NAMED = 3

_Context = TypeVar("_Context", bound=AdviceContext)


class _Cost(NamedTuple):
    """The seconds of wall time that one stack lost to one cause."""

    row: Samples
    cause: str
    seconds: float


# This is a piece of advice with the stacks whose cost it removes.
_Change = tuple[Advice, list[Samples]]


def in_place_of_edits(
    context: _Context, *, rules: Sequence[Callable[[_Context], Iterable[Advice]]], entrypoint: str
) -> list[Advice]:
    """Returns the advice of the rules, with settings where they would edit packaged code.

    `entrypoint` is the path of the program, which is all there is to go by without stacks.
    """
    pieces = [advice for rule in rules for advice in rule(context)]
    costs = _costs(context)
    if not any(cost.row.blamed for cost in costs):
        return _without_stacks(context, pieces, entrypoint=entrypoint)

    name_of = functools.cache(packaged_name)
    costs_by_name: dict[str, list[_Cost]] = defaultdict(list)
    for cost in costs:
        if name := name_of(cost.row):
            costs_by_name[name].append(cost)
    if costs_by_name:
        users_part = context.without(lambda row: name_of(row) is not None)
        pieces = [advice for advice in pieces if advice.id not in _EDITS]
        pieces += [advice for rule in rules for advice in rule(users_part) if advice.id in _EDITS]

    changes = list(_settings(context, costs))
    for name, its_costs in costs_by_name.items():
        changes += _changes_of_clients(context, name, its_costs)
    wall = context.observations.wall
    advised_rows: set[Samples] = set()
    for advice, rows in changes:
        if saves_enough(advice, context, wall.value if wall else None):
            pieces.append(advice)
            if not advice.insecure:
                advised_rows.update(rows)

    for name, its_costs in costs_by_name.items():
        remaining = [
            cost
            for cost in its_costs
            if cost.cause in _CAUSES_OF_CALLS and cost.row not in advised_rows
        ]
        if context.is_large(_total_s(remaining)):
            pieces.append(_no_setting(name, remaining))
    return pieces


def _costs(context: AdviceContext) -> list[_Cost]:
    """Returns the cost of every stack, which is 0 for a cause that is too small to be listed."""
    costs = [
        _Cost(row=row, cause=cause, seconds=seconds)
        for cause in context.causes
        for row, seconds in context.seconds_by_stack(cause)
    ]
    for cause in _CAUSES_OF_CALLS:
        if cause not in context.causes:
            costs += [_Cost(row=row, cause=cause, seconds=0) for row in context.rows(cause)]
    return costs


def _without_stacks(
    context: AdviceContext, pieces: list[Advice], *, entrypoint: str
) -> list[Advice]:
    """Replaces the edits of a well-known program by the command that would find its settings."""
    frame = Frame(function="", module=PurePosixPath(entrypoint).name, owner="application")
    program = program_of(frame)
    edits = [advice for advice in pieces if advice.id in _EDITS.difference(_FOR_CLIENTS)]
    if not program or program.is_helper or not edits:
        return pieces
    next_step = Advice(
        id="find_settings",
        cause=edits[0].cause,
        text=f"Record the stacks, to see which of {program.name}'s settings would help: "
        f"{context.observations.record_command({})}",
        evidence=edits[0].evidence,
    )
    return [*(advice for advice in pieces if advice not in edits), next_step]


def _settings(context: AdviceContext, costs: list[_Cost]) -> Iterator[_Change]:
    """Yields each setting of the table that applies."""
    runs = context.observations.runs
    loads = [run.load for run in runs.sgx or runs.native or runs.all if run.load]
    requests = min((load.requests for load in loads if load.requests), default=None)
    for program, its_costs in _by_program(costs):
        for setting in program.settings:
            if removed := _removed_by(context, setting, its_costs, requests=requests):
                yield _advice(setting, removed), [cost.row for cost in removed]


def _host_time(
    context: AdviceContext, costs: list[_Cost], *, holds_up_all: bool
) -> Iterator[_Cost]:
    """Yields the time that the host took for calls on files, such as fsync, and for sends.

    It is no overhead, as a native run takes it too, but it goes with the call. The host's time for
    other calls is mostly spent waiting for another thread or program, and would stay. The time is
    shared among the threads, unless the calls are ones that all of them wait for.
    """
    cause_by_row = {cost.row: cost.cause for cost in costs}
    if holds_up_all:
        share = _share_not_overlapped(context, sum(row.stack.host_s for row in cause_by_row))
        for row, cause in cause_by_row.items():
            yield _Cost(row=row, cause=cause, seconds=share * row.stack.host_s)
        return
    for row, cause in cause_by_row.items():
        host_s = row.stack.host_s
        if row.ocall == "send":
            # A send wakes its reader, which on a busy machine takes the sender's core.
            host_s *= context.observations.runs.undisturbed_share
        elif not row.stack.file or row.stack.file.startswith("["):
            continue
        if host_s:
            seconds = context.budget.spread(Estimate.exact(host_s)).value
            yield _Cost(row=row, cause=cause, seconds=seconds)


def _share_not_overlapped(context: AdviceContext, waiting_s: float) -> float:
    """Returns how much of a wait can be saved, given that other threads compute during it.

    Without the wait, the run still takes at least its CPU time divided among all cores.
    """
    observations = context.observations
    wall, cpu, cores = observations.wall, observations.cpu, observations.machine.cores
    if not (waiting_s and wall and cpu and cores):
        return 1
    spare_s = max(wall.value - cpu.value / cores, 0)
    return min(spare_s / waiting_s, 1)


def _changes_of_clients(context: AdviceContext, name: str, costs: list[_Cost]) -> Iterator[_Change]:
    """Yields what the clients of a packaged server can do, with no change to the server."""
    ocalls = [cost for cost in costs if cost.cause == transitions.ID and cost.row.ocall]
    rows = list(dict.fromkeys(cost.row for cost in ocalls if cost.row.is_ocall))
    if not context.observations.program.in_load or not count(rows):
        return
    kinds_by_id: dict[str, tuple[str, ...]] = {
        "keep_alive": ("accept", *ocall_remedies.OCALLS_OF_A_CONNECTION)
    }
    # For a well-known server, the table says whether and how its clients can batch requests.
    if name not in well_known_names():
        kinds_by_id["pipeline"] = ("send", "recv")
    for advice in ocall_remedies.advise(
        context,
        counts=ocall_remedies.count_by_kind(rows),
        rows=rows,
        each_s=_total_s(ocalls) / count(rows),
    ):
        if kinds := kinds_by_id.get(advice.id):
            yield advice, [row for row in rows if row.ocall in kinds]


def _by_program(costs: list[_Cost]) -> Iterator[tuple[KnownProgram, list[_Cost]]]:
    """Yields each program of the table that was seen, with the costs of the stacks that it is in."""
    costs_by_name: dict[str, list[_Cost]] = defaultdict(list)
    for cost in costs:
        for name in {program.name for program in map(program_of, cost.row.frames) if program}:
            costs_by_name[name].append(cost)
    for program in table():
        if program.name in costs_by_name:
            yield program, costs_by_name[program.name]


def _covered_by(work: Work, costs: list[_Cost]) -> list[_Cost]:
    if work.causes:
        costs = [cost for cost in costs if cost.cause in work.causes]
    else:
        costs = [cost for cost in costs if cost.cause not in (startup.ID, teardown.ID)]
    costs = [cost for cost in costs if work.covers(cost.row)]
    if work.below_bytes is None:
        return costs
    # The sizes are judged file by file, as one log may have a buffer where another has none.
    calls_by_path: dict[str, set[Samples]] = defaultdict(set)
    for cost in costs:
        if cost.row.is_ocall and cost.row.stack.request_bytes:
            calls_by_path[path_of(cost.row)].add(cost.row)
    paths = {
        path
        for path, rows in calls_by_path.items()
        if sum(row.stack.request_bytes for row in rows)
        < work.below_bytes * sum(row.stack.samples for row in rows)
    }
    return [cost for cost in costs if path_of(cost.row) in paths]


def _was_seen(work: Work, costs: list[_Cost], *, requests: int | None) -> bool:
    least: float = _MIN_CALLS_SEEN
    if work.min_per_request and requests:
        least = work.min_per_request * requests
        work = replace(work, below_bytes=None)
    # A forecast has several rows for one traced call, each for a part of what the call costs.
    rows = {id(cost.row.stack): cost.row for cost in _covered_by(work, costs)}
    return sum(row.stack.samples for row in rows.values()) >= least


def _removed_by(
    context: AdviceContext, setting: Setting, costs: list[_Cost], *, requests: int | None
) -> list[_Cost]:
    """Returns the costs that a setting would remove, which are none if it does not apply."""
    if not all(_was_seen(work, costs, requests=requests) for work in setting.needs):
        return []
    if any(_was_seen(work, costs, requests=requests) for work in setting.unless):
        return []
    removed = []
    counted: set[_Cost] = set()
    for work in setting.removes:
        covered = [cost for cost in _covered_by(work, costs) if cost not in counted]
        counted.update(covered)
        covered += list(_host_time(context, covered, holds_up_all=work.with_waiting))
        removed += [cost._replace(seconds=work.share * cost.seconds) for cost in covered]
    return removed


def _total_s(costs: Iterable[_Cost]) -> float:
    return sum(cost.seconds for cost in costs)


def _costliest(costs: list[_Cost], key: Callable[[_Cost], str | None]) -> list[str]:
    """Returns the values that a key has for these costs, with the most expensive one first."""
    seconds: dict[str, float] = defaultdict(float)
    for cost in costs:
        if value := key(cost):
            seconds[value] += cost.seconds
    return sorted(seconds, key=lambda value: -seconds[value])


def _calls_in_words(costs: list[_Cost]) -> str:
    """Returns words such as "pwrite, open and fsync calls"."""
    names = _costliest(costs, lambda cost: syscall_of(cost.row) or cost.row.ocall)
    if not names:
        return "work"
    *others, last = names[:_MOST_CALLS_NAMED]
    return f"{', '.join(others)} and {last} calls" if others else f"{last} calls"


def _advice(setting: Setting, removed: list[_Cost]) -> Advice:
    paths = _costliest(removed, lambda cost: path_of(cost.row))
    files = [short_path(path) for path in paths if not path.startswith("[")]
    evidence = f"it saves {_calls_in_words(removed)}"
    if files:
        evidence += f", mostly on {files[0]}"
    return Advice(
        id=setting.id,
        cause=_costliest(removed, lambda cost: cost.cause)[0],
        text=setting.text.replace("{file}", files[0] if files else "the file"),
        set=dict(setting.set),
        saving_s=_total_s(removed),
        insecure=setting.unsafe,
        evidence=evidence,
        price=setting.price,
        arguments=list(setting.arguments),
    )


def _no_setting(name: str, costs: list[_Cost]) -> Advice:
    return Advice(
        id="no_setting",
        cause=_costliest(costs, lambda cost: cost.cause)[0],
        text=f"No setting that sgxprof knows will help with {name}'s {_calls_in_words(costs)} "
        f"({format_time(_total_s(costs))}).",
        evidence=f"{name} is packaged code, so no edit is advised",
    )
