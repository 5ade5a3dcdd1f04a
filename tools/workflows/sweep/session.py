"""`sgxprof sweep`, from its options to its result."""

from __future__ import annotations

import shlex
import shutil
import signal
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ....analyzers.sweep import points as point_figures
from ....analyzers.sweep.points import MeasuredPoint
from ....analyzers.sweep.result import Sweep
from ....analyzers.sweep.summary import summarise
from ....collectors.running.process import Workspace
from ....collectors.runtimes.gramine.command import GramineCommand
from ....core.errors import SgxprofError, UsageError
from ....core.units import counted
from ..engine.runner import Runner
from ..plan import Options, Plan
from ..progress import say
from . import grid
from .folder import SweepFolder, require_usable
from .grid import GridPoint, SweptParameter
from .plans import PointPlanner
from .point_recorder import PointRecorder
from .printed_figures import FigurePatterns
from .turns import PointInTurn, Turns, reason_of

# Fewer runs give too wide an interval to tell neighbouring points apart.
_DEFAULT_ROUNDS = 5


@dataclass(frozen=True, kw_only=True)
class SweepOutcome:
    shown: Sweep
    stored: Sweep  # the same without the values that may be secrets
    folder: Path
    status: int  # to exit with


def sweep(
    parameters: Sequence[SweptParameter],
    options: Options,
    *,
    figures: FigurePatterns,
    output: Path | None,
) -> SweepOutcome:
    rounds = options.repeat or _DEFAULT_ROUNDS
    options = replace(options, repeat=rounds, yes=True, shows_output=False)
    points = grid.points_of(parameters, options)
    require_usable(output)
    planner = PointPlanner()
    plans, failures = _plans(points, planner)
    folder = SweepFolder(
        output,
        label=next(iter(plans.values())).target.label if len(_labels(plans)) == 1 else "programs",
        definition=_definition(parameters, options, plans=plans, figures=figures),
    )
    for name in grid.unused_names(parameters, options):
        say(f"Note: no command has {{{name}}}, so the values of {name} change nothing.")

    status = 0
    with folder.locked():
        folder.state.failures |= failures
        waiting = [point for point in points if not _is_done(point, folder)]
        _announce(waiting, count=len(points), plans=plans, folder=folder)
        try:
            with Workspace() as workspace:
                runner = Runner(workspace, replay_input=True)
                in_turn = [
                    _in_turn(point, plans[point.number], runner, folder=folder, figures=figures)
                    for point in waiting
                ]
                Turns(in_turn, planner=planner, folder=folder).run(rounds=rounds)
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        except OSError as error:  # What was measured until then still holds.
            say(f"The sweep cannot go on: {error.strerror or error}.")
            status = 1
    if status:
        place = shlex.quote(str(folder.path))
        say(f"The runs so far are kept. To go on, give the same command with -o {place}")

    measured = [_measured(point, folder) for point in points]
    choices = [point.choice for point in points]
    shown = summarise(measured, choices=choices, parameters=[point.shown for point in points])
    stored = summarise(measured, choices=choices, parameters=[point.stored for point in points])
    _say_what_is_missing(points, shown, figures=figures)
    if not status and all(point.status for point in shown.points):
        status = 1
    return SweepOutcome(shown=shown, stored=stored, folder=folder.path, status=status)


def _plans(
    points: Sequence[GridPoint], planner: PointPlanner
) -> tuple[dict[int, Plan], dict[int, str]]:
    """Returns, by the points' numbers, the plans and the reasons why the others have none."""
    plans, errors = {}, {}
    for point in points:
        try:
            plans[point.number] = planner.plan(point)
        except UsageError:
            raise
        except SgxprofError as error:
            errors[point.number] = error
    if not plans:
        raise errors[points[0].number]
    return plans, {number: reason_of(error) for number, error in errors.items()}


def _labels(plans: dict[int, Plan]) -> set[str]:
    return {plan.target.label for plan in plans.values()}


def _definition(
    parameters: Sequence[SweptParameter],
    options: Options,
    *,
    plans: dict[int, Plan],
    figures: FigurePatterns,
) -> object:
    """Returns all that must be the same for two sweeps' runs to belong together."""
    programs = {}
    for number, plan in plans.items():
        if isinstance(plan.target, GramineCommand):  # Its manifest has the hashes of its files.
            programs[number] = repr(plan.target.manifest.data)
        elif program := shutil.which(options.command[0]):
            programs[number] = f"{program} {Path(program).stat().st_mtime_ns}"
    patterns = {name: pattern.pattern for name, pattern in figures.items()}
    return [Path.cwd(), list(map(asdict, parameters)), asdict(options), patterns, programs]


def _is_done(point: GridPoint, folder: SweepFolder) -> bool:
    if point.number in folder.state.failures:
        return True
    recording = folder.recording_of(point.number)
    return recording is not None and not recording.facts.is_unfinished


def _announce(
    waiting: Sequence[GridPoint], *, count: int, plans: dict[int, Plan], folder: SweepFolder
) -> None:
    if not waiting:
        say(f"{folder.path} has all the runs already. To measure again, choose another -o.")
        return
    plan = plans[waiting[0].number]
    which = counted(count, "point")
    if len(waiting) < count:
        which = f"{len(waiting)} of {which}"
    rounds = counted(plan.options.repeat or 1, "round")
    say(f"Sweeping {which} in {rounds}, into {folder.path}. Passes: {', '.join(plan.passes)}.")
    for skip in plan.skipped:
        say(f"Without {skip.pass_name}: {skip.reason}. {skip.remedy}")
    if plan.options.only_copies and plan.target.writable:
        say(f"The signed copies get throwaway copies of: {', '.join(plan.target.writable)}")


def _in_turn(
    point: GridPoint, plan: Plan, runner: Runner, *, folder: SweepFolder, figures: FigurePatterns
) -> PointInTurn:
    recorder = PointRecorder(
        plan,
        runner.for_another_command(prepare=point.options.prepare),
        folder=folder,
        number=point.number,
        figures=figures,
    )
    return PointInTurn(point, plan=plan, recorder=recorder)


def _measured(point: GridPoint, folder: SweepFolder) -> MeasuredPoint:
    if reason := folder.state.failures.get(point.number):
        return point_figures.not_started(reason)
    recording = folder.recording_of(point.number)
    if not recording:
        return point_figures.not_run()
    return point_figures.of_recording(recording, printed=folder.state.printed.get(point.number, {}))


def _say_what_is_missing(
    points: Sequence[GridPoint], result: Sweep, *, figures: FigurePatterns
) -> None:
    succeeded = [point for point in result.points if point.status == 0]
    for name in figures:
        if succeeded and not any(name in point.figures for point in succeeded):
            say(f"Note: --figure {name} found no number in the output of any timed run.")
    withheld = {
        name: None
        for point in points
        for name, text in point.shown.items()
        if point.stored[name] != text
    }
    if withheld:
        say(
            f"Note: the files give the values of {', '.join(withheld)} by number, since they may be "
            "secrets. --keep-arguments stores them."
        )
