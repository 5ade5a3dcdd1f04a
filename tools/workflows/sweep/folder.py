"""The folder of a sweep, which holds all that is needed to go on after an interruption.

Each point has a recording in points/. state.json has the rest: a fingerprint of the sweep, why some
points could not start, and the figures that their runs printed.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ....core import fingerprints, storage
from ....core.errors import SgxprofError
from ....core.recording import FACTS_FILE, Recording, claim_folder, require_unused

_STATE_FILE = "state.json"
_FORMAT = 1
_REMEDY = "Choose another -o, to begin a new sweep."


class SweepState(Struct, kw_only=True):
    format: int
    # A keyed hash of the grid, the commands and the manifests, which may hold secrets.
    fingerprint: str | None
    failures: dict[int, str] = {}  # by the point's number
    # These go by the point's number, the figure's name, and then "sgx" or "native".
    printed: dict[int, dict[str, dict[str, list[float]]]] = {}


def require_usable(output: Path | None) -> None:
    """Raises unless the folder is unused, or holds a sweep."""
    if not (output and (output / _STATE_FILE).is_file()):
        require_unused(output)


class SweepFolder:
    def __init__(self, output: Path | None, *, label: str, definition: object) -> None:
        """Makes the folder, or opens that of an earlier sweep with the same `definition`."""
        fingerprint = fingerprints.of_words(definition)
        if not (output and (output / _STATE_FILE).is_file()):
            self.path = claim_folder(output, f"sweep-{label}")
            self.state = SweepState(format=_FORMAT, fingerprint=fingerprint)
            self.save()
            return
        self.path = output
        self.state = storage.read(output / _STATE_FILE, SweepState, _REMEDY, upgrades=[])
        is_same = fingerprints.are_same(self.state.fingerprint, fingerprint)
        if is_same is None:
            raise SgxprofError(
                f"{output} holds a sweep that cannot be compared with this one, as when another "
                f"user or machine made it. {_REMEDY}"
            )
        if not is_same:
            raise SgxprofError(
                f"{output} holds a sweep with another grid, command, options, program or manifest. "
                f"Give the same ones to go on with it. {_REMEDY}"
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SgxprofError(
                    f"Another sweep is running in {self.path}. Wait for it."
                ) from None
            yield
        finally:
            os.close(descriptor)

    def save(self) -> None:
        storage.write(self.path / _STATE_FILE, self.state)

    def path_of(self, number: int) -> Path:
        return self.path / "points" / f"{number:03}"

    def recording_of(self, number: int) -> Recording | None:
        """Returns what has been recorded of a point so far, if anything has."""
        path = self.path_of(number)
        return Recording.load(path) if (path / FACTS_FILE).is_file() else None
