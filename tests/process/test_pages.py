"""The report and the SVG as people use them: at a desk and on a phone, by mouse and by keyboard."""

import re
from pathlib import Path

import pytest

from sgxprof.tools.reports.guide import terms_in

from .. import rig
from ..browsing import (
    CLIPBOARD,
    DESK,
    FORMATS,
    PHONE,
    PYTHON,
    copied,
    on_screen,
    sizes,
    wholly_on_screen,
)
from ..builders import SAMPLES, WRITE, recording, saved, small_writes, stack

TEMPLATE = "std::map<" + "std::pair<std::string, std::vector<int>>, " * 12 + "int>::operator[]"


@pytest.fixture
def deep():
    tower = ";".join(f"level{n}" for n in range(120))
    stacks = [stack(f"main;{tower};summit", 6000), stack("main;plain", 4000), stack("main;rare", 1)]
    return saved(recording(50, aex=stacks), "deep")


def heights(page, selector):
    return page.locator(selector).evaluate_all(
        "(all) => all.map((element) => element.getBoundingClientRect().height)"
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
        "(all) => all.map((element) => element.getAttribute('stroke'))"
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
    same = stack("main;same", 100)
    saved(recording(5, aex=[same, stack("main;slow", 300)]), "old")
    saved(recording(5, aex=[same]), "new")
    cli("flame", "new", "--diff", "old", "-o", "out.svg")
    page = open_page("out.svg", **DESK)
    fills = {
        name: page.locator("#boxes rect").filter(has_text=name).get_attribute("fill")
        for name in ("same", "slow")
    }
    assert fills["same"].startswith("hsl(0,0%") and fills["slow"].startswith("hsl(215")
    assert page.locator(".title").text_content() == "Time: changes from old to new"
    page.keyboard.type("/slow")
    assert page.locator("#matched").text_content() == "Matched: 300 → 0 samples"


def test_a_search_in_a_comparison_shows_growth_whose_share_fell(cli, open_page):
    saved(recording(5, aex=[stack("main;grows", 11), stack("main;rest", 63)]), "old")
    saved(recording(5, aex=[stack("main;grows", 24), stack("main;rest", 750)]), "new")
    cli("flame", "new", "--diff", "old", "-o", "out.svg")
    page = open_page("out.svg", **DESK)
    page.keyboard.type("/grows")
    assert page.locator("#matched").text_content() == "Matched: 11 → 24 samples"


@sizes
@pytest.mark.parametrize("name", ["out.svg", "out.html"])
def test_a_long_name_never_cuts_off_the_figures(cli, open_page, name, size):
    folder = saved(recording(5, aex=[stack("main;" + "very_long_name_" * 19, 1234)]), "run")
    cli("flame" if name == "out.svg" else "explain", folder, "-o", name)
    page = open_page(name, **size)
    page.locator("rect").filter(has_text="very_long").first.click()
    assert page.locator(".figures").first.text_content() == "1,234 samples, 100.0%"
    assert wholly_on_screen(page, ".figures") and on_screen(page, ".figures")


def test_a_double_click_zooms_to_the_function_under_it(cli, open_page):
    stacks = [stack("main;left;inner", 100), stack("main;right;a;b;c;d", 100)]
    cli("flame", saved(recording(5, aex=stacks), "run"), "-o", "out.svg")
    page = open_page("out.svg", **DESK)
    # Zooming to `inner` drops two rows, which puts `main` under the pointer.
    page.locator("#boxes rect").filter(has_text="inner in").dblclick()
    assert page.locator("#boxes rect.outer").count() == 3  # They are all, main and left.
    assert page.locator("#boxes rect").count() == 4


@pytest.mark.parametrize(
    ("source", "file", "function"),
    [(PYTHON, "score.py", "audit_log"), (FORMATS / "2/probe_c", "small_writes.c", "append_log")],
    ids=["python", "c"],
)
def test_a_search_finds_a_source_file(cli, open_page, source, file, function):
    cli("flame", source, "--view=ocalls", "-o", "out.svg")
    page = open_page("out.svg", **DESK)
    page.keyboard.type(f"/{file}")
    assert page.locator("rect.match").filter(has_text=function).count() > 0


def test_one_sample_is_singular(cli, open_page):
    cli("flame", saved(recording(5, aex=[stack("main;once", 1)]), "run"), "-o", "out.svg")
    for has_script in (True, False):
        page = open_page("out.svg", java_script_enabled=has_script)
        tooltip = page.locator("#boxes rect").filter(has_text="once").text_content()
        assert re.search(r": 1 sample\b", tooltip)


def test_a_phone_zooms_without_blank_bars(cli, open_page):
    cli("explain", PYTHON, "-o", "out.html")
    page = open_page("out.html", **PHONE)
    graph = page.locator(".flame:visible").nth(1)
    graph.locator("rect").filter(has_text="audit_log").first.tap()
    assert graph.locator(".picture").evaluate(
        "(element) => element.scrollWidth <= element.clientWidth"
    )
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
    with_edits = page.locator(".advice > li").filter(has=page.locator(".edit"))
    assert with_edits.count() == page.get_by_text("add a line only if").count()
    for selector in ("h1", "#largest-cause", "#first-action"):
        assert wholly_on_screen(page, selector)

    page.evaluate(
        "document.querySelectorAll('svg, pre, script').forEach((element) => element.remove())"
    )
    explained = []
    for part in page.locator("main > *").all():
        explained += part.locator("dfn").all_text_contents()
        part.locator(".terms").evaluate_all("(all) => all.forEach((element) => element.remove())")
        assert set(terms_in(part.inner_text())) <= set(explained)
    assert "enclave" in explained and len(explained) == len(set(explained))


def test_a_long_name_leaves_room_for_the_advice(cli, open_page):
    made = small_writes(ocalls=[stack(WRITE.replace("append_log", TEMPLATE), 300_000)])
    cli("explain", saved(made, "run"), "-o", "out.html")
    page = open_page("out.html", **DESK)
    assert "std::map<...>::operator[]" in page.locator("#budget").inner_text()
    assert wholly_on_screen(page, "#first-action")


def test_figures_that_differ_say_why(cli, open_page):
    cli("explain", FORMATS / "1/transitions", "-o", "out.html")
    counts = cli("explain", FORMATS / "1/transitions", "--format=json").json["counts"]
    page = open_page("out.html")
    graph = page.locator(".flame").filter(has=page.get_by_role("heading", name="OCALLs"))
    assert f"The count of {counts['ocalls']:,} was taken separately" in graph.inner_text()
    assert f"any of the {counts['traps']} traps" in page.locator("#graphs").inner_text()


@sizes
def test_the_first_screen_has_the_slowdown_the_cause_and_the_action(cli, open_page, size):
    result = cli("explain", PYTHON, "--format=json").json
    cli("explain", PYTHON, "-o", "out.html")
    page = open_page("out.html", **size)
    expected = {
        "h1": f"{result['wall_s']['sgx'] / result['wall_s']['native']:.1f}x native",
        "#largest-cause": f"startup: {result['causes'][0]['seconds']:.2f} s",
        "#first-action": result["advice"][0]["text"],
    }
    for selector, text in expected.items():
        assert text in page.locator(selector).inner_text()
        assert wholly_on_screen(page, selector)


def test_an_advised_command_can_be_copied(cli, open_page):
    cli("explain", PYTHON, "-o", "out.html")
    page = open_page("out.html", **CLIPBOARD)
    advice = page.locator(".advice > li:visible").filter(has_text="Compile Python")
    assert copied(page, advice) == "python3 -m compileall -f --invalidation-mode unchecked-hash DIR"

    cli("explain", FORMATS / "2/probe_hang", "-o", "hang.html")
    page = open_page("hang.html", **CLIPBOARD)
    step = page.locator("#details dd").filter(has_text="To settle").first
    assert copied(page, step).startswith("sgxprof record ")


def test_a_forecast_describes_no_run_that_did_not_happen(cli, open_page):
    for source in (FORMATS / "1/forecast", FORMATS / "1/native", FORMATS / "2/native"):
        cli("explain", source, "-o", "out.html")
        page = open_page("out.html")
        assert page.locator("h1").inner_text().startswith("Forecast")
        text = page.locator("#graphs").inner_text()
        assert not re.search("timed one|taken separately|[Nn]o sample fell|ocall_inner", text)
        assert "start" not in page.locator("#ocalls code").all_text_contents()


def test_the_note_under_waits_does_not_count_ocalls(cli, open_page):
    cli("explain", PYTHON, "-o", "out.html")
    notes = open_page("out.html").locator("#graph-waits .key").inner_text()
    assert "working threads waited" in notes
    assert not re.search(r"\d (samples?|OCALLs?) of", notes)


def test_two_counts_of_ocalls_are_never_given_without_the_reason(cli, open_page):
    source = rig.ROOT / "examples/recording"
    counted = cli("explain", source, "--format=json").json["counts"]["ocalls"]
    cli("explain", source, "-o", "out.html")
    graph = open_page("out.html").locator("#graph-ocalls")
    drawn = graph.locator(".figures").text_content().split()[0]
    note = graph.locator(".key").inner_text()
    assert drawn == f"{counted:,}" or (drawn in note and f"{counted:,}" in note)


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
