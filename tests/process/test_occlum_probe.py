"""Finding a table of OCALLs without symbols, and saying what its entries do, without Occlum."""

import os
import struct
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.running.stopping import sequence
from sgxprof.collectors.runtimes.occlum.pal_file import PalFile
from sgxprof.collectors.stacks.languages.reading import Binary

from ..builders import PROGRAMS
from ..commands import wait_for
from ..rig import ROOT, SANITIZED

PROBE = ROOT / "probe"


def library(*flags):
    compiler = ["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-z,relro"]
    # Real bridges are in a file of their own, so no jump out of one is a short one.
    compiler.append("-ffunction-sections")
    subprocess.run([*compiler, *flags, "-o", "libtable.so", PROGRAMS / "ocall_table.c"], check=True)
    return Path("libtable.so").resolve()


@pytest.mark.parametrize(("tables", "expected"), [(0, "none"), (1, "overwritten 70"), (2, "none")])
def test_a_table_is_overwritten_only_if_there_is_exactly_one(tables, expected):
    sources = [PROGRAMS / "occlum_table_search.c", PROBE / "occlum/table.c"]
    compiler = [*SANITIZED, "-fPIE", "-pie", f"-I{PROBE}", "-o", "search"]
    subprocess.run([*compiler, *sources, library(f"-DTABLES={tables}", "-s")], check=True)
    done = subprocess.run(["./search"], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == (f"{expected}\n", "")


@pytest.mark.parametrize("flags", [(), ("-O0",), ("-fcf-protection", "-Wl,-z,ibtplt,-z,now")])
def test_a_bridge_without_symbols_is_known_by_the_imports_that_it_leads_to(flags):
    path = library("-DTABLES=1", *flags)
    symbols = Binary(str(path)).symbols("")
    subprocess.run(["strip", "-o", "stripped.so", path], check=True)
    pal = PalFile("stripped.so")
    imports = {
        name: pal.imports_called_by(symbols[f"{name}_bridge"][0])
        for name in ("write", "yield", "count")
    }
    assert imports == {"write": ["write"], "yield": ["sched_yield"], "count": []}
    assert pal.ocall_name(symbols["write_bridge"][0]) is None


def test_a_damaged_or_absent_file_gives_no_names():
    path = library("-DTABLES=1")
    binary = Binary(str(path))
    bridge, _ = binary.symbols("write_bridge")["write_bridge"]
    damaged = bytearray(path.read_bytes())
    struct.pack_into("<I", damaged, binary.sections[".eh_frame_hdr"].offset + 8, 1)
    Path("damaged.so").write_bytes(damaged)
    assert PalFile("damaged.so").imports_called_by(bridge) == []
    assert PalFile("absent.so").imports_called_by(bridge) == []


def test_occlum_is_not_sent_a_signal_that_would_end_it_in_a_write():
    Path("occlum-run").symlink_to("/bin/sh")
    with subprocess.Popen(["./occlum-run", "-c", "read line"], stdin=subprocess.PIPE) as process:
        wait_for(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "occlum-run\n")
        assert not sequence.ask(lambda: [process.pid])
        os.write(process.stdin.fileno(), b"\n")
    assert process.returncode == 0
