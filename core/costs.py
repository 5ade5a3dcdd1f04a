"""The unit costs of SGX: how many seconds one event takes, such as a call out of the enclave.

Analysis multiplies counts of events by these costs. A cost is "calibrated" if `sgxprof calibrate`
measured it on the user's machine. Otherwise it is a "published" figure from costs.toml, for a
"platform", which is a generation of SGX CPUs. docs/calibrate.md lists the names of the costs.

Leaving an enclave flushes the TLB and disturbs the caches, so a real program runs slower for a while
after each call. The cost "ocall" includes that after-effect, and "ocall_refill" is the after-effect
alone. A "bare" OCALL is one in an empty loop, which has nothing to refill.
"""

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

# Where a cost comes from. "measured" means that it was derived from the recording being explained.
Basis = Literal["measured", "calibrated", "published"]

# The name of Intel's SGX SDK as a runtime, in recordings and calibrations.
SDK = "sgx-sdk"

# CPUs before Ice Lake servers have at most this much protected memory (EPC).
_LARGEST_CLIENT_EPC_BYTES = 256 * MIB
# A cost is calibrated in a tight loop, while a real program has other things in its caches. So a
# calibrated cost is widened by this factor. It is an assumed margin, and was not measured.
_CALIBRATION_MARGIN = Estimate(0.9, 1, 1.15)
# These are costs of the hardware, of Linux or of the SDK, so they also apply without Gramine.
_COSTS_WITHOUT_GRAMINE = (
    "ecall",
    "sdk_ocall",
    "switchless",
    "ocall_byte",
    "host_call",
    "aex",
    "trap",
    "build_gib",
    "first_touch",
    "epc_reload",
    "epc_eviction",
    "edmm_page",
    "edmm_remove",
    "cache_miss",
    "native_miss",
)


class Cost(Struct, kw_only=True, frozen=True):
    """The time that one event takes, as a range, and where that figure comes from."""

    seconds: Estimate
    basis: Basis
    # True if the figure was measured on an older generation of CPU, and may be too high here.
    upper_bound: bool = False


class _PublishedCost(Struct, kw_only=True):
    """One cost as costs.toml gives it."""

    range_s: tuple[float, float, float]  # The low, the typical and the high value.
    source: str
    any_cpu: bool = False  # True if the cost does not depend on the generation of the CPU.


class Platform(Struct, kw_only=True):
    """A generation of SGX CPUs, as costs.toml describes it."""

    title: str
    epc_mib: int
    cache_mib: int  # Memory encryption costs nothing for a working set up to this size.
    traps_rdtsc: bool  # True if the RDTSC instruction faults inside an enclave.
    clock_ghz: float
    costs: dict[str, _PublishedCost]
    inherits: str | None = None  # The older platform that supplies the costs missing here.


@functools.cache
def platforms() -> dict[str, Platform]:
    """Returns the platforms in costs.toml, by name."""
    text = Path(__file__).with_name("costs.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomli.loads(text), dict[str, Platform])


def default_platform(machine: Machine) -> str:
    """Tells a machine's platform by its SGX. One that has none stands for a current server."""
    if machine.epc_bytes and machine.epc_bytes <= _LARGEST_CLIENT_EPC_BYTES:
        return "skylake"
    if not machine.epc_bytes and machine.sgx_level == 1:
        return "skylake"
    return "icelake"


def _published_costs(platform: Platform) -> dict[str, Cost]:
    """Returns a platform's own costs, and those that it inherits from an older platform."""

    def as_cost(entry: _PublishedCost, *, upper_bound: bool) -> Cost:
        low, typical, high = entry.range_s
        seconds = Estimate(low=low, value=typical, high=high)
        return Cost(seconds=seconds, basis="published", upper_bound=upper_bound)

    costs = {}
    if platform.inherits:
        for name, entry in platforms()[platform.inherits].costs.items():
            costs[name] = as_cost(entry, upper_bound=not entry.any_cpu)
    for name, entry in platform.costs.items():
        costs[name] = as_cost(entry, upper_bound=False)
    return costs


class Costs:
    """A table of unit costs by name, in which calibrated costs replace published ones."""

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
        # A forecast assumes a machine with this much EPC.
        self.epc_bytes = epc_bytes or self.platform.epc_mib * MIB
        # If this is set, analysis must not replace a cost by one that it measured in a recording.
        self.is_fixed = False
        self._is_for_sdk = False
        self._costs = _published_costs(self.platform)
        if calibration:
            self._use_calibrated(calibration.costs)

    def _use_calibrated(self, measured: Mapping[str, Estimate]) -> None:
        calibrated = {name: seconds * _CALIBRATION_MARGIN for name, seconds in measured.items()}
        if "ocall" in calibrated:
            # What other machines add to an OCALL is not added to this machine's own.
            self._costs.pop("file_write", None)
            if refill := calibrated.get("ocall_refill"):
                # A calibration stores the bare OCALL. That stays the low end, since a program with a
                # small working set has little to refill.
                calibrated["ocall_refill"] = Estimate(low=0, value=refill.value, high=refill.high)
                calibrated["ocall"] += calibrated["ocall_refill"]
        for name, seconds in calibrated.items():
            self._costs[name] = Cost(seconds=seconds, basis="calibrated")

    def __getitem__(self, name: str) -> Cost:
        return self._costs[name]

    def __contains__(self, name: str) -> bool:
        return name in self._costs

    def without_ranges(self) -> Costs:
        """Returns a fixed copy in which each cost is exactly its typical value.

        Two recordings are compared with such costs, since an error in a cost is the same in both.
        """
        exact = copy.copy(self)
        exact.is_fixed = True
        exact._costs = {
            name: Cost(seconds=Estimate.exact(cost.seconds.value), basis=cost.basis)
            for name, cost in self._costs.items()
        }
        return exact

    def changed(self, costs: Mapping[str, Cost]) -> Costs:
        """Returns a copy in which the given costs replace those of the same names."""
        updated = copy.copy(self)
        updated._costs = {**self._costs, **costs}
        return updated

    def at_any_clock(self) -> Costs:
        """Returns a copy in which the ranges of inherited costs allow for a slower CPU clock.

        The cycles that were counted on an older CPU take longer if this platform's clock is
        slower. A forecast needs the wider ranges, because no measured time corrects it.
        """
        older = platforms()[self.platform.inherits or self.platform_name]
        clock_ratio = max(older.clock_ghz / self.platform.clock_ghz, 1)
        widening = Estimate(low=1, value=1, high=clock_ratio)
        return self.changed(
            {
                name: Cost(seconds=cost.seconds * widening, basis=cost.basis, upper_bound=True)
                for name, cost in self._costs.items()
                if cost.upper_bound
            }
        )

    def of_sdk(self) -> Costs:
        """Returns the costs for a runtime other than Gramine, where "ocall" is the SDK's OCALL.

        A calibration counts only if it was made with the SDK.
        """
        if self._is_for_sdk:
            return self
        calibration = None
        if self.calibration and self.calibration.runtime == SDK:
            calibration = self.calibration
        sdk = Costs(self.platform_name, calibration=calibration, epc_bytes=self.epc_bytes)
        sdk._costs = {name: sdk[name] for name in _COSTS_WITHOUT_GRAMINE if name in sdk}
        sdk._costs["ocall"] = sdk["sdk_ocall"]
        sdk._is_for_sdk = True
        return sdk.without_ranges() if self.is_fixed else sdk

    def is_calibrated(self, name: str) -> bool:
        return name in self and self[name].basis == "calibrated"

    @property
    def bare_ocall(self) -> Estimate:
        """The seconds of an OCALL without its after-effect."""
        if self.calibration and self.is_calibrated("ocall"):
            return self.calibration.costs["ocall"] * _CALIBRATION_MARGIN
        if "ocall_refill" in self:
            return (self["ocall"].seconds - self["ocall_refill"].seconds).clipped()
        return self["ocall"].seconds

    @property
    def traps_rdtsc(self) -> bool:
        """Whether RDTSC faults in an enclave. If it does, a calibration has a cost for that."""
        if self.calibration:
            return "trap_rdtsc" in self
        return self.platform.traps_rdtsc

    @property
    def clock_is_ocall(self) -> bool:
        """Whether Gramine has to leave the enclave to read the time.

        It has to where RDTSC faults, and also where a hypervisor hides the frequency of that
        counter. In the second case, a calibrated time query takes about as long as an OCALL.
        """
        if "time_query" in self and not self.traps_rdtsc:
            return self["time_query"].seconds.value > self.bare_ocall.value / 2
        return self.traps_rdtsc


def identity(machine: Machine, gramine: Gramine) -> dict[str, str | None]:
    """Returns the properties of a set-up that its calibration depends on, by their titles."""
    return {
        "CPU": machine.cpu,
        "microcode": machine.microcode,
        "kernel": machine.kernel,
        "Gramine version": gramine.version,
        "Gramine build": gramine.build,
    }


def differences(calibration: Calibration, machine: Machine, gramine: Gramine) -> list[str]:
    """Describes how a set-up differs from the calibrated one. Any difference makes that stale."""
    then, now = identity(calibration.machine, calibration.gramine), identity(machine, gramine)
    if _release(calibration.gramine) == _release(gramine):
        del now["Gramine version"]
    return contrast(then, now)


def _release(gramine: Gramine) -> str:
    """A build from between two releases, such as "1.9post~UNRELEASED", goes with the earlier."""
    return (gramine.version or "").partition("post")[0]


def contrast(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """Describes each value that has changed. A value that either side lacks is not compared."""
    return [
        f"{name} was {then[name]}, is {now[name]}"
        for name in now
        if then[name] and now[name] and then[name] != now[name]
    ]
