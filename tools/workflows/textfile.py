"""`sgxprof top --format prometheus`: one scrape, as text for node_exporter's textfile collector.

Each run is a new process, and yet its counters must not be below those of the run before, although
threads may have ended since. So each run leaves its last readings in the user's state folder.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ...analyzers.live_overhead import LiveOverhead, PricedReading
from ...collectors.monitoring.monitor import EnclaveMonitor
from ...collectors.probing.odometer import Odometer
from ...core import storage
from ...core.errors import SgxprofError, UsageError
from .metrics import Pricing, PricingMonitor


class _History(Struct, kw_only=True):
    """What one run hands on to the next, by pid."""

    # This names the boot and the PID namespace, outside which the pids mean other processes.
    scope: str
    odometers: dict[int, Odometer] = {}
    overheads: dict[int, LiveOverhead] = {}


def _current_scope() -> str:
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot_id} {Path('/proc/self/ns/pid').readlink()}"


def _history_path() -> Path:
    """A home folder may be shared among machines, so the file has this machine's name."""
    base = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(base) / "sgxprof" / f"totals-{os.uname().nodename}.json"


def _load_history(path: Path) -> _History:
    """Starts afresh if the file is missing, damaged or from before the boot."""
    scope = _current_scope()
    with contextlib.suppress(SgxprofError):
        history = storage.read(path, _History, remedy="")
        if history.scope == scope:
            return history
    return _History(scope=scope)


@contextlib.contextmanager
def next_reading(pricing: Pricing) -> Iterator[PricedReading]:
    """Other runs wait until the block ends, so that their metrics come out in order."""
    path = _history_path()
    with contextlib.ExitStack() as cleanup:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = cleanup.enter_context(path.with_suffix(".lock").open("w"))
        except OSError as error:
            raise SgxprofError(
                f"Cannot keep the totals for the next run in {path.parent}: {error.strerror}. Set "
                "XDG_STATE_HOME to a folder that you may write to."
            ) from None
        fcntl.flock(lock, fcntl.LOCK_EX)
        history = _load_history(path)
        with contextlib.closing(EnclaveMonitor(history.odometers)) as monitor:
            reading = PricingMonitor(monitor, overheads=history.overheads, pricing=pricing).read()
        storage.write(path, history)
        yield reading


def require_usable(path: Path) -> None:
    """Raises unless this is a file that node_exporter could read and sgxprof can write."""
    if path.suffix != ".prom":
        raise UsageError(f"node_exporter would pass over {path}. End the name with .prom.")
    if not path.parent.is_dir():
        raise UsageError(
            f"There is no folder {path.parent}. Name a file in node_exporter's "
            "--collector.textfile.directory."
        )
    storage.require_writable(path)
