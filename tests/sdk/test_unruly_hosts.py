"""The SDK's probe never hangs or ends a host, and goes on counting whatever the host does."""

import contextlib
import mmap
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.probing.calls import memory
from sgxprof.collectors.probing.calls.session import CallSession
from sgxprof.collectors.running import preloading
from sgxprof.collectors.runtimes.sdk.runtime import SdkRuntime
from sgxprof.core.recording import Recording

from .. import containers, rig, sdk_rig

HANG_S = 60


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return sdk_rig.unruly(tmp_path_factory.mktemp("sdk") / "unruly")


@contextlib.contextmanager
def probed(folder, *arguments, takes_stacks=False):
    """Starts the host with the probe and its memory, and with no sgxprof that answers."""
    shared, link = memory.CallMemory(takes_stacks=takes_stacks), Path("probe.so").absolute()
    link.symlink_to(preloading.library("_sdk_probe"))
    Path(f"{link}.shared").symlink_to(f"/proc/{os.getpid()}/fd/{shared.fd}")
    with subprocess.Popen(
        ["./host", *arguments],
        cwd=folder,
        env=os.environ | sdk_rig.ENVIRONMENT | {"LD_PRELOAD": str(link)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as host:
        try:
            yield host, shared
        finally:
            if host.poll() is None:
                os.killpg(host.pid, signal.SIGKILL)
            shared.close()


def ecall_count(shared):
    ecalls = [number for number, call in enumerate(shared.calls) if call.kind == memory.ECALL]
    return sum(slot.calls[number][0] for slot in shared.slots for number in ecalls)


@pytest.mark.parametrize(("case", "ecalls"), [("constructor-calls", 3), ("constructor-waits", 1)])
def test_a_first_ecall_does_not_wait_for_another_threads_dlopen(folder, case, ecalls):
    with probed(folder, case) as (host, shared):
        assert host.communicate(timeout=HANG_S)[0] == f"finished {ecalls}\n"
        assert ecall_count(shared) == ecalls


@pytest.mark.parametrize("takes_stacks", [False, True])
def test_a_snapshot_gives_the_calls_so_far_while_the_host_runs(folder, tmp_path, takes_stacks):
    variables = os.environ | sdk_rig.ENVIRONMENT
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with CallSession(
        SdkRuntime(), link=tmp_path / "probe.so", takes_stacks=takes_stacks
    ) as session:
        session.prepare_environment(variables)
        session.start()
        assert session.snapshot().total.ecalls == 0
        with subprocess.Popen(["./host", "pause"], cwd=folder, env=variables, **pipes) as host:
            assert host.stdout.readline() == "ready\n"
            midway = session.snapshot()
            session.detach()
            assert host.communicate("\n", timeout=HANG_S)[0] == "finished 4\n"
        assert midway.total.calls["ecall outer"].count == 1
        assert midway.total.ocalls == midway.total.calls["ocall come_back"].count > 0
        assert (midway.total.aexs, midway.problem) == (None, None)
        assert session.snapshot().total == midway.total


def test_processes_that_are_killed_anywhere_hold_up_no_other(folder):
    with probed(folder, "killed", "1500") as (host, shared):
        assert host.communicate(timeout=HANG_S)[0] == "finished 1\n"
        assert not shared.shared.overflowed


@pytest.mark.parametrize("filling", ["zeros", "ones", "random"])
def test_nothing_in_the_shared_memory_can_harm_the_host(folder, filling):
    size = memory.CallsSharedRecord.slots.offset + mmap.PAGESIZE
    content = {
        "zeros": bytes(size),
        "ones": b"\xff" * size,
        "random": random.Random(1).randbytes(size),
    }
    with probed(folder, "pause") as (host, shared):
        assert host.stdout.readline() == "ready\n"
        os.pwrite(shared.fd, content[filling], 0)
        assert host.communicate("\n", timeout=HANG_S)[0] == "finished 4\n"


def test_an_interval_timer_does_not_prolong_the_wait_for_sgxprof(folder):
    with probed(folder, "busy", "100", takes_stacks=True) as (host, _):
        assert "finished" in host.communicate(timeout=HANG_S)[0]


@containers.needed
@pytest.mark.parametrize(
    ("command", "ecalls"),
    [("unshare --pid --fork ./host processes 300", 300), ("./host unshares", 1)],
)
def test_the_ids_of_another_pid_namespace_are_not_taken_for_the_hosts(
    folder, tmp_path, command, ecalls
):
    """Behind a wrapper the SDK is found by polling, so that host must live for a while."""
    record = [rig.SGXPROF, "record", "-o", tmp_path / "run", "--repeat=1"]
    done = subprocess.run(
        ["unshare", "--map-root-user", *record, "--", *command.split()],
        cwd=folder,
        env=os.environ | sdk_rig.ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    facts = Recording.load(tmp_path / "run").facts
    probed_runs = [run.probe for run in facts.runs if run.probe]
    assert {probe.whole.calls["ecall outer"].count for probe in probed_runs} == {ecalls}
    assert {slot.pid for probe in probed_runs for slot in probe.thread_slots if slot.calls} == {0}
    assert "in a PID namespace of its own" in str(facts.warnings)


def test_more_processes_than_slots_or_descriptors_are_all_counted(folder, tmp_path):
    record = [rig.SGXPROF, "record", "-o", tmp_path / "run", "--passes=stacks", "--repeat=1"]
    done = subprocess.run(
        ["prlimit", "--nofile=256", *record, "--", "./host", "processes", "1100"],
        cwd=folder,
        env=os.environ | sdk_rig.ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    recording = Recording.load(tmp_path / "run")
    assert recording.facts.runs[0].probe.whole.calls["ecall outer"].count == 1100
    assert "not all of its calls" not in done.stderr
