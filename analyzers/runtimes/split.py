"""Holds the user's figures on how a hand port would divide a program.

A hand port with Intel's SDK puts only the sensitive part of a program into the enclave. A forecast
uses these figures to judge whether that would be faster than running all of it under Gramine.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Split:
    """The figures that the user gave. Each is None if it was not given."""

    # The working set of the part that would be inside the enclave.
    sensitive_bytes: int | None = None
    # The working set of the part that would stay outside.
    other_bytes: int | None = None
    # The calls that would cross between the two parts in a second.
    transitions_per_s: float | None = None
