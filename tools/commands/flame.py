"""draw a flame graph of the time, the OCALLs, the traps, the waits or memory"""

# This module is the command `sgxprof flame`. The docstring above is its line in `sgxprof --help`.

import argparse
import functools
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
        "--view", choices=("time", "ocalls", "traps", "waits", "memory"), help="default: time"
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


def _chosen_format(options: argparse.Namespace) -> str:
    """Returns the format that the options ask for, and refuses options that do not go with it."""
    by_suffix = {
        Path(f"graph{ending}").suffix: name for name, (_, ending) in reports.GRAPHS.items()
    }
    graph_format: str = options.format or shared.format_of(options.output, by_suffix, "svg")
    if options.renderer and graph_format != "svg":
        raise UsageError("--renderer draws an SVG. Drop it, or use --format svg.")
    if options.diff and graph_format not in ("svg", "folded"):
        raise UsageError(f"The {graph_format} format cannot hold a comparison. Use svg or folded.")
    return graph_format


def run(options: argparse.Namespace) -> int:
    """Writes the graph, and prints the notes that go with it to stderr."""
    from ...analyzers.views import Style
    from ...core.recording import newest_folder
    from ..workflows import draw

    graph_format = _chosen_format(options)
    style = Style(
        inverted=options.inverted,
        without_startup=options.no_startup,
        whole_run=options.whole,
        by_process=options.by_process,
        with_lines=options.lines or graph_format == "pprof",
    )
    open_source = functools.partial(
        draw.open_source, with_lines=style.with_lines, trust_binaries=options.trust_binaries
    )
    recording = open_source(options.sources or [newest_folder()])
    view = options.view or draw.default_view(recording)
    graph = draw.graph_of(
        recording,
        view,
        style=style,
        by_time=options.weight == "time",
        time_range=shared.time_range(options),
        before=open_source([options.diff]) if options.diff else None,
    )
    folder = recording.path or Path()
    del recording  # Its stacks are the bulk of the memory, and rendering no longer needs them.
    for note in graph.notes:
        print(printable(note), file=sys.stderr)

    module, ending = reports.GRAPHS[graph_format]
    if options.renderer:
        from ..workflows.external_renderer import draw_svg

        data = draw_svg(options.renderer, graph, reports.render("folded", graph))
    else:
        data = reports.render(module, graph)
    default_output = "-" if graph_format == "folded" else str(folder / f"sgxprof-{view}{ending}")
    shared.emit(data, options.output or default_output)
    return 0
