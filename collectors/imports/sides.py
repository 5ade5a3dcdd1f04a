"""Decides which of the runs that a user pasted are compared, and on which side each one is.

The side "sgx" is the run in an enclave, which is the one to be explained. Its two baselines are
"native", the plain program, and "direct", which is Gramine without SGX. A run that would make the
comparison wrong is left out. Where the text does not decide a question, the import is refused.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict

from ...core.errors import SgxprofError
from ...core.facts import Log
from ...core.secrets import is_tuning_setting
from ...core.units import format_time, printable
from . import failed_attempts, runtime_choice, runtime_signs
from .pasted_runs import PastedRun
from .prompts import PastedCommand
from .side_labels import Side

# These two ratios are rules of thumb, and were not measured. Times further apart than the first
# are not taken for repeats of one command, and docs/import.md tells users so. Two different tools
# whose times are within the second are taken to have timed the very same run.
_LARGEST_RATIO_OF_REPEATS = 1.25
_LARGEST_RATIO_OF_ONE_RUN = 1.05

_TITLE_BY_SIDE: dict[Side, str] = {
    "sgx": "the SGX run",
    "native": "the native run",
    "direct": "the gramine-direct run",
}
_BASELINES: tuple[Side, ...] = ("native", "direct")
_OPTION_NAME = re.compile(r"--[a-z][a-z-]{1,30}(?==|$)|-[A-Za-z]$")


def assign(runs: list[PastedRun], *, stated_sides: set[Side]) -> list[str]:
    """Sets the side of each run or the reason to leave it out, and returns warnings.

    `stated_sides` are the sides whose time the user gave with an option, in place of a pasted one.
    """
    for pasted in runs:
        _assign_by_own_evidence(pasted)
    failed_attempts.leave_out_failed_starts(runs)
    warnings = _assign_remaining([pasted for pasted in runs if not pasted.left_out_reason])
    warnings += failed_attempts.leave_out_cured_shortages(_on_side(runs, "sgx"))
    _keep_one_sgx_command(_on_side(runs, "sgx"))
    sgx_command = next((pasted.command for pasted in _on_side(runs, "sgx") if pasted.command), None)
    for side in _BASELINES:
        _keep_only_times(_on_side(runs, side), side)
        warnings += _choose_baseline(
            _on_side(runs, side), side=side, sgx_command=sgx_command, is_stated=side in stated_sides
        )
    for side in _TITLE_BY_SIDE:
        warnings += _check_repeats(_on_side(runs, side), side=side, is_stated=side in stated_sides)
    return warnings + _check_duplicate_evidence(_on_side(runs, "sgx"))


def describe_decision(pasted: PastedRun) -> str:
    """Tells the user what a run was taken for, or why it was left out."""
    if pasted.left_out_reason:
        return f"left out: {pasted.left_out_reason}"
    return _TITLE_BY_SIDE[pasted.side or "sgx"]


def _on_side(runs: list[PastedRun], side: Side) -> list[PastedRun]:
    return [pasted for pasted in runs if pasted.side == side and not pasted.left_out_reason]


def _group_by_command(runs: list[PastedRun]) -> list[list[PastedRun]]:
    """Groups runs that have the same command and settings. A run without a command is in none."""
    groups: dict[tuple[str, ...], list[PastedRun]] = defaultdict(list)
    for pasted in runs:
        if command := pasted.command:
            settings = sorted(word for word in command.text.split() if "=" in word)
            groups[(*settings, *command.words, command.input_file)].append(pasted)
    return list(groups.values())


def _leave_out(runs: list[PastedRun], reason: str) -> None:
    for pasted in runs:
        pasted.left_out_reason = reason


def _hidden_difference(first: PastedRun, second: PastedRun) -> str:
    """Returns a sentence that tells two runs with one title apart, and shows no argument's value."""
    if first.title != second.title or not (first.command and second.command):
        return ""
    first_words = first.command.text.split()
    second_words = second.command.text.split()
    for ordinal, words, other_words in (
        ("first", first_words, second_words),
        ("second", second_words, first_words),
    ):
        for word in words:
            option = _OPTION_NAME.match(word)
            if option and not any(other.partition("=")[0] == option[0] for other in other_words):
                return f"Only the {ordinal} has {option[0]}. "
    for number, pair in enumerate(itertools.zip_longest(first_words, second_words), start=1):
        if pair[0] != pair[1]:
            return f"They first differ in word {number}. "
    return "They differ in their input. "


def _assign_by_own_evidence(pasted: PastedRun) -> None:
    """Goes by a run's command and output, which count for more than a heading above it."""
    text = pasted.command.text if pasted.command else ""
    if pasted.command and pasted.command.is_build_step and not pasted.shows_gramine:
        pasted.left_out_reason = "it does not run the program"
    elif "gramine-direct" in text or "graphene-direct" in text:
        pasted.side = "direct"
    elif runtime_signs.in_command(text) or (pasted.shows_gramine and pasted.side != "direct"):
        pasted.side = "sgx"


def _assign_remaining(runs: list[PastedRun]) -> list[str]:
    """Takes a plain command for the native run if another run is evidently the SGX run."""
    # An enclave of Intel's SDK has no launcher, so only its messages show which command runs it.
    for group in _group_by_command(runs):
        if any(pasted.shows_other_runtime and not pasted.side for pasted in group):
            for pasted in group:
                pasted.side = pasted.side or "sgx"
    undecided = [pasted for pasted in runs if not pasted.side]
    plain_commands = [group[0] for group in _group_by_command(undecided)]
    has_sgx_run = any(pasted.command or pasted.run.wall_s for pasted in _on_side(runs, "sgx"))
    if len(plain_commands) > 1 and not has_sgx_run:
        first, second = plain_commands[:2]
        raise SgxprofError(
            f"Which of {first.full_title} and {second.full_title} ran under SGX? "
            f"{_hidden_difference(first, second)}"
            "Import only that one, and give the other's time with --native-seconds."
        )
    for pasted in undecided:
        pasted.side = "native" if pasted.command and has_sgx_run else "sgx"
    if plain_commands and not has_sgx_run:
        return [f"{plain_commands[0].title} was taken to be the run under SGX."]
    return []


def _keep_one_sgx_command(sgx_runs: list[PastedRun]) -> None:
    """Of several commands under SGX, keeps the timed one, or the one with counts, or the last."""
    groups = _group_by_command(sgx_runs)
    runtime_choice.require_one(runtime_choice.started_by(sgx_runs))
    timed = [group for group in groups if any(pasted.run.wall_s for pasted in group)]
    counted = [
        group
        for group in groups
        if any(pasted.run.log.counters or pasted.run.syscalls for pasted in group)
    ]
    candidates = timed or counted or groups[-1:]
    if len(candidates) > 1:
        first, second = candidates[0][0], candidates[1][0]
        raise SgxprofError(
            f"{first.full_title} and {second.full_title} are different runs under SGX. "
            f"{_hidden_difference(first, second)}"
            "Import each by itself; `sgxprof diff` compares them."
        )
    for group in groups:
        if group is not candidates[0]:
            _leave_out(group, f"it is another command than {candidates[0][0].title}")


def _keep_only_times(baseline_runs: list[PastedRun], side: Side) -> None:
    """Drops the counts of baseline runs, and leaves out those without the time of a whole run."""
    for pasted in baseline_runs:
        run = pasted.run
        run.syscalls = None
        run.failed_syscalls = None
        run.log = Log()
        if not (run.wall_s or run.cpu_s):
            pasted.left_out_reason = f"only the time of {_TITLE_BY_SIDE[side]} is used"
        elif run.stopped or run.status:
            pasted.left_out_reason = "it did not run to its end"


def _workload(command: PastedCommand | None) -> list[str]:
    """Returns the words that say what work a command does: the program, arguments and input."""
    if not command:
        return []
    if command.input_file:
        return [*command.application, command.input_file]
    return command.application


def _tuning_settings(command: PastedCommand | None) -> set[str]:
    """Returns a command's assignments to variables that affect speed, such as OMP_NUM_THREADS."""
    words = command.text.split() if command else []
    assignments = (word.partition("=") for word in words if "=" in word)
    return {f"{name}={value}" for name, _, value in assignments if is_tuning_setting(name, value)}


def _groups_with_workload(
    groups: list[list[PastedRun]], workload: list[str]
) -> list[list[PastedRun]]:
    """Returns the groups that have the workload's arguments and, if possible, its program too."""
    matching = [group for group in groups if _workload(group[0].command)[1:] == workload[1:]]
    if not matching and len(workload) < 2:
        # The SGX command has no arguments, so they may be in its manifest.
        matching = groups
    same_program = [group for group in matching if _workload(group[0].command)[:1] == workload[:1]]
    return same_program or matching


def _choose_baseline(
    runs: list[PastedRun], *, side: Side, sgx_command: PastedCommand | None, is_stated: bool
) -> list[str]:
    """Keeps a baseline's command only if it alone seems to do the same work as the SGX command."""
    groups = _group_by_command(runs)
    matching = _groups_with_workload(groups, _workload(sgx_command))
    chosen = matching[0] if len(matching) == 1 else None
    for group in groups:
        if group is not chosen:
            _leave_out(group, "it may have done other work than the SGX run")
    if chosen:
        differing = _tuning_settings(chosen[0].command) ^ _tuning_settings(sgx_command)
        if not differing:
            return []
        return [
            f"The {side} and the SGX command differ in {printable(' and '.join(sorted(differing)))}, "
            "which may be much of the overhead. Time both with the same settings."
        ]
    if not groups or is_stated:
        return []
    return [
        f"No {side} time is used: the commands do not show which run did the same work as the SGX "
        f"run. If {groups[0][0].full_title} or another did, import again with "
        f"--{side}-seconds."
    ]


def _ran_under_strace(pasted: PastedRun) -> bool:
    return pasted.command is not None and "strace" in pasted.command.tools


def _check_repeats(runs: list[PastedRun], *, side: Side, is_stated: bool) -> list[str]:
    """Keeps the best times of one side, and requires that they can be repeats of one run."""
    timed = [pasted for pasted in runs if pasted.run.wall_s]
    undisturbed = [
        pasted for pasted in timed if not pasted.run.stopped and not _ran_under_strace(pasted)
    ]
    if undisturbed:
        for pasted in timed:
            if pasted in undisturbed:
                continue
            pasted.run.wall_s = None
            pasted.run.cpu_s = None
            if not _ran_under_strace(pasted):  # A run under strace is kept for its counts.
                pasted.left_out_reason = "it was stopped, and another run was not"
        timed = undisturbed
    if is_stated or not timed:
        return []
    if len(timed) > 1:
        _require_repeats(timed, side)
        return [
            f"There are several times for {_TITLE_BY_SIDE[side]}. They were averaged as repeats."
        ]
    if _ran_under_strace(timed[0]):
        return ["The time was taken under strace, which slows each OCALL."]
    return []


def _require_repeats(timed: list[PastedRun], side: Side) -> None:
    """Raises unless several timed runs are evidently of one unchanged command."""
    shortest_s = min(pasted.run.wall_s or 0 for pasted in timed)
    longest_s = max(pasted.run.wall_s or 0 for pasted in timed)
    times = f"times of {format_time(shortest_s)} and {format_time(longest_s)}"
    are_by_different_tools = len({tuple(pasted.formats) for pasted in timed}) == len(timed)
    is_one_run = are_by_different_tools and longest_s <= _LARGEST_RATIO_OF_ONE_RUN * shortest_s
    if not is_one_run and not all(pasted.command or pasted.shows_gramine for pasted in timed):
        raise SgxprofError(
            f"The files have {times}, and do not say which is the SGX run's. Put its command above "
            "each, as in `$ time gramine-sgx app`, or give the two with --sgx-seconds and "
            "--native-seconds."
        )
    has_change_between = len({pasted.changes_before for pasted in timed}) > 1
    if has_change_between or longest_s > _LARGEST_RATIO_OF_REPEATS * shortest_s:
        raise SgxprofError(
            f"The files have {times} for {_TITLE_BY_SIDE[side]}, and something changed between "
            "them. Import only one of them, or give the times with --sgx-seconds and "
            "--native-seconds."
        )


def _check_duplicate_evidence(sgx_runs: list[PastedRun]) -> list[str]:
    """Warns of, or refuses, a second copy of evidence that a recording can use only once."""
    with_strace = [pasted for pasted in sgx_runs if pasted.run.syscalls]
    _require_commands(with_strace, evidence="strace tables")
    for name in ("host_profile", "vtune"):
        with_profile = [pasted for pasted in sgx_runs if name in pasted.profiles]
        _require_commands(with_profile, evidence="profiles")
    with_statistics = [pasted for pasted in sgx_runs if pasted.run.log.counters]
    return [
        f"Several runs have {evidence}. Only the first was used: import each run by itself."
        for evidence, runs in (("statistics", with_statistics), ("an strace table", with_strace))
        if len(runs) > 1
    ]


def _require_commands(runs: list[PastedRun], *, evidence: str) -> None:
    """Raises if several runs have some evidence, and one that lacks a command may be a baseline."""
    if len(runs) > 1 and not all(pasted.command for pasted in runs):
        raise SgxprofError(
            f"There are {evidence} in {runs[0].location} and in {runs[1].location}. Which is the "
            "SGX run's? Import only that one."
        )
