"""Where the forecast's template puts a program's files, and what the forecast says will not work."""

import itertools
import os

import pytest

from sgxprof.analyzers.explanation import build
from sgxprof.analyzers.runtimes.gramine.forecast import template
from sgxprof.core.costs import Costs
from sgxprof.core.trace import TracedFile, TracedProcess
from sgxprof.core.units import MIB
from sgxprof.manifests import template as manifests
from sgxprof.tools.reports import headline_wording

from ..builders import stack
from ..scenes import native

CREATE = os.O_RDWR | os.O_CREAT
FILE = TracedFile(kind="file", size_bytes=1)
STEPS = itertools.count()  # A profile would merge calls that have the same stack.


def call(name, target="", *, pid=1, size=0, **details):
    path = f"main;step_{next(STEPS)};c:{name}"
    return name, stack(path, 1, pid=pid, request_bytes=size), target, details


def mkstemp(path, size=100):
    opening = call("openat", path, detail=CREATE | os.O_EXCL)
    return opening, call("write", path, size=size), call("unlink", path)


def rendered(*calls, files=None):
    text = template.render(native(*calls, files=files).trace(), "/srv/app", ["app"], False)
    manifest = manifests.parse(text, "test")
    mounts = {mount["path"]: mount.get("type", "chroot") for mount in manifest.find("fs.mounts")}
    return mounts, manifest.find("sgx.allowed_files") or []


def alarms(*calls):
    return headline_wording.alarms(build(native(*calls), Costs("icelake")))


def test_temporary_files_go_to_a_tmpfs_that_hides_no_input():
    odd = '/tmp/{{ 7 * 7 }}"\n'
    reading = call("openat", f"{odd}/in")
    mounts, allowed = rendered(*mkstemp("/tmp/sortAb12Cd"), reading, files={f"{odd}/in": FILE})
    assert (mounts["/tmp"], mounts[odd], allowed) == ("tmpfs", "chroot", [])
    assert list(mounts).index("/tmp") < list(mounts).index(odd)


def test_a_file_without_a_name_does_not_allow_its_folder():
    calls = call("openat", "/tmp", detail=os.O_RDWR), call("write", "/tmp/#4711", size=9)
    mounts, allowed = rendered(*calls, files={"/tmp": TracedFile(kind="folder")})
    assert (mounts["/tmp"], allowed) == ("tmpfs", [])


@pytest.mark.parametrize(
    "calls",
    [
        (*mkstemp("/tmp/tmp.Ab12Cd"), call("read", "/tmp/tmp.Ab12Cd", pid=2)),
        mkstemp("/tmp/sortAb12Cd", size=500 * MIB),
    ],
    ids=["shared", "large"],
)
def test_files_that_a_tmpfs_cannot_hold_are_encrypted(calls):
    mounts, allowed = rendered(*calls)
    assert (mounts["/tmp"], allowed) == ("encrypted", [])


def test_a_journal_is_allowed_by_its_name():
    calls = [call("openat", path, detail=CREATE) for path in ("/db/a.db", "/db/a.db-journal")]
    mounts, allowed = rendered(*calls, call("unlink", "/db/a.db-journal"), files={"/db/a.db": FILE})
    assert "/db" not in mounts
    assert allowed == ["file:/db/a.db", "file:/db/a.db-journal"]


def test_a_result_in_tmp_is_neither_hidden_nor_a_reason_to_allow_all_of_it():
    calls = *mkstemp("/tmp/sortAb12Cd"), call("openat", "/tmp/out", detail=CREATE)
    mounts, allowed = rendered(*calls, files={"/tmp/out": FILE})
    assert "/tmp" not in mounts
    assert allowed == ["file:/tmp/out"]


@pytest.mark.parametrize(("is_empty", "kind"), [(True, "tmpfs"), (False, None)])
def test_a_folder_of_the_users_is_a_tmpfs_only_if_nothing_was_left_in_it(is_empty, kind):
    folder = TracedFile(kind="folder", is_empty=is_empty)
    mounts, _ = rendered(*mkstemp("/data/objects/tmp_Ab12Cd"), files={"/data/objects": folder})
    assert mounts.get("/data/objects") == kind


def test_a_file_that_another_program_took_away_is_not_kept_in_the_enclave():
    delivery = call("openat", "/spool/jobAb12Cd", detail=CREATE | os.O_EXCL)
    mounts, allowed = rendered(delivery, files={"/spool": TracedFile(kind="folder", is_empty=True)})
    assert "/spool" not in mounts
    assert allowed == ["file:/spool/"]


@pytest.mark.parametrize(
    ("name", "access", "expected"),
    [
        ("output.tmp", os.O_WRONLY, "file:/data/output.tmp"),
        ("a.tmp", os.O_RDWR, "file:/data/a.tmp"),
        ("config.lock", os.O_RDWR, "file:/data/config.lock"),
        ("sedAbCdEf", os.O_RDWR, "file:/data/"),
        ("upload8812734.tmp", os.O_WRONLY, "file:/data/"),
    ],
)
def test_a_folder_is_allowed_only_for_a_name_that_changes(name, access, expected):
    opening = call("openat", f"/data/{name}", detail=access | os.O_CREAT | os.O_EXCL)
    _, allowed = rendered(opening, call("unlink", f"/data/{name}"))
    assert allowed == [expected]


def test_the_forecast_says_when_all_of_tmp_would_be_needed():
    calls = [call("openat", path, detail=CREATE) for path in ("/tmp/job.4711", "/tmp/out")]
    recording = native(*calls, call("unlink", "/tmp/job.4711"), files={"/tmp/out": FILE})
    trace = recording.trace()
    trace.processes.append(TracedProcess(pid=4711))
    recording.add_trace(trace, 1)
    (alarm,) = headline_wording.alarms(build(recording, Costs("icelake")))
    assert "a folder of its own" in alarm


def test_only_a_call_that_the_program_needs_comes_first():
    (alarm,) = alarms(call("setresuid"), call("prctl"), call("utimensat"))
    assert alarm.startswith("Expect it to fail under Gramine, which lacks setresuid (")
    assert "prctl" not in alarm and "utimensat" not in alarm
    assert not alarms(call("setresuid", failed=True))
