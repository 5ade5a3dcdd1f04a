"""The source of the metrics for `sgxprof serve` and `sgxprof top --format prometheus`.

At each scrape it reads the machine's enclaves, and prices their events.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...analyzers.live_overhead import LiveOverhead, PricedReading
from ...collectors.host import machine
from ...collectors.monitoring.monitor import EnclaveMonitor
from ...core.costs import SDK, Costs, default_platform, differences
from ...core.errors import UsageError
from ...core.facts import Gramine
from . import calibrations

_GRAMINE = "gramine-sgx"


@dataclass(frozen=True, kw_only=True)
class Pricing:
    """The unit costs of this machine, and the size of its memory for enclaves (EPC) if known."""

    costs_by_runtime: dict[str, Costs]  # It has each runtime whose counters can be read.
    epc_bytes: int | None
    warnings: list[str]


def choose_pricing(
    *, calibration_path: Path | None, platform: str | None, epc_bytes: int | None
) -> Pricing:
    """Takes what the user named, or else this machine's calibration, or else published costs."""
    this_machine = machine.describe(epc_bytes)
    calibration = None
    if calibration_path:
        calibration = calibrations.load(calibration_path)
        if calibration.runtime == SDK:
            raise UsageError(
                f"{calibration_path} has the costs of Intel's SDK, and only Gramine's enclaves are "
                "priced here. Name a calibration that was made with Gramine."
            )
    elif not platform:
        calibration = calibrations.find(this_machine, Gramine())
    warnings = []
    if calibration and (changes := differences(calibration, this_machine, calibration.gramine)):
        warnings.append(
            f"The calibration is stale: {'; '.join(changes)}. Run `sgxprof calibrate` again."
        )
    costs = Costs(platform or default_platform(this_machine), calibration=calibration)
    return Pricing(
        costs_by_runtime={_GRAMINE: costs}, epc_bytes=this_machine.epc_bytes, warnings=warnings
    )


class PricingMonitor:
    """Prices what a monitor reads. `read` must not run twice at once."""

    def __init__(
        self, monitor: EnclaveMonitor, *, overheads: dict[int, LiveOverhead], pricing: Pricing
    ) -> None:
        """`overheads` has those to go on from, by pid, and is kept up to date."""
        self._monitor = monitor
        self._overheads = overheads
        self._pricing = pricing

    def read(self) -> PricedReading:
        reading = self._monitor.read()
        costs = self._pricing.costs_by_runtime
        for pid in self._overheads.keys() - {enclave.pid for enclave in reading.enclaves}:
            del self._overheads[pid]
        for enclave in reading.enclaves:
            if enclave.unreadable is None:
                overhead = self._overheads.setdefault(enclave.pid, LiveOverhead())
                overhead.advance(enclave.totals, costs[enclave.runtime])
        return PricedReading(
            machine=reading,
            overheads=self._overheads,
            costs_by_runtime=costs,
            epc_bytes=self._pricing.epc_bytes,
        )


@contextlib.contextmanager
def following(pricing: Pricing) -> Iterator[PricingMonitor]:
    """Yields a monitor for a server. It counts from now on, and also reads between scrapes."""
    with contextlib.closing(EnclaveMonitor({})) as monitor:
        monitor.follow_from_zero()
        priced = PricingMonitor(monitor, overheads={}, pricing=pricing)
        priced.read()  # The CPU time from before now must not pay for later events.
        yield priced
