"""Ways in which the emulator must be no kinder than hardware."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sgxprof.collectors import _native
from sgxprof.collectors.host import perf_stat
from sgxprof.collectors.runtimes.gramine import emulator
from sgxprof.manifests.install import Install

from .. import rig
from ..builders import PROGRAMS

pytestmark = pytest.mark.own_emulator("it tests that emulator")

PAGES_IN_A_GIB = 1 << 18


def causes(machine, folder, *command, knobs=None):
    """The ledger of each process."""
    path = Path("ledger.jsonl").resolve()
    path.unlink(missing_ok=True)
    machine.run(command, folder, knobs={**(knobs or {}), "LEDGER": path}, check=True)
    lines = map(json.loads, path.read_text().splitlines())
    return [{name: cause["count"] for name, cause in line["causes"].items()} for line in lines]


def huge_pages_everywhere():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return setting.exists() and "[always]" in setting.read_text()


def test_building_an_enclave_faults_in_rusage_but_not_in_perf(release):
    folder = release.example("healthy", changes={"sgx.enclave_size": "1G"})
    script = (
        "import os, sys; child = os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
        "print(os.wait4(child, 0)[2].ru_minflt)"
    )
    command = ["gramine-sgx", "healthy", "10"]
    faults = int(release.run([sys.executable, "-c", script, *command], folder).stdout.split()[-1])
    assert faults > PAGES_IN_A_GIB / (512 if huge_pages_everywhere() else 1)
    if not perf_stat.problem():
        done = release.run(["perf", "stat", "-x,", "-e", "page-faults", *command], folder)
        assert int(done.stderr.splitlines()[-1].partition(",")[0]) < PAGES_IN_A_GIB / 10


EVERYWHERE = """#include <cpuid.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>
void ask(int times) { for (unsigned a, b, c, d; times--; __rdtsc()) __cpuid(0, a, b, c, d); }
int main(int argc, char **argv) {
    if (argc > 1) return ask(400), 0;
    void (*in_library)(int) = (void (*)(int))dlsym(dlopen("/library.so", RTLD_NOW), "ask");
    ask(1000), in_library(2000);
    if (fork()) return wait(0) < 0;
    ask(100), in_library(200);
    return execl("/everywhere", *argv, "again", (char *)0);
}
"""


@pytest.mark.parametrize("edmm", [False, True])
def test_a_release_build_traps_in_libraries_children_and_new_programs(release, edmm):
    folder = release.folder / "examples/everywhere"
    folder.mkdir(exist_ok=True)
    library = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "library.so"]
    subprocess.run(library, input=EVERYWHERE, text=True, check=True)

    def template(text):
        text = text.replace("[", '[{ path = "/library.so", uri = "file:library.so" },', 1)
        text = text.replace("files = [", 'files = ["file:library.so",')
        return text + f"sgx.edmm_enable = {str(edmm).lower()}\n"

    release.example("everywhere", source=EVERYWHERE, template=template)
    both = causes(release, folder, "gramine-sgx", "everywhere", knobs={"TRAP_RDTSC": 1})
    child, parent = sorted(both, key=lambda process: process["trap_rdtsc"])
    # The PAL and the dynamic linker make a few of their own.
    assert 3000 <= parent["trap_rdtsc"] < 3050
    assert 700 <= child["trap_rdtsc"] < 750
    assert parent["trap_cpuid"] - child["trap_cpuid"] == pytest.approx(3000 - 700, abs=50)


def test_a_release_build_traps_what_a_debug_build_does(release, debug):
    found = [
        causes(machine, machine.example("hot_cpuid"), "gramine-sgx", "hot_cpuid", "500")[0]
        for machine in (release, debug)
    ]
    assert found[0]["trap_cpuid"] == found[1]["trap_cpuid"] > 500


@pytest.mark.parametrize(
    ("flags", "where"), [("SA_ONSTACK", "on the signal stack"), ("0", "on the host's stack")]
)
def test_a_handler_gets_the_stack_that_it_asked_for(release, flags, where):
    loader = str(Install.at(rig.PREFIXES["release"] / "bin/gramine-sgx").loader)
    macros = {
        "DO_SYSCALL": _native.find_symbol(loader, "do_syscall"),
        "AEP": _native.find_symbol(loader, "async_exit_pointer"),
        "FLAGS": flags,
    }
    library = Path("handler.so").resolve()
    options = ["-D_GNU_SOURCE", *(f"-D{name}={value}" for name, value in macros.items())]
    source = PROGRAMS / "foreign_handler.c"
    subprocess.run(["cc", "-shared", "-fPIC", *options, "-o", library, source], check=True)
    # Libraries are initialised from the last to the first.
    preload = f"LD_PRELOAD={library}:{emulator.library()}"
    folder, arguments = release.example("healthy"), ["healthy", "300000"]
    done = release.run(["env", preload, "gramine-sgx", *arguments], folder, check=True)
    assert where in done.stderr
    assert done.stdout == release.run(["./healthy", arguments[1]], folder).stdout


SHOWS_PRELOAD = """#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) { int status = 0; if (fork()) wait(&status); else puts(getenv("LD_PRELOAD") ?: "none"); return status != 0; }
"""


@pytest.mark.parametrize(("others", "seen"), [("", "none"), (":libm.so.6", "libm.so.6")])
def test_the_enclave_inherits_every_preloaded_library_but_the_emulator(release, others, seen):
    folder = release.example(
        "inherits",
        source=SHOWS_PRELOAD,
        template=lambda text: text + "loader.insecure__use_host_env = true\n",
    )
    preload = f"LD_PRELOAD={emulator.library()}{others}"
    done = release.run(["env", preload, "gramine-sgx", "inherits"], folder, check=True)
    assert done.stdout.strip(":\n") == seen


WAITS_BESIDE_A_HOLE = """#include <stdio.h>
#include <sys/mman.h>
int main(void) {
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages + 4096, 4096);
    pages[4095] = 42;
    printf("%lu\\n", (unsigned long)pages + 4096), fflush(stdout);
    return getchar() != EOF;
}
"""
READS = """import ctypes, json, os, subprocess
from sgxprof.collectors.runtimes.gramine import loader_memory
enclave = subprocess.Popen(["gramine-sgx", "waits"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
hole = int(enclave.stdout.readline())
memory = os.open(f"/proc/{enclave.pid}/mem", os.O_RDONLY)
def read(address, size):
    try: return list(os.pread(memory, size, address))
    except OSError as error: return error.strerror
def word(address): return int.from_bytes(bytes(read(address, 8)), "little")
tcs = word(word(loader_memory._address(enclave.pid, "g_enclave_thread_map")) + 8)
buffer = ctypes.create_string_buffer(1)
here, there = (ctypes.c_ulong * 2)(ctypes.addressof(buffer), 1), (ctypes.c_ulong * 2)(hole - 1, 1)
one = ctypes.c_ulong(1)
copied = ctypes.CDLL(None).process_vm_readv(enclave.pid, here, one, there, one, ctypes.c_ulong(0))
print(json.dumps([read(hole - 1, 1), read(hole - 1, 2), read(tcs + 28, 1), read(tcs + 72, 1), copied]))
enclave.communicate()
"""
EIO = "Input/output error"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"sgx.debug": True}, [[42], [42, 0], [2], EIO, -1]),
        ({"sgx.debug": True, "sgx.edmm_enable": True}, [[42], EIO, [2], EIO, -1]),
        ({"sgx.debug": False}, [EIO, EIO, EIO, EIO, -1]),
    ],
)
def test_reads_from_outside_follow_the_drivers_rules(release, changes, expected):
    """A byte, that byte with the next page's first, a TCS's number of SSA frames, the byte after
    the TCS's last field, and process_vm_readv."""
    folder = release.example("waits", source=WAITS_BESIDE_A_HOLE, changes=changes)
    done = release.run([sys.executable, "-c", READS], folder, check=True)
    found = json.loads(done.stdout)
    if found[1] != EIO:
        found[1][1] = 0  # whatever the unmapped page last held
    assert found == expected


WAITS_FOR_INPUT = """
#include <unistd.h>
int main(void) { char byte; return write(1, "ready\\n", 6) != 6 || read(0, &byte, 1) < 0; }
"""


@pytest.mark.optional
@pytest.mark.skipif(
    "thread vulnerable" not in Path("/proc/self/status").read_text(),
    reason="this kernel leaves a process no choice about store bypass",
)
@pytest.mark.parametrize(("setting", "state"), [("", "mitigated"), ("0", "vulnerable")])
def test_store_bypass_is_disabled_unless_a_setting_says_otherwise(release, setting, state):
    folder = release.example("waits_for_input", source=WAITS_FOR_INPUT)
    with subprocess.Popen(
        ["gramine-sgx", "waits_for_input"],
        cwd=folder,
        env=release.environment({"SSBD": setting}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as enclave:
        assert enclave.stdout.readline() == b"ready\n"
        threads = Path(f"/proc/{enclave.pid}/task").glob("*/status")
        statuses = [path.read_text() for path in threads]
    assert statuses
    assert all(f"Speculation_Store_Bypass:\tthread {state}" in status for status in statuses)
