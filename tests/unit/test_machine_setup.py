"""Hyper-threading, the governor and NUMA, and the CPU's own counters."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.collectors.host import cpu_setup, hardware_counters, perf_stat
from sgxprof.core import machine_checks
from sgxprof.core.facts import CpuSetup, HardwareCounts, Machine
from sgxprof.tools.workflows import doctor

from ..builders import run_of, saved, small_writes

UNTUNED = CpuSetup(hyper_threading=True, governors=["powersave"], allowed_nodes=2)


def test_the_setup_is_that_of_the_allowed_cpus(tmp_path):
    cpus = [("0,2", "powersave", 0), ("1", "performance", 1)]
    for number, (siblings, governor, node) in enumerate(cpus):
        folder = tmp_path / f"cpu{number}"
        for name in ("topology", "cpufreq", f"node{node}"):
            (folder / name).mkdir(parents=True)
        (folder / "topology/thread_siblings_list").write_text(f"{siblings}\n")
        (folder / "cpufreq/scaling_governor").write_text(f"{governor}\n")
    assert cpu_setup.describe({0, 1}, tmp_path) == CpuSetup(
        hyper_threading=True, governors=["performance", "powersave"], allowed_nodes=2
    )
    assert cpu_setup.describe({1}, tmp_path) == CpuSetup(
        hyper_threading=False, governors=["performance"], allowed_nodes=1
    )
    assert cpu_setup.describe({7}, tmp_path) == CpuSetup()


def test_doctor_names_each_setting(monkeypatch):
    monkeypatch.setattr(
        doctor.machine, "describe", lambda: Machine(numa_nodes=2, cpu_setup=UNTUNED)
    )
    monkeypatch.setattr(doctor.Install, "on_path", lambda: None)
    failed = {check.name: check.remedy for check in doctor.examine(None) if not check.ok}
    assert "taskset" in failed["Hyper-threading"]
    assert "cpupower" in failed["Governor"]
    assert "numactl" in failed["NUMA"]


def test_a_setting_that_is_right_or_unknown_is_no_finding():
    assert list(machine_checks.check(Machine(cpu_setup=CpuSetup()))) == []
    tuned = CpuSetup(hyper_threading=False, governors=["performance"], allowed_nodes=1)
    checks = machine_checks.check(Machine(numa_nodes=2, cpu_setup=tuned))
    assert [(check.name, check.ok) for check in checks] == [("Governor", True), ("NUMA", True)]


@pytest.mark.parametrize(
    ("threads", "wrapper", "named"),
    [
        (12, [], ["hyper-threading", "powersave", "NUMA"]),
        (None, [], ["powersave", "NUMA"]),
        (12, ["numactl", "-N", "0"], ["hyper-threading", "powersave"]),
    ],
)
def test_a_report_names_the_settings_that_applied(threads, wrapper, named):
    made = small_writes(threads=threads, machine={"numa_nodes": 2, "cpu_setup": UNTUNED})
    made.facts.command[:0] = wrapper
    (warning,) = (text for text in explain(made).warnings if "sgxprof doctor" in text)
    assert [word for word in ("hyper-threading", "powersave", "NUMA") if word in warning] == named


PLAIN = """
     4,000,000,000      cycles:u                  #    2.000 GHz
     6,000,000,000      instructions:u            #    1.50  insn per cycle
            70,000      cache-misses:u
   <not supported>      dTLB-load-misses:u

       2.000000000 seconds time elapsed
"""
INTERVALS = """\
0.050000000,3000000000,,cycles,50000000,100.00,,
0.050000000,6000000000,,instructions,50000000,100.00,,
0.050000000,70000,,cache-misses,50000000,100.00,,
0.050000000,0,,dTLB-load-misses,50000000,100.00,,
0.100000000,1000000000,,cycles,50000000,100.00,,
"""
HYBRID = """
     5,000,000,000      cpu_core/cycles/                    (75.00%)
     1,000,000,000      cpu_atom/cycles/                    (25.00%)
     6,000,000,000      cpu_core/instructions:u/
     <not counted>      cpu_atom/instructions:u/            (0.00%)
            70,000      cpu_core/cache-misses/
"""


@pytest.mark.parametrize("text", [PLAIN, PLAIN.replace(",", "."), INTERVALS, HYBRID])
def test_the_cpus_counters_are_read_and_a_missing_one_is_not_zero(text):
    run = run_of("timing")
    perf_stat.read(text, run)
    assert run.hardware == HardwareCounts(
        cycles=4 * 10**9, instructions=6 * 10**9, cache_misses=70_000
    )


def test_only_the_events_that_perf_accepts_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware_counters, "probe", lambda *argv: "dTLB" in argv[3] and "refused")
    assert hardware_counters.events(tmp_path / "none") == ()
    (tmp_path / "cpu").mkdir()
    assert hardware_counters.events(tmp_path) == ("cycles", "instructions", "cache-misses")


def test_pasted_counters_reach_the_json(cli, tmp_path):
    (tmp_path / "paste.txt").write_text(PLAIN)
    assert cli("import", tmp_path / "paste.txt").status == 0
    counters = cli("explain", "--format", "json").json["cpu_counters"]
    assert (counters["sgx"]["cycles"], counters["counted_inside"]) == (4 * 10**9, False)


@pytest.mark.parametrize("opts_in", [False, True])
def test_counters_are_compared_only_if_they_ran_inside_and_size_nothing(cli, opts_in):
    keys = {"sgx.debug": True, "sgx.vtune_profile": opts_in}
    made = small_writes(keys=keys, timing={"hardware": HardwareCounts(tlb_misses=9000)})
    for run in made.runs_as("native"):
        run.hardware = HardwareCounts(tlb_misses=1000)
    assert explain(made).causes == explain(small_writes(keys=keys)).causes
    folder = saved(made, "run")
    assert ("9.0x the TLB misses" in cli("explain", folder).out) == opts_in
    page = cli("explain", folder, "--format", "html").out
    assert "9,000" in page
    assert ("Under SGX, host only" in page) != opts_in
