"""The options of `record` as a recording keeps them, so that a next step can repeat them."""

import re
from pathlib import Path

from ...collectors.running.options import DEFAULT_COPY_LIMIT_BYTES
from ...core.secrets import public_command
from ...core.units import manifest_size, printable
from .plan import Options

_PLACEHOLDER = "CMD"
# A load can carry a password or a token in any argument, so only these forms are kept.
_HARMLESS = re.compile(
    r"""(?: -[tcdnpPrR]\ \d{1,8}[smh]? | -[tcdnR]\d{1,8}[smh]? | -t\ (?:(?:[lr]?push|set|get),?)+
          | -[kq] | --latency | --csv | -[hs]\ (?:localhost|127\.0\.0\.1) | shutdown | nosave
          | https?://(?:localhost|127\.0\.0\.1)(?::\d{1,5})?(?:/[a-z._/-]{0,24})?
          | \d{1,8} | \./[\w./-]+ | [\w./-]+\.(?:py|sh|lua|js|conf) )\ """,
    re.VERBOSE,
)
_PROGRAM = re.compile(r"[\w./+-]+")


def _shell_line(line: str | None) -> str | None:
    if line is None:
        return None
    program, _, arguments = " ".join(line.split()).partition(" ")
    rest = arguments and f"{arguments} "
    while known := _HARMLESS.match(rest):
        rest = rest[known.end() :]
    return (
        f"{program} {arguments}".strip()
        if _PROGRAM.fullmatch(program) and not rest
        else _PLACEHOLDER
    )


def _native(line: str) -> str:
    return public_command(["sh", "-c", line])[2]


def public_options(options: Options) -> dict[str, str]:
    """By flag. One that takes no value has an empty one."""
    serving = options.serving
    given: dict[str, str | float | Path | None] = {
        "--emulate": options.emulate,
        "--debug-gramine": options.debug_gramine,
        "--native": options.native and _native(options.native),
        "--passes": (options.passes and ",".join(options.passes)) or None,
        "--once": options.once,
        "--repeat": None if options.once else options.repeat,
        "--prepare": _shell_line(options.prepare),
        "--timeout": options.timeout_s,
        "--epc": options.epc_bytes and manifest_size(options.epc_bytes),
        "--scratch-mounts": options.scratch_mounts,
        "--copy-limit": options.copy_limit_bytes != DEFAULT_COPY_LIMIT_BYTES
        and manifest_size(options.copy_limit_bytes),
        "--yes": options.yes,
        "--keep-arguments": options.keep_arguments,
        "--manifest": options.manifest,
    }
    if serving:
        given |= {
            "--port": serving.port,
            "--load": _shell_line(serving.load),
            "--duration": serving.duration_s,
            "--requests": serving.requests,
            "--stop": _shell_line(serving.stop),
        }
    return {
        flag: ""
        if value is True
        else printable(f"{value:g}" if isinstance(value, float) else str(value))
        for flag, value in given.items()
        if value
    }
