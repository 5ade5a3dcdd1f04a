"""Examples for real Gramine, and reading their recordings."""

import hashlib

import pytest

from sgxprof.core import Recording

from . import rig
from .rig import SGXPROF


def signed_template(machine, folder, *arguments):
    """Records a native command in an empty folder, and signs the template as it was written."""
    folder.mkdir(exist_ok=True)
    argv = [rig.SGXPROF, "record", "-o", "run", "--passes", "trace", "--keep-arguments", *arguments]
    machine.run(argv, folder, emulated=False, check=True)
    written = machine.explain(folder, "run")["forecast"]["template"]
    for command in (
        f"gramine-manifest {written} app.manifest",
        "gramine-sgx-gen-private-key key.pem",
        "gramine-sgx-sign -k key.pem -m app.manifest -o app.manifest.sgx",
    ):
        machine.run(command.split(), folder, emulated=False, check=True)


DELAYS = {"ROUND_TRIP_NS": 8000, "AEX_NS": 5000, "FIRST_TOUCH": 1}
TRAPS_UNDER_RELEASE = pytest.mark.own_emulator(
    "CPUID and RDTSC must trap in a program and its linker under a release build"
)


def folded(machine, folder, *arguments):
    done = machine.run([SGXPROF, "flame", "--format", "folded", *arguments], folder, check=True)
    return {
        path: int(count)
        for path, count in (line.rsplit(" ", 1) for line in done.stdout.splitlines())
    }


def under(paths, part):
    return sum(count for path, count in paths.items() if part in path)


def contents(folder):
    files = (p for p in folder.rglob("*") if p.is_file() and "sgxprof-runs" not in p.parts)
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def newest(folder):
    return Recording.load(
        max((folder / "sgxprof-runs").glob("*/recording.json"), key=lambda p: p.stat().st_mtime_ns)
    )


REPAIRS = """#include <stdio.h>
#include <unistd.h>
int main(void) {
    char secret[16] = "";
    FILE *file = fopen("/db/state", "r");
    if (file && fgets(secret, sizeof(secret), file)) return puts(secret) < 0;
    unlink("/db/state");
    file = fopen("/db/state", "w");
    return puts("reset") < 0 || (file && (fputs("kept", file) < 0 || fclose(file)));
}
"""


def repairing_example(machine):
    """A program that has sealed its state, and deletes it if it cannot read it."""
    mount = (
        '[\n  { type = "encrypted", path = "/db", uri = "file:db", key_name = "_sgx_mrenclave" },'
    )
    folder = machine.example(
        "repairs", source=REPAIRS, template=lambda text: text.replace("[", mount, 1)
    )
    (folder / "db").mkdir(exist_ok=True)
    machine.run(["gramine-sgx", "repairs"], folder, check=True)
    return folder


# The work takes under a second, and its output fits into a pipe that nobody reads.
WAITS_THEN_WORKS = """#include <stdio.h>
#include <unistd.h>
__attribute__((noinline)) void pester(void) { if (write(1, "x", 1) == 1) for (volatile int i = 0; i < 5000; i++); }
int main(void) { puts("ready"), fflush(stdout), getchar(); for (int i = 0; i < 30000; i++) pester(); getchar(); }
"""
