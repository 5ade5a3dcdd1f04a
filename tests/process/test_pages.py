"""The report and the SVG as people use them: at a desk and on a phone, by mouse and by keyboard."""

import re
from pathlib import Path

import pytest

from sgxprof.tools.reports.guide import terms_in

from .. import rig
from ..builders import SAMPLES, WRITE, recording, saved, small_writes, stack

PYTHON = rig.ROOT / "examples/python_scoring/recording"
FORMATS = rig.ROOT / "tests/formats"
DESK = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 720}, "is_mobile": True, "has_touch": True}
sizes = pytest.mark.parametrize("size", [DESK, PHONE], ids=["desk", "phone"])
TEMPLATE = "std::map<" + "std::pair<std::string, std::vector<int>>, " * 12 + "int>::operator[]"


@pytest.fixture
def deep():
    tower = ";".join(f"level{n}" for n in range(120))
    stacks = [stack(f"main;{tower};summit", 6000), stack("main;plain", 4000), stack("main;rare", 1)]
    return saved(recording(50, aex=stacks), "deep")


def on_screen(page, selector):
    """Whether its middle is in the window, with nothing over it."""
    return page.locator(selector).first.evaluate(
        """(one) => {
            const box = one.getBoundingClientRect();
            const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return top !== null && [top, top.firstElementChild?.parentNode].some(
                (found) => found === one || found?.contains(one));
        }"""
    )


def heights(page, selector):
    return page.locator(selector).evaluate_all(
        "(all) => all.map((one) => one.getBoundingClientRect().height)"
    )


@sizes
def test_a_deep_svg_is_full_width_and_scrolls(cli, open_page, size):
    cli("flame", PYTHON, "-o", "out.svg")
    page = open_page("out.svg", **size)
    whole = page.locator("#boxes rect").first.bounding_box()
    assert whole["width"] > 0.93 * size["viewport"]["width"]
    assert min(heights(page, "#boxes text")) >= 11
    assert min(heights(page, "#boxes rect")) >= (24 if size is PHONE else 15)
    page.wait_for_function("scrollY > 0")
    assert on_screen(page, "#boxes rect")
    page.mouse.move(100, 300)
    page.mouse.wheel(0, -50_000)
    page.wait_for_function("scrollY == 0")
    assert on_screen(page, "#search")


@sizes
@pytest.mark.parametrize("kind", ["svg", "light", "dark"])
def test_the_keyboard_can_be_followed(cli, open_page, deep, kind, size):
    is_svg, name = kind == "svg", "out.svg" if kind == "svg" else "out.html"
    cli("flame" if is_svg else "explain", deep, "-o", name)
    page = open_page(name, color_scheme="light" if is_svg else kind, **size)
    details, inward = ("#details", "ArrowUp") if is_svg else (".details", "ArrowDown")
    if not is_svg:
        page.locator(".picture").first.focus()
    page.locator("rect").filter(has_text="plain").first.hover()
    for _ in range(100):
        page.keyboard.press(inward)
    assert page.locator(details).first.text_content().startswith("level98 ")
    assert on_screen(page, details) and on_screen(page, ".cursor")
    strokes = page.locator(".ring").evaluate_all(
        "(all) => all.map((one) => one.getAttribute('stroke'))"
    )
    assert strokes == ["#fff", "#000"]
    page.get_by_text("Reset zoom").first.press("Enter")
    selected = page.locator(".cursor").text_content()
    assert page.locator(details).first.text_content() == selected and selected.startswith("all")


def test_search_shows_its_hits(cli, open_page, deep):
    cli("flame", deep, "-o", "out.svg")
    page = open_page("out.svg", **DESK)

    def search(text):
        page.keyboard.press("Escape")
        page.keyboard.type(f"/{text}")
        return page.locator("#matched").text_content()

    assert search("nothing") == "No match"
    assert search("summit ") == "Matched: 60.0%" and on_screen(page, ".match")
    assert search("rare").startswith("Matched: 0.01%; 1 not drawn")
    page.keyboard.press("Enter")
    assert on_screen(page, ".match")
    page.keyboard.press("ArrowDown")
    assert page.locator("#details").text_content().startswith("main ")
    page.keyboard.press("Escape")  # clears the search, and keeps the zoom
    assert (page.locator(".match").count(), page.locator("#boxes rect").count()) == (0, 3)


def test_escape_goes_back_one_zoom(cli, open_page, deep):
    cli("flame", deep, "-o", "out.svg")
    page = open_page("out.svg", **DESK)
    for name in ("level2 in", "level9 in"):
        page.locator("#boxes rect").filter(has_text=name).click()
    page.keyboard.press("Escape")
    assert page.locator("#boxes rect.outer").count() == 4  # all, main, level0 and level1


def test_a_comparison(cli, open_page):
    for name, slow in (("old", 300), ("new", 0)):
        stacks = [stack("main;same", 100)]
        if slow:
            stacks.append(stack("main;slow", slow))
        saved(recording(5, aex=stacks), name)
    cli("flame", "new", "--diff", "old", "-o", "out.svg")
    page = open_page("out.svg", **DESK)
    fills = {
        name: page.locator("#boxes rect").filter(has_text=name).get_attribute("fill")
        for name in ("same", "slow")
    }
    assert fills["same"].startswith("hsl(0,0%") and fills["slow"].startswith("hsl(215")
    assert page.locator(".title").text_content() == "Time: changes from old to new"
    page.keyboard.type("/slow")
    assert page.locator("#matched").text_content() == "Matched: 75.0% before, 0.0% after"


def test_a_phone_zooms_without_blank_bars(cli, open_page):
    cli("explain", PYTHON, "-o", "out.html")
    page = open_page("out.html", **PHONE)
    graph = page.locator(".flame:visible").nth(1)
    graph.locator("rect").filter(has_text="audit_log").first.tap()
    assert graph.locator(".picture").evaluate("(one) => one.scrollWidth <= one.clientWidth")
    label = graph.locator("text").filter(has_text="audit_log").first.bounding_box()
    assert 0 < label["x"] < 60 and label["height"] >= 11


@sizes
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize(
    "source",
    [PYTHON, FORMATS / "1/server", FORMATS / "1/stopped", FORMATS / "2/sdk", None],
    ids=["python", "server", "stuck", "sdk", "import"],
)
def test_each_kind_of_report(cli, open_page, source, scheme, size):
    if not source:
        cli("import", "-o", source := "run", *SAMPLES.glob("pastes/preheat-not-advised/[qr]*"))
    assert cli("explain", source, "-o", "out.html").status == 0
    page = open_page("out.html", color_scheme=scheme, **size)
    assert page.evaluate("document.documentElement.scrollWidth") == size["viewport"]["width"]
    assert not re.search(r"`|\bNone\b|\bnan\b|undefined", page.locator("main").inner_text())
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    assert page.locator(".lines").count() == page.get_by_text("The lines go into").count()

    page.evaluate("document.querySelectorAll('svg, pre, script').forEach((one) => one.remove())")
    explained = []
    for part in page.locator("main > *").all():
        explained += part.locator("dfn").all_text_contents()
        part.locator(".terms").evaluate_all("(all) => all.forEach((one) => one.remove())")
        assert set(terms_in(part.inner_text())) <= set(explained)
    assert "enclave" in explained and len(explained) == len(set(explained))


def test_a_long_name_leaves_room_for_the_advice(cli, open_page):
    made = small_writes(ocalls=[stack(WRITE.replace("append_log", TEMPLATE), 300_000)])
    cli("explain", saved(made, "run"), "-o", "out.html")
    page = open_page("out.html", **DESK)
    assert "std::map<...>::operator[]" in page.locator(".waterfall").inner_text()
    assert on_screen(page, "#advice h2")


def test_figures_that_differ_say_why(cli, open_page):
    cli("explain", FORMATS / "1/transitions", "-o", "out.html")
    counts = cli("explain", FORMATS / "1/transitions", "--format=json").json["counts"]
    page = open_page("out.html")
    graph = page.locator(".flame").filter(has=page.get_by_role("heading", name="OCALLs"))
    assert f"and the timed one {counts['ocalls']:,}" in graph.inner_text()
    assert f"any of the {counts['traps']} traps" in page.locator("#graphs").inner_text()


@pytest.mark.parametrize("command", ["explain", "flame"])
def test_an_ending_that_would_lie(cli, deep, command):
    done = cli(command, deep, "-o", "out.pdf")
    assert (done.status, Path("out.pdf").exists()) == (2, False)
    assert "writes no .pdf" in done.err


@pytest.mark.packages("firefox-esr")
def test_firefox(cli, firefox):
    from marionette_driver.keys import Keys

    cli("flame", PYTHON, "-o", "out.svg")
    firefox.navigate(Path("out.svg").resolve().as_uri())
    share, text, scrolled = firefox.execute_script(
        """const size = (selector) => document.querySelector(selector).getBoundingClientRect();
        return [size("#boxes rect").width / innerWidth, size("#boxes text").height, scrollY]"""
    )
    assert share > 0.93 and text >= 11 and scrolled > 0

    cli("explain", rig.ROOT / "examples/recording", "-o", "out.html")
    firefox.navigate(Path("out.html").resolve().as_uri())
    firefox.find_element("css selector", ".copy").click()
    firefox.find_element("xpath", "//button[text()='Copied']")
    field = firefox.find_element("css selector", ".search")
    field.send_keys(Keys.CONTROL, "v")
    assert field.get_property("value").strip() == 'sgx.enclave_size = "32M"'
