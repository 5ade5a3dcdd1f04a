"""Where this user's calibrations are kept: a file for each CPU, microcode, kernel and Gramine."""

import contextlib
import hashlib
import os
from pathlib import Path

from ...core import storage
from ...core.costs import differences, identity
from ...core.errors import SgxprofError
from ...core.facts import Calibration, Gramine, Machine


def _folder() -> Path:
    base = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(base) / "sgxprof" / "calibrations"


def path_for(machine: Machine, gramine: Gramine) -> Path:
    digest = hashlib.sha256(repr(identity(machine, gramine)).encode()).hexdigest()
    return _folder() / f"{digest[:16]}.json"


def load(path: Path) -> Calibration:
    return storage.read(path, Calibration, "Make one with `sgxprof calibrate -o FILE`.")


def find(machine: Machine, gramine: Gramine) -> Calibration | None:
    """The closest one that was made on this CPU. `explain` flags it if it is stale."""
    found = []
    for path in _folder().glob("*.json"):
        with contextlib.suppress(SgxprofError):
            found.append(load(path))
    return max(
        (calibration for calibration in found if calibration.machine.cpu == machine.cpu),
        key=lambda one: (-len(differences(one, machine, gramine)), one.created),
        default=None,
    )
