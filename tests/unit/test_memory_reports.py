"""A memory profile in each report, flame graph, timeline and DataFrame."""

import gzip
import json
import math
from xml.etree import ElementTree

import pytest

from sgxprof.analyzers.memory import growth
from sgxprof.core import Recording
from sgxprof.core.memory import Point
from sgxprof.core.notes import Note
from sgxprof.core.units import MIB
from sgxprof.tools.reports import pprof

from ..builders import HOSTILE, saved, small_writes
from ..commands import folded
from ..goldens import check
from ..memory_builders import allocated, process, region, with_memory
from .test_manual import assert_page_quotes

JVM_HEAP = "jvm:Threads::create_vm;jvm:Universe::reserve_heap;c:mmap;os:libos_syscall_mmap"


@pytest.fixture
def run():
    first = process(
        region("mapping", 256, JVM_HEAP, touched=20),
        region("heap", 200, "main;unlucky;c:malloc", touched=150),
        region("arena", 64, touched=1, name="1"),
        region("arena", 64, touched=1, name="2"),
        region("file", 30, touched=30, name="/usr/lib/libbig.so"),
        region("mapping", 16, "main;ring;c:mmap", touched=16),
        region("stack", 8, touched=0.5, name="1"),
        region("runtime", 4, touched=4, name="slab"),
        allocated(100, "main;remember;c:malloc"),
        allocated(20, "main;parse;c:malloc"),
        total=644,
        curve=[(step / 2, 444 + 10 * step, 20 + 5 * step) for step in range(21)],
        command="app",
    )
    child = process(region("heap", 10, "main;c:malloc", touched=1), pid=2, command="sort")
    return saved(with_memory(small_writes(), first, child), "run")


@pytest.mark.parametrize(("name", "ending"), [("text", "txt"), ("markdown", "md")])
def test_the_table_adds_up_to_the_peak(cli, run, name, ending):
    check(f"memory/report.{ending}", cli("explain", run, "--format", name).out)


def test_the_counts_that_give_way_to_the_table_stay_in_the_other_formats(cli, run):
    assert "pwrite 300,000" not in cli("explain", run).out
    for name in ("markdown", "html"):
        assert "300,000" in cli("explain", run, "--format", name).out


def test_the_stripped_files_of_all_passes_share_one_note(cli):
    made = with_memory(small_writes(), process(region("heap", 50)))
    made.facts.warnings += [
        Note(kind="stripped", values=("/bin/xz", "/lib/liblzma.so")),
        Note(kind="stripped", values=("/lib/liblzma.so",)),
    ]
    warnings = json.loads(cli("explain", saved(made, "run"), "--format=json").out)["warnings"]
    (note,) = (text for text in warnings if text.startswith("Stripped"))
    assert "/bin/xz, /lib/liblzma.so." in note


def test_the_manual_quotes_the_report(cli, run):
    assert_page_quotes("docs/memory.md", cli("explain", run).out)


@pytest.mark.parametrize("name", ["text", "markdown", "html"])
def test_a_failed_run_keeps_its_table(cli, name):
    made = small_writes()
    for timed in made.runs_as("timed"):
        timed.status = 1
    full = process(region("mapping", 900, "main;hoard;c:mmap"), refused=(200, "main;c:mmap"))
    report = cli("explain", saved(with_memory(made, full), "run"), "--format", name).out
    for text in ("Failed", "900 MiB of 1 GiB was reserved when it ran out", "hoard (app.c:41)"):
        assert text in report


def test_the_graph_holds_each_byte_of_the_peak_once(cli, run):
    paths = folded(cli("flame", run, "--view=memory", "--format=folded"))
    assert sum(paths.values()) == 644 * MIB
    assert paths["[the heap];main;remember;malloc"] == 100 * MIB
    assert paths["[the heap];[free inside malloc]"] == 80 * MIB
    assert paths["[the JVM's heap];Threads::create_vm;Universe::reserve_heap;mmap"] == 256 * MIB
    paths = folded(cli("flame", run, "--view=memory", "--format=folded", "--by-process"))
    assert paths["process_2;[the heap];main;malloc"] == 10 * MIB


def test_every_format_of_the_graph_counts_bytes(cli, run):
    def drawn(name):
        return cli("flame", run, "--view=memory", "--format", name, "-o", "-").data

    assert "remember: 100 MiB" in "".join(ElementTree.fromstring(drawn("svg")).itertext())
    (profile,) = json.loads(drawn("speedscope"))["profiles"]
    assert (profile["unit"], profile["endValue"]) == ("bytes", 644 * MIB)
    message = pprof._new_profile()
    message.ParseFromString(gzip.decompress(drawn("pprof")))
    assert message.string_table[message.sample_type[0].unit] == "bytes"
    assert sum(sample.value[0] for sample in message.sample) == 644 * MIB


def test_two_recordings_are_compared(cli, run):
    earlier = process(region("heap", 50), allocated(40, "main;remember;c:malloc"))
    before = saved(with_memory(small_writes(), earlier), "before")
    outcome = cli("flame", run, "--view=memory", "--format=folded", "--diff", before)
    assert f"[the heap];main;remember;malloc {40 * MIB} {100 * MIB}\n" in outcome.out


def test_the_view_says_what_it_needs(cli, run):
    outcome = cli("flame", saved(small_writes(), "plain"), "--view=memory")
    assert outcome.status == 1 and "record --memory" in outcome.err
    outcome = cli("flame", run, "--view=memory", "--weight=time")
    assert outcome.status == 2 and "Drop --weight time" in outcome.err


def test_memory_has_a_timeline_even_where_threads_have_none(cli, run):
    check("memory/timeline.txt", cli("timeline", run).out)
    events = json.loads(cli("timeline", run, "--format=trace").data)["traceEvents"]
    reserved = [event for event in events if event["name"] == "memory reserved"]
    assert (reserved[-1]["ts"], reserved[-1]["args"]) == (10_000_000, {"B": 644 * MIB})


def test_the_page_has_the_table_the_curves_and_the_graph(cli, run):
    page = cli("explain", run, "--format=html").out
    for text in ("shrinks with -Xmx", "given out by malloc, up to 120 MiB", 'id="graph-memory"'):
        assert text in page
    assert 'id="memory"' not in cli("explain", saved(small_writes(), "plain"), "--format=html").out


@pytest.mark.parametrize("text", HOSTILE[:3])
def test_names_stay_text(cli, text):
    regions = [region("file", 9, name=f"{text}x"), region("mapping", 5, text.replace(";", ""))]
    processes = [process(*regions, pid=pid, command=text) for pid in (1, 2)]
    folder = saved(with_memory(small_writes(), *processes), "run")
    for name in ("html", "markdown"):
        assert text not in cli("explain", folder, "--format", name).out
    assert "\x1b" not in cli("explain", folder).out
    ElementTree.fromstring(cli("flame", folder, "--view=memory", "-o", "-").data)


def test_dataframes(run):
    recording = Recording.load(run)
    assert recording.memory.groupby("pid")["bytes"].sum().to_dict() == {1: 642 * MIB, 2: 10 * MIB}
    assert recording.allocations.iloc[0]["stack"] == ("main", "remember", "malloc")
    assert recording.memory_over_time["malloc_bytes"].max() == 120 * MIB
    assert small_writes().memory.empty and small_writes().memory_over_time.empty


@pytest.mark.parametrize(
    ("mib_at", "seconds", "shape", "says_leak"),
    [
        (lambda part: 50 + 200 * part, 30, "steady", True),
        (lambda part: 50 + 200 * part + 40 * (part * 20 % 1), 30, "steady", True),
        (lambda part: 50 + 200 * part if part < 0.95 else 50, 30, "steady", True),
        (lambda part: 50 + 64 * (part * 10.5 // 1), 30, "steady", True),
        (lambda part: 50 + 200 * part, 4, "steady", False),
        (lambda part: 2000 + 30 * part, 1, "other", False),
        (lambda part: 50 + 200 * min(part / 0.7, 1), 30, "levels_off", False),
        (lambda part: 50 + 200 * min(part / 0.9, 1), 30, "other", False),
        (lambda part: 50 + 200 * (part * 10 % 1), 30, "levels_off", False),
        (lambda part: 50 + 200 * (1 - math.exp(-5 * part)), 30, "levels_off", False),
        (lambda part: 250 if part > 0.9 else 50, 30, "other", False),
        (lambda part: 50 + part, 30, "flat", False),
    ],
    ids=[
        "leak",
        "teeth",
        "freed at exit",
        "in steps",
        "short",
        "start of a runtime",
        "load",
        "long load",
        "collector",
        "cache",
        "step",
        "flat",
    ],
)
def test_only_even_growth_up_to_the_end_is_called_a_possible_leak(
    mib_at, seconds, shape, says_leak
):
    points = [Point(seconds * step / 199, round(MIB * mib_at(step / 199))) for step in range(200)]
    judged = growth.judge(points)
    assert (judged.shape, "leak" in judged.text) == (shape, says_leak)
