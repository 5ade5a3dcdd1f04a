"""Which of the pasted runs is the SGX one, which are its baselines, and which are left out."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ...core.errors import SgxprofError
from ...core.facts import Log, Run
from ...core.secrets import REDACTED, is_tuning_setting, public_title
from ...core.stacks import Profile
from ...core.units import format_time, printable
from ..runtimes.launchers import mentioned_in
from .prompts import PastedCommand

_SAME_COMMAND = 1.25  # repeats of one command differ by less than this factor
_SAME_RUN = 1.05  # and two tools' times of one run by less than this
_NAMES = {"sgx": "the SGX run", "native": "the native run", "direct": "the gramine-direct run"}
_HOW_TO_TELL = "Put its command above each, as in `$ time gramine-sgx app`"


@dataclass(eq=False)
class Found:
    """The figures in one part of a paste."""

    where: str
    command: PastedCommand | None
    run: Run
    kinds: list[str]
    profiles: dict[str, Profile]  # by the name to store it under
    shows_gramine: bool
    side: str | None = None  # sgx, native or direct
    build: int = 0  # how many build steps stand above it
    left_out: str | None = None  # why

    @property
    def title(self) -> str:
        return f"`{public_title(self.command.text)}`" if self.command else self.where

    @property
    def full_title(self) -> str:
        """The title, with the place in the paste if it lacks the words that tell runs apart."""
        return f"{self.title} ({self.where})" if REDACTED in self.title else self.title

    @property
    def taken_for(self) -> str:
        return f"left out: {self.left_out}" if self.left_out else _NAMES[self.side or "sgx"]


def settle(found: list[Found], stated: set[str]) -> list[str]:
    """Gives each its side or leaves it out, and returns warnings. The user has `stated` the times
    of some sides. Raises where it would have to guess."""
    for one in found:
        _by_itself(one)
    warnings = _by_comparison([one for one in found if not one.left_out])
    inside = _one_command(_of(found, "sgx"))
    command = next((one.command for one in inside if one.command), None)
    for side in ("native", "direct"):
        warnings += _baseline(_of(found, side), command, side, stated)
    for side in _NAMES:
        warnings += _repeats(_of(found, side), side, stated)
    return warnings + _one_of_each(_of(found, "sgx"))


def _of(found: list[Found], side: str) -> list[Found]:
    return [one for one in found if one.side == side and not one.left_out]


def _by_command(found: list[Found]) -> list[list[Found]]:
    groups: dict[tuple[str, ...], list[Found]] = defaultdict(list)
    for one in found:
        if one.command:
            settings = sorted(word for word in one.command.text.split() if "=" in word)
            groups[(*settings, *one.command.words, one.command.input)].append(one)
    return list(groups.values())


def _by_itself(one: Found) -> None:
    text = one.command.text if one.command else ""
    if one.command and one.command.is_build_step and not one.shows_gramine:
        one.left_out = "it does not run the program"
    elif "gramine-direct" in text or "graphene-direct" in text:
        one.side = "direct"
    elif mentioned_in(text) or (one.shows_gramine and one.side != "direct"):
        one.side = "sgx"


def _by_comparison(found: list[Found]) -> list[str]:
    """A plain command is the native one if another is evidently the SGX one."""
    unsure = [one for one in found if not one.side]
    plain = _by_command(unsure)
    has_inside = any(o.side == "sgx" and (o.command or o.run.wall_s) for o in found)
    if len(plain) > 1 and not has_inside:
        raise SgxprofError(
            f"Which of {plain[0][0].full_title} and {plain[1][0].full_title} ran under SGX? "
            "Import only that one, and give the other's time with --native-seconds."
        )
    for one in unsure:
        one.side = "native" if one.command and has_inside else "sgx"
    if plain and not has_inside:
        return [f"{plain[0][0].title} was taken to be the run under SGX."]
    return []


def _one_command(inside: list[Found]) -> list[Found]:
    """Of several under SGX, only one may have the figures that are asked about."""
    groups = _by_command(inside)
    runtimes = {mentioned_in(group[0].command.text) for group in groups if group[0].command}
    if len(named := sorted(filter(None, runtimes))) > 1:
        raise SgxprofError(f"There are runs of {' and '.join(named)}. Import each by itself.")
    timed = [group for group in groups if any(one.run.wall_s for one in group)]
    counted = [g for g in groups if any(o.run.log.counters or o.run.syscalls for o in g)]
    wanted = timed or counted or groups[-1:]
    if len(wanted) > 1:
        raise SgxprofError(
            f"{wanted[0][0].full_title} and {wanted[1][0].full_title} are different runs under "
            "SGX. Import each by itself; `sgxprof diff` compares them."
        )
    for one in (one for group in groups if group is not wanted[0] for one in group):
        one.left_out = f"it is another command than {wanted[0][0].title}"
    return _of(inside, "sgx")


def _work(command: PastedCommand | None) -> list[str]:
    return [*command.application, *filter(None, [command.input])] if command else []


def _settings(command: PastedCommand | None) -> set[str]:
    words = command.text.split() if command else []
    assignments = (word.partition("=") for word in words if "=" in word)
    return {f"{name}={value}" for name, _, value in assignments if is_tuning_setting(name, value)}


def _baseline(
    found: list[Found], inside: PastedCommand | None, side: str, stated: set[str]
) -> list[str]:
    """It must have done the same work, as far as the arguments tell."""
    for one in found:
        one.run.syscalls = one.run.failed_syscalls = None
        one.run.log = Log()
        if not (one.run.wall_s or one.run.cpu_s):
            one.left_out = f"only the time of {_NAMES[side]} is used"
        elif one.run.stopped or one.run.status:
            one.left_out = "it did not run to its end"
    groups, wanted = _by_command(_of(found, side)), _work(inside)

    def application(group: list[Found]) -> list[str]:
        return _work(group[0].command)

    # Where the SGX command has no arguments, its manifest may have them.
    fitting = [g for g in groups if application(g)[1:] == wanted[1:]] or groups * (len(wanted) < 2)
    fitting = [g for g in fitting if application(g)[:1] == wanted[:1]] or fitting
    for one in (one for group in groups if [group] != fitting for one in group):
        one.left_out = "it may have done other work than the SGX run"
    if len(fitting) == 1 and (differing := _settings(fitting[0][0].command) ^ _settings(inside)):
        return [
            f"The {side} and the SGX command differ in {printable(' and '.join(sorted(differing)))}, "
            "which may be much of the overhead. Time both with the same settings."
        ]
    if not groups or len(fitting) == 1 or side in stated:
        return []
    return [
        f"No {side} time is used: the commands do not show which run did the same work as the SGX "
        f"run. If {groups[0][0].full_title} or another did, import again with "
        f"--{side}-seconds."
    ]


def _repeats(found: list[Found], side: str, stated: set[str]) -> list[str]:
    timed = [one for one in found if one.run.wall_s]
    straced = [one for one in timed if one.command and "strace" in one.command.tools]
    ended = [one for one in timed if not one.run.stopped and one not in straced]
    for one in (one for one in timed if ended and one not in ended):
        one.run.wall_s = one.run.cpu_s = None
        one.left_out = None if one in straced else "it was stopped, and another run was not"
    if side in stated:
        return []
    timed = ended or timed
    if len(timed) < 2:
        return ["The time was taken under strace, which slows each OCALL."] * bool(
            straced and not ended
        )
    walls = sorted(one.run.wall_s or 0 for one in timed)
    times = f"times of {format_time(walls[0])} and {format_time(walls[-1])}"
    is_one_run = walls[-1] <= _SAME_RUN * walls[0] and len(timed) == len(
        {tuple(one.kinds) for one in timed}
    )
    if not is_one_run and not all(one.command or one.shows_gramine for one in timed):
        raise SgxprofError(
            f"The files have {times}, and do not say which is the SGX run's. {_HOW_TO_TELL}, or "
            "give the two with --sgx-seconds and --native-seconds."
        )
    if walls[-1] > _SAME_COMMAND * walls[0] or len({one.build for one in timed}) > 1:
        raise SgxprofError(
            f"The files have {times} for {_NAMES[side]}, and something changed between them. "
            f"Import only one of them, or give the times with --sgx-seconds and --native-seconds."
        )
    return [f"There are several times for {_NAMES[side]}. They were averaged as repeats."]


def _one_of_each(inside: list[Found]) -> list[str]:
    tables = [one for one in inside if one.run.syscalls]
    reports = [
        [one for one in inside if name in one.profiles] for name in ("host_profile", "vtune")
    ]
    for what, having in (("strace tables", tables), *(("profiles", some) for some in reports)):
        if len(having) > 1 and not all(one.command for one in having):
            raise SgxprofError(
                f"There are {what} in {having[0].where} and in {having[1].where}. Which is the SGX "
                "run's? Import only that one."
            )
    counted = [one for one in inside if one.run.log.counters]
    return [
        f"Several runs have {what}. Only the first was used: import each run by itself."
        for what, having in (("statistics", counted), ("an strace table", tables))
        if len(having) > 1
    ]
