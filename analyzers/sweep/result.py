"""The types that `sgxprof sweep --format json` prints. They are public, so fields may only be added.

A *point* is one choice of a value for each parameter. A *knee* is a place where the time leaves the
trend that it had along one parameter. None means unknown, never zero.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from ..result import Cause, Served


class PrintedFigure(Struct, frozen=True, kw_only=True):
    """The median of a number that the program or its load printed, under SGX and natively."""

    sgx: float | None
    native: float | None


class SweepPoint(Struct, frozen=True, kw_only=True):
    """What one point gave. One that failed has a reason, and no times."""

    parameters: dict[str, str]
    # This is 0 if the program did its job, and None if the sweep ended before the point had run.
    status: int | None
    # The mean time under SGX, and its 95% interval. For a server it is the time of its load.
    wall_s: float | None = None
    low_s: float | None = None
    high_s: float | None = None
    native_s: float | None = None
    causes: list[Cause] = []
    recording: str | None = None

    # The time under SGX over the native time, and its 95% interval.
    slowdown: float | None = None
    slowdown_low: float | None = None
    slowdown_high: float | None = None
    baseline: Literal["native", "estimated"] | None = None
    unexplained_s: float | None = None
    runs: int = 0  # The number of timed runs.
    is_forecast: bool = False
    reason: str | None = None
    # A server's throughput and latency, under the keys "sgx" and "native".
    load: dict[str, Served] = {}
    figures: dict[str, PrintedFigure] = {}
    warnings: list[str] = []


class Knee(Struct, frozen=True, kw_only=True):
    """The time follows its trend as far as the value `last`, and is well above it at `first`."""

    parameter: str
    last: str
    first: str
    # This says whether the slow points have values above `last`, or below it.
    side: Literal["above", "below"]
    # The values of the other parameters along this curve.
    where: dict[str, str]
    # The id of the cause that grew there. It is None if no cause grew enough to account for it.
    cause: str | None
    # The native time grew too, by enough to account for most of it.
    is_native_too: bool
    # How much longer the point at `first` took than the trend gives, in seconds and as a factor.
    excess_s: float
    factor: float


class Sweep(Struct, frozen=True, kw_only=True):
    points: list[SweepPoint]
    # The fastest point, or for a server that with the highest throughput.
    best: SweepPoint | None
    knees: list[Knee]
