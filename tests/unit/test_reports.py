"""The size of the HTML report, and the Markdown report as a real parser reads it."""

import random
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from ..builders import recording, saved, stack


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


def test_markdown(cli, hostile_run):
    assert cli("explain", hostile_run, "-o", "report.md").status == 0
    page = MarkdownIt().enable(["table", "strikethrough"]).render(Path("report.md").read_text())
    tags = "p strong table thead tbody tr th td h3 ol ul li pre code"
    assert set(re.findall(r"<(\w+)", page)) == set(tags.split())
    assert "&lt;/script&gt;&lt;script&gt;alert(1)" in page
    assert " with:\nsgx.enclave_size = &quot;64M&quot;\n</code>" in page
    assert "@team" not in page
