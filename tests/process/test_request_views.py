"""A server's requests in the HTML report, on the timeline and in its trace."""

import itertools
import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.analyzers.result import Culprit, RequestTimes, SlowestRequests, SlowRequest, Stall
from sgxprof.analyzers.runtimes.aligned_timeline import AlignedTimeline
from sgxprof.analyzers.timeline import picture
from sgxprof.core import Recording
from sgxprof.tools.reports import html, timeline_text, timeline_trace
from sgxprof.tools.reports.html_requests import RequestChart

from ..browsing import FORMATS, sizes
from ..timed_requests import drawn, summed

MARKUP = '"><img src=x onerror=alert(1)>[bold]'


@pytest.fixture(scope="module")
def server():
    """The explanation and the picture of a server that stalls. Its first two requests overlap."""
    recording = Recording.load(FORMATS / "2/probe_server")
    result = explain(recording)
    timeline = AlignedTimeline.required(recording)
    thread = timeline.stored.threads[0]
    slow = [
        SlowRequest(
            start_s=share * timeline.length_s,
            duration_s=duration_s,
            pid=thread.pid,
            thread=thread.slot,
            activity="fsync OCALLs",
            function=function,
        )
        for share, duration_s, function in [
            (0.5, 0.021, "checkpoint"),
            (0.501, 0.02, MARKUP),
            (0.75, 0.005, None),
        ]
    ]
    culprits = [Culprit(function=MARKUP, module="app", share=1)]
    slowest = SlowestRequests(causes=[replace(result.causes[0], culprits=culprits)])
    requests = summed(drawn(stalled=0.002), slow=slow, slowest=slowest)
    names = [thread.name for thread in result.threads]
    return replace(result, requests=requests), picture.draw(timeline, names, 72, 12)


def opened(open_page, result, drawing, **options):
    Path("report.html").write_bytes(html.render(result, {"time": "None."}, picture=drawing))
    return open_page("report.html", **options)


@sizes
def test_the_page_draws_the_distribution_and_the_slow_requests(open_page, server, size):
    result, drawing = server
    page = opened(open_page, result, drawing, **size)
    assert page.evaluate("document.documentElement.scrollWidth") <= size["viewport"]["width"]

    median, p99 = (page.locator(f".bars .{name}").bounding_box() for name in ("median", "p99"))
    bars = page.locator(".bars i").evaluate_all(
        "(bars) => bars.map((bar) => bar.getBoundingClientRect().toJSON())"
    )
    tallest = max(bars, key=lambda bar: bar["height"])
    assert abs(tallest["x"] - median["x"]) < (p99["x"] - median["x"]) / 2
    assert bars[-1]["x"] > p99["x"]
    assert min(bar["height"] for bar in bars) > 10

    text = page.locator("#requests").inner_text()
    assert "Of 25,000 requests" in text
    start = f"{result.requests.slow[0].start_s:.2f} s"
    assert f"21 ms\t{start}\tfsync OCALLs, in checkpoint\t{result.threads[0].name}" in text
    assert text.count("<img src=x onerror=alert") == 2

    mark = page.locator('.slow-requests [title$="fsync OCALLs, in checkpoint"]').bounding_box()
    plot = page.locator("#plot").bounding_box()
    assert mark["x"] == pytest.approx(plot["x"] + plot["width"] / 2, abs=1)


def test_the_page_says_why_requests_were_not_timed(open_page, server):
    result, drawing = server
    untimed = replace(result, requests=RequestTimes(not_timed="The client pipelines them."))
    page = opened(open_page, untimed, drawing)
    assert "The client pipelines them." in page.locator("#requests").inner_text()
    assert page.locator(".histogram, .slow-requests").count() == 0
    page = opened(open_page, replace(result, requests=RequestTimes()), drawing)
    assert page.locator("#requests").count() == 0


@pytest.mark.parametrize("times_s", [[1e-4], [1e-7, 900], [1.1e-3, 1.2e-3], [2e-5, 0.02]])
def test_any_distribution_fits_the_chart(times_s):
    chart = RequestChart(summed([times_s]))
    assert all(0 < bar.left < bar.left + bar.width < 100 for bar in chart.bars())
    assert 1 <= len(chart.time_ticks()) <= 6


def test_requests_that_overlap_are_on_separate_tracks_of_the_trace(server):
    result, drawing = server
    events = json.loads(timeline_trace.render(result, drawing, False))["traceEvents"]
    tracks = [event["tid"] for event in events if event.get("args") == {"name": "slow requests"}]
    first, second = (
        [event for event in events if event["ph"] == "X" and event["tid"] == track]
        for track in tracks
    )
    assert [span["name"] for span in first] == ["fsync OCALLs, in checkpoint", "fsync OCALLs"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(first))
    assert first[0]["dur"] == pytest.approx(21_000, abs=1)
    assert [span["args"] for span in second] == [
        {"thread": result.threads[0].name, "function": MARKUP}
    ]


def test_stalls_that_follow_closely_do_not_overlap_in_the_trace(server):
    result, drawing = server
    stall = Stall(
        function="compact",
        place="compact",
        count=3,
        length_s=0.02,
        period_s=None,
        starts_s=[0.1, 0.11, 0.2],
    )
    trace = json.loads(timeline_trace.render(replace(result, stalls=[stall]), drawing, False))
    spans = [event for event in trace["traceEvents"] if event["name"] == "compact"]
    assert [span["dur"] for span in spans] == [10_000, 20_000, 20_000]


def test_the_chart_for_a_terminal_marks_them(server):
    lines = timeline_text.render(*server, False).decode().splitlines()
    (row,) = (line for line in lines if line.startswith("slow requests"))
    assert row.split()[2:] == ["█", "▂", "21", "ms"]
