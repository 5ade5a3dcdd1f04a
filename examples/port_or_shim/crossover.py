"""Says from how much work between calls the port is faster than the shim.

It compares the times that the two programs printed for their rounds, which leave out start-up. One
is faster only if the difference exceeds the margins of both, which are taken from the 95% intervals
of the whole runs.
"""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Rounds:
    """What one point of a sweep gave. It has no margin if it was timed only once."""

    seconds: float | None
    margin_s: float | None
    calls: float | None
    is_forecast: bool


def read_sweep(folder: Path) -> dict[int, Rounds]:
    """Returns the points that worked, by their steps per call."""
    try:
        points = json.loads((folder / "sweep.json").read_text())["points"]
        rounds = {}
        for point in points:
            if point["status"] != 0:
                continue
            low_s, high_s = point["low_s"], point["high_s"]
            rounds[int(point["parameters"]["steps"])] = Rounds(
                seconds=point["figures"]["rounds_s"]["sgx"],
                margin_s=None if low_s is None else (high_s - low_s) / 2,
                calls=point["figures"]["calls"]["sgx"],
                is_forecast=point["is_forecast"],
            )
        return rounds
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"{folder} has no sweep of this study ({error}). Run `make study-port_or_shim`.")


def faster(port: Rounds, shim: Rounds) -> str:
    if port.seconds is None or shim.seconds is None:
        return "unclear"
    if port.margin_s is None or shim.margin_s is None:
        return "unclear"
    if abs(port.seconds - shim.seconds) <= port.margin_s + shim.margin_s:
        return "unclear"
    return "port" if port.seconds < shim.seconds else "shim"


def ecall_rate(port: Rounds) -> str:
    return f"{port.calls / port.seconds:,.0f}" if port.calls and port.seconds else "unknown"


def conclusion(port: dict[int, Rounds], winners: dict[int, str]) -> str:
    port_wins = [steps for steps, winner in winners.items() if winner == "port"]
    shim_wins = [steps for steps, winner in winners.items() if winner == "shim"]
    if not port_wins:
        return "The port is clearly faster at no point. Try more steps per call, or a larger table."
    if not shim_wins:
        return "The shim is clearly faster at no point. Try fewer steps per call."
    below, above = max(shim_wins), min(port_wins)
    if below > above:
        return "The curves cross more than once. Measure again on a quieter machine."
    return (
        f"The crossover lies between {below} and {above} steps per call, which is between "
        f"{ecall_rate(port[below])} and {ecall_rate(port[above])} ECALLs a second."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=Path, help="the folder of the port's sweep")
    parser.add_argument("shim", type=Path, help="the folder of the shim's sweep")
    arguments = parser.parse_args()
    port, shim = read_sweep(arguments.port), read_sweep(arguments.shim)
    shared_steps = sorted(port.keys() & shim.keys())
    if not shared_steps:
        sys.exit("No point worked in both sweeps. Their pages give the reasons.")
    for name, sweep in (("port", port), ("shim", shim)):
        if any(rounds.is_forecast for rounds in sweep.values()):
            print(f"The {name} did not run on SGX hardware, so no crossover was measured.")
            return

    winners = {steps: faster(port[steps], shim[steps]) for steps in shared_steps}
    print(f"{'steps per call':>14}  {'ECALLs/s':>10}  {'port':>9}  {'shim':>9}  faster")
    for steps, winner in winners.items():
        times = (sweep[steps].seconds for sweep in (port, shim))
        cells = "  ".join("  unknown" if time_s is None else f"{time_s:7.3f} s" for time_s in times)
        print(f"{steps:14}  {ecall_rate(port[steps]):>10}  {cells}  {winner}")
    print(conclusion(port, winners))


if __name__ == "__main__":
    main()
