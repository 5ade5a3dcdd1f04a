"""The parts of the HTML report, in a real browser."""

import pytest

from ..builders import HOSTILE, saved
from ..stories import three_phases


@pytest.fixture
def report(cli, hostile_run, open_page):
    assert cli("explain", hostile_run, "-o", "report.html").status == 0
    return lambda **options: open_page("report.html", **options)


def test_every_part_is_there_and_hostile_names_stay_text(report):
    page = report()
    assert page.locator("h2").all_text_contents() == [
        "Where the time goes",
        "What to do",
        "Flame graphs",
        "OCALLs by kind",
        "Hotspots",
        "Processes",
        "Machine",
        "Details",
        "Method",
    ]
    assert HOSTILE[0] in page.locator("h1").text_content()
    assert HOSTILE[1] in page.locator("#machine").text_content()
    assert (page.locator(".flame").count(), page.locator("img").count()) == (3, 0)
    assert page.locator(".boxes rect").filter(has_text=HOSTILE[0]).count() == 2


def test_the_waterfall_runs_from_native_to_sgx(report):
    bars = [bar.bounding_box() for bar in report().locator(".track i").all()]
    native, transitions, total = bars[0], bars[1], bars[-1]
    assert transitions["x"] == pytest.approx(native["x"] + native["width"], abs=1)
    assert native["width"] / total["width"] == pytest.approx(0.5 / 3.15, rel=0.02)


def test_lines_are_copied_from_the_keyboard(report):
    page = report(permissions=["clipboard-read", "clipboard-write"])
    page.locator(".lines").filter(has_text="enclave_size").locator("button").focus()
    page.keyboard.press("Enter")
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == 'sgx.enclave_size = "64M"'


def test_each_graph_is_walked_and_searched_by_itself(report):
    page = report()
    graph, other = page.locator(".flame").first, page.locator(".flame").nth(1)
    graph.locator(".picture").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert graph.locator(".details").text_content().startswith("compute in app: 60 samples")
    assert graph.locator("rect").count() == 3
    page.keyboard.press("Escape")
    page.keyboard.type("/main")
    assert [flame.locator("rect.match").count() for flame in (graph, other)] == [1, 0]


def test_light_dark_and_narrow(report):
    def background(page):
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light, dark = report(), report(color_scheme="dark", viewport={"width": 340, "height": 700})
    assert background(light) == "rgb(255, 255, 255)" != background(dark)
    assert dark.evaluate("document.documentElement.scrollWidth") == 340
    dark.get_by_text("Light or dark").click()
    assert background(dark) == background(light)


def test_it_reads_without_scripts(report):
    page = report(java_script_enabled=False)
    assert page.locator(".boxes rect").count() > 10
    assert not page.locator(".copy").first.is_visible()


def test_the_timeline_comes_first_and_a_phase_changes_the_budget_and_the_graphs(cli, open_page):
    story = three_phases()
    story.compute(0.5, f"main;{HOSTILE[0]}")
    assert cli("explain", saved(story.recording(), "run"), "-o", "report.html").status == 0
    page = open_page("report.html", viewport={"width": 340, "height": 700})

    def shown():
        causes = page.locator(".waterfall:visible .cause b").all_text_contents()
        return causes, " ".join(page.locator(".boxes:visible").all_text_contents())

    assert page.locator("h2").first.text_content() == "Timeline"
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert shown()[0] == ["transitions", "startup"] and "warm_cache" in shown()[1]
    page.get_by_role("button", name="2. load_index").press("Enter")
    causes, boxes = shown()
    assert (causes, "load_index" in boxes, "checkpoint" in boxes) == (["transitions"], True, False)
    page.locator(".phase").last.click()
    assert page.locator('button[aria-pressed="true"]').text_content() == f"5. {HOSTILE[0]}"
