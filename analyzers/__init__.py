"""Works out from a recording how much slower a program runs under SGX, why, and what to change.

Only `explain` is public. The modules of this package may change in any release.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..core.recording import Recording
    from .result import Explanation

__all__ = ["explain"]


def explain(recording: Recording) -> Explanation:
    """Return how much slower the program is, why, and what to change.

    The result's attributes are the keys of `sgxprof explain --format json`.
    """
    # The import is slow, and `sgxprof flame` uses this package without needing it.
    from .explanation import build

    return build(recording)
