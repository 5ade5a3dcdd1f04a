"""compare two recordings, or two results of bench, and fail on a regression"""

import argparse
import math
import sys
from pathlib import Path

from ...core.errors import UsageError
from .. import reports
from . import options as shared


def _limit(text: str) -> tuple[str, float]:
    metric, _, percent = text.partition("=")
    try:
        if 0 <= (value := float(percent.strip().removesuffix("%"))) < math.inf:
            return metric.strip(), value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not METRIC=PERCENT, like ocalls=5 or time=2.5")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="BEFORE")
    parser.add_argument("after", type=Path, metavar="AFTER")
    parser.add_argument(
        "--fail-over",
        type=_limit,
        action="append",
        default=[],
        metavar="METRIC=PERCENT",
        help="exit with 1 if ocalls, ecalls, traps, time, p99 or a cause grew by more; may be repeated",
    )
    parser.add_argument(
        "--format", choices=reports.COMPARISONS, default="text", help="default: text"
    )
    shared.add_costs(parser)


def run(options: argparse.Namespace) -> int:
    from ...analyzers.comparison import benchmarks, recordings
    from ...collectors.imports import results_csv

    paths, limits = (options.before, options.after), dict(options.fail_over)
    tables = [results_csv.locate(path) for path in paths]
    if tables[0] and tables[1]:
        result = benchmarks.compare(
            before_name=str(tables[0]),
            after_name=str(tables[1]),
            before=results_csv.read(tables[0]),
            after=results_csv.read(tables[1]),
            limits=limits,
        )
    elif any(tables):
        table, other = paths if tables[0] else reversed(paths)
        raise UsageError(
            f"{table} would be results of `bench`, and {other} "
            f"{'is not' if other.exists() else 'does not exist'}. Name two such results, or two "
            "recordings' folders."
        )
    else:
        before, after = map(shared.open_recording, paths)
        costs, *others = shared.chosen_costs(options, after)
        if others:
            raise UsageError("diff prices both recordings alike. Name one --platform.")
        result = recordings.compare(before, after, costs, limits)
    shared.emit(
        reports.render(reports.COMPARISONS[options.format], result, sys.stdout.isatty()), None
    )
    return int(any(gate.outcome != "passed" for gate in result.gates))
