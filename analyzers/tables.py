"""The tables beside the budget."""

import pandas

from ..core.recording import Recording
from .result import Hotspot, OcallKind
from .tally import Tally

_MOST_HOTSPOTS = 10
# In order of preference. A forecast has only the native profile.
_TIME_PROFILES = ("aex", "host_profile", "native_profile")


def ocalls_by_kind(tally: Tally) -> list[OcallKind]:
    counts = pandas.Series(tally.by_kind, dtype="int64").sort_index()
    ranked = counts.sort_values(ascending=False, kind="stable")
    return [OcallKind(str(kind), int(count)) for kind, count in ranked.items()]


def hotspots(recording: Recording) -> list[Hotspot]:
    """Where the samples fell. One that a trap caused counts for the function that trapped."""
    wanted = _TIME_PROFILES if recording.facts.runtime == "native" else _TIME_PROFILES[:-1]
    profile = next(filter(None, map(recording.profile, wanted)), None)
    if not profile or not profile.stacks:
        return []
    rows = []
    for stack in profile.stacks:
        frames = profile.frames_of(stack)
        frame = frames[-2] if stack.by_trap and len(frames) > 1 else frames[-1]
        rows.append((frame.function, frame.module, stack.samples))
    table = pandas.DataFrame(rows, columns=["function", "module", "samples"])
    ranked = (
        table.groupby(["function", "module"], as_index=False)
        .sum()
        .nlargest(_MOST_HOTSPOTS, "samples")
    )
    return [
        Hotspot(function, module, count / profile.samples)
        for function, module, count in zip(
            ranked["function"], ranked["module"], ranked["samples"].tolist(), strict=True
        )
    ]
