"""How the phases of a sampled run are fitted to the time of the timed runs."""

from types import SimpleNamespace

from sgxprof.analyzers import period_times


def test_a_phase_without_length_gets_all_of_the_time():
    timeline = SimpleNamespace(run=SimpleNamespace(stopped=False), built_s=0.1, to_reported=float)
    assert period_times._stretched([0.5, 0.5], 2.0, timeline).tolist() == [2.0]
