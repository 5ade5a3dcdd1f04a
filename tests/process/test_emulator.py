"""softsgx's parts against independent judges, and `record --emulate`."""

import hashlib
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.running.process import Workspace
from sgxprof.collectors.runtimes.gramine import emulator
from sgxprof.core import SgxprofError

from .. import rig
from ..builders import PROGRAMS

NATIVE = rig.ROOT / "collectors/native"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "emulator_parts"
    sources = [
        PROGRAMS / "emulator_parts.c",
        NATIVE / "tracer/instruction.c",
        rig.ROOT / "emulator/crypto.c",
    ]
    subprocess.run([*rig.SANITIZED, "-maes", "-o", program, *sources], check=True)

    def run(name, data):
        return subprocess.run([program, name], input=data, check=True, capture_output=True).stdout

    return run


@pytest.mark.parametrize("blocks", [0, 1, 50])
def test_sha256(parts, blocks):
    data = random.Random(blocks).randbytes(64 * blocks)
    assert parts("sha256", data) == hashlib.sha256(data).digest()


def test_cmac_gives_the_example_of_rfc_4493(parts):
    key_and_message = "2b7e151628aed2a6abf7158809cf4f3c 6bc1bee22e409f96e93d7e117393172a"
    assert parts("cmac", bytes.fromhex(key_and_message)).hex() == "070a16b46b4d4144f79bdd9dd04a287c"


def test_instruction_lengths_agree_with_objdump(parts):
    libc = re.search(r"/\S+/libc\.so\.6", Path("/proc/self/maps").read_text())[0]
    listing = subprocess.check_output(["objdump", "-d", "--insn-width=15", libc], text=True)
    found = re.findall(r"^ +\w+:\t([0-9a-f ]+)\t(?!\(bad|\.byte)", listing, re.MULTILINE)
    # objdump joins FWAIT to the instruction after it.
    instructions = [code for code in map(bytes.fromhex, dict.fromkeys(found)) if code[0] != 0x9B]
    lengths, at = parts("lengths", b"".join(instructions)), 0
    assert len(instructions) > 50_000
    for code in instructions:
        assert lengths[at] == len(code), code.hex()
        at += len(code)


def test_junk_is_never_decoded_past_its_end(parts):
    junk = random.Random(1).randbytes(100_000) + b"\x66" * 40 + b"\x48\xb8\x00"
    assert all(n <= min(15, len(junk) - at) for at, n in enumerate(parts("lengths", junk)))


def test_other_programs_are_left_alone():
    variables = dict(os.environ)
    emulator.preload(variables, emulator.library())
    done = subprocess.run(["sh", "-c", "echo fine"], env=variables, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"fine\n", b"")


def test_the_users_own_emulator_and_delays_are_replaced():
    variables = {"LD_PRELOAD": "/a/libsoftsgx.so /b/malloc.so", "SOFTSGX_ROUND_TRIP_NS": "9000"}
    with Workspace() as workspace:
        emulator.Emulator(workspace).set_environment(variables)
    assert variables["LD_PRELOAD"] == f"{workspace.folder}/libsoftsgx.so:/b/malloc.so"
    assert "SOFTSGX_ROUND_TRIP_NS" not in variables
    with pytest.raises(SgxprofError, match="without spaces"):
        emulator.preload({}, Path("/my files/libsoftsgx.so"))


def test_a_plain_command_is_not_emulated(cli):
    outcome = cli("record", "--emulate", "--", "true")
    assert (outcome.status, "gives a forecast without it" in outcome.err) == (2, True)
