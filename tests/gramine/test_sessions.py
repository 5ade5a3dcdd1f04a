"""Snapshots of a Gramine program in the middle of its run, with nothing but a session."""

import subprocess

import psutil
import pytest

from sgxprof.collectors.runtimes.gramine.layout import Layout
from sgxprof.collectors.runtimes.gramine.probing.attached_session import attach
from sgxprof.collectors.runtimes.gramine.probing.launched_session import GramineSession
from sgxprof.manifests.install import Install
from sgxprof.manifests.manifest import Manifest

HANG_S = 60
# For each byte of input it makes 1,000 OCALLs, in a child if the byte is "f". Then it answers.
STEPS = """#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>
static void work(void) { for (int i = 0; i < 1000; i++) sched_yield(); }
int main(void) {
    for (char step; write(1, "\\n", 1) == 1 && read(0, &step, 1) == 1;) {
        if (step != 'f') work();
        else if (fork()) wait(0);
        else work(), _exit(0);
    }
}
"""


@pytest.fixture(scope="module")
def folder(release):
    changes = {"sgx.debug": True, "sgx.enclave_size": "64M"}
    return release.example("steps", source=STEPS, changes=changes)


def launch(folder, variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    program = subprocess.Popen(["gramine-sgx", "steps"], cwd=folder, env=variables, **pipes)
    assert program.stdout.readline() == b"\n"
    return program


def take_step(program, step=b"w"):
    program.stdin.write(step)
    assert program.stdout.readline() == b"\n"


@pytest.mark.parametrize("takes_stacks", [False, True])
def test_a_launched_program_has_exact_counts_at_any_time(release, folder, tmp_path, takes_stacks):
    layout = Layout.of(Install.at(release.prefix / "bin/gramine-sgx"))
    manifest = Manifest.load(folder / "steps.manifest.sgx") if takes_stacks else None
    variables = release.environment()
    link = tmp_path / "probe.so"
    with GramineSession(layout=layout, link=link, stacks_manifest=manifest) as session:
        session.prepare_environment(variables)
        session.start()
        assert session.snapshot().total.ocalls == 0
        with launch(folder, variables) as program:
            take_step(program)
            first = session.snapshot()
            session.mark_load(is_beginning=True)
            take_step(program, b"f")
            take_step(program)
            second = session.snapshot()
            session.detach()
            take_step(program)
            final = session.snapshot()
            session.close()
            take_step(program)
            program.communicate(timeout=HANG_S)
    assert program.returncode == 0
    assert first.total.calls["sched_yield"].count == 1000
    assert first.by_pid[program.pid].ocalls == first.total.ocalls > 1000
    # Gramine itself yields once as the child exits.
    assert second.total.calls["sched_yield"].count == 3001
    assert second.by_pid[program.pid].calls["sched_yield"].count == 2000
    assert final.total.calls["sched_yield"].count == 3001
    assert first.elapsed_s < second.elapsed_s
    assert second.problem is None


@pytest.mark.parametrize("takes_stacks", [False, True])
def test_an_attached_program_is_counted_from_the_start_and_runs_on(release, folder, takes_stacks):
    with launch(folder, release.environment()) as program:
        take_step(program)
        with attach(psutil.Process(program.pid), takes_stacks=takes_stacks) as session:
            session.start()
            take_step(program)
            first = session.snapshot()
            take_step(program)
            second = session.snapshot()
            session.detach()
            take_step(program)
            final = session.snapshot()
        take_step(program)
        program.communicate(timeout=HANG_S)
    assert program.returncode == 0
    # Each step also reads and writes a byte, and its read may come just after a snapshot.
    assert first.total.ocalls == pytest.approx(1002, abs=1)
    assert second.by_pid[program.pid].ocalls == pytest.approx(2004, abs=1)
    assert final.total.ocalls == pytest.approx(2004, abs=1)
