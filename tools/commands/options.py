"""Argument types and options that several commands share."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import SgxprofError, UsageError
from ...core.units import parse_size, printable

if TYPE_CHECKING:
    from ...core.costs import Costs
    from ...core.recording import Recording
    from ...core.timeline import TimeRange
    from ..workflows.metrics import Pricing

# Counts and seconds must be under this, since the kernel takes no more for a pid or a wait.
_LARGEST = 1 << 31

# An output file with one of these endings must really be of that format.
_KNOWN_ENDINGS = ".pdf .png .jpg .jpeg .gif .svg .html .csv .xlsx .doc .docx .odt .zip".split()  # noqa: SIM905


def any_size(text: str) -> int:
    try:
        return parse_size(text)
    except SgxprofError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def size(text: str) -> int:
    if (size_bytes := any_size(text)) < 1 << 20:
        raise argparse.ArgumentTypeError(f"{text!r} is under 1M. Give it a unit, like 93M or 8G.")
    return size_bytes


def positive_int(text: str) -> int:
    if not text.isdecimal() or not 0 < float(text) < _LARGEST:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0 and under 2^31")
    return int(text)


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < _LARGEST:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0, like 2.5")


def add_epc(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--epc",
        type=size,
        metavar="SIZE",
        help="the usable EPC, such as 93M, if it is not detected",
    )


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=positive_int, metavar="N", help="how many threads the program runs"
    )


def add_trust_binaries(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-binaries",
        action="store_true",
        help="use binaries that are newer than a bare profile",
    )


def _add_calibration(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--calibration", type=Path, metavar="FILE", help="unit costs from `sgxprof calibrate -o`"
    )


def add_pricing(parser: argparse.ArgumentParser) -> None:
    """Adds the options of the commands that give metrics to Prometheus."""
    add_epc(parser)
    _add_calibration(parser)
    parser.add_argument(
        "--platform", metavar="NAME", help="use the published costs of skylake or icelake"
    )


def chosen_pricing(options: argparse.Namespace) -> Pricing:
    from ..workflows.metrics import choose_pricing

    pricing = choose_pricing(
        calibration_path=options.calibration, platform=options.platform, epc_bytes=options.epc
    )
    for warning in pricing.warnings:
        print("sgxprof:", printable(warning), file=sys.stderr)
    return pricing


def add_costs(parser: argparse.ArgumentParser) -> None:
    _add_calibration(parser)
    parser.add_argument(
        "--platform",
        action="append",
        metavar="NAME",
        help="use the published costs of skylake or icelake; name both to set a forecast's side by side",
    )


def chosen_costs(options: argparse.Namespace, recording: Recording) -> list[Costs]:
    """Returns the unit costs of each --platform. With several of those, --calibration adds one."""
    from ...analyzers.runtimes.models import choose_costs
    from ...core.costs import Costs, platforms
    from ..workflows import calibrations

    calibration = calibrations.load(options.calibration) if options.calibration else None
    names = [name.strip() for text in options.platform or () for name in text.split(",")]
    names = list(platforms() if names == ["all"] else dict.fromkeys(names))
    if len(names) < 2:
        return [choose_costs(recording, calibration, names[0] if names else None)]
    calibrated = [choose_costs(recording, calibration)] if calibration else []
    return [*calibrated, *map(Costs, names)]


def add_stretch(parser: argparse.ArgumentParser) -> None:
    def moment(text: str) -> float:
        return 0 if text.strip("0.") == "" and "0" in text else seconds(text)

    for flag, words in (("from", "begin"), ("to", "end")):
        parser.add_argument(
            f"--{flag}",
            dest=f"{flag}_s",
            type=moment,
            metavar="S",
            help=f"{words} so long after the run's start",
        )


def time_range(options: argparse.Namespace) -> TimeRange | None:
    """Returns the range that --from and --to choose, or None for the whole run."""
    if options.from_s is None and options.to_s is None:
        return None
    from ...core.timeline import TimeRange

    if options.to_s is None:
        return TimeRange(start_s=options.from_s)
    return TimeRange(start_s=options.from_s or 0, end_s=options.to_s)


def open_recording(folder: Path | None) -> Recording:
    from ...core.recording import Recording, newest_folder

    return Recording.load(folder or newest_folder())


def format_of(output: str | None, by_ending: dict[str, str], default: str) -> str:
    """Chooses a format by the ending of the output file's name."""
    ending = Path(output or "").suffix.lower()
    if ending in _KNOWN_ENDINGS and ending not in by_ending:
        hint = " A browser prints a page or an SVG to PDF." if ending == ".pdf" else ""
        raise UsageError(
            f"This command writes no {ending} file. End the name with one of {', '.join(by_ending)}, "
            f"or choose with --format.{hint}"
        )
    return by_ending.get(ending, default)


def emit(data: bytes, output: str | None) -> None:
    """Writes a result to stdout, or to the file that the user named."""
    from ...core.recording import is_stored_data

    if output in (None, "-"):
        sys.stdout.buffer.write(data)
    else:
        if is_stored_data(Path(str(output))):
            raise SgxprofError(
                f"{output} is part of a recording, and is never overwritten. Choose another -o."
            )
        Path(str(output)).write_bytes(data)
        print(printable(f"Wrote {output}"), file=sys.stderr)
