"""A process in a container has its own files and thread ids, which are not the host's."""

import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sgxprof.collectors.running import namespaces
from sgxprof.collectors.stacks.owners import owner_of

from .. import containers

OWN_FILES = """
mount -t tmpfs none app
cd app
mkdir lib
echo container > lib/file
ln -s "$PWD/lib" absolute
ln -s ../lib/file lib/relative
ln -s loop loop
mkfifo fifo
echo ready
exec cat
"""
THREE_THREADS = """
import sys, threading
for _ in range(2):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("ready")
print(*(thread.native_id for thread in threading.enumerate()), flush=True)
sys.stdin.read()
"""
IN_A_CHROOT = """
import os, sys
os.chroot("jail")
os.chdir("/work")
print("ready", flush=True)
sys.stdin.read()
"""


def python(source):
    return "exec " + shlex.join([sys.executable, "-c", source])


@pytest.fixture
def container(tmp_path):
    """The pid of a process whose folder `app` hides the host's."""
    (tmp_path / "app/lib").mkdir(parents=True)
    for name in ("app/lib/file", "app/only_on_the_host", "common"):
        (tmp_path / name).write_text("host\n")
    with containers.running(OWN_FILES) as (first, _):
        yield first.pid


@containers.needed
@pytest.mark.parametrize(
    "name",
    ["{}/app/lib/file", "lib/file", "absolute/file", "lib/relative", "/../..{}/app/./lib//file"],
)
def test_a_path_leads_to_the_containers_file(container, tmp_path, name):
    located = namespaces.locate_file(container, Path(name.format(tmp_path)))
    assert located.read_text() == "container\n"


@containers.needed
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("only_on_the_host", errno.ENOENT),
        ("fifo", errno.ENOENT),
        ("loop", errno.ELOOP),
        ("a/" * 3000, errno.ENAMETOOLONG),
    ],
    ids=lambda value: str(value)[:16],
)
def test_what_is_no_file_in_the_container_is_refused(container, name, code):
    with pytest.raises(OSError, check=lambda error: error.errno == code):
        namespaces.locate_file(container, Path(name))


@containers.needed
def test_a_file_that_both_have_keeps_its_path(container, tmp_path):
    assert namespaces.locate_file(container, Path("../common")) == tmp_path / "common"


@containers.needed
def test_a_relative_path_in_a_chroot(tmp_path):
    (tmp_path / "jail/work").mkdir(parents=True)
    (tmp_path / "jail/file").write_text("jailed")
    with containers.running(python(IN_A_CHROOT)) as (first, _):
        assert namespaces.locate_file(first.pid, Path("../../file")).read_text() == "jailed"


@containers.needed
def test_thread_ids_in_a_container_become_the_hosts():
    with containers.running(python(THREE_THREADS)) as (first, command):
        own_ids = set(map(int, command.stdout.readline().split()))
        translated = namespaces.ThreadIds(first.pid).current()
        assert translated.keys() == own_ids
        assert set(translated.values()) == {thread.id for thread in first.threads()}
        assert translated[1] == first.pid


def test_outside_a_container_nothing_changes(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("file")
    assert namespaces.locate_file(os.getpid(), Path("link")) == tmp_path / "file"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program:
        assert namespaces.ThreadIds(program.pid).current() == {program.pid: program.pid}


def test_a_containers_system_library_is_not_the_users_code():
    assert owner_of("/proc/4711/root/usr/lib/libz.so.1") == "library"
    assert owner_of("/proc/4711/root/app/libmine.so") == "application"
