"""run a program under every instrument that this machine has"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import UsageError
from . import options as shared

if TYPE_CHECKING:
    from ..workflows.plan import Options

_MOST_REPEATS = 10_000


def _repeats(text: str) -> int:
    if shared.positive_int(text) > _MOST_REPEATS:
        raise argparse.ArgumentTypeError(f"{text} is over the limit of {_MOST_REPEATS:,}")
    return int(text)


def _port(text: str) -> int:
    if shared.positive_int(text) >= 1 << 16:
        raise argparse.ArgumentTypeError(f"{text} is not a port from 1 to 65535")
    return int(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.prog} [options] (-- COMMAND... | --pid PID --duration S)"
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
        help="run exactly these, of probe, stacks, native, timing, direct, ocall_outer, syscalls, "
        "aex, ocall_inner, native_profile, ssbd, ssbd_profile, vtune, trace, emulated, no_tsc and "
        "small_epc",
    )
    which.add_argument("--once", action="store_true", help="a single timed run, and nothing else")
    parser.add_argument(
        "--repeat",
        type=_repeats,
        metavar="N",
        help="timed runs (default: until the times are firm, and once for a long program)",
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
    parser.add_argument(
        "--copy-limit",
        type=shared.size,
        metavar="SIZE",
        help="the most that is copied of the files that the program may write (default: 1G)",
    )
    parser.add_argument(
        "--yes",
        action="store_true",
        help="run the program again even if it changes files or reaches other programs",
    )
    parser.add_argument(
        "--expect-status",
        type=shared.positive_int,
        metavar="N",
        help="an exit status that is no failure, like 1 from grep",
    )
    parser.add_argument(
        "--keep-arguments",
        action="store_true",
        help="store the command's words as they are, with any password among them",
    )
    parser.add_argument(
        "--memory", action="store_true", help="also find what fills the enclave, and who asked"
    )
    parser.add_argument(
        "--prove",
        action="store_true",
        help="run it many times with delays, to measure what removing OCALLs or traps would gain",
    )
    parser.add_argument(
        "--debug-gramine",
        type=Path,
        metavar="PREFIX",
        help="a debug install of Gramine, for the passes aex, ocall_outer, ocall_inner and vtune",
    )
    shared.add_epc(parser)
    forecasts = parser.add_argument_group("forecasts, without SGX")
    forecasts.add_argument(
        "--emulate",
        action="store_true",
        help="run gramine-sgx on an emulator, which protects nothing, for counts and stacks",
    )
    forecasts.add_argument(
        "--manifest",
        type=Path,
        metavar="FILE",
        help="the settings that a plain command would run with (default: its manifest in this folder)",
    )
    server = parser.add_argument_group("servers")
    window = server.add_mutually_exclusive_group()
    window.add_argument(
        "--load", metavar="CMD", help="a shell command that puts the server to work"
    )
    window.add_argument(
        "--duration",
        type=shared.seconds,
        metavar="S",
        help="measure for this long: a long job, or a server under load from elsewhere",
    )
    server.add_argument(
        "--port", type=_port, metavar="N", help="it is ready once it has opened this"
    )
    server.add_argument(
        "--requests", type=shared.positive_int, metavar="N", help="how many requests the load makes"
    )
    server.add_argument("--stop", metavar="CMD", help="a shell command that shuts the server down")
    server.add_argument(
        "--pid",
        type=shared.positive_int,
        help="observe a running enclave for --duration, in place of a command",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: gramine-sgx app ARGS")


def read_options(options: argparse.Namespace) -> Options:
    from ...collectors.running.options import DEFAULT_COPY_LIMIT_BYTES
    from ...collectors.running.server import Serving
    from ..workflows.plan import Options

    serving = None
    if options.load or options.duration:
        serving = Serving(
            load=options.load,
            duration_s=options.duration,
            port=options.port,
            requests=options.requests,
            stop=options.stop,
        )
    elif options.port or options.requests or options.stop:
        raise UsageError(
            "--port, --requests and --stop describe a server. Add --load or --duration."
        )
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError("Name the command to record: sgxprof record -- gramine-sgx app ARGS")
    if options.once and options.repeat not in (None, 1):
        raise UsageError("--once and --repeat contradict each other. Drop one.")
    if options.once and options.memory:
        raise UsageError("--memory needs a run of its own, which --once rules out. Drop one.")
    passes = None if options.passes is None else [n.strip() for n in options.passes.split(",")]
    return Options(
        command=command,
        native=options.native,
        passes=passes,
        once=options.once,
        repeat=1 if options.once else options.repeat,
        prepare=options.prepare,
        timeout_s=options.timeout,
        scratch_mounts=options.scratch_mounts,
        copy_limit_bytes=options.copy_limit or DEFAULT_COPY_LIMIT_BYTES,
        yes=options.yes,
        expected_status=options.expect_status,
        keep_arguments=options.keep_arguments,
        memory=options.memory,
        prove=options.prove,
        debug_gramine=options.debug_gramine,
        epc_bytes=options.epc,
        serving=serving,
        emulate=options.emulate,
        manifest=options.manifest,
    )


def _observe(options: argparse.Namespace) -> int:
    from ..workflows.observe import observe

    others = (
        "command",
        "native",
        "load",
        "passes",
        "repeat",
        "prepare",
        "port",
        "stop",
        "timeout",
        "emulate",
        "manifest",
    )
    if options.prove:
        raise UsageError(
            "--prove must start the program itself, so it cannot work with --pid. Record its "
            "command, with --load for a server."
        )
    if not options.duration or any(getattr(options, name) for name in others):
        raise UsageError("--pid starts nothing, and needs only a length: --pid PID --duration S")
    observe(
        options.pid,
        options.duration,
        options.output,
        options.epc,
        options.requests,
        keep_arguments=options.keep_arguments,
    )
    return 0


def run(options: argparse.Namespace) -> int:
    if options.pid:
        return _observe(options)
    from ..workflows.record import record

    return record(read_options(options), options.output)
