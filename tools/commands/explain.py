"""say how much slower the program is, why, and what to change"""

import argparse
import sys
from pathlib import Path

from .. import reports
from . import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: the newest")
    parser.add_argument(
        "--format", choices=reports.EXPLANATIONS, default="text", help="default: text"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: stdout")
    shared.add_costs(parser)


def run(options: argparse.Namespace) -> int:
    from ...analyzers.explanation import build
    from ...analyzers.pricing import choose_costs
    from ..workflows import calibrations

    recording = shared.open_recording(options.folder)
    calibration = calibrations.load(options.calibration) if options.calibration else None
    result = build(recording, choose_costs(recording, calibration, options.platform))
    to_terminal = options.output in (None, "-") and sys.stdout.isatty()
    shared.emit(
        reports.render(reports.EXPLANATIONS[options.format], result, to_terminal), options.output
    )
    return 0
