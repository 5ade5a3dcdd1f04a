"""Prepares a timeline for drawing, by cutting it into cells of equal length.

The picture has a row for each thread, with the thread's state in each cell, and a row for each rate:
of OCALLs (calls from the enclave to the host), of traps, and of page faults.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.timeline import OCALL_PREFIX, RUNNING, STATES, Track
from ...core.units import PAGE_BYTES
from ..runtimes.aligned_timeline import AlignedTimeline

if TYPE_CHECKING:
    from ..runtimes.aligned_timeline import Amounts


@dataclass(frozen=True, kw_only=True)
class ThreadRow:
    name: str
    # Each cell has the state that lasted longest in it, or "" while the thread does not exist.
    cells: list[str]


@dataclass(frozen=True, kw_only=True)
class Rate:
    """A figure with a value for each cell. Its unit is "/s" for events, "B" for memory, or "s"."""

    name: str
    unit: str
    values: list[float]


@dataclass(frozen=True, kw_only=True)
class Picture:
    # The bounds of the cells, in seconds since the start of the run.
    edges_s: list[float]
    # There is a lane, which is one row of the drawing, for each thread that is shown.
    lanes: list[ThreadRow]
    rates: list[Rate]
    # The number of threads that are left out, because they worked least.
    hidden: int
    # The name of every thread, by its pid and its slot in the enclave.
    thread_names: dict[tuple[int, int], str]


def draw(timeline: AlignedTimeline, names: list[str], cells: int, most_threads: int) -> Picture:
    """Return a picture with at most so many cells and threads. `names` has each thread's name."""
    import numpy as np

    reported_edges = timeline.edges(0, timeline.length_s, most_cells=cells)
    sampled_edges = np.array([timeline.to_sampled(edge_s) for edge_s in reported_edges])

    state_tracks: dict[int, list[Track]] = defaultdict(list)
    for track in timeline.stored.named(*STATES):
        state_tracks[track.thread].append(track)

    def running_s(thread: int) -> float:
        return sum(track.total for track in state_tracks[thread] if track.name in RUNNING)

    busiest = sorted(state_tracks, key=running_s, reverse=True)[:most_threads]
    rows = [
        ThreadRow(name=names[thread], cells=_states(timeline, state_tracks[thread], sampled_edges))
        for thread in sorted(busiest)
    ]
    return Picture(
        edges_s=reported_edges.tolist(),
        lanes=rows,
        rates=_rates(timeline, sampled_edges, cell_lengths=np.diff(reported_edges)),
        hidden=len(state_tracks) - len(rows),
        thread_names={
            (thread.pid, thread.slot): name
            for thread, name in zip(timeline.stored.threads, names, strict=True)
        },
    )


def _states(timeline: AlignedTimeline, tracks: list[Track], edges: Amounts) -> list[str]:
    """Return the state in which one thread spent most of each cell."""
    import numpy as np

    seconds = np.array([track.between(edges, timeline.stored.seconds) for track in tracks])
    return [tracks[cell.argmax()].name if cell.max() > 0 else "" for cell in seconds.T]


def _rates(timeline: AlignedTimeline, edges: Amounts, *, cell_lengths: Amounts) -> list[Rate]:
    import numpy as np

    calls = {track.name for track in timeline.stored.tracks if track.name.startswith(OCALL_PREFIX)}
    title_of_calls = "ECALLs, OCALLs" if timeline.has_ecalls else "OCALLs"
    faults = timeline.amounts(edges, "faults")
    counts = {
        title_of_calls: timeline.amounts(edges, *calls),
        "traps": timeline.amounts(edges, "traps"),
        "faults": faults,
    }
    rates = [
        Rate(name=name, unit="/s", values=(events / cell_lengths).tolist())
        for name, events in counts.items()
    ]
    # A page that is reloaded faults again, so the sum is capped at the memory that was in use.
    peak_bytes = sum(timeline.run.peak_bytes.values()) or np.inf
    touched = np.minimum(faults.cumsum() * PAGE_BYTES, peak_bytes)
    return [*rates, Rate(name="memory touched", unit="B", values=touched.tolist())]
