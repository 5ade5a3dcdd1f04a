"""Advises a packaged program's own settings, in place of changes to code that is not the user's.

The settings are in the table of `programs`. Each is credited with the cost of the stacks that it
removes, and never with a whole cause. A row (`Samples`) is one distinct call stack with the number
of times it was sampled. An OCALL is a call from the enclave to the host.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ...core.units import format_time
from ..budget.files import short_path
from ..causes import crypto, emulation, libos, startup, teardown, transitions
from ..observations.samples import Samples, count
from ..result import Advice
from .context import AdviceContext
from .ocall_remedies import OCALLS_OF_A_CONNECTION
from .packaged import packaged_name
from .programs import Program, Setting, Work, matches, path_of, program_of, syscall_of, table
from .ranking import saves_enough

# The advice with these ids is worked out from the user's own code alone, as it asks for an edit.
# The last two ask it of a server's clients, for which the table may have better words.
_EDITS = frozenset(
    {
        *("avoid_rdtsc", "batch_io", "batch_stores", "cache_cpuid", "cache_trusted_file"),
        *("fewer_calls", "fewer_syscalls", "fewer_time_queries", "keep_files_open"),
        *("libc_syscalls", "locality", "pipes", "reuse_memory", "thread_churn"),
        *("keep_alive", "pipeline"),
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


def in_place_of_edits(
    context: _Context,
    *,
    rules: Sequence[Callable[[_Context], Iterable[Advice]]],
    command: Sequence[str],
) -> list[Advice]:
    """Returns the advice of the rules, with settings where they would edit packaged code.

    `command` is the program's command line.
    """
    costs = [
        _Cost(row=row, cause=cause, seconds=seconds)
        for cause in context.causes
        for row, seconds in context.seconds_by_stack(cause)
    ]
    name_of = functools.cache(packaged_name)
    pieces = [advice for rule in rules for advice in rule(context)]
    left_to_clients = _left_to_clients(context, name_of)
    if any(name_of(cost.row) for cost in costs):
        users_part = context.without(lambda row: bool(name_of(row)) and row not in left_to_clients)
        pieces = [advice for advice in pieces if advice.id not in _EDITS]
        pieces += [advice for rule in rules for advice in rule(users_part) if advice.id in _EDITS]

    wall = context.observations.wall
    advised_rows = set(left_to_clients)
    for program, program_costs in _by_program(costs):
        for setting in program.settings:
            removed = _removed_by(setting, program_costs, command=command)
            if not removed:
                continue
            advice = _advice(setting, removed)
            if saves_enough(advice, context, wall.value if wall else None):
                pieces.append(advice)
                if not setting.unsafe:
                    advised_rows.update(cost.row for cost in removed)

    remaining: dict[str, list[_Cost]] = defaultdict(list)
    for cost in costs:
        name = name_of(cost.row)
        if name and cost.cause in _CAUSES_OF_CALLS and cost.row not in advised_rows:
            remaining[name].append(cost)
    for name, remaining_costs in remaining.items():
        if context.is_large(_total_s(remaining_costs)):
            pieces.append(_no_setting(name, remaining_costs))
    return pieces


def _left_to_clients(
    context: AdviceContext, name_of: Callable[[Samples], str | None]
) -> set[Samples]:
    """Returns the OCALLs of a server that its clients can save, with no change to the server."""
    if not context.observations.program.in_load:
        return set()
    on_sockets = [row for row in context.rows(transitions.OCALLS) if path_of(row).startswith("[s")]
    accepts = [row for row in context.rows(transitions.OCALLS) if row.ocall == "accept"]
    rows: set[Samples] = set()
    if count(accepts) >= _MIN_CALLS_SEEN:
        rows.update(accepts, (row for row in on_sockets if row.ocall in OCALLS_OF_A_CONNECTION))
    # For a well-known server, the table says whether and how its clients can batch requests.
    known_names = {program.name for program in table() if not program.is_helper}
    for row in on_sockets:
        if row.ocall in ("send", "recv") and name_of(row) not in known_names:
            rows.add(row)
    return rows


def _by_program(costs: list[_Cost]) -> Iterator[tuple[Program, list[_Cost]]]:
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


def _was_seen(work: Work, costs: list[_Cost]) -> bool:
    return count({cost.row for cost in _covered_by(work, costs)}) >= _MIN_CALLS_SEEN


def _removed_by(setting: Setting, costs: list[_Cost], *, command: Sequence[str]) -> list[_Cost]:
    """Returns the costs that a setting would remove, which are none if it does not apply."""
    if any(matches(word, setting.unless_arguments) for word in command):
        return []
    if not all(_was_seen(work, costs) for work in setting.needs):
        return []
    if any(_was_seen(work, costs) for work in setting.unless):
        return []
    removed = []
    counted: set[_Cost] = set()
    for work in setting.removes:
        covered = [cost for cost in _covered_by(work, costs) if cost not in counted]
        counted.update(covered)
        if work.with_waiting:
            covered = [_with_waiting(cost) for cost in covered]
        removed += [cost._replace(seconds=work.share * cost.seconds) for cost in covered]
    return removed


def _with_waiting(cost: _Cost) -> _Cost:
    # A stack may cost time under several causes, and its wait is to be added only once.
    if cost.cause != transitions.ID:
        return cost
    return cost._replace(seconds=cost.seconds + cost.row.stack.host_s)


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
        text=f"Expect to keep {format_time(_total_s(costs))} for {name}'s "
        f"{_calls_in_words(costs)}: sgxprof knows no setting that helps with them.",
        evidence=f"{name} is packaged code, so no edit is advised",
    )
