"""say what this machine can record, and how to get the rest"""

# This module declares the options of `sgxprof doctor`, and runs it. The docstring above is its line
# in --help. The work is imported only in `run`, so that --help stays quick.

import argparse
import sys
from pathlib import Path

from ...core.errors import UsageError
from .. import reports
from . import options as shared

_SELF_TEST_FILE = Path("sgxprof-self-test.json")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug-gramine", type=Path, metavar="PREFIX", help="check this debug install too"
    )
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="record small enclaves whose counts are known, to learn what to trust here",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=f"of the self-test (default: {_SELF_TEST_FILE})",
    )


def _self_test(output: Path) -> int:
    from ..workflows.progress import say
    from ..workflows.self_test import self_test

    result = self_test(output)
    rows = [
        (finding.name, finding.passed, finding.text, f"Do not trust {finding.at_stake}.")
        for finding in result.findings
    ]
    shared.emit(reports.render("checklist", rows, sys.stdout.isatty()), None)
    if result.emulated:
        say("This machine has no SGX, so these enclaves ran on an emulator.")
    say(f"Saved in {output}. It holds nothing of yours, and can be attached to a bug report.")
    return 0 if all(finding.passed for finding in result.findings) else 1


def run(options: argparse.Namespace) -> int:
    if options.self_test:
        return _self_test(options.output or _SELF_TEST_FILE)
    if options.output:
        raise UsageError("-o names the file of the self-test. Add --self-test.")
    from ..workflows.doctor import examine

    checks = examine(options.debug_gramine)
    rows = [(check.name, check.ok, check.finding, check.remedy) for check in checks]
    shared.emit(reports.render("checklist", rows, sys.stdout.isatty()), None)
    return 0
