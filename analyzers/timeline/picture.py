"""A timeline as lanes of equal cells, ready to be drawn."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ...core.timeline import RUNNING, STATES, Track
from ...core.units import PAGE_BYTES
from ..runtimes.course import AlignedTimeline

_PAGES = "memory touched"


@dataclass(frozen=True)
class ThreadRow:
    name: str
    cells: list[str]  # the state that has most of each, or nothing while there is no thread


@dataclass(frozen=True)
class Rate:
    name: str
    unit: str
    values: list[float]


@dataclass(frozen=True)
class Picture:
    edges_s: list[float]
    lanes: list[ThreadRow]
    rates: list[Rate]
    hidden: int  # threads, which worked least


def draw(course: AlignedTimeline, names: list[str], cells: int, most_lanes: int) -> Picture:
    import numpy as np
    import pandas

    timeline, length_s = course.timeline, course.reported(course.timeline.seconds)
    shown = course.edges(0, length_s, 0, cells)
    edges = np.array([course.own(time_s) for time_s in shown])
    by_thread: dict[int, list[Track]] = defaultdict(list)
    for track in timeline.named(*STATES):
        by_thread[track.thread].append(track)

    def work_s(thread: int) -> float:
        return sum(track.total for track in by_thread[thread] if track.name in RUNNING)

    lanes = []
    for thread in sorted(sorted(by_thread, key=work_s, reverse=True)[:most_lanes]):
        table = pandas.DataFrame(
            {t.name: t.between(edges, timeline.seconds) for t in by_thread[thread]}
        )
        lanes.append(
            ThreadRow(names[thread], table.idxmax(axis=1).where(table.max(axis=1) > 0, "").tolist())
        )
    kinds = [track.name for track in timeline.tracks if track.name.startswith("ocall ")]
    title = "ECALLs, OCALLs" if course.run.enclaves else "OCALLs"
    counted = {title: kinds, "traps": ["traps"], "faults": ["faults"]}
    counts = {name: course.amounts(edges, *own) for name, own in counted.items()}
    rates = [Rate(name, "/s", (found / np.diff(shown)).tolist()) for name, found in counts.items()]
    # Pages that are reloaded fault again, so this is never more than is known to have been in use.
    most = sum(course.run.peak_bytes.values()) or np.inf
    rates.append(
        Rate(_PAGES, "B", np.minimum(counts["faults"].cumsum() * PAGE_BYTES, most).tolist())
    )
    return Picture(shown.tolist(), lanes, rates, len(by_thread) - len(lanes))
