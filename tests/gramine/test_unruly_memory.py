"""Gramine's probe never hangs or ends the program, whatever is written to the shared memory."""

import os
import random
import select
import subprocess
from pathlib import Path

import psutil
import pytest

from ..builders import PROGRAMS
from ..rig import SGXPROF

HANG_S = 60
# This covers the tables of processes and files, and the slots of the first threads.
OVERWRITTEN_BYTES = 8 << 20
FILLINGS = {
    "zeros": bytes,
    "ones": lambda size: b"\xff" * size,
    "random": random.Random(1).randbytes,
}


@pytest.fixture(scope="module")
def folder(release):
    source = (PROGRAMS / "keeps_busy.c").read_text()
    changes = {"sgx.debug": True, "sgx.enclave_size": "64M"}
    return release.example("keeps_busy", source=source, changes=changes)


def shared_memory_of(pid):
    links = Path(f"/proc/{pid}/fd").iterdir()
    return next(link for link in links if "sgxprof-probe" in os.path.realpath(link))


@pytest.mark.parametrize("filling", FILLINGS)
def test_nothing_in_the_shared_memory_can_harm_the_program(release, folder, filling):
    """sgxprof is stopped, and the program has an interval timer."""
    command = ["gramine-sgx", "keeps_busy", "2000", "timer"]
    with psutil.Popen(
        [SGXPROF, "record", "--once", "--", *command],
        cwd=folder,
        env=release.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as sgxprof:
        try:
            assert sgxprof.stdout.readline() == "ready\n"
            sgxprof.suspend()
            with shared_memory_of(sgxprof.pid).open("r+b") as memory:
                memory.write(FILLINGS[filling](OVERWRITTEN_BYTES))
            assert select.select([sgxprof.stdout], [], [], HANG_S)[0]
            assert sgxprof.stdout.readline() == "finished\n"
        finally:
            sgxprof.kill()  # Its guard ends what is left.
