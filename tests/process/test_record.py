"""`record` without Gramine: plain commands, the runner, and the plan."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sgxprof.collectors.host import native_trace, perf_stat
from sgxprof.collectors.running.execution import Job, execute
from sgxprof.collectors.running.process import Workspace
from sgxprof.core import Recording
from sgxprof.tools.workflows.recording_writer import RecordingWriter

from .. import rig
from ..builders import SAMPLES
from ..commands import newest, record, running, wait_for


@pytest.mark.skipif(native_trace.problem() is not None, reason="needs ptrace")
def test_a_plain_command_gives_a_forecast(cli):
    subprocess.run(
        ["cc", "-O2", "-g", "-o", "app", rig.ROOT / "examples/small_writes/small_writes.c"],
        check=True,
    )
    done = record("--repeat", "2", "--", "./app", "20000")
    assert done.stdout == "20000 orders, 9990000 cents\n"
    assert "Plan for ./app 20000" in done.stderr
    assert "s left" in done.stderr
    result = cli("explain", "--format", "json").json
    assert (result["kind"], result["counts"]["ocalls"]) == (
        "forecast",
        pytest.approx(20000 + 700, rel=0.01),  # and those of a start
    )
    assert {cause["id"] for cause in result["causes"]} == {"startup", "teardown", "transitions"}
    assert "\nForecast, not a measurement" in "\n" + cli("explain").out  # below any alarm


@pytest.mark.parametrize("kind", ["pipe", "file"])
def test_input_is_replayed(kind):
    text = "".join(f"{n}\n" for n in range(50_000))
    Path("input").write_text(text)
    with Path("input").open() as file:
        source = {"input": text} if kind == "pipe" else {"stdin": file}
        record("--passes", "timing", "--repeat", "3", "--", "sh", "-c", "wc -l >> counts", **source)
    assert Path("counts").read_text().split() == ["50000"] * 3


def test_an_open_pipe_is_not_waited_for():
    reader, writer = os.pipe()
    assert record("--once", "--", "true", stdin=reader).returncode == 0
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -SEGV $$", 139)])
def test_the_programs_status_is_passed_on(script, status):
    assert record("--once", "--", "sh", "-c", script).returncode == status
    assert f"status {status}" in str(newest().facts.warnings[-1])


def test_a_repeat_that_fails_is_not_measured():
    done = record("--passes", "timing", "--repeat", "3", "--", "mkdir", "state")
    assert (done.returncode, len(newest().facts.runs)) == (0, 1)
    assert "--prepare" in done.stderr
    record(
        "--passes", "timing", "--repeat", "3", "--prepare", "rm -rf state", "--", "mkdir", "state"
    )
    assert len(newest().facts.runs) == 3


def test_a_failed_start_leaves_no_recording():
    log = SAMPLES / "refusals/untrusted-runtime.log"
    done = record("--", "sh", "-c", f"cat {log} >&2; exit 1")
    assert (done.returncode, list(Path().iterdir())) == (1, [])
    assert "did not start" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "Name the command"),
        (["--", "no-such-program"], 1, "not a program"),
        (["--passes", "timing,bogus", "--", "true"], 2, "no pass 'bogus'"),
        (["--passes", "aex", "--", "true"], 1, "needs a gramine-sgx command"),
        (["--native", "'", "--", "true"], 2, "Check its quotes"),
        (["--repeat", "0", "--", "true"], 2, "above 0"),
        (["--epc", "93", "--", "true"], 2, "Give it a unit"),
        (["--prepare", "false", "--", "true"], 1, "--prepare ended with status 1"),
        (["-o", "/usr", "--", "true"], 1, "never overwritten"),
        (["--debug-gramine", "/usr/share", "--", "true"], 1, "no bin/gramine-sgx"),
    ],
)
def test_bad_usage(arguments, status, message):
    done = record(*arguments)
    assert (done.returncode, list(Path().iterdir())) == (status, [])
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_without_perf_and_strace(tmp_path, cli):
    (tmp_path / "bin").mkdir()
    for name in ("bash", "true"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    done = record("--repeat", "2", "--", "true", env=os.environ | {"PATH": str(tmp_path / "bin")})
    assert done.returncode == 0
    assert "perf is not installed" in done.stderr
    assert all(run.cpu_s is not None for run in newest().runs_of("timing"))
    assert cli("explain", "--format", "json").json["causes"]
    done = record(
        "--passes",
        "timing,syscalls",
        "--",
        "true",
        env=os.environ | {"PATH": str(tmp_path / "bin")},
    )
    assert (done.returncode, "strace is not installed" in done.stderr) == (0, True)


@pytest.mark.skipif(perf_stat.problem() is not None, reason="needs a perf that may count")
def test_cpu_time_includes_children_that_rusage_misses():
    script = (
        "import os, signal, time\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\nr, w = os.pipe()\n"
    )
    script += (
        "if not os.fork():\n    while time.process_time() < 0.4: pass\nos.close(w)\nos.read(r, 1)"
    )
    record("--once", "--", sys.executable, "-c", script)
    assert newest().facts.runs[0].cpu_s >= 0.39


def test_timeout_ends_the_whole_tree():
    done = record("--once", "--timeout", "0.5", "--", "sh", "-c", "setsid sleep 771 & sleep 771")
    assert (done.returncode, newest().facts.runs[0].stopped, running("771")) == (124, "timeout", [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_sgxprof(tmp_path, number):
    (tmp_path / "tmp").mkdir()
    command = [rig.SGXPROF, "record", "--yes", "--", "sh", "-c", "mkdir once || sleep 772"]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    ) as process:
        wait_for(lambda: running("772"))
        process.send_signal(number)
    wait_for(lambda: not running("772") and not any((tmp_path / "tmp").iterdir()))
    assert [run.status for run in newest().facts.runs] == [0]


def test_a_run_is_stopped_before_the_disk_fills(monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=1 if Path("full").exists() else 1 << 40)
    )
    with Workspace() as workspace:
        result = execute(Job("timing", ["sh", "-c", "touch full; sleep 773"]), workspace)
    assert (result.run.stopped, running("773")) == ("disk", [])


def test_doctor(cli):
    subjects = [
        line.split()[1] for line in cli("doctor").out.splitlines() if line[:2] in ("ok", "no")
    ]
    assert {"SGX", "EPC", "Driver", "Gramine", "perf", "strace", "VTune", "Passes"} <= set(subjects)


def test_one_impossible_counter_does_not_cost_the_recording(cli, monkeypatch):
    add_run = RecordingWriter.add_run

    def add_spoiled_run(writer, result):
        result.run.faults = 1 << 66
        add_run(writer, result)

    monkeypatch.setattr(RecordingWriter, "add_run", add_spoiled_run)
    said = cli("record", "--repeat=1", "--passes=timing", "-o", "out", "--", "true").err
    assert "impossible faults" in said
    (run,) = Recording.load("out").facts.runs
    assert run.faults is None and run.wall_s > 0
