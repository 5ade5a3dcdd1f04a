"""The library that samples malloc's callers: its parts under sanitizers, and as it is preloaded."""

import os
import subprocess
import sys

import pytest

from sgxprof.collectors.running import preloading
from sgxprof.collectors.stacks import heap_samples

from ..builders import PROGRAMS
from ..rig import ROOT, SANITIZED

HELPER = preloading.library(heap_samples.LIBRARY)
SOURCES = [PROGRAMS / "heap_parts.c", ROOT / "probe/heap/sampler.c", ROOT / "probe/heap/blocks.c"]


def output(*argv, **variables):
    done = subprocess.run(
        argv, capture_output=True, text=True, timeout=120, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(program, compiler):
    output(*compiler, f"-I{ROOT / 'probe'}", "-pthread", "-o", program, *SOURCES, "-ldl")
    return program


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return build(tmp_path_factory.mktemp("heap") / "parts", SANITIZED)


@pytest.mark.parametrize(
    "check",
    ["weights", "family", "terabyte", "full_table", "leak_beside_churn", "threads", "forks"],
)
def test_part(parts, check):
    output(parts, check, ASAN_OPTIONS="allocator_may_return_null=1")


def test_threads_do_not_race(tmp_path):
    compiler = [word.replace("address,undefined", "thread") for word in SANITIZED]
    # ThreadSanitizer cannot start under the widest randomisation of addresses.
    if subprocess.run(["setarch", "-R", "true"], capture_output=True).returncode:
        pytest.skip("this container does not let a program turn off address randomisation")
    output("setarch", "-R", build(tmp_path / "parts", compiler), "threads")


def test_it_needs_no_library_and_no_version_of_a_symbol():
    described = output("readelf", "--dynamic", "--dyn-syms", "--wide", HELPER)
    assert "posix_memalign" in described
    assert "NEEDED" not in described
    assert "GLIBC" not in described


def test_a_program_runs_with_it_when_nobody_answers():
    script = (
        "import os, subprocess; kept = [bytes(5000) for _ in range(5000)]; "
        "os.fork() or os._exit(0); os.wait(); subprocess.run(['echo', str(len(kept))])"
    )
    assert output(sys.executable, "-c", script, LD_PRELOAD=str(HELPER)) == "5000\n"


def test_it_calls_the_allocator_that_the_program_preloads(tmp_path):
    source = tmp_path / "own.c"
    source.write_text(
        "#include <unistd.h>\n"
        "void *__libc_malloc(size_t);\n"
        "void *malloc(size_t size) {\n"
        '    if (size == 1234567) write(1, "own", 3);\n'
        "    return __libc_malloc(size);\n"
        "}\n"
    )
    output("cc", "-shared", "-fPIC", "-o", tmp_path / "own.so", source)
    script = "import ctypes; ctypes.CDLL(None).malloc(1234567)"
    assert output(sys.executable, "-c", script, LD_PRELOAD=f"{HELPER}:{tmp_path}/own.so") == "own"
