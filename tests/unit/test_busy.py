"""A busy or throttled machine is measured, and said first."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.analyzers.observations import busy
from sgxprof.collectors.running import contention
from sgxprof.collectors.running.usage import Usage
from sgxprof.core.facts import Contention
from sgxprof.core.units import GIB, PAGE_BYTES

from ..builders import run_of, saved, small_writes
from ..scenes import on_a_busy_machine


def run(wall_s, cpu_s, **lost):
    figures = {"queued_s": 0, "machine_s": cpu_s, "stolen_s": 0, "throttled_s": 0} | lost
    return run_of(
        "timing", wall_s, 0, cpu_s=cpu_s, contention=Contention(running_s=cpu_s, **figures)
    )


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        (
            {"queued_s": 6, "machine_s": 20},
            "busy: 60% of the measured time was lost to other programs",
        ),
        ({"stolen_s": 6}, "busy: 60% of the measured time was lost to other guests"),
        ({"queued_s": 6, "throttled_s": 6}, "throttled: 60% of the measured time"),
    ],
)
def test_each_way_to_lose_time(lost, words):
    assert words in busy.warning([run(10, 4, **lost)])


@pytest.mark.parametrize(
    "quiet",
    [
        run_of("timing", 10, cpu_s=4),
        run(5, 10, queued_s=30),
        run(10, 10, machine_s=70),
        run(10, 0.1, queued_s=0.2, machine_s=20),
        run(0.01, 0.004, queued_s=0.006, machine_s=0.02),
        run(10, 1, machine_s=100, stolen_s=20),
        run(10, 4, queued_s=9, machine_s=7, disk_work_s=3),
        replace(run(10, 4, queued_s=9, machine_s=7), ksgxd_cpu_s=3),
    ],
    ids=[
        "unknown",
        "own threads",
        "spare cores",
        "asleep",
        "too short",
        "stolen from others",
        "its own fsyncs",
        "its own paging",
    ],
)
def test_what_is_no_disturbance(quiet):
    assert busy.warning([quiet]) is None


@pytest.mark.parametrize(
    ("written_bytes", "disk_work_s"), [(0, 0), (100 * PAGE_BYTES, 0.01), (GIB, 3)]
)
def test_writes_account_for_the_kernels_time_outside_the_program_and_for_no_other(
    monkeypatch, written_bytes, disk_work_s
):
    def pass_time(*, user, system):
        times = SimpleNamespace(user=user, nice=0, system=system, steal=0)
        monkeypatch.setattr(contention.psutil, "cpu_times", lambda percpu: [times])

    pass_time(user=0, system=0)
    meter = contention.ContentionMeter()
    pass_time(user=9, system=5)
    io = f"wchar: 99999999\nwrite_bytes: {written_bytes}\ncancelled_write_bytes: 7\n"
    monkeypatch.setattr(contention.proc_files, "read", lambda *_: io.encode())
    monkeypatch.setattr(contention.usage, "read", lambda _: {0: Usage(system_s=2)})
    meter.read_threads([0])
    assert (meter.read().machine_s, meter.read().disk_work_s) == (14, disk_work_s)


@pytest.mark.parametrize(
    ("membership", "folder", "line"),
    [
        ("0::/jobs/one\n", "jobs", "throttled_usec 2500000"),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n", "cpu", "throttled_time 2500000000"),
    ],
)
def test_a_quota_of_an_ancestor_or_of_a_container(membership, folder, line):
    Path(folder).mkdir()
    Path(folder, "cpu.stat").write_text(f"nr_periods 90\nnr_throttled 80\n{line}\n")
    found = contention.throttled_s(contention.cgroup_files(membership, Path()))
    assert list(found.values()) == [pytest.approx(2.5)]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_explain_says_it_first(cli, form):
    text = cli("explain", saved(on_a_busy_machine(), "run"), "--format", form).out
    assert text.count("The machine was busy: 81%") == 1
    assert text.index("The machine was busy") < text.index("takes 40.00 s")


def test_a_busy_machine_hides_no_cause_and_no_advice():
    result = explain(on_a_busy_machine())
    assert result.warnings[0] == result.disturbance
    assert (result.causes[0].id, result.advice[0].id) == ("transitions", "batch_io")


def test_a_disturbed_calibration_is_mentioned():
    made = small_writes()
    made.facts.calibration.warnings = ["The machine was busy."]
    assert explain(made).warnings == ["Of the calibration: The machine was busy."]


def test_diff_judges_no_timed_cause_of_a_busy_machine(cli):
    slow = on_a_busy_machine()
    slow.facts.runs[-1].log.load_times_s = [2.0]
    pair = saved(small_writes(), "quiet"), saved(slow, "busy")
    causes = {
        cause["name"]: cause["verdict"]
        for cause in cli("diff", *pair, "--format=json").json["causes"]
    }
    assert causes == {"transitions": "shrank", "startup": "unknown"}
