"""try each piece of manifest advice, and keep what is measured to be faster"""

import argparse
import sys

from ...core.errors import UsageError
from .. import reports
from . import options as shared
from . import record


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-insecure", action="store_true", help="also try what lowers security"
    )
    parser.add_argument(
        "--check",
        metavar="CMD",
        help="a shell command that gets each run's output, and exits with 0 if the run was right",
    )
    parser.add_argument(
        "--budget",
        type=shared.seconds,
        default=600,
        metavar="S",
        help="stop after this (default: 600)",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    record.add_options(parser)
    parser.usage = f"{parser.prog} [options] -- gramine-sgx APP ARGS"


def run(options: argparse.Namespace) -> int:
    from ..workflows.tune.session import tune

    if options.pid or options.once:
        raise UsageError("tune starts the program many times. Drop --pid and --once.")
    result, folder, status = tune(
        record.read_options(options),
        output=options.output,
        allow_insecure=options.allow_insecure,
        check=options.check,
        budget_s=options.budget,
    )
    (folder / "tune.json").write_bytes(reports.render("as_json", result))
    (folder / "tune.txt").write_bytes(reports.render("tune_text", result, False))
    module = "as_json" if options.format == "json" else "tune_text"
    shared.emit(reports.render(module, result, sys.stdout.isatty()), None)
    return status
