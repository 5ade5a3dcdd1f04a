"""say how much slower the program is, why, and what to change"""

# This module is the command `sgxprof explain`. The docstring above is its line in `sgxprof --help`.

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

_FORMAT_BY_ENDING = {".html": "html", ".htm": "html", ".md": "markdown", ".json": "json"}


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


def run(options: argparse.Namespace) -> int:
    """Explains a recording, and writes the report in the chosen format."""
    from ...analyzers.explanation import side_by_side
    from ...analyzers.runtimes.split import Split

    report_format = options.format or shared.format_of(options.output, _FORMAT_BY_ENDING, "text")
    recording = shared.open_recording(options.folder)
    time_range = shared.time_range(options)
    cost_choices = shared.chosen_costs(options, recording)
    split = Split(
        sensitive_bytes=options.sensitive,
        other_bytes=options.outside,
        transitions_per_s=options.transitions,
    )
    result = side_by_side(recording, cost_choices, split, time_range=time_range)

    output = options.output
    to_terminal = output in (None, "-") and sys.stdout.isatty()
    module = reports.EXPLANATIONS[report_format]
    if report_format == "json":
        report = reports.render(module, result)
    elif report_format == "html":
        from ..workflows import html_report

        parts = html_report.gather(recording, result, costs=cost_choices[0], time_range=time_range)
        report = reports.render(
            module,
            result,
            parts.graphs,
            manifest=_complete_manifest(recording),
            picture=parts.picture,
            slices=parts.slices,
        )
        if to_terminal and not output:
            output = f"{recording.path}/sgxprof-report.html"
    else:
        report = reports.render(module, result, to_terminal, manifest=_complete_manifest(recording))
    shared.emit(report, output)
    return 0


def _complete_manifest(recording: Recording) -> Manifest | None:
    """Returns the manifest that the program ran with. An imported one may be only an excerpt."""
    from ...manifests.manifest import Manifest

    if recording.facts.manifest is None or recording.facts.imported:
        return None
    return Manifest(recording.facts.manifest)
