"""The HTML report in a real browser, and the Markdown one through a real parser."""

import random
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from .builders import HOSTILE, WRITE, compute, recording, saved, small_writes, stack


@pytest.fixture
def hostile():
    aex = [stack(f"main;{name}", 10) for name in HOSTILE] + [compute(0.3)]
    aex += [stack("main;probe;pal:_PalExceptionHandler", 5, by_trap=True, trap="cpuid")]
    ocalls = [stack(WRITE.replace("append_log", HOSTILE[0]), 300_000)]
    keys = {"sgx.enclave_size": "4G", f"sgx.{HOSTILE[1]}```": 1}
    made = small_writes(aex=aex, ocalls=ocalls, keys=keys, machine={"cpu": HOSTILE[1]}, traps=50)
    made.facts.command, made.facts.warnings = (
        ["gramine-sgx", HOSTILE[0]],
        ["@team #1 www.a.b", *HOSTILE],
    )
    return saved(made, "run")


@pytest.fixture
def report(cli, hostile, open_page):
    assert cli("explain", hostile, "-o", "report.html").status == 0
    return lambda **options: open_page("report.html", **options)


def test_every_part_is_there_and_hostile_names_stay_text(report):
    page = report()
    assert page.locator("h2").all_text_contents() == [
        *("Where the time goes", "What to do", "Flame graphs", "OCALLs by kind", "Hotspots"),
        *("Processes", "Machine", "Details", "Method"),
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
    assert page.evaluate("navigator.clipboard.readText()") == 'sgx.enclave_size = "32M"\n'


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
    assert [one.locator("rect.match").count() for one in (graph, other)] == [1, 0]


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


def test_a_huge_recording_stays_under_2_mb(cli):
    pick = random.Random(1)
    names = [f"space::<&>::{'x' * pick.randrange(200)}{n}" for n in range(8000)]
    paths = [";".join(["main", names[n % 40], *pick.choices(names, k=9)]) for n in range(4000)]
    aex = [stack(f"{path};pal:handler", 3, by_trap=True, trap="cpuid") for path in paths]
    made = recording(9, aex=aex, ocalls=[stack(f"{path};pal:ocall_read", 3) for path in paths])
    assert len(cli("explain", saved(made, "run"), "--format", "html").data) < 2_000_000


@pytest.mark.parametrize("form", ["html", "markdown"])
def test_little_evidence_still_gives_a_report(cli, form):
    assert cli("import", "-o", "run", "--sgx-seconds", "3").status == 0
    assert "native time is unknown" in cli("explain", "run", "--format", form).out


def test_markdown(cli, hostile):
    assert cli("explain", hostile, "-o", "report.md").status == 0
    page = MarkdownIt().enable(["table", "strikethrough"]).render(Path("report.md").read_text())
    tags = "p strong table thead tbody tr th td h3 ol ul li pre code"
    assert set(re.findall(r"<(\w+)", page)) == set(tags.split())
    assert "&lt;/script&gt;&lt;script&gt;alert(1)" in page
    assert 'language-toml">sgx.enclave_size = &quot;32M&quot;\n</code>' in page
    assert "@team" not in page
