"""Reads from a heading or a file's name which side of a comparison a run is on.

There are three sides: "sgx" is the run in an enclave, "native" is the run of the plain program,
and "direct" is the run under gramine-direct, which is Gramine without SGX.
"""

import re
from typing import Literal

Side = Literal["sgx", "native", "direct"]

_RUNTIME = r"sgx|gramine|occlum|ego|(?:open ?)?enclave"
# The order matters, since a label such as "without SGX" also matches the last pattern.
_PATTERN_BY_SIDE: dict[Side, str] = {
    "direct": r"gramine[- ]direct|(?<!out )gramine\W{1,4}(?:but )?(?:no|non|without)[- ]sgx",
    "native": rf"\b(?:nativ|baseline|(?:without|outside|no|non)[- ](?:of )?(?:the )?(?:{_RUNTIME}))",
    "sgx": rf"\b(?:{_RUNTIME})\b",
}
_CONJUNCTION = re.compile(r"\b(and|vs|versus)\b")


def side_named(label: str) -> Side | None:
    """Returns the side that a label names, or None if it names none or, as "native vs SGX", two."""
    for side, pattern in _PATTERN_BY_SIDE.items():
        other_words, matches = re.subn(pattern, " ", label.lower())
        if not matches:
            continue
        if side != "sgx" and _CONJUNCTION.search(other_words):
            return None
        return side
    return None
