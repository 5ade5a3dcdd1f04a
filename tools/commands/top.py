"""watch the machine's enclaves"""

# This module declares the options of `sgxprof top`, and runs it. The docstring above is its line
# in --help. The work is imported only in `run`, so that --help stays quick.

import argparse
import contextlib
import sys
from pathlib import Path

from ...core.errors import UsageError
from .. import reports
from . import options as shared

_INTERVAL_S = 1.0  # Each reading of the enclaves' activity covers this time.


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="measure for a second, print, and exit")
    parser.add_argument(
        "--format", choices=("text", "json", "prometheus"), default="text", help="default: text"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write the metrics to this .prom file, for node_exporter's textfile collector",
    )
    shared.add_pricing(parser)


def run(options: argparse.Namespace) -> int:
    if options.format == "prometheus":
        _export_metrics(options)
    elif options.output or options.calibration or options.platform:
        raise UsageError("-o, --calibration and --platform need --format prometheus.")
    else:
        _show_activity(options)
    return 0


def _export_metrics(options: argparse.Namespace) -> None:
    from ...core import storage
    from ..workflows import textfile

    if options.output:
        textfile.require_usable(options.output)
    with textfile.next_reading(shared.chosen_pricing(options)) as reading:
        text = reports.render("prometheus", reading)
        if options.output:
            storage.write_whole(options.output, text)
            return
    # A reader of the pipe that is slow must not keep other runs waiting.
    shared.emit(text, None)


def _show_activity(options: argparse.Namespace) -> None:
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
