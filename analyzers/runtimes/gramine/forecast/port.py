"""Judges whether a hand port of a program to Intel's SGX SDK could be faster than a library OS.

The method is that of Hasan, Riley and Ponomarev, who call a library OS a "shim". A shim runs the
whole program in the enclave. A port keeps all but the sensitive data outside, where a cache miss is
cheaper, and pays for that with transitions into and out of the enclave.
"""

from __future__ import annotations

from typing import Literal

from .....core.costs import Costs
from .....core.statistics import Estimate
from .....core.units import MIB, format_size
from ....result import Port
from ...split import Split

# The low end of a calibrated cost can be zero, and the cost of a transition is used as a divisor.
_MIN_TRANSITION_S = 1e-9


def _reciprocal(estimate: Estimate) -> Estimate:
    return Estimate(low=1 / estimate.high, value=1 / estimate.value, high=1 / estimate.low)


def crossover(costs: Costs, call: str = "ocall") -> Estimate:
    """Returns the transitions per second above which a port cannot be faster.

    A port gains most in a program that does nothing but miss the cache. This many transitions, at
    the unit cost named `call`, use up what it gains in one second of such a program.
    """
    misses_per_s = _reciprocal(costs["native_miss"].seconds)
    # The cost "cache_miss" is what a miss takes in an enclave beyond a native one.
    gain_s = costs["cache_miss"].seconds * misses_per_s
    return gain_s * _reciprocal(costs[call].seconds.clipped(low=_MIN_TRANSITION_S))


def judge(costs: Costs, working_set_bytes: int | None, split: Split) -> Port:
    """Tests the three conditions that must all hold for a port to be faster.

    `split` has the user's figures on how the port would divide the program. Any may be missing.
    """
    cache_bytes = costs.platform.cache_mib * MIB
    cache = format_size(cache_bytes)
    limit_per_s = crossover(costs)
    met: list[str] = []
    unmet: list[str] = []
    unknown: list[str] = []

    condition = f"the sensitive working set fits {cache} of cache"
    if split.sensitive_bytes is None:
        unknown.append(condition)
    elif split.sensitive_bytes <= cache_bytes:
        met.append(condition)
    else:
        unmet.append(condition)

    other_bytes = split.other_bytes
    if other_bytes is None and working_set_bytes:
        other_bytes = max(working_set_bytes - (split.sensitive_bytes or 0), 0)
    condition = f"the working set outside it exceeds {cache}"
    if other_bytes is None:
        unknown.append(condition)
    elif other_bytes > cache_bytes:
        met.append(f"{condition} (it is {format_size(other_bytes)})")
    else:
        unmet.append(f"{condition} (it is {format_size(other_bytes)})")

    limit_to_two_digits = float(f"{limit_per_s.value:.2g}")
    condition = f"it makes under {limit_to_two_digits:,.0f} transitions a second"
    if split.transitions_per_s is None:
        unknown.append(condition)
    elif split.transitions_per_s < limit_per_s.value:
        met.append(condition)
    else:
        unmet.append(condition)

    verdict: Literal["port", "shim"] | None = None
    if unmet:
        verdict = "shim"
    elif not unknown:
        verdict = "port"
    return Port(
        verdict=verdict,
        crossover_per_s=limit_per_s.value,
        crossover_low_per_s=limit_per_s.low,
        crossover_high_per_s=limit_per_s.high,
        met=met,
        unmet=unmet,
        unknown=unknown,
    )
