"""make a recording from logs, profiles and other output that you already have"""

import argparse
from pathlib import Path

from . import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="recognised by content")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="a new folder (default: in sgxprof-runs/)"
    )
    for name, under in (
        ("native", "without Gramine"),
        ("direct", "under gramine-direct"),
        ("sgx", "under SGX"),
    ):
        parser.add_argument(
            f"--{name}-seconds", type=shared.seconds, metavar="S", help=f"the run time {under}"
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
    from ..workflows.importing import ImportOverrides, import_files

    seconds = {
        "native": options.native_seconds,
        "direct": options.direct_seconds,
        "timing": options.sgx_seconds,
    }
    stated = ImportOverrides(
        *(seconds, options.threads, options.epc, options.trust_binaries),
        *(options.ram, options.after_start),
    )
    import_files(options.files, options.output, stated)
    return 0
