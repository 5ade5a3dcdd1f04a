"""measure what transitions, traps and pages cost on this machine"""

import argparse
import sys
from pathlib import Path

from .. import reports
from . import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write only this file (default: keep it for `record`)",
    )
    parser.add_argument(
        "--sdk",
        nargs="?",
        const="hardware",
        choices=("hardware", "simulated"),
        help="measure Intel's SDK, in $SGX_SDK, in place of Gramine",
    )
    shared.add_epc(parser)


def run(options: argparse.Namespace) -> int:
    from ..workflows import calibrate, calibrate_sdk
    from ..workflows.progress import say

    if options.sdk:
        calibration, message = calibrate_sdk.calibrate(
            output=options.output, epc_bytes=options.epc, simulated=options.sdk == "simulated"
        )
    else:
        calibration, message = calibrate.calibrate(output=options.output, epc_bytes=options.epc)
    shared.emit(reports.render("cost_table", calibration, sys.stdout.isatty()), None)
    say(message)
    return 0
