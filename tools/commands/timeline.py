"""show what each thread did when, or export that for Perfetto"""

import argparse
import sys
from pathlib import Path

from .. import reports
from . import options as shared

# Format: module, cells, and the most threads.
_FORMATS = {"text": ("timeline_text", 72, 12), "trace": ("timeline_trace", 2000, 256)}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: the newest")
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        help="trace is Trace Event JSON (default: text, or that for -o *.json)",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: stdout")


def run(options: argparse.Namespace) -> int:
    from ...analyzers import explain
    from ...analyzers.runtimes.aligned_timeline import AlignedTimeline
    from ...analyzers.timeline import picture

    recording = shared.open_recording(options.folder)
    course, result = AlignedTimeline.required(recording), explain(recording)
    by_ending = "trace" if Path(options.output or "").suffix == ".json" else "text"
    module, cells, most = _FORMATS[options.format or by_ending]
    drawn = picture.draw(course, [thread.name for thread in result.threads], cells, most)
    to_terminal = options.output in (None, "-") and sys.stdout.isatty()
    shared.emit(reports.render(module, result, drawn, to_terminal), options.output)
    return 0
