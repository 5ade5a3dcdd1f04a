"""record a program for each value of some parameters, and find where its time bends"""

import argparse
import sys

from ...core.errors import UsageError
from .. import reports
from . import options as shared
from . import record

# This maps each file in a sweep's folder to the module that renders it.
_FILES = {"sweep.json": "as_json", "sweep.csv": "sweep_csv", "sweep.html": "sweep_html"}


def add_options(parser: argparse.ArgumentParser) -> None:
    grid = parser.add_argument_group("what to vary")
    grid.add_argument(
        "-L",
        "--parameter-list",
        dest="lists",
        action="append",
        default=[],
        nargs=2,
        metavar=("NAME", "A,B,C"),
        help="values for {NAME} in the command, --native, --load, --prepare, --stop, --set and --env",
    )
    grid.add_argument(
        "--set",
        dest="keys",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values for a key of Gramine's manifest",
    )
    grid.add_argument(
        "--env",
        dest="variables",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="values for a variable of the program's environment",
    )
    parser.add_argument(
        "--figure",
        dest="figures",
        action="append",
        default=[],
        metavar="NAME=REGEX",
        help="a number that the program or its load prints, in the expression's first group",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    record.add_options(parser)
    parser.usage = f"{parser.prog} [-L NAME A,B,C] [options] -- COMMAND... {{NAME}}"


def run(options: argparse.Namespace) -> int:
    from ...core import storage
    from ..workflows.progress import say
    from ..workflows.sweep import printed_figures
    from ..workflows.sweep.grid import SweptParameter
    from ..workflows.sweep.session import sweep

    if options.pid:
        raise UsageError("sweep starts the program for each point. Drop --pid.")
    if options.prove:
        raise UsageError("--prove is for one point. Drop it, and use it with `sgxprof record`.")
    if options.duration:
        raise UsageError("A window of fixed length has no time to compare. Use --load.")
    parameters = [
        *(SweptParameter.of_list("-L", name, values) for name, values in options.lists),
        *(SweptParameter.of_assignment("--set", text) for text in options.keys),
        *(SweptParameter.of_assignment("--env", text) for text in options.variables),
    ]
    outcome = sweep(
        parameters,
        record.read_options(options),
        figures=printed_figures.patterns_of(options.figures),
        output=options.output,
    )
    try:
        for name, renderer in _FILES.items():
            storage.write_whole(outcome.folder / name, reports.render(renderer, outcome.stored))
        say(f"Wrote {', '.join(_FILES)} in {outcome.folder}")
    finally:  # The result is printed even if the disk is full.
        module = "as_json" if options.format == "json" else "sweep_text"
        shared.emit(reports.render(module, outcome.shown, sys.stdout.isatty()), None)
    return outcome.status
