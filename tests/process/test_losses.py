"""`record` when something around the program fails: nothing leaks, is lost, or is blamed wrongly."""

import errno
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sgxprof.collectors.host import native_trace, perf_stat, strace
from sgxprof.collectors.running.command_line import only_wraps
from sgxprof.collectors.running.execution import Job, execute
from sgxprof.collectors.running.process import Workspace
from sgxprof.core import Recording, storage

from .. import rig
from ..commands import newest, record, running, stored_bytes, wait_for

needs_perf = pytest.mark.skipif(
    perf_stat.problem() is not None, reason="needs a perf that may count"
)
needs_ptrace = pytest.mark.skipif(native_trace.problem() is not None, reason="needs ptrace")


def with_tool(name, script):
    """An environment in which a tool is replaced by a script, which can call the real one."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f'#!/bin/sh\n{script}\nexec {shutil.which(name)} "$@"\n')
    Path("bin", name).chmod(0o755)
    return os.environ | {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}


def test_variables_of_wrappers_and_shell_commands_stay_out():
    record(
        "-o",
        "r",
        "--repeat=1",
        "--prepare",
        "KEY=MARK1 true",
        "--native",
        "KEY='a MARK2' true",
        "--",
        "env",
        "TOKEN=MARK3",
        "OMP_NUM_THREADS=2",
        "sh",
        "-c",
        "A=MARK4 true",
        check=True,
    )
    assert b"MARK" not in stored_bytes("r")
    assert "OMP_NUM_THREADS=2" in Recording.load("r").facts.command


@pytest.mark.parametrize("output", ["file/r", "dangling/r", "loop", "x" * 300, "/proc/r", None])
def test_an_output_that_cannot_be_written_is_refused_before_the_run(output):
    for name in ("file", "sgxprof-runs"):
        Path(name).touch()
    Path("dangling").symlink_to("absent/deeper")
    Path("loop").symlink_to("loop")
    done = record(*(["-o", output] if output else []), "--once", "--", "touch", "ran")
    assert (done.returncode, Path("ran").exists()) == (1, False)
    assert "Cannot write" in done.stderr


@needs_ptrace
@pytest.mark.parametrize("failing", range(1, 9))
def test_a_recording_opens_whichever_write_finds_the_disk_full(cli, monkeypatch, failing):
    writes, write = [], storage.write_whole

    def until_full(path, data):
        writes.append(path)
        if len(writes) >= failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, data)

    monkeypatch.setattr(storage, "write_whole", until_full)
    outcome = cli("record", "-o", "r", "--passes", "timing,trace", "--repeat=1", "--", "true")
    if failing == 1:
        assert (outcome.status, Path("r").exists()) == (1, False)
        assert "No space left" in outcome.err
    else:
        assert outcome.status == 0
        assert cli("explain", "r", "--format=json").json["wall_s"]["native"] > 0


def test_input_that_cannot_be_kept_is_never_cut():
    done = record(
        "--passes",
        "timing",
        "--repeat=3",
        "--",
        "wc",
        "-c",
        input="x" * 3_000_000,
        preexec_fn=limit_file_size(1 << 20),
    )
    assert (done.returncode, done.stdout, len(newest().facts.runs)) == (0, "3000000\n", 1)
    assert "could not be kept for another run (File too large)" in done.stderr


def test_piped_input_reaches_the_program_while_sgxprof_is_stopped():
    with subprocess.Popen(
        [
            rig.SGXPROF,
            "record",
            "--passes=timing",
            "--repeat=1",
            "--",
            "sh",
            "-c",
            "echo ready; cat",
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    ) as sgxprof:
        assert sgxprof.stdout.readline() == b"ready\n"
        os.killpg(sgxprof.pid, signal.SIGSTOP)
        try:
            sgxprof.stdin.write(b"input\n")
            assert select.select([sgxprof.stdout], [], [], 30)[0]
            assert sgxprof.stdout.readline() == b"input\n"
        finally:
            os.killpg(sgxprof.pid, signal.SIGCONT)
        sgxprof.communicate()
    assert sgxprof.returncode == 0


def limit_file_size(size_bytes):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))


def test_a_limit_on_file_size_does_not_kill_a_program_for_its_standard_error():
    done = record(
        "--passes",
        "timing",
        "--repeat=2",
        "--",
        "sh",
        "-c",
        "seq 500000 >&2",
        preexec_fn=limit_file_size(1 << 20),
    )
    assert done.returncode == 0
    assert "".join(f"{number}\n" for number in range(1, 500001)) in done.stderr
    assert [run.status for run in newest().facts.runs] == [0, 0]
    assert "outgrew the limit on a file's size" in str(newest().facts.warnings)


@pytest.mark.parametrize("size_bytes", [0, 100])
def test_a_limit_on_file_size_is_named(size_bytes, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would leave them cut short
    done = record("--once", "--", "true", preexec_fn=limit_file_size(size_bytes))
    assert done.returncode == 1
    assert f"(`ulimit -f`), which is {size_bytes} bytes" in done.stderr


def test_a_closed_pipe_is_not_the_programs_failure():
    done = subprocess.run(
        f"{rig.SGXPROF} record --repeat 1 -o r -- seq 1000000 < /dev/null | head -1",
        shell=True,
        capture_output=True,
        text=True,
    )
    assert (done.stdout, Path("r").exists()) == ("1\n", False)
    assert "closed the pipe" in done.stderr


@pytest.mark.parametrize("script", ["setsid -f sleep 774", "setsid sleep 774 & sleep 30"])
def test_a_daemon_does_not_outlive_a_killed_sgxprof(script):
    command = [rig.SGXPROF, "record", "--once", "--", "sh", "-c", f"{script}; sleep 0.5; touch up"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        wait_for(lambda: running("774") and ("&" in script or Path("up").exists()))
        process.kill()
    wait_for(lambda: not running("774"))


def test_a_tool_does_not_outlive_a_killed_sgxprof(tmp_path):
    script = """if True:
        import subprocess
        from sgxprof.collectors.running.process import Workspace
        with Workspace() as workspace:
            subprocess.run(["sh", "-c", 'sleep 775; mkdir "$0"', workspace.folder])"""
    (tmp_path / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen([sys.executable, "-c", script], env=env) as process:
        wait_for(lambda: running("775"))
        process.send_signal(signal.SIGKILL)
    wait_for(lambda: not running("775") and not any((tmp_path / "tmp").iterdir()))


@needs_perf
@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (
            "Access to performance monitoring and observability operations is limited.",
            "may not watch",
        ),
        ("Permission error mapping pages.", "may not lock"),
        ("MARK", "perf record itself failed"),
    ],
)
def test_perfs_failure_is_not_the_programs(said, reason):
    env = with_tool("perf", f'[ "$1" = record ] && echo "{said}" >&2 && exit 255')
    done = record(
        "-o", "r", "--passes", "timing,native_profile", "--repeat=1", "--", "true", env=env
    )
    (skip,) = Recording.load("r").facts.skipped
    assert reason in skip.reason
    assert said in done.stderr
    assert "--prepare" not in done.stderr
    assert b"MARK" not in stored_bytes("r")


@pytest.mark.skipif(strace.problem() is not None, reason="needs an strace that may trace")
def test_straces_failure_is_not_the_programs():
    env = with_tool("strace", 'case "$*" in *strace.txt*) exit 1;; esac')
    record("--passes", "timing,syscalls", "--repeat=1", "--", "true", env=env)
    assert "strace itself failed" in newest().facts.skipped[0].reason


def test_a_failed_repeat_shows_its_last_words_and_its_signal():
    script = "mkdir once 2> /dev/null || { echo out of luck >&2; kill -ABRT $$; }"
    done = record("--passes=timing", "--repeat=2", "--prepare=true", "--", "sh", "-c", script)
    assert "status 134 (SIGABRT)" in done.stderr
    assert "  | out of luck" in done.stderr
    assert "restore them with --prepare" not in done.stderr


def test_the_end_of_a_long_output_is_kept_in_bounded_space():
    script = "seq 2000000; sleep 0.3; echo the reason; exit 1"
    with Workspace() as workspace:
        result = execute(Job("aex", ["sh", "-c", script], keeps_last_output=True), workspace)
        assert sum(path.stat().st_size for path in workspace.folder.iterdir()) < 2 << 20
    assert result.last_output.endswith("2000000\nthe reason\n")


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("WARNING: perf not found for kernel 6.8.0-1015", "linux-tools-$(uname -r)"),
        ("  Error: unknown option `control'", "perf 5.9 or later"),
        ("Error:\\nNo permission to enable task-clock event.", "before Docker 23"),
        (
            "The sys_perf_event_open() syscall returned with 38 (Function not implemented)",
            "one that has",
        ),
        ("something new", "perf stat true"),
    ],
)
def test_the_remedy_for_perf_follows_its_message(monkeypatch, said, remedy):
    Path("said").write_text(said.replace("\\n", "\n"))
    env = with_tool("perf", 'case "$*" in *--control*) cat said >&2; exit 129;; esac; exit 0')
    monkeypatch.setenv("PATH", env["PATH"])
    assert remedy in perf_stat.remedy(perf_stat.problem())


def test_an_unknown_wrapper_must_start_an_enclave(cli, plan_for):
    assert not only_wraps(plan_for("", command="echo gramine-sgx app").target.wrapper)
    assert only_wraps(plan_for("", command="nice -n 1 taskset -c 0 gramine-sgx app").target.wrapper)
    outcome = cli("record", "--once", "-o", "r", "--", "echo", "gramine-sgx", "app")
    assert (outcome.status, Path("r").exists()) == (1, False)
    assert "echo started no enclave" in outcome.err


def test_closed_streams():
    done = subprocess.run(f"{rig.SGXPROF} record --once -o r -- echo x <&- >&- 2>&-", shell=True)
    assert (done.returncode, Recording.load("r").facts.runs[0].status) == (0, 0)


def test_what_a_failing_load_says_is_shown_and_not_stored(server):
    port, _, command = server
    Path("load.sh").write_text("mkdir once 2> /dev/null || { echo denied: MARK; exit 1; }")
    options = ("-o", "r", "--passes=timing", "--repeat=2", "--port", port, "--load", "sh load.sh")
    assert "  | denied: MARK" in record(*options, *command).stderr
    assert b"MARK" not in stored_bytes("r")
