"""Stacks from a running enclave, whose every word is expensive and whose pages may be absent."""

import subprocess

import pytest

from .. import rig
from ..builders import PROGRAMS

NATIVE = rig.ROOT / "collectors/native"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "reader_parts"
    names = ("unwind/remote", "unwind/requests", "unwind/cfi")
    sources = [PROGRAMS / "reader_parts.c", *(NATIVE / f"{name}.c" for name in names)]
    flags = ["-U_FORTIFY_SOURCE", "-Wl,--wrap=pread", f"-I{NATIVE}", "-o", program]
    subprocess.run([*rig.SANITIZED, *flags, *sources, "-ldw"], check=True)
    return lambda *words: subprocess.run(
        [program, *map(str, words)], capture_output=True, text=True
    )


@pytest.mark.parametrize("part", ["words", "requests"])
def test_reads_beside_an_absent_page_and_sizes_of_vectors(parts, part):
    done = parts(part)
    assert (done.returncode, done.stderr) == (0, "")
