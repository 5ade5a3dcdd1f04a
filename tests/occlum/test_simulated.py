"""Occlum in its simulation mode, with a program that makes a known number of calls."""

import hashlib
import subprocess
from pathlib import Path

import pytest

from sgxprof.analyzers import explain

from .. import occlum_rig
from ..commands import newest, record

pytestmark = pytest.mark.skipif(bool(occlum_rig.missing()), reason=occlum_rig.missing() or "")
RUN = (occlum_rig.OCCLUM, "run", "/bin/calls")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return occlum_rig.with_calls(tmp_path_factory.mktemp("occlum") / "instance")


@pytest.fixture
def instance(built, tmp_path, monkeypatch):
    monkeypatch.chdir(occlum_rig.copy(built, tmp_path / "instance"))
    return Path.cwd()


def explained(*arguments, options=()):
    done = record(*options, "--", *RUN, *arguments)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    return explain(newest())


def counts(result):
    return {call.name: call.count for call in result.calls}


def digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_the_ocalls_of_all_threads_are_counted_in_one_run_that_builds_nothing(instance):
    before = digests(instance / "build")
    result = explained("yield", "2500")
    assert counts(result)["occlum_ocall_sched_yield"] == 4 * 2500
    assert counts(result)["occlum_ocall_exec_thread_async"] == 4
    assert result.counts.ocalls == sum(counts(result).values())
    assert (result.runtime, result.kind, len(newest().facts.runs)) == ("occlum", "forecast", 1)
    assert digests(instance / "build") == before


def test_the_counts_equal_the_system_calls_that_strace_sees(instance):
    result = explained("send", "700", options=("--passes=probe,syscalls", "--repeat=1"))
    (syscalls,) = [run.syscalls for run in newest().facts.runs if run.syscalls]
    for name in ("sendmsg", "recvmsg"):
        assert counts(result)[f"occlum_ocall_{name}"] == syscalls[name] == 700


def test_a_stripped_pal_is_counted_and_its_calls_are_named_by_what_they_do(instance):
    occlum_rig.strip(instance)
    result = explained("append", "3000", "/host/log")
    hottest = result.calls[0]
    assert (hottest.name.lstrip("#0123456789"), hottest.count) == ("(pwrite64)", 3000)
    assert any("has no symbols" in warning for warning in result.warnings)
    assert Path("log").stat().st_size == 3000 * 8


def test_occlum_still_interrupts_its_threads_and_that_is_no_trap(instance):
    result = explained("spin", "2")
    assert counts(result)["occlum_ocall_tkill"] >= 2
    assert result.counts.traps is None


def test_encrypted_files_outlast_a_recording_and_a_program_that_is_stopped(instance):
    explained("fill", "64", "/root/kept")
    record("--timeout=1", "--", *RUN, "reread", "100000000", "/root/kept")
    assert newest().facts.runs[0].stopped
    reading = [*RUN, "reread", "1", "/root/kept"]
    assert subprocess.run(reading, capture_output=True, text=True, timeout=60).stdout == "done\n"
