"""The C of the probes that count calls by name, under sanitizers and without a runtime."""

import shutil
import subprocess

import pytest

from sgxprof.collectors.running import preloading

from ..builders import PROGRAMS
from ..rig import ROOT, SANITIZED

PROBE = ROOT / "probe"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "parts"
    sources = [
        PROGRAMS / "call_probe_parts.c",
        PROBE / "calls/registry.c",
        PROBE / "calls/loaded.c",
    ]
    subprocess.run([*SANITIZED, f"-I{PROBE}", "-o", program, *sources, "-ldl"], check=True)
    return program


@pytest.mark.parametrize("part", ["records", "slots", "functions"])
def test_records_need_no_lock_slots_are_used_again_and_functions_are_found(parts, part):
    done = subprocess.run([parts, part], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("as expected\n", "")


def test_functions_are_hooked_all_or_none_and_a_damaged_file_has_no_symbols(tmp_path):
    program = tmp_path / "parts"
    sources = [PROBE / "open_enclave/hooks.c", PROBE / "open_enclave/symbols.c"]
    sources.append(PROGRAMS / "open_enclave_probe_parts.c")
    subprocess.run([*SANITIZED, f"-I{PROBE}", "-o", program, *sources], check=True)
    for arguments in (["hook"], ["refuse"], ["symbols", shutil.copy(program, tmp_path / "copy")]):
        done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)
        assert (done.stdout, done.stderr) == ("as expected\n", "")


@pytest.mark.parametrize("probe", ["_sdk_probe", "_occlum_probe", "_open_enclave_probe"])
def test_the_probe_imports_nothing_that_waits_for_another_thread(probe):
    listing = ["nm", "--dynamic", "--undefined-only", preloading.library(probe)]
    words = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()
    imported = {word.partition("@")[0] for word in words}
    waiting = {"dlopen", "dlsym", "dladdr", "dladdr1", "pthread_once", "pthread_mutex_lock"}
    assert "dl_iterate_phdr" in imported
    assert imported & waiting == set()


@pytest.fixture(scope="module")
def fault_counter(tmp_path_factory):
    """AddressSanitizer is left out, since its shadow memory has page faults of its own."""
    program = tmp_path_factory.mktemp("probe") / "faults"
    sources = [PROGRAMS / "sdk_faults.c", PROBE / "sdk/faults.c"]
    compiler = [word.replace("address,", "") for word in SANITIZED]
    subprocess.run([*compiler, f"-I{PROBE}", "-o", program, *sources], check=True)
    return program


@pytest.mark.parametrize(
    ("calls", "outside", "inside"), [(8000, 1, 0), (8000, 0, 1), (8000, 2, 1), (2, 5000, 4000)]
)
def test_only_the_faults_inside_are_counted(fault_counter, calls, outside, inside):
    argv = [fault_counter, str(calls), str(outside), str(inside)]
    output = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=60).stdout
    placed, unplaced = map(int, output.split())
    # The program's own code and variables take a few faults too.
    assert placed <= calls * inside + 10
    assert placed + unplaced >= calls * inside
    assert unplaced < 800
