"""What each command prints for the recordings that the probe made, which tests/formats/2 holds.

`SGXPROF_GOLDEN=update pytest tests/unit/test_golden_probe.py` writes the files again. The tests
at the end hold what was planted in each program, which no such update may lose.
"""

import json
from collections import Counter
from html.parser import HTMLParser

import pytest

from ..commands import folded
from ..goldens import FORMAT_2, check, flame_summary, rounded

RECORDINGS = [
    "probe_c",
    "probe_c_fixed",
    "probe_hang",
    "probe_pid",
    "probe_python",
    "probe_sdk",
    "probe_server",
]


@pytest.fixture(autouse=True)
def stored(monkeypatch, tmp_path):
    monkeypatch.chdir(FORMAT_2)


class PageText(HTMLParser):
    """Collects what a page says, with a line for each block, and leaves out its code and drawings."""

    BLOCKS = ("h1", "h2", "h3", "p", "li", "tr", "dt", "summary", "pre", "section")
    UNREAD = ("script", "style", "svg")

    def __init__(self):
        super().__init__()
        self.lines = [""]
        self.unread_depth = 0

    def handle_starttag(self, tag, attrs):
        if tag in self.UNREAD:
            self.unread_depth += 1
        elif tag in self.BLOCKS:
            self.lines.append("")
        elif tag in ("td", "th", "dd"):
            self.lines[-1] += " | "

    def handle_endtag(self, tag):
        if tag in self.UNREAD:
            self.unread_depth -= 1

    def handle_data(self, data):
        if not self.unread_depth:
            self.lines[-1] += data


@pytest.mark.parametrize("name", RECORDINGS)
def test_explain(cli, name):
    check(f"explain/{name}.txt", cli("explain", name).out)
    check(f"explain/{name}.json", rounded(cli("explain", name, "--format=json")))


@pytest.mark.parametrize("name", RECORDINGS)
def test_flame(cli, name):
    check(f"flame/{name}.txt", flame_summary(cli, name, ("time", "ocalls", "traps", "waits")))


@pytest.mark.parametrize("name", RECORDINGS)
def test_timeline(cli, name):
    drawn, exported = cli("timeline", name), cli("timeline", name, "--format=trace")
    text = drawn.out + drawn.err
    if exported.status == 0:
        events = Counter(event["ph"] for event in json.loads(exported.data)["traceEvents"])
        text += f"== trace events by type: {dict(sorted(events.items()))}\n"
    check(f"timeline/{name}.txt", text)


@pytest.mark.parametrize("name", RECORDINGS)
def test_report(cli, name):
    outcome = cli("explain", name, "--format=html")
    assert outcome.status == 0, outcome.err
    page = PageText()
    page.feed(outcome.out)
    lines = [" ".join(line.split()) for line in page.lines if line.strip()]
    check(f"report/{name}.txt", "\n".join(lines) + "\n")


@pytest.mark.parametrize(
    "pair", ["probe_c probe_c_fixed", "probe_c_fixed probe_c", "probe_server probe_server"]
)
def test_diff(cli, pair):
    arguments = ("diff", *pair.split(), "--fail-over=time=10", "--fail-over=ocalls=5")
    outcome, name = cli(*arguments), pair.replace(" ", "-")
    check(f"diff/{name}.txt", f"{outcome.out}status {outcome.status}\n")
    check(f"diff/{name}.json", rounded(cli(*arguments, "--format=json")))


def test_the_planted_writes_are_counted_and_named(cli):
    result = cli("explain", "probe_c", "--format=json").json
    assert {"kind": "pwrite", "count": 60_001} in result["ocalls_by_kind"]
    assert (result["advice"][0]["id"], result["advice"][0]["function"]) == (
        "batch_io",
        "append_log",
    )
    assert cli("diff", "probe_c_fixed", "probe_c", "--fail-over=ocalls=5").status != 0


def test_python_is_blamed_by_its_own_line(cli):
    assert "job.py:21" in cli("explain", "probe_python").out


def test_a_server_is_explained_by_its_requests(cli):
    result = cli("explain", "probe_server", "--format=json").json
    assert (result["window"], result["load"]["sgx"]["requests"]) == ("load", 10_000)


def test_both_sides_of_the_deadlock_are_named(cli):
    verdict = cli("explain", "probe_hang", "--format=json").json["verdict"]
    assert verdict["state"] == "deadlocked"
    assert "debit" in verdict["text"] and "credit" in verdict["text"]


def test_the_sdks_calls_are_counted_by_name(cli):
    calls = cli("explain", "probe_sdk", "--format=json").json["calls"]
    assert sorted(call["count"] for call in calls)[-2:] == [30_000, 60_000]


def test_a_running_enclave_shows_the_function_that_traps(cli):
    paths = folded(cli("flame", "probe_pid", "--format=folded"))
    assert "has_wide_registers" in max(paths, key=paths.get)
