"""The options of `record` as a recording keeps them, so that a next step can repeat them."""

from pathlib import Path

from ...collectors.running.options import DEFAULT_COPY_LIMIT_BYTES
from ...core.secrets import public_line
from ...core.units import manifest_size, printable
from .plan import Options


def public_options(options: Options) -> dict[str, str]:
    """Maps each flag that was given to its value, without secrets. A bare flag maps to ""."""

    def stored(line: str | None) -> str | None:
        return line and public_line(line, keep_arguments=options.keep_arguments)

    serving = options.serving
    given: dict[str, str | float | Path | None] = {
        "--emulate": options.emulate,
        "--debug-gramine": options.debug_gramine,
        "--native": stored(options.native),
        "--passes": (options.passes and ",".join(options.passes)) or None,
        "--once": options.once,
        "--repeat": None if options.once else options.repeat,
        "--prepare": stored(options.prepare),
        "--timeout": options.timeout_s,
        "--expect-status": options.expected_status,
        "--epc": options.epc_bytes and manifest_size(options.epc_bytes),
        "--scratch-mounts": options.scratch_mounts,
        "--copy-limit": options.copy_limit_bytes != DEFAULT_COPY_LIMIT_BYTES
        and manifest_size(options.copy_limit_bytes),
        "--yes": options.yes,
        "--keep-arguments": options.keep_arguments,
        "--memory": options.memory,
        "--prove": options.prove,
        "--manifest": options.manifest,
    }
    if serving:
        given |= {
            "--port": serving.port,
            "--load": stored(serving.load),
            "--duration": serving.duration_s,
            "--requests": serving.requests,
            "--stop": stored(serving.stop),
        }
    return {flag: _as_text(value) for flag, value in given.items() if value}


def _as_text(value: str | float | Path) -> str:
    if value is True:
        return ""
    if isinstance(value, float):
        return f"{value:g}"
    return printable(str(value))
