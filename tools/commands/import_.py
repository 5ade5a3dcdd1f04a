"""make a recording from logs, profiles and other output that you already have"""

# This module declares the options of `sgxprof import`, and runs it. The docstring above is its line
# in --help. The work is imported only in `run`, so that --help stays quick.

import argparse
from pathlib import Path

from . import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="recognised by content")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="a new folder (default: in sgxprof-runs/)"
    )
    for side, description in (
        ("native", "without Gramine"),
        ("direct", "under gramine-direct"),
        ("sgx", "under SGX"),
    ):
        parser.add_argument(
            f"--{side}-seconds",
            type=shared.seconds,
            metavar="S",
            help=f"the run time {description}",
        )
    parser.add_argument(
        "--after-start",
        action="store_true",
        help="the times leave out the enclave's start, as a program's own timing does",
    )
    shared.add_threads(parser)
    shared.add_epc(parser)
    parser.add_argument("--ram", type=shared.size, metavar="SIZE", help="the machine's memory")
    shared.add_trust_binaries(parser)


def run(options: argparse.Namespace) -> int:
    from ...collectors.imports.side_labels import Side
    from ..workflows.importing import ImportOverrides, import_files

    stated: dict[Side, float | None] = {
        "native": options.native_seconds,
        "direct": options.direct_seconds,
        "sgx": options.sgx_seconds,
    }
    overrides = ImportOverrides(
        seconds_by_side={side: seconds for side, seconds in stated.items() if seconds},
        threads=options.threads,
        epc_bytes=options.epc,
        ram_bytes=options.ram,
        after_start=options.after_start,
        trust_binaries=options.trust_binaries,
    )
    import_files(options.files, options.output, overrides)
    return 0
