"""Unit costs: this machine's where they were calibrated, otherwise published ones."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
import tomli
from msgspec import Struct

from .errors import UsageError
from .facts import Calibration, Gramine, Machine
from .statistics import Estimate
from .units import MIB

Basis = Literal["measured", "calibrated", "published"]

# The EPC of CPUs before Ice Lake servers is at most 256 MiB.
_LARGEST_CLIENT_EPC_BYTES = 256 * MIB
# A cost is calibrated in a tight loop, and a real program has other things in its caches.
_TRANSFER = Estimate(0.9, 1, 1.15)
SDK = "sgx-sdk"
_OF_ANY_RUNTIME = (
    *("ecall", "sdk_ocall", "switchless", "ocall_byte", "host_call", "aex", "trap", "build_gib"),
    *("first_touch", "epc_reload", "edmm_page", "cache_miss", "native_miss"),
)


class Cost(Struct, kw_only=True, frozen=True):
    seconds: Estimate
    basis: Basis
    upper_bound: bool = False  # measured on an older generation of CPU


class _Published(Struct, kw_only=True):
    range_s: tuple[float, float, float]
    source: str
    any_cpu: bool = False


class Platform(Struct, kw_only=True):
    title: str
    epc_mib: int
    cache_mib: int  # the working set up to which memory encryption costs nothing
    traps_rdtsc: bool
    clock_ghz: float
    costs: dict[str, _Published]
    inherits: str | None = None


@functools.cache
def platforms() -> dict[str, Platform]:
    text = Path(__file__).with_name("costs.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomli.loads(text), dict[str, Platform])


def default_platform(machine: Machine) -> str:
    small = machine.epc_bytes and machine.epc_bytes <= _LARGEST_CLIENT_EPC_BYTES
    return "skylake" if small else "icelake"


class Costs:
    """Looks up a cost by name. The names are listed in docs/calibrate.md."""

    def __init__(
        self, platform: str, calibration: Calibration | None = None, epc_bytes: int | None = None
    ) -> None:
        if platform not in platforms():
            raise UsageError(
                f"There is no platform {platform!r}. Choose from {', '.join(platforms())}."
            )
        self.platform_name = platform
        self.platform = platforms()[platform]
        self.calibration = calibration
        self.epc_bytes = epc_bytes or self.platform.epc_mib * MIB  # of the machine that is forecast
        self.is_fixed = False  # no run may replace a cost by its own
        self._is_sdks = False
        self._costs: dict[str, Cost] = {}
        older = platforms()[self.platform.inherits].costs if self.platform.inherits else {}
        for table in (older, self.platform.costs):
            for name, entry in table.items():
                is_bound = table is older and not entry.any_cpu
                self._costs[name] = Cost(
                    seconds=Estimate(*entry.range_s), basis="published", upper_bound=is_bound
                )
        for name, seconds in (calibration.costs if calibration else {}).items():
            self._costs[name] = Cost(seconds=seconds * _TRANSFER, basis="calibrated")

    def __getitem__(self, name: str) -> Cost:
        return self._costs[name]

    def __contains__(self, name: str) -> bool:
        return name in self._costs

    def without_ranges(self) -> Costs:
        """For a comparison, in which both sides share whatever error a cost has."""
        firm = copy.copy(self)
        firm.is_fixed = True
        firm._costs = {
            name: Cost(seconds=Estimate.exact(cost.seconds.value), basis=cost.basis)
            for name, cost in self._costs.items()
        }
        return firm

    def changed(self, costs: Mapping[str, Cost]) -> Costs:
        other = copy.copy(self)
        other._costs = {**self._costs, **costs}
        return other

    def at_any_clock(self) -> Costs:
        """For a forecast, which no measured time corrects: an older CPU's cycles may take longer."""
        older = platforms()[self.platform.inherits or self.platform_name]
        slower = Estimate(1, 1, max(older.clock_ghz / self.platform.clock_ghz, 1))
        wide = copy.copy(self)
        wide._costs = {
            name: Cost(seconds=cost.seconds * slower, basis=cost.basis, upper_bound=True)
            if cost.upper_bound
            else cost
            for name, cost in self._costs.items()
        }
        return wide

    def of_sdk(self) -> Costs:
        """For any runtime but Gramine: those of the hardware, and the SDK's for its calls."""
        if self._is_sdks:
            return self
        own = self.calibration if self.calibration and self.calibration.runtime == SDK else None
        other = Costs(self.platform_name, own, self.epc_bytes)
        other._costs = {name: other[name] for name in _OF_ANY_RUNTIME if name in other}
        other._costs["ocall"], other._is_sdks = other["sdk_ocall"], True
        return other.without_ranges() if self.is_fixed else other

    def is_calibrated(self, name: str) -> bool:
        return name in self and self[name].basis == "calibrated"

    @property
    def traps_rdtsc(self) -> bool:
        return "trap_rdtsc" in self if self.calibration else self.platform.traps_rdtsc

    @property
    def clock_is_ocall(self) -> bool:
        """It also is where RDTSC is allowed, but a hypervisor hides the TSC's frequency."""
        if "time_query" in self and not self.traps_rdtsc:
            return self["time_query"].seconds.value > self["ocall"].seconds.value / 2
        return self.traps_rdtsc


def identity(machine: Machine, gramine: Gramine) -> dict[str, str | None]:
    """What a calibration depends on."""
    return {
        "CPU": machine.cpu,
        "microcode": machine.microcode,
        "kernel": machine.kernel,
        "Gramine version": gramine.version,
        "Gramine build": gramine.build,
    }


def differences(calibration: Calibration, machine: Machine, gramine: Gramine) -> list[str]:
    """Why a calibration is stale."""
    return contrast(identity(calibration.machine, calibration.gramine), identity(machine, gramine))


def contrast(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """What is unknown on either side does not count."""
    return [
        f"{name} was {then[name]}, is {now[name]}"
        for name in now
        if then[name] and now[name] and then[name] != now[name]
    ]
