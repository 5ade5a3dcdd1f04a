"""The C reader and unwinder, on real stacks of small programs and on damaged files."""

import os
import shutil
import subprocess
import time

import pytest

from sgxprof.analyzers.views import why_callers_are_missing
from sgxprof.collectors import _native
from sgxprof.collectors.runtimes.gramine import profile_file
from sgxprof.core.stacks import MAX_DEPTH, Stack

from .. import rig
from ..builders import PROGRAMS, SAMPLES, profile_bytes, self_sampled
from ..commands import read

NESTED = """static inline __attribute__((always_inline)) void inlined(void) { take_sample(); }
__attribute__((noinline)) static void middle(int size) { char *volatile room = __builtin_alloca(size); *room = 0; inlined(); }
int main(int argc, char **argv) { middle(argc * 100 + !argv); return 0; }
"""


def own_frames(profile):
    (stack,) = profile.stacks
    return [frame for frame in profile.frames_of(stack) if frame.module == "program"]


def names(profile):
    return [frame.function for frame in own_frames(profile)]


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-gdwarf-4",), ("-gz",)])
def test_whole_stack_with_inline_frames_and_lines(tmp_path, flags):
    profile = read(tmp_path, self_sampled(tmp_path, NESTED, *flags)[1])
    assert names(profile) == ["_start", "main", "middle", "inlined", "take_sample"]
    places = [(os.path.basename(f.file), f.line, f.inlined) for f in own_frames(profile)[1:4]]  # noqa: PTH119
    assert places == [("program.c", 4, False), ("program.c", 3, False), ("program.c", 2, True)]
    assert not profile.stacks[0].cut
    assert len(profile.build_ids[str(tmp_path / "program")]) == 40


@pytest.mark.packages("clang")
def test_clang_has_no_address_index(tmp_path):
    profile = read(tmp_path, self_sampled(tmp_path, NESTED, compiler="clang")[1])
    assert names(profile)[1:] == ["main", "middle", "inlined", "take_sample"]


def test_through_a_signal_frame(tmp_path):
    source = """#include <signal.h>
    static void handler(int number) { take_sample(); }
    __attribute__((noinline)) static void interrupted(void) { raise(SIGUSR1); }
    int main(void) { signal(SIGUSR1, handler); interrupted(); return 0; }"""
    profile = read(tmp_path, self_sampled(tmp_path, source)[1])
    assert names(profile) == ["_start", "main", "interrupted", "handler", "take_sample"]


def test_cpp_names(tmp_path):
    source = """namespace shop { template <class T> struct Cart { __attribute__((noinline)) void add(T) { take_sample(); } }; }
    int main() { shop::Cart<long>().add(1); }"""
    profile = read(tmp_path, self_sampled(tmp_path, source, compiler="g++", suffix=".cc")[1])
    assert names(profile)[2:] == ["shop::Cart<long>::add", "take_sample"]


def test_stripped_binary_is_unwound_and_hinted_at(tmp_path):
    program, records = self_sampled(tmp_path, NESTED)
    middle = _native.find_symbol(str(program), "middle")
    subprocess.run(["strip", program], check=True)
    profile = read(tmp_path, records)
    assert len(names(profile)) == 4
    assert names(profile)[2] == f"program+{middle:#x}"
    assert any("Stripped" in str(text) and str(program) in str(text) for text in profile.warnings)


def test_separate_debug_file(tmp_path):
    program, records = self_sampled(tmp_path, NESTED)
    subprocess.run(["objcopy", "--only-keep-debug", program, "program.debug"], check=True)
    subprocess.run(
        ["objcopy", "--strip-all", "--add-gnu-debuglink=program.debug", program], check=True
    )
    assert names(read(tmp_path, records))[1:4] == ["main", "middle", "inlined"]


def test_rebuilt_binary_is_never_misnamed(tmp_path):
    path = tmp_path / "sgx-perf.data"
    path.write_bytes(profile_bytes(self_sampled(tmp_path, NESTED)[1]))
    time.sleep(0.02)
    program, _ = self_sampled(tmp_path, NESTED.replace("middle", "impostor"))
    os.utime(program, (0, 0))  # as a package manager may
    profile = profile_file.read_files([path], with_lines=False)
    assert not any(frame.named for frame in own_frames(profile))
    assert "Changed since" in str(profile.warnings[0])
    assert "impostor" in names(profile_file.read_files([path], False, trust_binaries=True))


def test_binary_of_another_shape_is_refused_even_if_trusted(tmp_path):
    program, records = self_sampled(tmp_path, NESTED)
    shutil.copy(shutil.which("bash"), program)
    profile = read(tmp_path, records, trust_binaries=True)
    assert not any(frame.named for frame in own_frames(profile))


def test_missing_binary(tmp_path):
    program, records = self_sampled(tmp_path, NESTED)
    program.unlink()
    profile = read(tmp_path, records)
    assert names(profile)[0].startswith("program+0x")
    assert str(profile.warnings[0]).startswith("Missing")


def test_a_stack_that_is_too_deep_is_told_from_one_that_leads_nowhere(tmp_path):
    # Frames of 8 bytes, so that over 512 of them fit the copy.
    source = """void down(int depth);
    void bottom(void) { take_sample(); }
    __asm__(".text; down: .cfi_startproc; dec %edi; js bottom; call down; ret; .cfi_endproc");
    int main(void) { down(600); return 0; }"""
    profile = read(tmp_path, self_sampled(tmp_path, source)[1])
    assert len(own_frames(profile)) == MAX_DEPTH
    profile.live = True
    profile.stacks.append(Stack(profile.stacks[0].frames[-3:], 2, cut=True))
    assert [note.partition(" of 3 ")[::2] for note in why_callers_are_missing(profile)] == [
        ("2 samples", "under [callers not captured]: no unwind information leads further."),
        (
            "1 sample",
            "under [callers not captured]: only the innermost 512 frames of a stack are kept.",
        ),
    ]


@pytest.mark.packages("clang", "libclang-rt-dev")
def test_fuzz_under_sanitizers(tmp_path):
    sources = list(rig.ROOT.glob("collectors/native/*/*.c"))
    flags = "-O1 -g -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -fno-sanitize-recover=all"
    sanitizers = "-fsanitize=fuzzer,address,undefined"
    command = ["clang", *flags.split(), sanitizers, PROGRAMS / "fuzz_reader.c", *sources]
    subprocess.run([*command, "-ldw", "-lelf", "-o", "fuzz"], check=True)
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for path in (SAMPLES / "profiles").iterdir():
        (corpus / path.name).write_bytes(path.read_bytes()[248:40_000])
    # Statically linked, so that each input opens one small file.
    (corpus / "real").write_bytes(self_sampled(tmp_path, NESTED, "-static")[1])
    runs = os.environ.get("SGXPROF_FUZZ_RUNS", "3000")
    done = subprocess.run(
        ["./fuzz", "-seed=1", f"-runs={runs}", corpus], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert f"Done {runs} runs" in done.stderr
