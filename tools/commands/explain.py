"""say how much slower the program is, why, and what to change"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .. import reports
from . import options as shared

if TYPE_CHECKING:
    from ...core.recording import Recording
    from ...manifests.manifest import Manifest

_BY_ENDING = {".html": "html", ".htm": "html", ".md": "markdown", ".json": "json"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: the newest")
    parser.add_argument(
        "--format", choices=reports.EXPLANATIONS, help="default: by -o's ending, or text"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: stdout")
    shared.add_stretch(parser)
    shared.add_costs(parser)
    port = parser.add_argument_group("port or shim: how a hand port of a forecast would be split")
    port.add_argument(
        "--sensitive",
        type=shared.any_size,
        metavar="SIZE",
        help="the working set inside the enclave",
    )
    port.add_argument(
        "--outside",
        type=shared.any_size,
        metavar="SIZE",
        help="the working set outside (default: the rest)",
    )
    port.add_argument(
        "--transitions", type=shared.positive_int, metavar="N", help="ECALLs and OCALLs a second"
    )


def _whole_manifest(recording: Recording) -> Manifest | None:
    """Returns the manifest that the program ran with. An imported one may be only an excerpt."""
    from ...manifests.manifest import Manifest

    if recording.facts.manifest is None or recording.facts.imported:
        return None
    return Manifest(recording.facts.manifest)


def run(options: argparse.Namespace) -> int:
    from ...analyzers.explanation import side_by_side
    from ...analyzers.runtimes.split import Split

    chosen = options.format or shared.format_of(options.output, _BY_ENDING, "text")
    whole = shared.open_recording(options.folder)
    recording, time_range = whole, shared.time_range(options)
    split = Split(options.sensitive, options.outside, options.transitions)
    result = side_by_side(recording, shared.chosen_costs(options, recording), split, time_range)
    to_terminal = options.output in (None, "-") and sys.stdout.isatty()
    if chosen == "html":
        from ..workflows.draw import every_view, in_time

        page = reports.render(
            "html",
            result,
            every_view(recording, result, time_range),
            None if time_range else in_time(recording, result),
        )
        shared.emit(
            page,
            options.output or (f"{whole.path}/sgxprof-report.html" if to_terminal else None),
        )
    elif chosen == "json":
        shared.emit(reports.render("as_json", result), options.output)
    else:
        report = reports.render(chosen, result, to_terminal, manifest=_whole_manifest(whole))
        shared.emit(report, options.output)
    return 0
