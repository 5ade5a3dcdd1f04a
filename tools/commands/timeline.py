"""show what each thread did when, or export that for Perfetto"""

# This module is the command `sgxprof timeline`. The docstring above is its line in `sgxprof --help`.

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

from .. import reports
from . import options as shared


class _Format(NamedTuple):
    """The module that renders a format, and how much detail that format can show."""

    module: str
    time_slices: int
    max_threads: int


_FORMATS = {
    "text": _Format("timeline_text", time_slices=72, max_threads=12),
    "trace": _Format("timeline_trace", time_slices=2000, max_threads=256),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: the newest")
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        help="trace is Trace Event JSON (default: text, or that for -o *.json)",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: stdout")


def run(options: argparse.Namespace) -> int:
    """Writes the timeline of a recording in the chosen format."""
    from ...analyzers import explain
    from ...analyzers.runtimes.aligned_timeline import AlignedTimeline
    from ...analyzers.timeline import picture

    recording = shared.open_recording(options.folder)
    result = explain(recording)
    format_by_ending = "trace" if Path(options.output or "").suffix == ".json" else "text"
    output_format = _FORMATS[options.format or format_by_ending]
    chart = None
    # A forecast has no timeline of its threads, but it may have one of its memory.
    if AlignedTimeline.of(recording) or not result.memory.over_time:
        chart = picture.draw(
            AlignedTimeline.required(recording),
            names=[thread.name for thread in result.threads],
            cells=output_format.time_slices,
            most_threads=output_format.max_threads,
        )
    to_terminal = options.output in (None, "-") and sys.stdout.isatty()
    shared.emit(reports.render(output_format.module, result, chart, to_terminal), options.output)
    return 0
