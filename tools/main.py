"""The `sgxprof` command: parses the command line, runs a subcommand, and turns errors into messages."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..core.errors import SgxprofError, Terminated
from ..core.units import printable
from . import failures
from .commands import COMMANDS

_EXAMPLE = """\
example, in the folder of app.manifest.sgx:
  sgxprof record -- gramine-sgx app ARGS
  sgxprof explain
"""
# A large profile becomes many objects that all stay, and Python's default visits them over and over.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_READERS_OF_RECORDINGS = ("explain", "flame", "timeline", "diff")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("sgxprof", version("sgxprof"))
        parser.exit()


class _Completion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: object, shell: Any, *__: Any) -> None:
        import shtab

        for command in _subcommands(parser):
            for action in command._actions:
                if action.type is Path or action.metavar in ("FILE", "DIR"):
                    action.complete = shtab.FILE  # type: ignore[attr-defined]
        print(shtab.complete(parser, shell))
        parser.exit()


def _subcommands(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    choices = (action.choices for action in parser._actions)
    return [command for named in choices if isinstance(named, dict) for command in named.values()]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _complain(text: str) -> None:
    print("sgxprof:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def _fill_closed_streams() -> None:
    """Opens /dev/null for a closed standard stream, or the next file would get its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            fd = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(fd, True)
            setattr(sys, name, os.fdopen(fd, mode))


def _undo_locale_coercion() -> None:
    """Where no locale is set, Python sets LC_CTYPE (PEP 538). Programs must not inherit that."""
    if os.environ.get("LC_CTYPE") not in ("C.UTF-8", "C.utf8", "UTF-8"):
        return
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    original = next((entry for entry in entries if entry.startswith(b"LC_CTYPE=")), None)
    if original is None:
        del os.environ["LC_CTYPE"]
    else:
        os.environb[b"LC_CTYPE"] = original.partition(b"=")[2]


def _terminate(*_: object) -> NoReturn:
    raise Terminated


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="sgxprof",
        description="How much slower is a program in an SGX enclave, why, and what should change?",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.add_argument(
        "--completion",
        action=_Completion,
        choices=("bash", "zsh", "tcsh"),
        metavar="SHELL",
        help="print the script that completes commands in bash, zsh or tcsh",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        summary = (module.__doc__ or "").strip()
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=module.run, reads_recordings=name in _READERS_OF_RECORDINGS)
        module.add_options(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    _fill_closed_streams()
    _undo_locale_coercion()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # This spares the collector a last visit to them at the exit.
    options = build_parser().parse_args(argv)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _terminate)
    try:
        status: int = options.run(options)
        sys.stdout.flush()
        return status
    except SgxprofError as error:
        _complain(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if isinstance(error, BrokenPipeError) and failures.has_lost_its_reader():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE
        _complain(failures.of_the_system(error))
        return 1
    except MemoryError:
        _complain(failures.OUT_OF_MEMORY)
        return 1
    except ImportError as error:
        _complain(f"A library cannot be loaded ({error}). Install sgxprof again.")
        return 1
    except Exception as error:
        if not options.reads_recordings:
            _complain(failures.BUG)
            raise
        _complain(failures.of_the_analysis(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
