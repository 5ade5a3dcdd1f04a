"""Choosing a phase or dragging a range in the HTML report, in a real browser."""

import re

import pytest

from ..browsing import CLIPBOARD, DESK, FORMATS, PHONE, PYTHON, copied, sizes
from ..builders import saved
from ..stories import three_phases

FOLLOWING_SECTIONS = ("#budget", "#advice", "#graphs", "#ocalls", "#hotspots")


@pytest.fixture(scope="module")
def pages_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture
def report(cli, open_page, pages_folder):
    """Opens the report of a recording, which is written only once for all the tests here."""

    def opened(source=PYTHON, **options):
        path = pages_folder / f"{source.name}.html"
        if not path.exists():
            assert cli("explain", source, "-o", path).status == 0
        return open_page(path, **options)

    return opened


def seconds(text):
    value, unit = text.split()
    return float(value) * {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}[unit]


def count(text):
    """Reads a whole number such as `1,754`, or the `<1` that stands for a part of a sample."""
    return 0 if text == "<1" else int(text.replace(",", ""))


def budget(page):
    """Returns the seconds of each bar that is shown, by its name, and those of the last as "total"."""
    rows = page.locator(".waterfall li:visible").evaluate_all(
        "(rows) => rows.map((row) => [row.dataset.name, row.querySelector('.figure').textContent])"
    )
    return {name: seconds(text) for name, text in rows[:-1]} | {"total": seconds(rows[-1][1])}


def graph_totals(page):
    """Returns the weight of each flame graph's root, by the graph's id."""
    totals = page.locator(".flame").evaluate_all(
        "(graphs) => graphs.map((graph) => [graph.id, graph.querySelector('.figures').textContent])"
    )
    return {name: count(text.split()[0]) for name, text in totals}


def phase_buttons(page):
    return page.locator(".phases button").all()[1:]


def heading(page, section):
    return page.locator(f"{section} h2").inner_text()


def drag(page, from_s, to_s, by_touch=False):
    page.locator(".strip").evaluate("(strip) => strip.scrollIntoView({ block: 'center' })")
    strip = page.locator(".strip").bounding_box()
    length_s = float(page.locator(".lanes").get_attribute("data-seconds"))
    times_s = [from_s + (to_s - from_s) * step / 4 for step in range(5)]
    points = [
        {"x": strip["x"] + strip["width"] * time_s / length_s, "y": strip["y"] + 10}
        for time_s in times_s
    ]
    if by_touch:
        session = page.context.new_cdp_session(page)
        session.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": points[:1]})
        for point in points[1:]:
            session.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    else:
        page.mouse.move(points[0]["x"], points[0]["y"])
        page.mouse.down()
        page.mouse.move(points[-1]["x"], points[-1]["y"], steps=4)
        page.mouse.up()
    page.locator("#range-command").wait_for()


@pytest.mark.parametrize(
    "source",
    [PYTHON, FORMATS / "2/sdk", FORMATS / "2/probe_server", FORMATS / "2/probe_hang"],
    ids=["python", "sdk", "server", "hang"],
)
def test_the_phases_add_up_to_the_whole_run_in_every_view(report, source):
    page = report(source)
    whole_graphs = graph_totals(page)
    whole_s = budget(page)["total"]
    graphs = []
    budgets = []
    for button in phase_buttons(page):
        button.click()
        graphs.append(graph_totals(page))
        budgets.append(budget(page))

    # Each figure that the page shows is rounded, to a whole count or to a hundredth of a second.
    assert whole_graphs and budgets
    for name, whole in whole_graphs.items():
        assert sum(totals[name] for totals in graphs) == pytest.approx(whole, abs=len(graphs))
    total_s = sum(bars["total"] for bars in budgets)
    assert total_s == pytest.approx(whole_s, abs=0.005 * (len(budgets) + 1))
    for bars in budgets:
        phase_s = bars.pop("total")
        assert sum(bars.values()) == pytest.approx(phase_s, abs=0.005 * (len(bars) + 1))


def test_a_phases_advice_keeps_its_price_and_its_figures(report):
    page = report(FORMATS / "2/sdk")
    prices = 0
    for button in phase_buttons(page):
        button.click()
        assert "at most 0 bytes" not in page.locator("#advice").inner_text()
        for advice in page.locator(".advice > li:visible").filter(has_text="worker").all():
            assert "Price: " in advice.inner_text()
            prices += 1
    assert prices > 0


def test_while_the_enclave_is_built_nothing_runs_inside(report):
    page = report()
    page.get_by_role("button", name="building the enclave").click()
    for view in ("time", "ocalls", "traps", "waits"):
        text = page.locator(f"#graph-{view}").inner_text()
        assert "Nothing has run inside the enclave yet" in text
    assert "stacks pass" not in page.locator("#graphs").inner_text()


def test_headings_say_which_phase_is_shown_and_print_keeps_it(report):
    page = report()
    for section in FOLLOWING_SECTIONS:
        assert heading(page, section).endswith(": the whole run")
    whole = {
        section: page.locator(f"{section} li:visible").all_inner_texts()
        for section in ("#advice", "#ocalls", "#hotspots")
    }
    page.get_by_role("button", name="3. main").click()
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        for section in FOLLOWING_SECTIONS:
            assert ": phase 3, main (" in heading(page, section)
        for section, items in whole.items():
            assert page.locator(f"{section} li:visible").all_inner_texts() != items
        assert page.locator("#advice").inner_text().count("is reopened") == 1
        assert page.locator("#selected").is_visible()


@sizes
def test_the_strip_names_the_phases_and_the_axis_has_ticks(report, size):
    page = report(**size)
    names = page.locator(".phase").all_inner_texts()
    assert names == [button.inner_text() for button in phase_buttons(page)]
    assert "start-up" in names[1] and "shutting down" in names[-1]
    assert re.search(r"loading, [\d.]+ s of startup", page.locator("#timeline ol").inner_text())
    assert page.locator(".axis span").all_inner_texts() == ["0 s", "1 s", "2 s", "3 s", "4 s"]


def test_a_phase_has_as_many_ocalls_in_its_list_as_in_its_graph(report):
    page = report()
    phase_buttons(page)[-1].click()
    listed = sum(map(count, page.locator("#ocalls li:visible span").all_inner_texts()))
    assert listed == pytest.approx(graph_totals(page)["graph-ocalls"], rel=0.02)


@sizes
def test_dragging_chooses_a_range(cli, report, size):
    """From 0.25 s the program writes for 0.6 s in load_index, and then computes in warm_cache."""
    folder = saved(three_phases().recording(), "run")
    page = report(folder, **size, **CLIPBOARD)
    drag(page, from_s=1.1, to_s=0.55, by_touch=size is PHONE)

    shown = re.fullmatch(r"Where the time goes: (\S+) to (\S+) s", heading(page, "#budget"))
    from_s, to_s = map(float, shown.groups())
    assert (from_s, to_s) == pytest.approx((0.55, 1.1), abs=0.05)
    assert heading(page, "#graphs").endswith(f"{shown[1]} to {shown[2]} s")
    assert heading(page, "#advice").endswith("the whole run")
    boxes = " ".join(page.locator(".boxes:visible").all_text_contents())
    assert "load_index" in boxes and "warm_cache" in boxes and "serve" not in boxes
    # Times in the heading are rounded to 0.01 s, in which the program makes 1,250 writes.
    writes = pytest.approx((0.85 - from_s) / 8e-6, abs=700)
    assert graph_totals(page)["graph-ocalls"] == writes
    assert count(page.locator("#ocalls li:visible span").inner_text()) == writes

    assert page.locator("#hotspots li:visible code").all_inner_texts() == ["warm_cache"]

    command = copied(page, page.locator("#range-command")).replace("DIR", str(folder)).split()
    result = cli(*command[1:], "--format=json").json
    assert budget(page)["total"] == pytest.approx(result["wall_s"]["sgx"], abs=0.02)
    assert budget(page)["transitions"] == pytest.approx(result["causes"][0]["seconds"], abs=0.02)

    page.get_by_role("button", name="The whole run").click()
    assert "serve" in page.locator("#graph-time .boxes").text_content()


def test_a_reload_keeps_the_choice_and_the_theme(report):
    page = report(**DESK)
    page.get_by_role("button", name="3. main").click()
    page.get_by_text("Light or dark").click()
    page.locator("#budget a:visible").first.click()
    totals = graph_totals(page)
    page.reload()
    assert ": phase 3, main" in heading(page, "#budget")
    assert graph_totals(page) == totals
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 24, 28)"
