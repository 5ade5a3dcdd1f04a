"""watch the machine's enclaves"""

# This module declares the options of `sgxprof top`, and runs it. The docstring above is its line
# in --help. The work is imported only in `run`, so that --help stays quick.

import argparse
import contextlib
import sys

from .. import reports
from . import options as shared

_INTERVAL_S = 1.0  # Each reading of the enclaves' activity covers this time.


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="measure for a second, print, and exit")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    shared.add_epc(parser)


def run(options: argparse.Namespace) -> int:
    from ..reports import top_text
    from ..workflows.top import watch

    to_terminal = sys.stdout.isatty()
    with contextlib.closing(watch(_INTERVAL_S, options.epc)) as activities:
        if options.once or options.format == "json" or not to_terminal:
            report = "as_json" if options.format == "json" else "top_text"
            shared.emit(reports.render(report, next(activities), to_terminal), None)
        else:
            with contextlib.suppress(KeyboardInterrupt):
                top_text.show_live(activities)
    return 0
