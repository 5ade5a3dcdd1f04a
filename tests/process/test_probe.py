"""The probe's C, under sanitizers and without a loader."""

import os
import re
import subprocess
import tempfile
from ctypes import sizeof

import pytest

from sgxprof.collectors.probing.calls import memory as call_memory
from sgxprof.collectors.running import preloading, shared_memory
from sgxprof.collectors.runtimes.gramine.memory import board, patched_libos
from sgxprof.collectors.runtimes.gramine.probing import memory as probe_memory
from sgxprof.collectors.runtimes.gramine.probing import request_memory

from ..builders import PROGRAMS
from ..rig import ROOT, SANITIZED

PROBE = ROOT / "probe"


def output(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "parts"
    sources = [PROBE / f"gramine/{name}.c" for name in ("environment", "files", "interruptions")]
    sources.append(PROBE / "common/sampler.c")
    output(*SANITIZED, f"-I{PROBE}", "-o", program, PROGRAMS / "probe_parts.c", *sources)
    return program


TWINS = {
    "doorbell": shared_memory.Doorbell,
    "stack_request": shared_memory.StackRequest,
    "slot_base": shared_memory.SlotBase,
    "probe_setup": probe_memory.SetupRecord,
    "probe_process": probe_memory.ProcessRecord,
    "probe_slot": probe_memory.GramineSlotRecord,
    "probe_file": probe_memory.FileRecord,
    "probe_shared": probe_memory.GramineSharedRecord,
    "probe_request": request_memory.RequestRecord,
    "probe_slow_request": request_memory.SlowRequestRecord,
    "probe_connection": request_memory.ConnectionRecord,
    "probe_slice": request_memory.SliceRecord,
    "probe_requests": request_memory.RequestsRecord,
    "enclave_record": call_memory.EnclaveRecord,
    "call_record": call_memory.CallRecord,
    "call_slot": call_memory.CallSlotRecord,
    "calls_shared": call_memory.CallsSharedRecord,
}


def test_python_lays_the_shared_memory_out_as_c_does():
    lines = ["#include <stddef.h>", '#include "gramine/shared.h"', '#include "calls/shared.h"']
    for name, twin in TWINS.items():
        lines.append(f'_Static_assert(sizeof(struct {name}) == {sizeof(twin)}, "{name}");')
        lines += [
            f'_Static_assert(offsetof(struct {name}, {field}) == {getattr(twin, field).offset}, "");'
            for field, _ in twin._fields_
            if field != "padding"
        ]
    assert output("cc", "-fsyntax-only", f"-I{PROBE}", "-xc", "-", input="\n".join(lines)) == ""


def test_python_reads_the_board_of_the_libos_helper_as_c_writes_it():
    facts = [
        f"offsetof(struct board, {field}) == {getattr(board.BoardHeader, field).offset}"
        for field, _ in board.BoardHeader._fields_
    ]
    facts += [f"NOTICE_{notice.name} == {notice.value}" for notice in board.Notice]
    facts += [
        f"offsetof(struct board, mappings) == {sizeof(board.BoardHeader)}",
        f"sizeof(struct listed_mapping) == {board.MAPPING.size}",
        f"NOTICE_VALUE_BITS == {board.NOTICE_VALUE_BITS}",
        f"VMA_INTERNAL == {board.VMA_INTERNAL}",
        f"sizeof(struct links) == {patched_libos.LINKS.size}",
    ]
    lines = ['#include "libos/helper.h"', *(f'_Static_assert({fact}, "");' for fact in facts)]
    assert output("cc", "-fsyntax-only", f"-I{PROBE}", "-xc", "-", input="\n".join(lines)) == ""


def test_python_numbers_the_roles_of_ocalls_as_c_does():
    header = (PROBE / "gramine/shared.h").read_text()
    roles = header.partition("enum probe_role {")[2].partition("}")[0]
    assert re.findall(r"PROBE_(\w+),", roles) == [role.upper() for role in probe_memory.ROLES]


def test_only_a_local_regular_file_is_written_without_blocking_the_timers_signal(parts, tmp_path):
    """Each path gets the descriptor of the one before it, whose verdict must not carry over."""
    os.mkfifo(tmp_path / "pipe")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as local:
        paths = [local.name, tmp_path / "pipe", local.name, "/dev/zero", "/proc/self/stat"]
        verdicts = output(parts, "interruptions", *paths).split()
    assert verdicts == ["10", "11", "10", "11", "11"]


@pytest.mark.parametrize("stack_ns", [20_000, 200_000, 1_000_000])
def test_stacks_take_a_small_share_whatever_they_cost_and_miss_no_slow_call(parts, stack_ns):
    often, seldom, slow, held = map(float, output(parts, "sample", "10000", str(stack_ns)).split())
    assert often + seldom == pytest.approx(2_000_000, rel=0.005)
    assert seldom == pytest.approx(200_000, rel=0.35)  # of some 700 stacks at the highest cost
    assert slow == 1
    assert held < 0.06


@pytest.mark.parametrize(
    ("preload", "left"),
    [("/ours.so", None), ("libm.so.6:/ours.so", "libm.so.6"), ("libm.so.6", "libm.so.6")],
)
def test_the_environment_loses_only_our_library_and_stays_in_one_piece(parts, preload, left):
    before = {"A": "1", "LD_PRELOAD": preload, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    hidden, original = output(parts, "hide", "/ours.so", env=before).split("--\n")
    after = {name: value for name, value in (before | {"LD_PRELOAD": left}).items() if value}
    assert hidden.split() == [f"{name}={value}" for name, value in after.items()]
    assert original.split() == [f"{name}={value}" for name, value in before.items()]


def test_files_are_counted_by_name_and_those_beyond_the_limit_together(parts):
    long = "/" + "d" * 600 + "/end"
    paths = ["a", "b", "a", long, *(f"f{number}" for number in range(5000))]
    rows = [line.split(" ") for line in output(parts, "files", *paths).splitlines()]
    assert rows[:3] == [["2", "10", "a"], ["1", "5", "b"], ["1", "5", long[-479:]]]
    assert (len(rows), rows[-1][2]) == (4095, "")
    assert sum(int(row[0]) for row in rows) == len(paths)


def test_any_other_program_runs_as_it_would():
    library = str(preloading.library("_probe"))
    words = ["sh", "-c", 'echo "$LD_PRELOAD"', "init", "app"]
    assert output(*words, env={"LD_PRELOAD": library, "PATH": "/usr/bin:/bin"}) == library + "\n"


@pytest.fixture(scope="module")
def waits(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "waits"
    names = ("gramine/asking.c", "gramine/timer_thread.c", "common/handshake.c")
    names += ("common/sampler.c", "common/thinning.c")
    sources = [PROGRAMS / "probe_waits.c", *(PROBE / name for name in names)]
    output(*SANITIZED, f"-I{PROBE}", "-DPATIENCE_NS=200000000", "-pthread", "-o", program, *sources)
    return program


@pytest.mark.parametrize("disturbance", ["none", "signals", "changes"])
def test_nothing_moves_the_deadline_of_a_wait_for_sgxprof(waits, disturbance):
    assert output(waits, disturbance, timeout=30) == "1 1\n"


@pytest.fixture(scope="module")
def delays(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "delays"
    sources = [PROGRAMS / "probe_delays.c", PROBE / "gramine/delays.c"]
    output(*SANITIZED, f"-I{PROBE}", "-o", program, *sources)
    return program


@pytest.mark.parametrize(("asked_ns", "due_ns"), [(0, 0), (50_000, 50_000), (10**18, 10**6)])
def test_a_delay_is_really_spent_and_has_a_limit(delays, asked_ns, due_ns):
    events, spent_ns, passed_ns = map(int, output(delays, "spend", str(asked_ns)).split())
    assert events == 1
    assert due_ns <= spent_ns <= min(passed_ns, due_ns + 10_000)


def test_a_delayed_file_is_known_by_any_spelling_and_no_other_is(delays):
    same = ["out/a.log", "./out/a.log", "out//./a.log"]
    others = ["/out/a.log", "out/a.log2", "out/a", "out/.a.log", "../out/a.log", "", "x" * 600]
    assert output(delays, "match", "out/a.log", *same, *others) == "111" + "0" * len(others)
    assert output(delays, "match", "/etc/hosts", "//etc/hosts", "etc/hosts") == "10"
