"""run the standard SGX experiments on this machine"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from ...core.units import GIB, manifest_size
from .. import reports
from . import options as shared


def _list_of(parse: Callable[[str], int], most: int) -> Callable[[str], list[int]]:
    def read(text: str) -> list[int]:
        values = sorted({parse(word.strip()) for word in text.split(",")})
        if values[-1] > most:
            raise argparse.ArgumentTypeError(f"the largest that it takes is {manifest_size(most)}")
        return values

    return read


def _sweep(text: str) -> tuple[list[int], bool]:
    """Returns the values, and whether any has a unit such as K, which makes them sizes."""
    values = _list_of(shared.any_size, 256 * GIB)(text)
    return values, any(character.isalpha() for character in text)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help="crypto, mbedtls, cpu, memory, syscalls, crossing, files, processes, servers, bowtie2, "
        "or all (default: a quick set)",
    )
    parser.add_argument(
        "--runner",
        action="append",
        default=[],
        metavar="NAME[=COMMAND]",
        help="native, gramine-direct, gramine-sgx, edmm, exitless, sdk, sdk-sim, or a name with "
        "another launcher or a command prefix; may be repeated (default: the first three)",
    )
    parser.add_argument(
        "--module",
        action="append",
        default=[],
        type=Path,
        metavar="FILE.c",
        help="a kernel of your own, with prepare, run and clean_up; may be repeated",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="a new folder (default: in sgxprof-runs/)"
    )
    parser.add_argument(
        "--threads", type=_list_of(shared.positive_int, 512), metavar="LIST", help="such as 1,2,4"
    )
    parser.add_argument(
        "--sweep",
        type=_sweep,
        default=(None, False),
        metavar="LIST",
        help="the values of each module's parameter; with units, as in 4K,1M, only of sizes",
    )
    parser.add_argument(
        "--window",
        type=shared.positive_int,
        default=50,
        metavar="MS",
        help="a kernel's timed window (default: 50)",
    )
    parser.add_argument(
        "--rounds",
        type=shared.positive_int,
        default=15,
        metavar="N",
        help="the most runs of each (default: 15)",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    shared.add_epc(parser)


def run(options: argparse.Namespace) -> int:
    from ..workflows.bench.folder import Settings
    from ..workflows.bench.session import bench

    sweep, sweeps_sizes = options.sweep
    settings = Settings(
        threads=options.threads,
        sweep=sweep,
        sweeps_sizes=sweeps_sizes,
        window_ms=options.window,
        most_rounds=options.rounds,
        epc_bytes=options.epc,
    )
    summary, status = bench(
        suites=options.suites,
        runner_options=options.runner,
        modules=options.module,
        settings=settings,
        output=options.output,
    )
    folder = Path(summary.folder)
    (folder / "summary.json").write_bytes(reports.render("as_json", summary))
    for suite in dict.fromkeys(ratio.suite for ratio in summary.ratios):
        (folder / f"{suite}.svg").write_bytes(reports.render("bench_plot", summary, suite))
    module = "as_json" if options.format == "json" else "bench_text"
    shared.emit(reports.render(module, summary, sys.stdout.isatty()), None)
    return status
