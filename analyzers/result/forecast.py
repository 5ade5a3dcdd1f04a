"""What a forecast, which is made without SGX, has in addition to a budget."""

from __future__ import annotations

from typing import Literal

from msgspec import UNSET, Struct, UnsetType


class Unsupported(Struct, frozen=True, kw_only=True):
    """A system call that fails under Gramine. It is harmless if programs do without it."""

    syscall: str
    calls: int
    caller: str | None
    harmless: bool
    # The program is expected to fail for lack of it. A call may be neither harmless nor needed.
    needed: bool = False


class Port(Struct, frozen=True, kw_only=True):
    """Whether a hand port with the SGX SDK could be faster. It takes all three conditions."""

    # The verdict "shim" means that the program should stay in the library OS.
    verdict: Literal["port", "shim"] | None
    # The rate of ECALLs and OCALLs at which a port and the library OS are equally fast.
    crossover_per_s: float
    crossover_low_per_s: float
    crossover_high_per_s: float
    # The conditions under which a port wins, sorted by whether they hold.
    met: list[str]
    unmet: list[str]
    unknown: list[str]


class Forecast(Struct, frozen=True, kw_only=True):
    """What a forecast, which is made without SGX, assumed and found beside its budget."""

    enclave_bytes: int | None
    epc_bytes: int
    peak_bytes: int | None
    working_set_bytes: int | None
    threads: int | None
    unsupported: list[Unsupported]
    # The path of a manifest template to start from.
    template: str | None
    port: Port
    # Sentences on why the template will not run the program, apart from unsupported calls.
    obstacles: list[str] = []
    # It is present only if the native run was not traced. Every time is then a lower bound, also
    # the high end of a range, since system calls and forks are left out.
    lower_bound: bool | UnsetType = UNSET


class OnPlatform(Struct, frozen=True, kw_only=True):
    """The forecast for one of several platforms."""

    name: str
    sgx_s: float | None
    overhead_s: float
    overhead_low_s: float
    overhead_high_s: float
    causes: dict[str, float]
