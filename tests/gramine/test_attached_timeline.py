"""The timeline of an enclave that was running already, as `record --pid` makes it."""

import json
import subprocess
import time

import pytest

from sgxprof.core.units import MIB

from ..enclaves import DELAYS
from ..rig import SGXPROF, wait_until_observing

# After a byte of input it computes, then makes OCALLs, and then waits for input again. Each job
# lasts long enough to get a phase's 20 stacks on a busy machine, where they are read seldom.
SOURCE = r"""
#include <stdio.h>
#include <time.h>
#include <unistd.h>
static volatile unsigned long sink;
static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
__attribute__((noinline)) void crunch(void)
{
    for (double end = now() + 1.6; now() < end;)
        for (long i = 0; i < 2000000; i++)
            sink += i;
}
__attribute__((noinline)) void chatter(void)
{
    for (double end = now() + 1.6; now() < end;)
        for (int i = 0; i < 100; i++)
            sink += write(2, "x", 1);
}
int main(void)
{
    char byte;
    puts("ready");
    fflush(stdout);
    while (read(0, &byte, 1) == 1) {
        crunch();
        chatter();
    }
}
"""


def observed(release, folder):
    environment = release.environment(DELAYS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    # Nobody reads the program's output, and a pipe of the usual size would be full before its end.
    with subprocess.Popen(
        ["gramine-sgx", "two_jobs"], cwd=folder, env=environment, bufsize=0, pipesize=MIB, **pipes
    ) as enclave:
        enclave.stdout.readline()
        argv = [SGXPROF, "record", "--pid", str(enclave.pid), "--duration", "5"]
        with subprocess.Popen(argv, cwd=folder, env=environment, stderr=subprocess.PIPE) as own:
            wait_until_observing(own)
            time.sleep(0.5)
            enclave.stdin.write(b"x")
            said = own.stderr.read()
        assert own.returncode == 0, said
    return release.explain(folder)


def test_a_production_enclave_gets_phases_from_its_counters(release):
    folder = release.example("two_jobs", source=SOURCE, changes={"sgx.debug": False})
    result = observed(release, folder)
    phases = result["phases"]
    names = [phase["name"] for phase in phases]
    assert names == ["waiting", "computing", "making OCALLs", "waiting"]
    assert phases[2]["end_s"] - phases[2]["start_s"] == pytest.approx(1.6, abs=0.2)
    assert phases[2]["counts"]["ocalls"] > 0.8 * result["counts"]["ocalls"]
    assert sum(phase["counts"]["ocalls"] for phase in phases) == result["counts"]["ocalls"]

    main = result["threads"][0]
    assert main["inside_s"] + main["host_s"] + main["runnable_s"] == pytest.approx(3.2, abs=0.3)
    assert main["blocked_s"] == pytest.approx(1.8, abs=0.3)
    assert result["requests"]["not_timed"] is None

    trace = release.run([SGXPROF, "timeline", "--format=trace"], folder, check=True)
    spans = {event["name"] for event in json.loads(trace.stdout)["traceEvents"]}
    assert {"computing", "making OCALLs", "waiting for I/O", "OCALLs"} <= spans
    page = release.run([SGXPROF, "explain", "--format=html", "-o", "-"], folder, check=True)
    assert '<section id="timeline">' in page.stdout


@pytest.mark.alone
def test_a_debug_enclave_gets_phases_that_are_named_after_functions(release):
    folder = release.example("two_jobs", source=SOURCE, changes={"sgx.debug": True})
    result = observed(release, folder)
    names = [phase["name"] for phase in result["phases"]]
    assert names == ["waiting", "crunch", "chatter", "waiting"]
    assert result["stalls"] == []
