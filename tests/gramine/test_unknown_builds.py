"""The probe on a Gramine whose version sgxprof has no offsets for, or whose loader is stripped."""

import shutil
import subprocess

import psutil
import pytest

from sgxprof.collectors.runtimes.gramine import layout
from sgxprof.collectors.runtimes.gramine.probing.attached_session import attach
from sgxprof.manifests import install

from .. import rig
from ..enclaves import TRAPS_UNDER_RELEASE, WAITS_THEN_WORKS, folded, newest, under

WRITES = ("--", "gramine-sgx", "small_writes", "5000")


@pytest.fixture
def as_unknown_version(monkeypatch):
    """Returns a function that enters an example's folder, with a Gramine that has a new version."""

    def enter(machine, example):
        folder = machine.example(example)
        monkeypatch.chdir(folder)
        for name, value in machine.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(install, "_version", lambda *_: "1.10post~UNRELEASED")
        return folder

    return enter


def test_a_debug_build_is_probed_by_its_debug_info(debug, cli, as_unknown_version):
    folder = as_unknown_version(debug, "small_writes")
    done = cli("record", "--repeat=1", *WRITES)
    assert done.status == 0, done.err
    runs = newest(folder).facts.runs
    assert [run.pass_name for run in runs] == ["probe", "stacks"]
    assert runs[1].peak_bytes
    paths = folded(debug, folder, "--view", "ocalls")
    assert under(paths, "main;append_log;write;") == pytest.approx(5000, abs=2)


def test_a_release_build_of_an_unknown_version_is_probed(release, cli, as_unknown_version):
    folder = as_unknown_version(release, "small_writes")
    done = cli("record", "--repeat=1", *WRITES)
    assert done.status == 0, done.err
    assert [run.pass_name for run in newest(folder).facts.runs] == ["probe", "stacks"]
    paths = folded(release, folder, "--view", "ocalls")
    assert under(paths, "main;append_log;write;") == pytest.approx(5000, abs=2)


def move_member(monkeypatch, key, distance):
    """Makes the real build look as if it kept a member elsewhere than the usual builds do."""
    table = layout.table()
    table["usual"][key][2] += distance
    monkeypatch.setattr(layout, "table", lambda: table)


@pytest.mark.parametrize(
    "distance", [-24, 8]
)  # to the registers of an AEX, and to the host's stack
def test_a_moved_member_in_the_enclave_gives_no_wrong_callers(
    release, cli, as_unknown_version, monkeypatch, distance
):
    folder = as_unknown_version(release, "small_writes")
    move_member(monkeypatch, "tcb_ocall_context", distance)
    done = cli("record", "--repeat=1", *WRITES)
    assert done.status == 0, done.err
    assert "are not laid out as those of 1.4 to 1.9" in done.err
    assert release.explain(folder)["counts"]["ocalls"] > 5000
    profiles = map(newest(folder).profile, newest(folder).names_of("calls"))
    assert not any(frame.owner == "application" for found in profiles for frame in found.frames)


def test_a_debug_build_stands_in_for_one_that_is_found_to_differ(
    release, cli, as_unknown_version, monkeypatch
):
    folder = as_unknown_version(release, "small_writes")
    move_member(monkeypatch, "tcb_counters", 8)
    done = cli("record", "--repeat=1", "--yes", "--debug-gramine", rig.PREFIXES["debug"], *WRITES)
    assert (done.status, "not laid out as" in done.err) == (0, True)
    paths = folded(release, folder, "--view", "ocalls")
    assert under(paths, "main;append_log;write;") == pytest.approx(5000, abs=2)


@pytest.mark.parametrize(
    ("key", "distance", "is_refused"),
    [("tcb_counters", 8, True), ("tcb_counters", -8, True), ("thread_map_tcb", -8, False)],
)
def test_a_running_loader_is_checked_too(release, monkeypatch, key, distance, is_refused):
    folder = release.example("pesters", source=WAITS_THEN_WORKS)
    move_member(monkeypatch, key, distance)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    argv = ["gramine-sgx", "pesters"]
    with subprocess.Popen(argv, cwd=folder, env=release.environment(), **pipes) as enclave:
        enclave.stdout.readline()
        session = attach(psutil.Process(enclave.pid), takes_stacks=False)
        has_run_on = enclave.poll() is None
        enclave.kill()
    assert has_run_on
    if is_refused:
        assert "not laid out as" in session
    else:
        session.close()


@pytest.fixture(scope="module")
def stripped_launcher(release, tmp_path_factory):
    """The gramine-sgx of a release build whose loader lacks a symbol that the probe needs."""
    prefix = tmp_path_factory.mktemp("stripped") / "gramine"
    shutil.copytree(release.prefix, prefix, symlinks=True)
    loader = install.Install.at(release.prefix / "bin/gramine-sgx").loader
    copied_loader = prefix / loader.relative_to(release.prefix)
    subprocess.run(["strip", "--strip-symbol=rpc_thread_loop", copied_loader], check=True)
    launcher = prefix / "bin/gramine-sgx"
    launcher.write_text(launcher.read_text().replace(str(release.prefix), str(prefix)))
    return launcher


@TRAPS_UNDER_RELEASE
@pytest.mark.parametrize("is_debug_enclave", [False, True])
def test_a_debug_build_gives_the_stacks_of_a_stripped_one(
    release, debug, stripped_launcher, is_debug_enclave
):
    """A debug build makes an OCALL for each raw system call, which must not be counted."""
    folder = release.example("raw_syscalls", changes={"sgx.debug": is_debug_enclave})
    command = [stripped_launcher, "raw_syscalls", "5000"]
    truth = release.ledger(command, folder)
    release.record(folder, "--repeat=1", "--debug-gramine", rig.PREFIXES["debug"], "--", *command)

    runs = {run.pass_name: run for run in newest(folder).facts.runs}
    assert (runs["timing"].role, runs["stacks"].role) == ("timed", "instrumented")
    assert runs.keys().isdisjoint({"probe", "aex", "ocall_inner", "ocall_outer"})
    assert runs["stacks"].peak_bytes
    counts = release.explain(folder)["counts"]
    assert counts["ocalls"] == pytest.approx(truth["ocalls"], rel=0.02)
    assert counts["traps"] == pytest.approx(truth["traps"], rel=0.02)
    paths = folded(release, folder, "--view", "traps")
    assert under(paths, "main;current_thread") == pytest.approx(5000, rel=0.05)
