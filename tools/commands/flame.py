"""draw a flame graph of the time, the OCALLs, the traps or the waits"""

import argparse
import sys
from pathlib import Path

from ...core.errors import UsageError
from ...core.units import printable
from .. import reports
from . import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="DIR | FILE",
        help="a recording (default: the newest), sgx-perf*.data files, or a perf.data",
    )
    parser.add_argument(
        "--view", choices=("time", "ocalls", "traps", "waits"), help="default: time"
    )
    parser.add_argument(
        "--weight", choices=("samples", "time"), default="samples", help="default: samples"
    )
    parser.add_argument(
        "--diff", type=Path, metavar="DIR", help="an earlier recording to compare with"
    )
    parser.add_argument("--format", choices=reports.GRAPHS, help="default: by -o's ending, or svg")
    parser.add_argument("--renderer", metavar="PROGRAM", help="draw with flamegraph.pl or inferno")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="default: in the recording, or stdout (-) if folded"
    )
    parser.add_argument(
        "--inverted", action="store_true", help="start from the innermost functions"
    )
    parser.add_argument(
        "--no-startup", action="store_true", help="leave out each process's start-up"
    )
    parser.add_argument(
        "--whole", action="store_true", help="all of a server's run, not only its load"
    )
    parser.add_argument("--by-process", action="store_true", help="keep processes apart")
    parser.add_argument("--lines", action="store_true", help="split functions by file and line")
    shared.add_stretch(parser)
    shared.add_trust_binaries(parser)


def _format(options: argparse.Namespace) -> str:
    endings = {Path(f"x{end}").suffix: name for name, (_, end) in reports.GRAPHS.items()}
    chosen: str = options.format or shared.format_of(options.output, endings, "svg")
    if options.renderer and chosen != "svg":
        raise UsageError("--renderer draws an SVG. Drop it, or use --format svg.")
    if options.diff and chosen not in ("svg", "folded"):
        raise UsageError(f"The {chosen} format cannot hold a comparison. Use svg or folded.")
    return chosen


def run(options: argparse.Namespace) -> int:
    from ...analyzers.views import Style
    from ...core.recording import newest_folder
    from ..workflows import draw

    chosen = _format(options)
    module, ending = reports.GRAPHS[chosen]
    lines = options.lines or chosen == "pprof"
    style = Style(options.inverted, options.no_startup, options.whole, options.by_process, lines)
    recording = draw.open_source(
        options.sources or [newest_folder()], lines, options.trust_binaries
    )
    before = (
        draw.open_source([options.diff], lines, options.trust_binaries) if options.diff else None
    )
    view = options.view or draw.default_view(recording)
    folder = recording.path or Path()
    graph = draw.graph_of(
        recording, view, options.weight == "time", style, before, shared.time_range(options)
    )
    del recording, before  # the stacks are the bulk of the memory
    for note in graph.notes:
        print(printable(note), file=sys.stderr)

    data = reports.render("folded" if options.renderer else module, graph)
    if options.renderer:
        data = draw.run_renderer(options.renderer, data, graph)
    default = "-" if chosen == "folded" else str(folder / f"sgxprof-{view}{ending}")
    shared.emit(data, options.output or default)
    return 0
