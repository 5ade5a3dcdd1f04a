"""Forecasts: from traces that are built here, and from native runs under the real tracer."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sgxprof.collectors.host import native_trace

from .. import rig
from ..commands import newest, record

traceable = pytest.mark.skipif(native_trace.problem() is not None, reason="needs ptrace")


def traced(cli, example, arguments, *options):
    source = rig.ROOT / f"examples/{example}/{example}.c"
    subprocess.run(["cc", "-O2", "-g", "-pthread", "-o", example, source], check=True)
    expected = subprocess.check_output([f"./{example}", *arguments.split()], text=True)
    done = record("--passes", "trace", "--", f"./{example}", *arguments.split())
    assert (done.returncode, done.stdout) == (0, expected), done.stderr
    return cli("explain", "--format", "json", *options).json


def events(name, function):
    trace = newest().trace()
    return sum(
        call.stack.samples
        for call in trace.calls
        if call.name == name
        and function in [f.function for f in trace.profile.frames_of(call.stack)]
    )


@traceable
@pytest.mark.parametrize(
    ("example", "arguments", "name", "function", "count"),
    [
        ("small_writes", "700", "write", "append_log", 700),
        ("hot_clock", "700 clock", "clock_gettime", "read_clock", 701),  # one before the loop
        ("hot_clock", "700 rdtsc", "rdtsc", "read_clock", 701),
        ("hot_cpuid", "700", "cpuid", "has_wide_registers", 701),
        ("raw_syscalls", "700", "gettid", "current_thread", 700),
    ],
)
def test_the_tracer_counts_what_a_function_does(cli, example, arguments, name, function, count):
    assert traced(cli, example, arguments)["kind"] == "forecast"
    assert events(name, function) == count


@traceable
def test_forks_and_arenas_are_found(cli):
    forks = traced(cli, "forking", "3")
    assert (forks["counts"]["processes"], forks["causes"][0]["id"]) == (4, "fork")
    arenas = traced(cli, "malloc_arenas", "400")
    assert arenas["forecast"]["threads"] == 7
    # Without a manifest the forecast is of the template, which allows one arena.
    assert "malloc_arena" not in [cause["id"] for cause in arenas["causes"]]
    assert "malloc_arena_max" not in [advice["id"] for advice in arenas["advice"]]
    Path("own.manifest").write_text('libos.entrypoint = "app"\nsgx.enclave_size = "256M"\n')
    done = record("--passes", "trace", "--manifest", "own.manifest", "--", "./malloc_arenas", "400")
    assert done.returncode == 0, done.stderr
    arenas = cli("explain", "--format", "json").json
    assert "malloc_arena_max" in [advice["id"] for advice in arenas["advice"]]


@traceable
def test_a_static_program_is_told_from_its_c_library(cli):
    source = rig.ROOT / "examples/small_writes/small_writes.c"
    subprocess.run(["cc", "-O2", "-g", "-static", "-o", "app", source], check=True)
    record("--passes", "trace", "--", "./app", "3000")
    result = cli("explain", "--format", "json").json
    blamed = {cause["id"]: cause["culprits"] for cause in result["causes"]}
    assert blamed["emulation"][0]["function"] == "append_log"
    assert all(call["harmless"] for call in result["forecast"]["unsupported"])


@traceable
def test_a_crash_under_the_tracer_keeps_its_status():
    assert record("--passes", "trace", "--", "sh", "-c", "kill -SEGV $$").returncode == 139


@traceable
def test_a_forecast_names_each_command_and_none_of_its_arguments(cli):
    done = record("--passes", "trace", "--", "sh", "-c", "echo hunter2 | tr -d hunter2 | sort")
    assert done.returncode == 0, done.stderr
    result = cli("explain", "--format", "json").json
    assert [row["command"] for row in result["processes"]][-2:] == ["tr", "sort"]
    assert "hunter2" not in str(result)
    assert result["forecast"]["peak_bytes"] < 64 << 20  # Gramine's buffer for a fork is 96 MiB.


WORKERS = """import os, signal, socket, sys
for _ in range(2):
    if not os.fork():
        signal.pause()
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
signal.pause()
"""


@traceable
def test_a_forecast_counts_workers_that_were_forked_before_the_load(cli):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    server = [sys.executable, "-S", "-c", WORKERS, port]
    done = record("--passes", "trace", "--port", port, "--load", "sleep 0.5", "--", *server)
    assert done.returncode == 0, done.stderr
    result = cli("explain", "--format", "json").json
    assert result["counts"]["processes"] == len(result["processes"]) == 3
    assert "fork" not in [cause["id"] for cause in result["causes"]]


def test_a_run_without_a_trace_gives_only_a_lower_bound(cli):
    assert record("--once", "--", "sh", "-c", "/bin/true; /bin/true").returncode == 0
    assert cli("explain", "--format=json").json["forecast"]["lower_bound"] is True
    text = " ".join(cli("explain").out.split())
    assert "Only a lower bound" in text and "would take at least" in text
    assert "would take about" not in text
