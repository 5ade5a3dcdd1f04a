"""The tracks of a timeline, and their bounds."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxprof.collectors.probing.timeline import SchedulerReading, StateTracker
from sgxprof.core import Recording, SgxprofError
from sgxprof.core.timeline import NONE, Thread, Timeline, Tracks

from ..builders import saved, small_writes

INSIDE = ("inside", 0, NONE)


def test_an_amount_is_spread_over_its_time():
    tracks = Tracks()
    tracks.add(INSIDE, 0.015, 0.04, 5)
    tracks.add(INSIDE, 0.031, 0.031, 1)
    (track,) = tracks.build()
    assert (track.steps, track.amounts) == ([1, 2, 3], pytest.approx([1, 2, 3]))
    assert track.between(np.array([0, 0.025, 0.035]), 0.035) == pytest.approx([2, 4])


def test_a_long_track_gets_coarser_and_a_rare_one_stays_sharp():
    tracks = Tracks(most_entries=500)
    tracks.add(("waiting", 0, 7), 5000, 5000.2, 0.2)
    for second in range(10_000):
        tracks.add(INSIDE, second, second + 1, 1)
    rare, steady = tracks.build()
    assert (rare.step_s, len(steady.steps) < 500) == (0.01, True)
    assert steady.total == pytest.approx(10_000, rel=1e-4)


@given(
    st.lists(
        st.tuples(st.floats(-1, 1e6), st.floats(0, 1e4), st.integers(0, 3), st.integers(1, 100)),
        max_size=30,
    )
)
def test_totals_stay_exact_within_the_bound(events):
    tracks, expected = Tracks(most_entries=8), Counter()
    for time_s, length_s, thread, amount in events:
        tracks.add(("inside", thread, NONE), time_s, time_s + length_s, amount)
        expected[thread] += amount
    made = tracks.build()
    assert {track.thread: track.total for track in made} == pytest.approx(expected, rel=1e-3)
    assert sum(len(track.steps) for track in made) <= 8


def test_a_recording_keeps_one_for_each_run_and_offers_it_as_a_table():
    made, tracks = Recording.load(saved(small_writes(), "run")), Tracks()
    tracks.add(INSIDE, 1, 1, 0.01)
    tracks.add(("faults", NONE, NONE), 1, 1, 2)
    timeline = Timeline(seconds=2, threads=[Thread(7, 1)], tracks=tracks.build())
    made.add_timeline(timeline, run=2)
    made.save()
    loaded = Recording.load("run")
    assert (loaded.timeline_of(2), loaded.timeline_of(0)) == (timeline, None)
    assert loaded.timeline.groupby("what")["amount"].sum().to_dict() == {
        "inside": 0.01,
        "faults": 2,
    }
    (loaded.path / "timelines/2.json.gz").write_bytes(b"junk")
    with pytest.raises(SgxprofError, match="damaged"):
        Recording.load("run").timeline_of(2)


def tracked(*readings):
    """Each reading has the time, the time on a core and that without one, all in ms, and a wait."""
    tracks = Tracks()
    tracker = StateTracker(tracks, row=0, first=SchedulerReading(0, 0, 0, 0, None))
    for time_ms, running_ms, runnable_ms, wait in readings:
        running_ns = running_ms * 10**6
        tracker.add(
            SchedulerReading(time_ms / 1e3, running_ns, running_ns, runnable_ms * 10**6, wait)
        )
    return {track.name: round(1e3 * track.total) for track in tracks.build()}


def test_the_lag_of_the_schedulers_totals_is_no_wait():
    assert tracked((10, 8, 0, None), (20, 20, 0, None), (30, 28, 0, None)) == {"inside": 28}
    without_core = [(10, 0, 0, None), (20, 0, 0, None), (30, 5, 25, None), (40, 5, 25, "io")]
    assert tracked(*without_core) == {"inside": 5, "runnable": 25, "io": 10}


def test_short_waits_count_once_the_thread_is_seen_in_one():
    readings = [(10, 6, 0, None), (20, 12, 0, None), (30, 18, 0, "lock")]
    assert tracked(*readings) == {"inside": 18, "lock": 12}
