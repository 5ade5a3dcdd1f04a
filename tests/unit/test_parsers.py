"""Output as people really save it: other locales, other versions, cut short, and pasted."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxprof.collectors.host import epc, machine, perf_stat, strace
from sgxprof.collectors.host.perf_record import parse_script
from sgxprof.collectors.imports import perf_report, sgx_available, time_output
from sgxprof.collectors.runtimes.gramine import gramine_log
from sgxprof.core.facts import Machine, Run


def run_of(reader, text):
    run = Run(pass_name="timing")
    assert reader.read(text, run)
    return run


@pytest.mark.parametrize(
    ("clock", "faults", "elapsed"),
    [
        ("3,600.45 msec task-clock", "1,041,839", "3.25"),
        ("3.600,45 msec task-clock", "1.041.839", "3,25"),
        ("3\u202f600,45 msec task-clock:u", "1\u202f041\u202f839", "3,25"),
        ("3 600,45 msec task-clock", "1 041 839", "3,25"),
        ("3'600.45 msec task-clock", "1'041'839", "3.25"),
        ("3,600.45 msec task-clock", "10,41,839", "3.25 +- 0.01"),
        ("3600.450000      task-clock (msec)", "1041839", "3.25"),
        ("3,600,450,000      task-clock", "1,041,839", "3.25"),
    ],
)
def test_perf_stat_in_any_locale(clock, faults, elapsed):
    text = f"Title\r\n  {clock}   # 1.1 CPUs\r\n  {faults}      page-faults  # x\r\n {elapsed} seconds time elapsed\r\n"
    run = run_of(perf_stat, text)
    assert (run.cpu_s, run.faults, run.wall_s) == (pytest.approx(3.60045), 1041839, 3.25)


@pytest.mark.parametrize(
    "text",
    [
        "3287,98,msec,task-clock,3287981859,100,00,1,CPUs\n41837,,page-faults,3287981859,100,00,12,K/sec",
        "3287,98;msec;task-clock;3287981859;100,00\n41837;;page-faults;3287981859;100,00",
        "  3287.98,msec,task-clock,3.66%,3287981859,100.00\n  41837,,page-faults:u,0.1%,1,100.00",
        '{"counter-value" : "3287,980000", "unit" : "msec", "event" : "task-clock"}\n'
        '{"counter-value" : "41837,000000", "unit" : "", "event" : "page-faults"}',
    ],
)
def test_perf_stat_machine_formats(text):
    run = run_of(perf_stat, text)
    assert (run.cpu_s, run.faults) == (pytest.approx(3.28798), 41837)


def test_perf_stat_intervals_tell_working_from_waiting():
    run = run_of(
        perf_stat,
        "0.100000000;200.00;msec;task-clock;1;100.00\n0.100000000;7;;page-faults;1;100.00\n"
        "0.200000000;<not counted>;msec;task-clock;0;100.00\n"
        "0.300000000;20.00;msec;task-clock;1;100.00\n0.300000000;3;;page-faults;1;100.00\n",
    )
    assert (run.cpu_s, run.busy_s, run.faults) == (pytest.approx(0.22), pytest.approx(0.12), 10)


HEALTHY_INTERVAL = "0.051600291;23.94;msec;task-clock;23938265;100.00;0.479;CPUs utilized\n"
WRAPPED_ROWS = [
    "0.403950548;18446744073688840192;;page-faults;18446744073691389952;100.00;63.069;G/sec",
    "0.403950548;18446744073688.84;msec;task-clock;3231280;100.00;0.479;CPUs utilized",
]


@pytest.mark.parametrize(
    "row",
    [
        *WRAPPED_ROWS,
        "0.051600291;53;;context-switches;23938265;93.00;2.214;K/sec",
        "0.105001729;41;;context-switches;18446744073701378048;1254406690648.00;3.204;K/sec",
    ],
)
def test_counters_that_an_outer_perf_has_swapped_are_recognised(row):
    assert perf_stat.is_scrambled(HEALTHY_INTERVAL + row)


def test_hardware_counters_may_take_turns():
    assert not perf_stat.is_scrambled(HEALTHY_INTERVAL + "0.051600291;53;;cycles;23938265;50.00;;")


@pytest.mark.parametrize("row", WRAPPED_ROWS)
def test_a_counter_that_went_backwards_gives_no_figures(row):
    run = run_of(perf_stat, f"{HEALTHY_INTERVAL}{row}\n 3.25 seconds time elapsed")
    assert run == Run(pass_name="timing", wall_s=3.25)


def test_minor_faults_and_user_time_are_never_read():
    run = run_of(
        perf_stat, "Performance counter stats for 'x':\n 90 minor-faults\n 2.0 seconds user\n"
    )
    assert run == Run(pass_name="timing")


@pytest.mark.parametrize(
    "text",
    [
        "real\t1m2.500s\nuser\t0m40.000s\nsys\t0m2.250s\n",
        "  real    1m2,500s\r\n  user    0m40,000s\r\n  sys     0m2,250s\r\n",
        "real 62.50\nuser 40.00\nsys 2.25\n",
        "40.00user 2.25system 1:02.50elapsed 67%CPU (0avgtext+0avgdata 2000maxresident)k\n",
        "gramine-sgx app  40.00s user 2.25s system 67% cpu 1:02.50 total\n",
        "\tUser time (seconds): 40.00\n\tSystem time (seconds): 2.25\n"
        "\tElapsed (wall clock) time (h:mm:ss or m:ss): 0:01:02.50\n"
        "\tMaximum resident set size (kbytes): 4000\n",
    ],
)
def test_time(text):
    assert run_of(time_output, text) == Run(pass_name="timing", wall_s=62.5, cpu_s=42.25)


@pytest.mark.parametrize(
    "text",
    [
        "% time seconds usecs/call calls errors syscall\n 2,52 0,000012 4 3 3 access\n 0,00 0,000000 0 7 read\n"
        "100,00 0,000012 10 3 total\n",
        "so I ran:\n>  2.52    0.000012    4    3    3 access\n>  0.00    0.000000    0    7      read\n",
        "%\u00a0time seconds usecs/call calls errors syscall\n2.52 0.000012 4 3 3 access\n0.00 0.000000 0 7 read\n",
        "syscall   calls  errors  seconds\n------\naccess  3  3  0.01\nread  7   0.02\ntotal 10 3 0.03\n",
    ],
)
def test_strace_layouts(text):
    assert strace.parse(text) == {"access": 3, "read": 7}


def block(title, *values):
    names = ("EENTERs", "EEXITs", "AEXs", "sync signals", "async signals")
    return [
        f"----- {title} -----",
        *(f"  # of {n}: {v}" for n, v in zip(names, values, strict=False)),
    ]


def test_old_statistics_repeat_threads_in_the_total():
    lines = block("SGX stats for thread 8", 5, 4, 1, 0, 0) + block(
        "Total SGX stats for process 7", 25, 20, 9
    )
    (total,) = gramine_log.parse("\n".join(lines)).counters
    assert (total.pid, total.eexit, total.aex, total.sync_signals) == (7, 20, 9, None)


def test_an_excerpt_may_start_and_end_inside_a_block():
    lines = block("", 1, "2,399", 3, 4, 5)[2:] + block("Total SGX stats for process 9", 10)
    first, second = gramine_log.parse("\n".join(lines)).counters
    assert (first.eenter, first.eexit, second.eenter, second.eexit) == (None, 2399, 10, None)


def test_debug_lines_are_counted_and_not_kept():
    reader = gramine_log.LogReader()
    reader.read_lines(['(a.c:1:f) [P1:T1:app] trace: ---- open("/secret") = 3\n', "error: kept\n"])
    assert (reader.text, reader.log.app_syscalls) == ("error: kept\n", {"open": 1})


def test_is_sgx_available_by_label():
    found = Machine()
    text = (
        "SGX1 (ECREATE, EENTER, ...): true\r\n SGX2 (EAUG, ...): false\r\nEPC size: 0x5d80000\r\n"
    )
    assert sgx_available.read(text, found)
    assert (found.sgx_level, found.epc_bytes) == (1, 98041856)


def test_perf_report_keeps_shares_of_the_whole():
    profile = perf_report.parse(" 60,50%  loader  [kernel]  [k] sgx_ioc_enclave_add_pages\n")
    assert [stack.samples / profile.samples for stack in profile.stacks] == [0.605, 0.395]


def test_perf_script_with_odd_symbols():
    lines = [
        "  12 \n",
        "\t  1a2b f(int) (x) (/opt/my app)\n",
        "\t  ff [unknown] (/lib/libz.so.1)\n",
        "\n",
    ]
    profile = parse_script(lines * 2)
    (stack,) = profile.stacks
    assert [frame.function for frame in profile.frames_of(stack)] == [
        "libz.so.1+0xff",
        "f(int) (x)",
    ]
    assert (stack.samples, stack.pid) == (2, 12)


def test_epc_is_summed_over_nodes(tmp_path):
    for node in (0, 1):
        (tmp_path / f"node{node}/x86").mkdir(parents=True)
        (tmp_path / f"node{node}/x86/sgx_total_bytes").write_text("4294967296\n")
    assert machine.epc_bytes(tmp_path) == 8 << 30


def test_epc_and_level_from_cpuid(tmp_path, monkeypatch):
    leaves = {(7, 0): (0, 4, 0, 0), (0x12, 0): (3, 0, 0, 0), (0x12, 2): (1, 0, 0x5D80001, 1)}
    monkeypatch.setattr(machine, "cpuid", lambda *leaf: leaves.get(leaf, (0, 0, 0, 0)))
    assert (machine.sgx_level(), machine.epc_bytes(tmp_path)) == (2, (1 << 32) + 0x5D80000)


def test_reload_function_may_be_renamed(tmp_path, monkeypatch):
    monkeypatch.setattr(epc.os, "geteuid", lambda: 0)
    (tmp_path / "syms").write_text(
        "ff t __pfx___sgx_encl_eldu\nff t sgx_encl_eldu\nff t __sgx_encl_eldu.isra.0\n"
    )
    assert epc.find_reload_function(tmp_path / "syms") == "__sgx_encl_eldu.isra.0"


@given(st.integers(0, 10**12), st.sampled_from([",", ".", "'", " ", "\u202f", ""]))
def test_any_count_survives_any_separator(count, separator):
    text = f"  {count:,}".replace(",", separator) + "      page-faults   #  1.5 K/sec"
    assert run_of(perf_stat, text).faults == count
