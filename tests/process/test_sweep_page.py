"""The page of a sweep, as a browser draws it."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from sgxprof.analyzers.result import Served
from sgxprof.analyzers.sweep.result import Knee, PrintedFigure, Sweep, SweepPoint
from sgxprof.tools.reports import sweep_html

from ..browsing import DESK, sizes
from ..scenes import measured_cause

MARKUP = "</svg></title><img src=x onerror=alert(1)>{{7*7}}"


def point(wall_s, paging_s=0, *, more=None, **parameters):
    return SweepPoint(
        parameters=parameters,
        status=0,
        wall_s=wall_s,
        low_s=0.9 * wall_s,
        high_s=1.1 * wall_s,
        native_s=1,
        baseline="native",
        slowdown=wall_s,
        causes=[measured_cause("startup", 0.5), measured_cause("epc_paging", paging_s)],
        unexplained_s=wall_s - 1.5 - paging_s,
        runs=5,
        **(more or {}),
    )


def knee(parameter, last, first, **where):
    return Knee(
        parameter=parameter,
        last=last,
        first=first,
        side="above",
        where=where,
        cause="epc_paging",
        is_native_too=False,
        excess_s=4,
        factor=3,
    )


def table_sweep():
    """Sizes are given out of order, and after a parameter that is no number."""
    points = [
        point(6, 4, edmm="false", size="128M"),
        point(2, edmm="false", size="32M"),
        point(2, edmm="false", size="64M"),
        point(8, 7, edmm="false", size="256M"),
        point(3, edmm="true", size="32M"),
        SweepPoint(parameters={"edmm": "true", "size": "64M"}, status=1, reason="No memory."),
        point(4, edmm="true", size="128M"),
        SweepPoint(parameters={"edmm": "true", "size": "256M"}, status=None),
    ]
    return Sweep(points=points, best=points[1], knees=[knee("size", "64M", "128M", edmm="false")])


@pytest.fixture
def show(open_page, tmp_path):
    def shown(sweep, **options):
        path = Path(tmp_path, "sweep.html")
        path.write_bytes(sweep_html.render(sweep))
        return open_page(path, **(options or DESK))

    return shown


def boxes(locator):
    return locator.evaluate_all("(all) => all.map((it) => it.getBoundingClientRect().toJSON())")


def places(chart, selector):
    """Returns each element's middle, as fractions of the chart from its bottom left corner."""
    (frame,) = boxes(chart.locator("svg"))
    return [
        (
            (box["x"] + box["width"] / 2 - frame["x"]) / frame["width"],
            (frame["bottom"] - box["y"] - box["height"] / 2) / frame["height"],
        )
        for box in boxes(chart.locator(selector))
    ]


@sizes
def test_the_curve_has_its_times_intervals_and_knee(show, size):
    page = show(table_sweep(), **size)
    chart = page.locator("figure").first
    across, up = zip(*places(chart, ".sgx.series-0 circle"), strict=True)
    assert across == pytest.approx((0.05, 0.35, 0.65, 0.95), abs=0.01)
    assert chart.locator("text[text-anchor=end]").last.text_content() == "10 s"
    assert up == pytest.approx((0.2, 0.2, 0.6, 0.8), abs=0.01)
    last_interval = chart.locator(".sgx.series-0 .interval").last
    assert [last_interval.get_attribute(end) for end in ("y1", "y2")] == ["28.00%", "12.00%"]
    assert places(chart, ".knee rect") == [pytest.approx((0.5, 0.5), abs=0.01)]
    assert chart.locator(".knee text").text_content() == "epc_paging"
    assert "64M" in page.inner_text("#knees")
    assert page.evaluate("document.documentElement.scrollWidth") == size["viewport"]["width"]


def test_a_failed_point_breaks_its_line_and_has_its_reason(show):
    page = show(table_sweep())
    chart = page.locator("figure").first
    assert chart.locator(".sgx.series-1 circle").count() == 2
    assert chart.locator(".sgx.series-1 .segment").count() == 0
    assert [across for across, _ in places(chart, ".failure")] == [pytest.approx(0.35, abs=0.02)]
    (failure,) = page.locator("#failed li").all_inner_texts()
    assert "64M" in failure
    assert failure.endswith("No memory.")
    assert "before 1 of its 8 points" in page.inner_text("header")


def test_the_causes_are_stacked_on_one_scale_and_never_scaled_to_fit(show):
    rows = show(table_sweep()).locator("#causes li")
    second_width = boxes(rows.first.locator("i.native"))[0]["width"]
    widths = [box["width"] / second_width for box in boxes(rows.nth(2).locator("i"))]
    assert widths == pytest.approx([1, 4, 0.5, 0.5], abs=0.02)
    widths = [box["width"] / second_width for box in boxes(rows.nth(3).locator("i"))]
    assert widths == pytest.approx([1, 7, 0.5], abs=0.02)
    assert "unexplained -0.50 s" in rows.nth(3).inner_text()


def test_a_server_has_its_latency_against_its_throughput(show):
    def served(clients, requests_per_s, latency_s):
        figures = Served(ready_s=1, requests=1, requests_per_s=requests_per_s, latency_s=latency_s)
        return point(2, clients=clients, more={"load": {"sgx": figures}})

    points = [served("1", 2000, 0.002), served("8", 10_000, 0.004), served("300", 8000, 0.01)]
    chart = show(Sweep(points=points, best=points[1], knees=[])).locator("figure").first
    expected = [pytest.approx(place, abs=0.01) for place in ((0.2, 0.2), (1, 0.4), (0.8, 1))]
    assert places(chart, "circle") == expected
    assert chart.locator(".line text").all_text_contents() == ["1", "8", "300"]


def test_a_wide_interval_does_not_flatten_the_curve(show):
    points = [point(1, size="1"), replace(point(5, size="2"), low_s=0, high_s=700)]
    page = show(Sweep(points=points, best=points[0], knees=[]))
    chart = page.locator("figure").first
    assert [up for _, up in places(chart, ".sgx circle")] == pytest.approx([0.1, 0.5], abs=0.01)
    assert chart.locator(".interval").last.get_attribute("y2") == "0.00%"
    assert "700 s" in page.inner_text("#points")


def test_warnings_that_differ_only_in_numbers_are_given_once(show):
    points = [point(2, size=size, more={"warnings": [f"{size}% was lost."]}) for size in "123"]
    page = show(Sweep(points=points, best=points[0], knees=[]))
    warnings = page.locator("#warnings li").all_inner_texts()
    assert warnings == ["size=1, and likewise 2 other points: 1% was lost."]


def test_users_text_stays_text(show):
    figures = {MARKUP: PrintedFigure(sgx=-1, native=0)}
    more = {"figures": figures, "warnings": [MARKUP], "recording": MARKUP}
    points = [
        point(2, more=more, **{MARKUP: value, "other": other, "fixed": MARKUP})
        for value in ("a\x1b\udcff", MARKUP)
        for other in ("b", MARKUP)
    ]
    points[0] = SweepPoint(parameters=points[0].parameters, status=1, reason=MARKUP)
    page = show(Sweep(points=points, best=points[-1], knees=[]))
    assert page.locator("img").count() == 0
    for part in ("h1", "#best", "#curves", "#causes", "#failed", "#points", "#warnings"):
        assert MARKUP in page.inner_text(part)
    assert "a\\x1b" in page.inner_text("#points")


def test_many_series_are_divided_among_charts(show):
    points = [point(2, a=str(a), b=str(b)) for a in range(9) for b in range(8)]
    page = show(Sweep(points=points, best=points[0], knees=[]))
    charts = page.locator("figure", has=page.get_by_role("heading", name="Time"))
    assert [chart.locator(".sgx").count() for chart in charts.all()] == [6, 2]


def test_a_sweep_whose_only_point_failed_has_no_curve(show):
    failed = SweepPoint(parameters={"size": "1"}, status=3)
    page = show(Sweep(points=[failed], best=None, knees=[]))
    assert page.locator("figure").count() == 0
    assert "status 3" in page.inner_text("#failed")


def test_a_forecast_says_so_and_the_theme_can_be_changed(show):
    forecast = point(2, size="1", more={"is_forecast": True})
    page = show(Sweep(points=[forecast], best=forecast, knees=[]), color_scheme="dark")
    assert "are forecasts" in page.inner_text("header")
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(21, 24, 28)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(255, 255, 255)"
