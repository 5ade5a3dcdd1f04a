"""Reading what a run left behind, from strace's lines and from the probe's counts."""

import time
from pathlib import Path

import pytest

from sgxprof.collectors.host import call_effects
from sgxprof.collectors.running.command_line import wrappers_leave_nothing
from sgxprof.collectors.runtimes.gramine.probing import effects as probe_effects
from sgxprof.collectors.runtimes.gramine.probing.memory import plain_path
from sgxprof.core.probed import FURTHER_FILES, Calls, FileUse, Probed, ThreadSlot
from sgxprof.manifests import relocation
from sgxprof.manifests.manifest import Manifest

FILES = "changed files, or opened them for writing"
SOCKET = "used a socket to reach other programs"


@pytest.mark.parametrize(
    ("line", "action"),
    [
        ('openat(AT_FDCWD</a>, "in", O_RDONLY) = 3</a/in>', None),
        ('openat(AT_FDCWD</a>, "/dev/null", O_WRONLY|O_CREAT, 0666) = 3</dev/null>', None),
        ('openat(AT_FDCWD</a>, "out", O_WRONLY|O_CREAT, 0666) = 3</a/out>', FILES),
        ('openat(AT_FDCWD</a>, "out", O_RDWR <unfinished ...>', FILES),
        ('openat(AT_FDCWD</a>, "out", O_RDWR) = -1 EACCES (Permission denied)', None),
        ('unlink("odd) = -1 ENOENT (name)") = 0', FILES),
        ('rename("a", "b") = 0', FILES),
        ("socket(AF_INET, SOCK_STREAM, IPPROTO_IP) = 3<socket:[1]>", None),
        ("socket(AF_INET, SOCK_DGRAM, IPPROTO_IP) = 3<socket:[1]>", SOCKET),
        (
            "connect(3, {sa_family=AF_INET}, 16) = -1 EINPROGRESS (Operation now in progress)",
            SOCKET,
        ),
        ('connect(3, {sun_path="/run/nscd/socket"}, 110) = -1 ENOENT (No such file)', None),
        ('bind(3, {sa_family=AF_UNIX, sun_path=@"/gramine/1/2"}, 110) = 0', None),
        ("kill(77, SIGHUP) = 0", "signalled a process"),
    ],
)
def test_a_line_of_strace(line, action):
    assert call_effects.of_strace_lines([f"12  {line}"]).action == action


def effects_of(*, kind="read", path="input", opens=1, written_bytes=0, exitless=False):
    lane = ThreadSlot(pid=1, exitless=exitless, calls={kind: Calls(count=1)})
    use = FileUse(path=path, opens=opens, ocalls=2, read_bytes=0, written_bytes=written_bytes)
    return probe_effects.find(
        Probed(period_s=0.001, thread_slots=[lane]),
        files=[use],
        started_ns=time.time_ns(),
        is_whole=True,
    )


@pytest.mark.parametrize(
    ("counts", "action"),
    [
        ({}, None),
        ({"path": "[stdout]", "written_bytes": 5}, None),
        ({"path": "[pipe]", "written_bytes": 5}, None),
        ({"path": "[socket]", "opens": 0}, None),
        ({"written_bytes": 5}, FILES),
        ({"kind": "delete"}, FILES),
        ({"kind": "rename", "exitless": True}, FILES),
        ({"path": FURTHER_FILES}, FILES),
        ({"path": "[socket]", "opens": 0, "written_bytes": 5}, SOCKET),
        ({"path": "[socket to port 25]"}, SOCKET),
        ({"path": "[socket on port 80]"}, SOCKET),
        ({"kind": "ioctl"}, "controlled a device"),
    ],
)
def test_the_probes_counts(counts, action):
    assert effects_of(**counts).action == action


@pytest.mark.parametrize(
    ("wrapper", "is_quiet"),
    [
        ("", True),
        ("env A=1 nice", True),
        ("time -ao log", False),
        ("strace", False),
        ("./run", False),
    ],
)
def test_a_wrapper_may_write_too(wrapper, is_quiet):
    assert wrappers_leave_nothing(wrapper.split()) == is_quiet


def test_only_mounts_that_lead_to_a_writable_path_are_moved():
    manifest = Manifest.parse(
        """fs.mounts = [{path = "/lib", uri = "file:/usr/lib"}, {path = "/d", uri = "file:/srv/d"}]
        sgx.allowed_files = ["file:/srv/d/out/", "file:log"]
        sgx.trusted_files = [{uri = "file:/usr/lib/a.so"}, {uri = "file:/srv/d/model"}]""",
        "test",
    )
    moved = relocation.relocated(manifest, writable=["/srv/d/out/", "log"], root=Path("/copy"))
    assert [mount["uri"] for mount in moved.find("fs.mounts")] == [
        "file:/usr/lib",
        "file:/copy/srv/d",
    ]
    assert moved.find("sgx.allowed_files") == ["file:/copy/srv/d/out/", "file:log"]
    assert moved.trusted_files == ["file:/usr/lib/a.so", "file:/copy/srv/d/model"]


@pytest.mark.parametrize("opened", ["/data/out", "//data/out", "///data//out", "//data/./out"])
def test_a_file_has_one_name_whichever_mount_it_was_opened_through(opened):
    assert plain_path(opened) == "/data/out"
