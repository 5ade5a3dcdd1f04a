"""An image with the paths, the manifest and the start script of GSC, run by bubblewrap."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from sgxprof.manifests.install import Install

from .. import containers, enclaves, rig
from ..rig import SGXPROF

PREFIX = "/gramine/meson_build_output"
APPLOADER = ["/bin/bash", "/gramine/app_files/apploader.sh"]
VERSION = "1.9post~UNRELEASED"
# The container's /usr is the host's, and read-only, so a mount needs its folder there.
HAS_DEBUG_FOLDER = Path("/usr/lib/debug").is_dir()
# With an argument it writes that many entries. Without, it forks, and each process then makes a
# known number of OCALLs for each byte of input.
PROGRAM = """#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((noinline)) int append_entry(int fd) { return write(fd, "entry\\n", 6) != 6; }
__attribute__((noinline)) void WORK(void) { sched_yield(); for (volatile int i = 0; i < 100000; i++); }
int main(int argc, char **argv) {
    if (argc > 1) {
        int fd = open("/journals/journal", O_WRONLY | O_CREAT | O_APPEND, 0644);
        for (int i = atoi(argv[1]); i; i--) if (append_entry(fd)) return 1;
        return !getenv("PYTHONPATH");
    }
    char byte;
    if (!fork()) puts("ready"), fflush(stdout);
    while (read(0, &byte, 1) == 1) {
        for (int i = 0; i < 20; i++) WORK();
        puts("done"), fflush(stdout);
    }
}
"""
MANIFEST = """
libos.entrypoint = "/gramine/app_files/program"
loader.entrypoint.uri = "file:{libraries}/libsysdb.so"
loader.env.LD_LIBRARY_PATH = "{libraries}/runtime/glibc"
loader.env.PYTHONPATH.passthrough = true
loader.insecure__use_cmdline_argv = true
fs.root.uri = "file:/"
fs.mounts = []
sgx.debug = {is_debug}
sgx.enclave_size = "{enclave_size}"
sgx.max_threads = 4
sgx.allowed_files = ["file:/journals/"]
sgx.trusted_files = ["file:/gramine/app_files/program", "file:{libraries}/runtime/glibc/"]
"""
SIGN = """cd /gramine/app_files
gramine-manifest entrypoint.template entrypoint.manifest
gramine-sgx-gen-private-key /tmp/key.pem
gramine-sgx-sign -q -k /tmp/key.pem -m entrypoint.manifest -o entrypoint.manifest.sgx
"""


def compile_program(path, function):
    source = PROGRAM.replace("WORK", function)
    argv = ["cc", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-o", path, "-xc", "-"]
    subprocess.run(argv, input=source, text=True, check=True)


def split_off_symbols(program, *, debug_folder):
    """Leaves the program's names only in a file that is found by its build ID."""
    notes = subprocess.check_output(["readelf", "-n", program], text=True)
    build_id = notes.partition("Build ID: ")[2].split()[0]
    path = debug_folder / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"
    path.parent.mkdir(parents=True)
    subprocess.run(["objcopy", "--only-keep-debug", program, path], check=True)
    subprocess.run(["strip", program], check=True)


class Image:
    """The host has no /gramine. In `app`, where the program really is, it has another program."""

    def __init__(self, release, folder, *, is_debug, enclave_size):
        self.release, self.folder = release, folder
        self.app, self.data, self.work = (folder / name for name in ("app", "data", "work"))
        self.files = folder / "gramine/app_files"
        for path in (self.app, self.data, self.work, self.files, folder / "inner_app"):
            path.mkdir(parents=True)
        self._install(folder / PREFIX[1:])
        compile_program(self.app / "program", "work_on_host")
        compile_program(folder / "inner_app/program", "work_in_container")
        (folder / "debug").mkdir()
        if is_debug and HAS_DEBUG_FOLDER:
            split_off_symbols(folder / "inner_app/program", debug_folder=folder / "debug")
        (self.files / "program").symlink_to(self.app / "program")
        script = containers.START_SCRIPT.format(prefix=PREFIX, app="/gramine/app_files/entrypoint")
        (self.files / "apploader.sh").write_text(script)
        libraries = Install.at(release.prefix / "bin/gramine-sgx").loader.parent.parent
        manifest = MANIFEST.format(
            libraries=PREFIX / libraries.relative_to(release.prefix),
            is_debug=str(is_debug).lower(),
            enclave_size=enclave_size,
        )
        (self.files / "entrypoint.template").write_text(manifest)
        packages = release.env["PYTHONPATH"].replace(str(release.prefix), PREFIX)
        sign = self.command("env", f"PYTHONPATH={packages}", "sh", "-ec", SIGN)
        release.run(sign, folder, emulated=False, check=True)

    def _install(self, prefix):
        """Copies Gramine, and changes its paths and its version to those of GSC's build."""
        original = self.release.prefix
        version = Install.at(original / "bin/gramine-sgx").version
        shutil.copytree(original, prefix, symlinks=True, ignore=shutil.ignore_patterns("*.a"))
        launchers = (prefix / "bin/gramine-sgx", prefix / "bin/gramine-direct")
        for path in (*launchers, *prefix.glob("lib*/**/graminelibos/__init__.py")):
            text = path.read_text().replace(str(original), PREFIX)
            path.write_text(text.replace(f"Gramine {version}", f"Gramine {VERSION}"))

    def command(self, *words):
        tools = {rig.ROOT, Path(sys.prefix), Path(sys.base_prefix), rig.emulator_library().parent}
        mounts = {
            "/gramine": self.folder / "gramine",
            self.app: self.folder / "inner_app",
            "/journals": self.data,
            self.work: self.work,
        }
        if HAS_DEBUG_FOLDER:
            mounts["/usr/lib/debug"] = self.folder / "debug"
        own_folders = [word for inner, outer in mounts.items() for word in ("--bind", outer, inner)]
        # Any user must be able to enter the folders above a mount.
        above = sorted({parent for path in (*tools, self.app) for parent in path.parents})
        return containers.bubblewrap(
            *(word for path in above for word in ("--dir", path)),
            *(word for path in sorted(tools) for word in ("--ro-bind", path, path)),
            *own_folders,
            "--chdir",
            self.work,
            "--setenv",
            "PATH",
            f"{PREFIX}/bin:/usr/bin:/bin",
            "--unsetenv",
            "PYTHONPATH",
            *words,
        )

    def record(self, *arguments):
        """Runs sgxprof inside the container."""
        argv = self.command(SGXPROF, "record", *arguments)
        return self.release.run(argv, self.folder, knobs=enclaves.DELAYS, check=True)

    @contextlib.contextmanager
    def running(self, *in_front):
        argv = self.command(*in_front, *APPLOADER)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(argv, env=self.release.environment(), **pipes) as container:
            try:
                assert container.stdout.readline() == b"ready\n"
                yield container
            finally:
                container.kill()


@pytest.fixture(scope="module")
def production(release, tmp_path_factory):
    # The enclave is so much too large that a smaller one is clearly worth advising.
    return Image(release, tmp_path_factory.mktemp("image"), is_debug=False, enclave_size="1G")


@pytest.fixture(scope="module")
def debuggable(release, tmp_path_factory):
    return Image(release, tmp_path_factory.mktemp("image"), is_debug=True, enclave_size="128M")


@containers.needs_bubblewrap
def test_recording_the_apploader_gives_the_whole_answer(release, production):
    journal = production.data / "journal"
    journal.write_text("before\n")
    before = enclaves.contents(production.files)
    production.record("--", *APPLOADER, "150000")

    assert journal.read_text() == "before\n" + "entry\n" * 150000
    assert enclaves.contents(production.files) == before
    facts = enclaves.newest(production.work).facts
    assert facts.gramine.version == VERSION
    assert {run.pass_name for run in facts.runs} == {"probe", "stacks"}
    assert facts.runs[0].probe.whole.calls["pwrite"].count == 150000
    result = release.explain(production.work)
    assert result["causes"][0]["id"] == "transitions"
    assert result["causes"][0]["culprits"][0]["function"] == "append_entry"
    settings = {advice["id"]: advice["set"] for advice in result["advice"]}
    assert settings["enclave_size"] == {"sgx.enclave_size": "32M"}


@containers.needs_bubblewrap
def test_a_script_that_does_more_runs_once_and_still_gives_counts(production):
    (production.work / "start.sh").write_text(
        'echo started >> starts\nexec gramine-sgx /gramine/app_files/entrypoint "$@"\n'
    )
    done = production.record("--", "env", "PYTHONPATH=/", "sh", "start.sh", "100")
    assert (production.work / "starts").read_text() == "started\n"
    (run,) = enclaves.newest(production.work).facts.runs
    assert run.probe.whole.calls["pwrite"].count == 100
    assert "does more than set variables (line 1)" in done.stderr


@containers.needs_bubblewrap
def test_the_apploader_is_followed_to_gramine_direct(production):
    production.record("--once", "--", "env", "GRAMINE_MODE=direct", *APPLOADER, "100")
    assert enclaves.newest(production.work).facts.runtime == "gramine-direct"


def observe(release, container, pid, folder):
    """Keeps the program busy for a part of a recording. Returns that, and the number of bytes."""
    argv = [SGXPROF, "record", "--pid", str(pid), "--duration", "4"]
    with subprocess.Popen(argv, cwd=folder, stderr=subprocess.PIPE) as recorder:
        rig.wait_until_observing(recorder)
        sent, until_s = 0, time.monotonic() + 1.5
        while time.monotonic() < until_s:
            sent += container.stdin.write(b"xx")
            assert [container.stdout.readline() for _ in range(2)] == [b"done\n"] * 2
        assert recorder.poll() is None
        said = recorder.stderr.read()
    assert recorder.returncode == 0, said
    return enclaves.newest(folder).facts, sent


AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@containers.needs_bubblewrap
@pytest.mark.parametrize("user", ["same", "other"])
def test_from_the_host_the_counts_are_exact_and_the_functions_named(
    release, debuggable, tmp_path, user
):
    if user == "other" and os.geteuid():
        pytest.skip("only root can start a container as another user")
    in_front = AS_NOBODY if user == "other" else ()
    before = enclaves.contents(debuggable.files)
    with debuggable.running(*in_front) as container:
        init, loader, child = psutil.Process(container.pid).children(recursive=True)
        top = release.run([SGXPROF, "top", "--once", "--format", "json"], tmp_path, check=True)
        facts, sent = observe(release, container, init.pid if in_front else container.pid, tmp_path)
        assert (loader.is_running(), child.is_running()) == (True, True)
        left = {path.name for path in Path(f"/proc/{loader.pid}/root/tmp").iterdir()}
        assert left <= set(debuggable.app.parts)

    rows = {row["pid"]: row for row in json.loads(top.stdout)["enclaves"]}
    assert rows[loader.pid]["size_bytes"] == rows[child.pid]["size_bytes"] == 128 << 20
    assert rows[child.pid]["command"] == "gramine-sgx /gramine/app_files/entrypoint"
    assert enclaves.contents(debuggable.files) == before
    assert (facts.gramine.version, facts.enclave_bytes) == (VERSION, 128 << 20)
    # For each byte, a process yields 20 times, writes a line and begins its next read.
    counters = facts.runs[0].log.counters
    assert {counted.pid for counted in counters} == {loader.pid, child.pid}
    assert sum(counted.eexit for counted in counters) == sent * 22
    assert sum(counted.async_signals for counted in counters) == 0
    stacks = enclaves.folded(release, tmp_path)
    assert enclaves.under(stacks, "work_in_container") > 0.5 * sum(stacks.values())
    assert enclaves.under(stacks, "main;work_in_container") > 0
    assert enclaves.under(stacks, "work_on_host") == 0


@containers.needs_bubblewrap
def test_a_container_with_two_enclaves_needs_the_pid_of_one(debuggable, cli):
    with debuggable.running("bash", "-c", '"$@" <&0 & "$@"', "both") as container:
        container.stdout.readline()
        done = cli("record", "--pid", container.pid, "--duration", "1")
    assert (done.status != 0, "several enclaves" in done.err) == (True, True)
