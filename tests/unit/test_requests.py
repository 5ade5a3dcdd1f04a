"""Which exchanges are requests, and what is said of the slowest, from a stored recording."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.analyzers.requests import counting, tails
from sgxprof.core import Recording
from sgxprof.core.facts import Load, Run
from sgxprof.core.requests import (
    Durations,
    Exchanges,
    ExchangeWork,
    Pause,
    SlowExchange,
    StackShare,
    bin_of,
)
from sgxprof.tools.reports import render

from ..goldens import FORMAT_2

STORED = FORMAT_2 / "requests"


def durations(*times_s):
    total = Durations()
    for seconds in times_s:
        total += Durations(bins={bin_of(round(seconds * 1e9)): 1}, longest_s=seconds)
    return total


def alike(count, seconds=1e-4):
    return Durations(bins={bin_of(round(seconds * 1e9)): count}, longest_s=seconds)


def counted(sent=None, **exchanges):
    load = Load(ready_s=1, requests=sent)
    return counting.of_run(Run(pass_name="probe", load=load, exchanges=Exchanges(**exchanges)))


@pytest.mark.parametrize("share", [0.5, 0.99])
def test_a_percentile_is_within_a_bin_of_the_true_one(share):
    generator = random.Random(1)
    times_s = sorted(generator.lognormvariate(-8, 2) for _ in range(500))
    true_s = times_s[round(share * 500) - 1]
    assert durations(*times_s).quantile_s(share) == pytest.approx(true_s, rel=1 / 16)


@pytest.mark.parametrize(
    ("signs", "sent", "count"),
    [(100, None, 1000), (3, None, 1100), (0, 1000, 1000), (0, 1100, 1100)],
    ids=["signs of TLS", "a few by chance", "only the load's count shows TLS", "plain"],
)
def test_openings_are_requests_unless_the_server_speaks_tls(signs, sent, count):
    openings = alike(100, 0.01)
    requests = counted(sent, ordinary=alike(1000), openings=openings, hellos=100, tls_signs=signs)
    assert (requests.durations.count, requests.problem) == (count, None)
    assert requests.durations.longest_s == (1e-4 if count == 1000 else 0.01)


def test_requests_that_cannot_be_told_apart_get_no_figures():
    assert "pipelining" in counted(ordinary=alike(1000), unclear=20).problem
    assert "the load made 16,000" in counted(16_000, ordinary=alike(1000)).problem
    few = counted(1001, ordinary=alike(1000), unclear=1)
    assert not few.problem
    assert "1 exchange that could not be told apart" in few.notes[0]
    assert "only 250 requests" in counted(250, ordinary=alike(1000)).notes[0]


def test_a_pause_before_any_reply_gets_no_figures():
    assert (
        "in 30 of 600 exchanges the client paused"
        in counted(600, ordinary=alike(570), unclear=30, paused=30).problem
    )


@pytest.mark.parametrize(("sent", "is_confirmed"), [(None, False), (100, True), (25, False)])
def test_only_the_loads_count_confirms_that_exchanges_are_requests(sent, is_confirmed):
    requests = counted(sent, ordinary=alike(100))
    assert (requests.is_confirmed, requests.problem) == (is_confirmed, None)
    assert bool(requests.notes) != is_confirmed


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_without_a_count_the_report_speaks_of_round_trips(cli, form):
    folder = shutil.copytree(STORED, Path("uncounted"))
    facts = json.loads((folder / "recording.json").read_text())
    for run in facts["runs"]:
        del run["load"]["requests"]
    (folder / "recording.json").write_text(json.dumps(facts))
    assert cli("explain", folder, "--format=json").json["requests"]["unit"] == "round trip"
    assert cli("explain", folder, f"--format={form}", "-o", "report").status == 0
    words = " ".join(Path("report").read_text().split())
    assert "2,500 round trips" in words
    assert "The number of requests is unknown" in words


def test_weak_signs_of_http2_give_way_only_to_the_very_same_count():
    def problem(sent, like_http2):
        return counted(sent, ordinary=alike(1000), like_http2=like_http2).problem

    assert "give --requests N" in problem(None, like_http2=1000)
    assert "HTTP/2's frames" in problem(990, like_http2=1000)
    assert problem(1000, like_http2=1000) is None
    assert problem(None, like_http2=5) is None


@pytest.mark.parametrize(("signs", "sent"), [(300, None), (300, 600), (0, 600)])
def test_tls_is_judged_for_each_port(signs, sent):
    plain = Exchanges(openings=alike(300), hellos=300)
    tls = Exchanges(ordinary=alike(300), openings=alike(300, 0.01), hellos=300, tls_signs=signs)
    exchanges = replace(plain + tls, ports={80: plain, 443: tls})
    load = Load(ready_s=1, requests=sent)
    requests = counting.of_run(Run(pass_name="probe", load=load, exchanges=exchanges))
    assert (requests.durations, requests.problem) == (alike(600), None)
    assert "to port 443 look like TLS" in requests.notes[-1]
    opening = SlowExchange(start_s=0, duration_s=1, kind="opening", port=80)
    assert requests.includes(opening)
    assert not requests.includes(replace(opening, port=443))


@pytest.mark.parametrize(
    ("examined_ms", "reported_ms", "common_ms"),
    [
        ([555, 0.6], [186], []),
        ([417, 86, 79, 68], [129], []),
        ([0.5, 0.4], [40, 40], []),
        ([100, 40, 40, 40, 0.5], [42, 42, 42], [40, 40, 40, 0.5]),
    ],
)
def test_another_run_explains_only_the_tail_that_both_had(examined_ms, reported_ms, common_ms):
    slowest = [SlowExchange(start_s=0, duration_s=ms / 1000) for ms in examined_ms]
    reported = alike(600) + durations(*(ms / 1000 for ms in reported_ms))
    common = tails.in_common(slowest, reported)
    assert [1000 * exchange.duration_s for exchange in common] == pytest.approx(common_ms)


def test_a_stall_that_only_the_run_with_stacks_had_is_no_cause():
    recording = Recording.load(STORED)
    assert "from another run" in explain(recording).requests.notes[-1]
    recording.facts.runs[0].exchanges.ordinary = alike(2500)
    requests = explain(recording).requests
    assert requests.slowest.causes == []
    assert "whose tail differs" in requests.notes[-1]


def test_the_stored_stall_is_named_in_every_format(cli):
    requests = cli("explain", STORED, "--format=json").json["requests"]
    assert (requests["count"], requests["unit"]) == (2500, "request")
    assert requests["p99_s"] < 0.04 <= requests["max_s"]
    assert [culprit["function"] for culprit in requests["slowest"]["culprits"]] == ["renew_lease"]
    assert requests["slowest"]["causes"][0]["id"] == "sleep"
    for form in ("text", "markdown"):
        words = " ".join(cli("explain", STORED, f"--format={form}").out.replace("\\", "").split())
        assert "in 5 of the 25 slowest, from renew_lease" in words


class Scene:
    """The stored recording, in which a test plants other slow requests."""

    def __init__(self):
        self.recording = Recording.load(STORED)

    def stack(self, kind, function):
        """Returns the index of the most frequent stack that has the function."""
        profile = self.recording.profile(self.recording.names_of(kind)[0])
        return max(
            (stack.samples, index)
            for index, stack in enumerate(profile.stacks)
            if stack.phase == "load"
            and function in (frame.function for frame in profile.frames_of(stack))
        )[1]

    def tick(self):
        return [StackShare("time", self.stack("time", "look_up"), 1)]

    def slowest(self, *, times=10, seconds=0.02, **details):
        timeline = self.recording.timeline_of(self.recording.facts.timelines[-1])
        exchange = SlowExchange(start_s=0, duration_s=seconds, **details)
        timeline.slow = [replace(exchange, start_s=0.1 * number) for number in range(times)]
        for run in self.recording.facts.runs:
            if run.exchanges:
                run.exchanges.ordinary = alike(2500 - times, 7e-5) + alike(times, seconds)
        slowest = explain(self.recording).requests.slowest
        return [cause.id for cause in slowest.causes], [c.function for c in slowest.culprits]


@pytest.fixture
def scene():
    return Scene()


def test_unusual_work_is_named_and_the_same_work_for_many_requests_is_not(scene):
    work = ExchangeWork(seconds=0.02, replies=1, stacks=scene.tick())
    assert scene.slowest(work=work) == (["application"], ["look_up"])
    assert scene.slowest(work=replace(work, replies=400)) == (["queueing"], [])


def test_once_is_no_stall_unless_it_is_long(scene):
    work = ExchangeWork(seconds=0.02, stacks=scene.tick())
    assert scene.slowest(times=1, work=work) == ([], [])
    long_work = replace(work, seconds=0.2)
    assert scene.slowest(times=1, seconds=0.2, work=long_work) == (["application"], ["look_up"])


def test_a_tick_in_a_request_that_lacked_a_core_is_not_blamed(scene):
    work = ExchangeWork(seconds=1e-4, stacks=scene.tick())
    assert scene.slowest(work=work, pauses=[Pause(state="queued", seconds=0.02)]) == (["cpu"], [])


def test_a_quick_call_that_is_late_by_no_more_than_the_scheduler_is_not_blamed(scene):
    call = Pause(state="io", seconds=0.012, ocall="send", stack=scene.stack("calls", "answer"))
    assert scene.slowest(pauses=[call]) == (["io"], ["answer"])
    assert scene.slowest(pauses=[call, Pause(state="queued", seconds=0.008)]) == (["cpu"], [])


def test_a_wait_for_a_thread_that_was_held_or_had_no_core_is_not_blamed(scene):
    wait = Pause(state="lock", seconds=0.02, ocall="futex")
    assert scene.slowest(pauses=[wait]) == (["lock"], [])
    assert scene.slowest(pauses=[replace(wait, others_delayed_s=0.019)]) == ([], [])


def test_a_request_without_a_history_gets_no_cause(scene):
    assert scene.slowest(pauses=[Pause(state="unseen", seconds=0.02)]) == ([], [])


def test_a_damaged_histogram_is_refused(cli, tmp_path):
    text = (STORED / "recording.json").read_text()
    (tmp_path / "recording.json").write_text(text.replace('"longest_s": ', '"longest_s": -'))
    outcome = cli("explain", tmp_path)
    assert outcome.status
    assert "recording.json is damaged" in outcome.err


def test_without_a_stack_a_timed_wait_is_not_called_a_sleep(scene):
    scene.slowest(pauses=[Pause(state="sleep", seconds=0.02, ocall="futex")])
    [cause] = explain(scene.recording).requests.slowest.causes
    assert cause.evidence[0].startswith("a timed wait (a sleep, or a lock such as Python's GIL)")


def with_timed_runs(*request_times_s):
    """Explains runs in each of which 2,500 requests of one length came one after the other."""
    recording = Recording.load(STORED)
    runs = recording.facts.runs
    first, *others = recording.runs_as("timed")
    for run in others:
        run.role = "instrumented"
    timed = [
        replace(
            first,
            wall_s=2500 * seconds,
            load=replace(first.load, requests=2500, latency_s=seconds),
            exchanges=Exchanges(ordinary=alike(2500, seconds)),
        )
        for seconds in request_times_s
    ]
    runs[runs.index(first)] = timed[0]
    runs += timed[1:]
    return explain(recording)


def words_of(result, form):
    report = render(form, result, {"time": "It has no stacks."} if form == "html" else False)
    return " ".join(report.decode().replace("\\", "").split())


def test_the_rate_of_several_runs_agrees_with_their_mean_time():
    result = with_timed_runs(0.007, 0.001)
    assert result.wall_s.sgx == pytest.approx(10)
    assert result.load["sgx"].requests_per_s == pytest.approx(2500 / 10)
    assert "(over 2 runs, of 143 to 1,000 requests/s)" in words_of(result, "text")


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_the_percentiles_say_which_run_they_are_of_and_show_runs_that_disagree(form):
    words = words_of(with_timed_runs(0.007, 0.001), form)
    assert "one of 2 runs, the one with the lower 99th percentile" in words
    assert re.search(r"The runs disagree: .*? 99th percentiles 1(\.0+)? ms to 7(\.0+)? ms", words)
    words = words_of(with_timed_runs(0.001, 0.0011, 0.0012), form)
    assert "one of 3 runs, the one with the middle 99th percentile" in words
    assert "disagree" not in words
    assert "That is one of" not in words_of(with_timed_runs(0.001), form)
