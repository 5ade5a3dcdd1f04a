"""A server's start is explained apart from its load."""

import pytest

from sgxprof.analyzers import explanation
from sgxprof.core import Recording
from sgxprof.core.facts import Requests
from sgxprof.core.timeline import TimeRange

from ..rig import ROOT

SERVER = ROOT / "tests/formats/2/probe_server"


def test_the_start_has_the_causes_and_advice_of_its_range_of_time():
    result = explanation.build(Recording.load(SERVER))
    start = result.start
    ranged = explanation.build(Recording.load(SERVER), time_range=TimeRange(0, start.sampled_s))
    assert start.causes[0].id == "startup"
    assert {cause.id: cause.seconds for cause in start.causes} == pytest.approx(
        {cause.id: cause.seconds for cause in ranged.causes}
    )
    assert start.advice[0].id == ranged.advice[0].id == "enclave_size"
    assert "startup" not in [cause.id for cause in result.causes]


def test_a_start_that_is_about_as_fast_as_the_native_one_is_left_out():
    recording = Recording.load(SERVER)
    for run in recording.facts.runs:
        run.load.ready_s = 0.3
    assert not explanation.build(recording).start


def test_a_start_without_a_timeline_says_how_to_get_its_causes(cli):
    assert "record with the passes probe" in cli("explain", ROOT / "tests/formats/1/server").out


def test_a_server_whose_requests_failed_gets_no_advice_on_its_start():
    recording = Recording.load(SERVER)
    for run in recording.facts.runs:
        run.load.outcome = Requests(sent=run.load.requests, failed=run.load.requests)
    result = explanation.build(recording)
    assert result.failed
    assert not result.start
