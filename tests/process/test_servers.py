"""Servers, other runtimes, `top` and VTune, without Gramine."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sgxprof.collectors.host import enclaves, strace, vtune
from sgxprof.collectors.running.process import Workspace
from sgxprof.collectors.runtimes.gramine import loader_memory

from ..commands import newest, record


@pytest.mark.skipif(strace.problem() is not None, reason="needs an strace that may trace")
def test_only_the_load_is_counted(cli, server):
    port, load, command = server
    passes = ("--passes", "timing,syscalls,trace")
    done = record("--repeat", "1", *passes, "--port", port, "--load", load, *command)
    assert (done.returncode, done.stdout.count("Complete requests")) == (0, 1), done.stderr
    calls = newest().runs_of("syscalls")[0].syscalls
    assert (calls["sendto"], calls.get("getppid")) == (500, None)
    result = cli("explain", "--format", "json").json
    assert (result["window"], result["per_request"]["ocalls"]) == (
        "load",
        pytest.approx(2, abs=0.02),
    )
    assert "startup" not in [cause["id"] for cause in result["causes"]]
    assert result["load"]["native"]["ready_s"] > 0


def test_the_requests_are_found_before_megabytes_of_other_output(server):
    port, load, command = server
    noisy = f"{load}; yes 'no request here' | head -c 3000000"
    assert record("--once", "--port", port, "--load", noisy, *command).returncode == 0
    assert newest().facts.runs[0].load.requests == 500


def test_duration_and_stop(server):
    _, _, command = server
    done = record(
        "--once",
        "--duration",
        "0.3",
        "--stop",
        "touch stopped; kill $(cat pid)",
        *command,
    )
    assert done.returncode == 0, done.stderr
    assert Path("stopped").exists()
    assert newest().facts.runs[0].wall_s >= 0.3


def test_server_failures(server):
    port, load, command = server
    assert (
        "--load exited with status 7" in record("--port", port, "--load", "exit 7", *command).stderr
    )
    assert "before it was ready" in record("--port", port, "--load", load, "--", "false").stderr
    assert "Add --load" in record("--port", port, *command).stderr
    with socket.create_server(("127.0.0.1", int(port))):
        assert "is in use" in record("--port", port, "--load", load, *command).stderr
    assert not Path("sgxprof-runs").exists()


def test_sigusr1_is_sent_only_to_a_process_that_handles_it():
    handles = "import signal, sys\nsignal.signal(signal.SIGUSR1, lambda *_: sys.exit(5))\nprint(flush=True)\nsignal.pause()"
    with (
        subprocess.Popen(["sleep", "30"]) as plain,
        subprocess.Popen([sys.executable, "-c", handles], stdout=subprocess.PIPE) as ready,
    ):
        ready.stdout.readline()
        assert [loader_memory.start_new_window(process.pid) for process in (plain, ready)] == [
            False,
            True,
        ]
        plain.terminate()
    assert (plain.returncode, ready.returncode) == (-15, 5)


def test_a_program_that_maps_the_device_is_measured_not_forecast(cli, monkeypatch, tmp_path):
    device = tmp_path / "device"
    device.write_bytes(bytes(1 << 20))
    monkeypatch.setattr(enclaves, "DEVICES", (str(device),))
    program = f"import mmap, time; f = open('{device}', 'r+b'); m = mmap.mmap(f.fileno(), 0); time.sleep(0.4)"
    assert (
        cli(
            "record",
            "--passes",
            "timing,native",
            "--repeat",
            "1",
            "--native",
            "true",
            "--",
            sys.executable,
            "-c",
            program,
        ).status
        == 0
    )
    assert (newest().facts.enclave_bytes, newest().facts.runs[0].max_rss_bytes) == (1 << 20, None)
    result = cli("explain", "--format", "json").json
    assert (result["kind"], result["baseline"]) == ("recorded", "native")


def test_pid_needs_an_enclave(cli):
    assert "runs no enclave" in cli("record", "--pid", "1", "--duration", "1").err
    assert cli("record", "--pid", "1").status == 2


def test_vtune_command():
    with Workspace() as workspace:
        argv = vtune.Vtune(workspace).wrap(["gramine-sgx", "app"])
    assert argv[:4] + argv[5:] == [
        "vtune",
        "-collect",
        "sgx-hotspots",
        "-result-dir",
        "--",
        "gramine-sgx",
        "app",
    ]
