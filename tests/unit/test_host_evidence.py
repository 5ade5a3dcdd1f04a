"""System calls and page faults that a host sees, and that are not what they seem at first."""

import json
from pathlib import Path

import pytest

from sgxprof.analyzers import explain
from sgxprof.collectors.runtimes import launchers
from sgxprof.core.facts import FORMAT, Facts, Load, Machine, Run
from sgxprof.core.recording import Recording
from sgxprof.core.units import GIB, MIB

from ..builders import WRITE, recording, stack
from ..scenes import PAGES_PER_MIB, sizes, touching

MACHINE = Machine(cores=4, epc_bytes=8 * GIB)
LIMITS = {
    "user_space_size": "4GB",
    "kernel_space_heap_size": "32MB",
    "kernel_space_stack_size": "1MB",
    "max_num_of_threads": 32,
}
SETTINGS = {f"resource_limits.{key}": value for key, value in LIMITS.items()}
# The pages of those limits, and some for the code of the LibOS.
BUILDING_IOCTLS = 1_070_000


def seen_from_the_host(runtime, syscalls, **facts):
    runs = [
        Run(pass_name="timing", wall_s=12.0, status=0, cpu_s=12.0, role="timed"),
        Run(pass_name="syscalls", syscalls=syscalls),
    ]
    return Recording(
        Facts(format=FORMAT, created="", runtime=runtime, machine=MACHINE, runs=runs, **facts)
    )


@pytest.mark.parametrize(
    ("runtime", "facts"),
    [
        ("occlum", {"settings": SETTINGS}),
        ("occlum", {"enclave_bytes": 8 * GIB}),
        ("sgx", {"enclave_bytes": 8 * GIB}),
        ("occlum", {"imported": True, "window": "load", "settings": SETTINGS}),
        ("sgx", {"imported": True}),
    ],
)
def test_the_ioctls_that_build_an_enclave_are_no_ocalls(runtime, facts):
    result = explain(seen_from_the_host(runtime, {"ioctl": BUILDING_IOCTLS, "write": 40}, **facts))
    assert result.counts.ocalls == 40
    assert [row.kind for row in result.ocalls_by_kind] == ["write"]
    assert "transitions" not in [cause.id for cause in result.causes]
    assert not [piece for piece in result.advice if "ioctl" in piece.text]


@pytest.mark.parametrize("imported", [False, True])
def test_the_system_calls_of_a_host_of_the_sdk_are_no_ocalls(imported):
    result = explain(seen_from_the_host("sgx-sdk", {"write": 500_000}, imported=imported))
    assert (result.counts.ocalls, result.ocalls_by_kind) == (None, [])
    assert "transitions" not in [cause.id for cause in result.causes]
    assert "transitions" in [cause.id for cause in result.unjudged]


def test_ioctls_beyond_the_enclaves_pages_are_the_programs():
    pages = 256 * PAGES_PER_MIB
    made = seen_from_the_host("sgx", {"ioctl": pages + 900_000}, enclave_bytes=256 * MIB)
    assert explain(made).counts.ocalls == 900_000


def test_ioctls_during_a_load_are_the_programs():
    made = seen_from_the_host("sgx", {"ioctl": 50_000}, enclave_bytes=GIB, window="load")
    for run in made.facts.runs:
        run.load = Load(ready_s=1.0)
    assert explain(made).counts.ocalls == 50_000


@pytest.mark.parametrize("runtime", ["occlum", "sgx"])
def test_a_shells_vforks_are_no_enclaves(runtime):
    calls = {"vfork": 12, "wait4": 24, "write": 40}
    result = explain(seen_from_the_host(runtime, calls, enclave_bytes=GIB))
    assert (result.counts.processes, result.counts.ocalls) == (1, 40)
    assert "fork" not in [cause.id for cause in result.causes]


def test_behind_a_script_only_gramines_own_vforks_are_enclaves():
    calls = {"vfork": 7, "wait4": 10, "socketpair": 2}
    assert explain(recording(3, load_s=(), syscalls=calls)).counts.processes == 3


@pytest.mark.parametrize(("mode", "kind"), [("HW", "recorded"), ("SIM", "forecast")])
def test_occlum_in_simulation_mode_is_a_forecast(mode, kind):
    Path(".sgx_mode").write_text(f"{mode}\n")
    made = seen_from_the_host("occlum", {"sendto": 300_000, "rt_sigreturn": 9}, settings=SETTINGS)
    launcher = launchers.recognise(["env", "occlum", "run", "/bin/app"])
    launcher.describe(made.facts)
    result = explain(made)
    is_simulated = mode == "SIM"
    assert (result.kind, launcher.needs_sgx) == (kind, not is_simulated)
    assert list(result.intervals) == (["direct"] if is_simulated else ["sgx"])
    assert (result.counts.traps is None) == is_simulated
    assert any("simulation mode" in text for text in result.warnings) == is_simulated
    assert "transitions" in [cause.id for cause in result.causes]


@pytest.mark.parametrize(("call", "kind"), [("ioctl", "imported"), ("mprotect", "forecast")])
def test_an_imported_table_shows_simulation_mode(cli, call, kind):
    rows = [(BUILDING_IOCTLS, call), (3, "execve"), (5000, "sendto")]
    table = "% time seconds usecs/call calls errors syscall\n"
    table += "".join(f"33.00 1.000000 1 {count} {name}\n" for count, name in rows)
    Path("strace.txt").write_text(table)
    Path("Occlum.json").write_text(json.dumps({"resource_limits": LIMITS}))
    assert cli("import", "--sgx-seconds=9", "strace.txt", "Occlum.json").status == 0
    result = cli("explain", "--format=json").json
    assert (result["kind"], result["counts"]["ocalls"]) == (kind, 5000)
    assert ("sgx" in result["intervals"]) == (kind == "imported")


SMALL_EPC = {"epc_bytes": 92 * MIB}


def with_retries(retries, **options):
    """Build a run with 150,000 reloads, which take 3 s, and so many further faults."""
    faults = 200 * PAGES_PER_MIB + 150_000 + retries
    return touching(200, reloads=150_000, faults=faults, machine=SMALL_EPC, **options)


@pytest.mark.parametrize("is_root", [False, True])
def test_retried_faults_change_no_cause(is_root):
    plain, retried = with_retries(0), with_retries(450_000)
    for made in (plain, retried) if is_root else ():
        # The kernel also reloads the pages that it evicted while it built the enclave.
        made.facts.runs[-1].reloads = 150_000 + 200 * PAGES_PER_MIB
    assert sizes(retried) == pytest.approx(sizes(plain), rel=0.03)
    result = explain(retried)
    reloads = int(result.causes[0].evidence[0].split()[0].replace(",", ""))
    assert reloads == pytest.approx(150_000, rel=0.03)
    assert [check.text for check in result.checks if not check.passed] == []


def test_retried_faults_take_no_time_from_other_causes():
    made = with_retries(450_000, ocalls=[stack(WRITE, 250_000)])
    for run in made.runs_as("timed"):
        run.wall_s, run.cpu_s, run.busy_s = run.wall_s + 2, run.cpu_s + 2, run.busy_s + 2
    found = sizes(made)
    assert (found["transitions"], found["epc_paging"]) == pytest.approx((2, 3), rel=0.03)
