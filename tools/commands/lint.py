"""give the advice that needs no run, for a manifest or another runtime's settings"""

# This module declares the options of `sgxprof lint`, and runs it. The docstring above is its line
# in --help. The work is imported only in `run`, so that --help stays quick.

import argparse
import re
import sys
from pathlib import Path

from ...core.errors import UsageError
from .. import reports
from . import options as shared


def _gramine_version(text: str) -> str:
    if not re.fullmatch(r"v?1\.[4-9](\.\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version from 1.4 to 1.9")
    return text


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("manifest", type=Path, metavar="MANIFEST")
    shared.add_threads(parser)
    shared.add_epc(parser)
    parser.add_argument(
        "--gramine",
        type=_gramine_version,
        metavar="VERSION",
        help="default: the one on PATH, or else 1.9",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    parser.add_argument(
        "--fix", action="store_true", help="write the manifest with its mistakes mended"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="for --fix; never MANIFEST itself (default: stdout)"
    )


def run(options: argparse.Namespace) -> int:
    from ..workflows.lint import lint

    path = options.manifest
    output = None if options.output == "-" else options.output
    if options.output and not options.fix:
        raise UsageError("-o names the file that --fix writes. Add --fix, or leave -o out.")
    if output and path.exists() and Path(output).exists() and path.samefile(output):
        raise UsageError("--fix never changes a manifest in place. Name a new file with -o.")
    result, fixed_text = lint(
        path,
        threads=options.threads,
        epc_bytes=options.epc,
        version=options.gramine,
        fix=options.fix,
    )
    # If the mended manifest goes to stdout, the advice must stay out of it.
    stream = sys.stderr if options.fix and not output else sys.stdout
    if fixed_text is not None:
        result.fixed = True
        shared.emit(fixed_text.encode(), output)
    report = "as_json" if options.format == "json" else "lint_text"
    stream.flush()
    stream.buffer.write(reports.render(report, result, stream.isatty()))
    return 0
