"""Stores and finds the user's calibrations, which are the measured costs of SGX on a machine.

They are kept in the user's data folder, with a file for each combination of CPU, microcode, kernel
and Gramine. A calibration is "quiet" if no other work disturbed it, and then it has no warnings.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from ...core import storage
from ...core.costs import SDK, differences, identity
from ...core.errors import SgxprofError
from ...core.facts import Calibration, Facts, Gramine, Machine
from ...core.runtimes import RUNTIMES


def _folder() -> Path:
    base = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(base) / "sgxprof" / "calibrations"


def path_for(machine: Machine, gramine: Gramine, runtime: str = "gramine") -> Path:
    """Returns the default file for the calibration of a set-up."""
    digest = hashlib.sha256(repr(identity(machine, gramine)).encode()).hexdigest()
    suffix = "-sdk" if runtime == SDK else ""
    return _folder() / f"{digest[:16]}{suffix}.json"


def for_recording(facts: Facts) -> Calibration | None:
    """Returns the stored calibration that best fits a recording's machine and runtime."""
    # The SDK's costs are the nearest to those of every runtime but Gramine.
    runtime = SDK if facts.runtime in RUNTIMES else "gramine"
    return find(facts.machine, facts.gramine, runtime)


def load(path: Path) -> Calibration:
    return storage.read(
        path, Calibration, "Make one with `sgxprof calibrate -o FILE`.", upgrades=[]
    )


def _is_same_machine(calibration: Calibration, machine: Machine) -> bool:
    return not differences(calibration, machine, calibration.gramine)


def quieter_at(path: Path, new: Calibration) -> Calibration | None:
    """Returns the quiet calibration in a file, if `new` was disturbed and must not replace it."""
    if new.warnings and path.is_file():
        with contextlib.suppress(SgxprofError):
            old = load(path)
            if not old.warnings and _is_same_machine(old, new.machine):
                return old
    return None


def find(machine: Machine, gramine: Gramine, runtime: str = "gramine") -> Calibration | None:
    """Returns the best stored calibration for this model of CPU and this runtime, if there is any.

    It may be stale or disturbed, in which case `explain` says so.
    """
    candidates = []
    for path in _folder().glob("*.json"):
        with contextlib.suppress(SgxprofError):
            calibration = load(path)
            if calibration.machine.cpu == machine.cpu and calibration.runtime == runtime:
                candidates.append(calibration)

    def rank(candidate: Calibration) -> tuple[bool, int, bool, str]:
        """Prefers a quiet one of this very machine, then the closest, a quiet one, the newest."""
        is_quiet = not candidate.warnings
        is_quiet_here = is_quiet and _is_same_machine(candidate, machine)
        difference_count = len(differences(candidate, machine, gramine))
        return is_quiet_here, -difference_count, is_quiet, candidate.created

    return max(candidates, key=rank, default=None)


def keep(calibration: Calibration, path: Path, is_named: bool) -> str:
    """Stores a calibration unless that would replace a better one, and returns a message on that.

    `is_named` says that the user chose the path, so that recordings will not find it by themselves.
    """
    again = ""
    if calibration.warnings:
        again = " Run `sgxprof calibrate` again when the machine is idle."
    if quiet := quieter_at(path, calibration):
        return (
            f"These costs were not stored: {path} has those of {quiet.created}, when this machine "
            f"was quiet.{again} To store them all the same, name a new file with -o."
        )
    storage.write(path, calibration)
    if is_named:
        use = f"Use it with `sgxprof explain --calibration {path}`."
    elif find(calibration.machine, calibration.gramine, calibration.runtime) == calibration:
        use = "New recordings will use it."
    else:
        use = "New recordings will keep to one that was made when this machine was quiet."
    return f"Wrote {path}. {use}{again}"
