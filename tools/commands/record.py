"""run a program under every instrument that this machine has"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import UsageError
from . import options as shared

if TYPE_CHECKING:
    from ..workflows.plan import Options


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.prog} [options] -- COMMAND..."
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="a new folder (default: in sgxprof-runs/)"
    )
    parser.add_argument(
        "--native", metavar="CMD", help="the same work without Gramine, as baseline"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--passes",
        metavar="LIST",
        help="run exactly these, of timing, direct, native, ocall_outer, syscalls, aex, "
        "ocall_inner and native_profile",
    )
    which.add_argument("--once", action="store_true", help="a single timing run, and nothing else")
    parser.add_argument(
        "--repeat",
        type=shared.positive_int,
        metavar="N",
        help="timed runs (default: up to 7, fewer for a long program)",
    )
    parser.add_argument("--prepare", metavar="CMD", help="a shell command to run before each run")
    parser.add_argument(
        "--timeout", type=shared.seconds, metavar="S", help="end each run after this many seconds"
    )
    parser.add_argument(
        "--scratch-mounts",
        action="store_true",
        help="give the instrumented copies empty folders in place of sealed mounts",
    )
    parser.add_argument("--yes", action="store_true", help="go ahead without asking")
    parser.add_argument(
        "--debug-gramine",
        type=Path,
        metavar="PREFIX",
        help="a debug install of Gramine for the instrumented passes",
    )
    shared.add_epc(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: gramine-sgx app ARGS")


def read_options(options: argparse.Namespace) -> Options:
    from ..workflows.plan import Options

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError("Name the command to record: sgxprof record -- gramine-sgx app ARGS")
    if options.once and options.repeat not in (None, 1):
        raise UsageError("--once and --repeat contradict each other. Drop one.")
    passes = ["timing"] if options.once else None
    if options.passes is not None:
        passes = [name.strip() for name in options.passes.split(",")]
    return Options(
        command=command,
        native=options.native,
        passes=passes,
        repeat=1 if options.once else options.repeat,
        prepare=options.prepare,
        timeout_s=options.timeout,
        scratch_mounts=options.scratch_mounts,
        yes=options.yes,
        debug_gramine=options.debug_gramine,
        epc_bytes=options.epc,
    )


def run(options: argparse.Namespace) -> int:
    from ..workflows.record import record

    return record(read_options(options), options.output)
