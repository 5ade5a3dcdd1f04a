"""Views, and each export against the program that consumes it."""

import random
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sgxprof.collectors.host import perf_stat

from .. import rig
from ..builders import HOSTILE, recording, saved, stack
from ..commands import folded
from ..packages import FLAMEGRAPH_PL


@pytest.mark.skipif(perf_stat.problem() is not None, reason="needs a perf that may record")
def test_ordinary_perf_data(cli):
    subprocess.run(
        ["cc", "-O2", "-g", "-o", "healthy", rig.ROOT / "examples/healthy/healthy.c"], check=True
    )
    record = (
        "perf record -q -N -o perf.data -e cpu-clock:u -F 499 --call-graph dwarf ./healthy 500000"
    )
    subprocess.run(record.split(), check=True, capture_output=True)
    paths = folded(cli("flame", "perf.data", "--format", "folded"))
    assert max(paths, key=paths.get).endswith("main;chain_length")


@pytest.mark.packages("libdevel-nytprof-perl")
def test_flamegraph_pl_reads_our_folded_stacks(cli, hostile_stacks):
    wrapper = Path("flamegraph")
    wrapper.write_text(f'#!/bin/sh\nexec perl {FLAMEGRAPH_PL} "$@"\n')
    wrapper.chmod(0o755)
    drawn = ElementTree.fromstring(
        cli("flame", hostile_stacks, "--renderer", "./flamegraph", "-o", "-").data
    )
    titles = [title.text for title in drawn.iter("{http://www.w3.org/2000/svg}title")]
    assert "all (100 samples, 100%)" in titles
    assert "sneaky_12 (10 samples, 10.00%)" in titles


@pytest.mark.skipif(not shutil.which("go"), reason="needs `go tool pprof`")
def test_pprof_reads_our_export(cli, mixed):
    assert cli("flame", mixed, "-o", "out.pb.gz").status == 0
    top = subprocess.run(
        ["go", "tool", "pprof", "-top", "out.pb.gz"], capture_output=True, text=True, check=True
    )
    rows = {line.split()[-1]: line.split() for line in top.stdout.splitlines()[1:] if line.strip()}
    assert (rows["compute"][0], rows["main"][3]) == ("130", "190")


def box(page, name):
    return page.locator("#boxes rect").filter(has_text=name)


def test_zoom_search_and_hostile_names(cli, hostile_stacks, open_page):
    cli("flame", hostile_stacks, "-o", "out.svg")
    page = open_page("out.svg")
    assert box(page, HOSTILE[0]).count() == box(page, HOSTILE[1]).count() == 1
    assert float(box(page, "needle").get_attribute("width")) == pytest.approx(0.6 * 1180)
    box(page, "deep").click()
    assert float(box(page, "needle").get_attribute("width")) == pytest.approx(1180)
    assert box(page, "sneaky").count() == 0
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    page.keyboard.type("EE")
    assert page.locator("#boxes rect.match").count() == 2
    assert page.locator("#matched").text_content() == "Matched: 60.0%"


def test_a_hundred_thousand_stacks_stay_small(cli, open_page):
    pick = random.Random(1)
    names = [f"space::<&>::{'x' * pick.randrange(200)}{n}" for n in range(20_000)]
    paths = (
        ";".join(["main", names[n % 7], names[n % 300], *pick.choices(names, k=8), f"leaf{n}"])
        for n in range(100_000)
    )
    folder = saved(recording(1, aex=[stack(path, pick.randrange(1, 9)) for path in paths]), "wide")
    cli("flame", folder, "-o", "out.svg")
    assert Path("out.svg").stat().st_size < 5_000_000
    page = open_page("out.svg")
    page.locator("#boxes rect").nth(2).click()
    assert page.locator("#boxes rect").count() > 100
