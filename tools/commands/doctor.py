"""say what this machine can record, and how to get the rest"""

import argparse
import sys
from pathlib import Path

from .. import reports
from . import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug-gramine", type=Path, metavar="PREFIX", help="check this debug install too"
    )


def run(options: argparse.Namespace) -> int:
    from ..workflows.doctor import examine

    rows = [(one.name, one.ok, one.finding, one.remedy) for one in examine(options.debug_gramine)]
    shared.emit(reports.render("checklist", rows, sys.stdout.isatty()), None)
    return 0
