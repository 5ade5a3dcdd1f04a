"""The metrics of real Gramine enclaves that start, fork, lose threads and end."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from sgxprof.collectors.monitoring.monitor import EnclaveMonitor
from sgxprof.collectors.probing import ended_threads
from sgxprof.collectors.runtimes.gramine import layout, outside_counters
from sgxprof.core.units import MIB
from sgxprof.tools.workflows import metrics

from .. import containers, serving
from ..commands import wait_for
from ..monitoring import (
    HANG_S,
    Scrape,
    build_monitored,
    ledger_ocalls,
    monitored,
    promtool_complaints,
    real_prometheus,
    take_steps,
)
from ..rig import SGXPROF, read_ledger

PRICING = metrics.choose_pricing(calibration_path=None, platform="skylake", epc_bytes=92 * MIB)
# A step makes 1,000 events, and a few OCALLs for its input, its answer and its threads.
ONE_STEP = pytest.approx(1000, abs=50)


@pytest.fixture(scope="module")
def folder(release):
    return build_monitored(release)


@pytest.fixture
def scrape():
    """A function that scrapes. Nothing is read in between, so the tests control every reading."""
    with contextlib.closing(EnclaveMonitor({})) as monitor:
        priced = metrics.PricingMonitor(monitor, overheads={}, pricing=PRICING)
        yield lambda: Scrape.of(priced.read())


def gain(name, before, after, **labels):
    return after.value(name, **labels) - before.value(name, **labels)


def thread_states(pid):
    """The state of each thread, and how often it has been switched out."""
    lines = []
    for path in sorted(Path(f"/proc/{pid}/task").glob("*/status")):
        with contextlib.suppress(OSError):
            lines += re.findall(r"^(?:State|\w+_ctxt_switches):.*", path.read_text(), re.MULTILINE)
    return lines


def wait_until_still(pid):
    while True:
        states = thread_states(pid)
        time.sleep(0.05)
        if states == thread_states(pid) and not any("running" in line for line in states):
            return states


def test_the_counts_are_those_of_the_ledger(release, folder, scrape, tmp_path):
    ledger = tmp_path / "ledger.jsonl"
    with monitored(release, folder, knobs={"LEDGER": ledger}) as program:
        take_steps(program, "o" * 20 + "c" * 5)
        last = scrape()
    true = read_ledger(ledger)
    assert last.value("ocalls_total", pid=program.pid) == pytest.approx(true["ocalls"], rel=0.02)
    assert last.value("traps_total", pid=program.pid) == pytest.approx(true["traps"], rel=0.02)
    assert last.value("aex_total", pid=program.pid) == pytest.approx(true["aex"], rel=0.02)
    assert last.value("enclave_size_bytes", pid=program.pid) == 64 * MIB
    assert last.value("enclave_counters_readable", pid=program.pid, reason="") == 1
    assert scrape().names_of(program.pid) == set()


def test_events_are_priced(release, folder, scrape):
    # Each event takes far longer than its price, so that nothing is clipped.
    with monitored(release, folder, knobs={"ROUND_TRIP_NS": 30_000}) as program:
        before = scrape()
        take_steps(program, "ooc")
        after = scrape()
    for cause, counter, event in (
        ("transitions", "ocalls", "ocall"),
        ("emulation", "traps", "trap"),
    ):
        count = gain(f"{counter}_total", before, after, pid=program.pid)
        price_s = after.value("unit_cost_seconds", event=event, basis="published")
        labels = {"pid": program.pid, "cause": cause, "basis": "published"}
        assert count >= 1000
        assert gain("overhead_seconds_total", before, after, **labels) == pytest.approx(
            count * price_s
        )


def test_a_child_enclave_comes_and_goes(release, folder, scrape):
    with monitored(release, folder) as program:
        take_steps(program, "f")
        (child,) = psutil.Process(program.pid).children()
        before = scrape()
        take_steps(program, "o")
        after = scrape()
        take_steps(program, "q")
        with contextlib.suppress(psutil.NoSuchProcess):
            child.wait(HANG_S)
        ended = scrape()
    assert after.value("enclave_info", pid=child.pid, program="monitored") == 1
    assert gain("ocalls_total", before, after, pid=child.pid) == ONE_STEP
    assert gain("ocalls_total", before, after, pid=program.pid) < 50
    assert ended.names_of(child.pid) == set()
    assert "ocalls_total" in ended.names_of(program.pid)


def test_a_thread_that_ends_keeps_its_counts(release, folder, scrape):
    with monitored(release, folder) as program:
        before = scrape()
        take_steps(program, "t")
        during = scrape()
        take_steps(program, "jt")
        after = scrape()
        take_steps(program, "j")
    assert gain("ocalls_total", before, during, pid=program.pid) >= 1000
    assert gain("ocalls_total", during, after, pid=program.pid) >= 1000


def test_the_time_of_a_thread_that_was_never_read_is_reported(release, folder, scrape, monkeypatch):
    # The loss would otherwise be about as large as a burst, after which there are no counts.
    monkeypatch.setattr(ended_threads, "_BURST_CPU_NS", 10**12)
    with monitored(release, folder, knobs={"ROUND_TRIP_NS": 10_000}) as program:
        before = scrape()
        take_steps(program, "o" * 20)
        between = scrape()
        take_steps(program, "s")
        wait_until_still(program.pid)
        after = scrape()
    # Both the twenty steps and the thread took at least 0.2 s.
    assert gain("uncounted_cpu_seconds_total", before, between, pid=program.pid) < 0.05
    assert gain("ocalls_total", between, after, pid=program.pid) < 1000
    assert gain("uncounted_cpu_seconds_total", between, after, pid=program.pid) > 0.15


def test_an_enclave_whose_threads_keep_ending_unread_gets_no_counts(
    release, folder, scrape, monkeypatch
):
    monkeypatch.setattr(ended_threads, "_PERIOD_S", 0)
    with monitored(release, folder, knobs={"ROUND_TRIP_NS": 5000}) as program:
        before = scrape()
        for _ in range(4):
            take_steps(program, "s")
            after = scrape()
    assert "ocalls_total" in before.names_of(program.pid)
    assert after.value("enclave_counters_readable", pid=program.pid, reason="short_threads") == 0
    assert not after.names_of(program.pid) & {"ocalls_total", "overhead_seconds_total"}


def test_one_burst_shows_at_the_next_scrape(release, folder, scrape, monkeypatch):
    monkeypatch.setattr(ended_threads, "_PERIOD_S", 0)
    with monitored(release, folder, knobs={"ROUND_TRIP_NS": 10_000}) as program:
        before = scrape()
        take_steps(program, "s" * 5)  # Each of these threads takes at least 0.2 s.
        after = scrape()
    assert before.value("enclave_counters_readable", pid=program.pid, reason="") == 1
    assert after.value("enclave_counters_readable", pid=program.pid, reason="short_threads") == 0


def test_a_new_server_counts_from_zero(release, folder):
    with monitored(release, folder) as program:
        take_steps(program, "ooo")
        with metrics.following(PRICING) as monitor:
            take_steps(program, "o")
            assert Scrape.of(monitor.read()).value("ocalls_total", pid=program.pid) == ONE_STEP


def test_runs_of_top_go_on_from_each_other(release, folder, cli):
    def top():
        return Scrape(cli("top", "--format", "prometheus").data)

    with monitored(release, folder) as program:
        take_steps(program, "t")
        before = top()
        take_steps(program, "jo")
        after = top()
    assert before.value("ocalls_total", pid=program.pid) > 1000
    assert gain("ocalls_total", before, after, pid=program.pid) == ONE_STEP


@pytest.mark.packages("prometheus")
def test_promtool_accepts_the_metrics_and_they_have_no_argument(release, folder, scrape):
    with monitored(release, folder, "--password=hunter2") as program:
        last = scrape()
    assert "overhead_seconds_total" in last.names_of(program.pid)
    assert promtool_complaints(last.text) == ""
    assert "hunter2" not in last.text
    assert str(folder) not in last.text


@pytest.mark.parametrize("has_thread_map", [True, False])
def test_a_scrape_wakes_no_thread(release, folder, scrape, monkeypatch, has_thread_map):
    """Without the map, as before Gramine 1.8, only stopping a thread would lead to its counters."""
    if not has_thread_map:
        monkeypatch.setattr(layout, "_THREAD_MAP_SYMBOLS", ("a_symbol_that_it_lacks",))
        monkeypatch.setattr(outside_counters, "_layout_of", outside_counters._layout_of.__wrapped__)
    with monitored(release, folder) as program:
        states = wait_until_still(program.pid)
        last = scrape()
        assert thread_states(program.pid) == states
    reason = "" if has_thread_map else "build"
    assert last.value("enclave_counters_readable", pid=program.pid, reason=reason) == has_thread_map


@containers.needed
@pytest.mark.parametrize("is_stripped", [False, True])
def test_an_enclave_in_a_container(release, folder, scrape, tmp_path, is_stripped):
    """The container has its own file in the loader's place."""
    (loader,) = release.prefix.glob("lib*/**/gramine/sgx/loader")
    own_loader = shutil.copy(loader, tmp_path / "loader")
    if is_stripped:
        # An emulator needs some of the other symbols.
        subprocess.run(["strip", "--strip-symbol=rpc_thread_loop", own_loader], check=True)
    script = f"mount --bind {own_loader} {loader}; exec gramine-sgx monitored"
    with containers.running(script, cwd=folder, env=release.environment()) as (first, command):
        before = scrape()
        take_steps(command, "o")
        after = scrape()
    assert after.value("enclave_info", pid=first.pid, program="monitored") == 1
    assert after.value("enclave_size_bytes", pid=first.pid) == 64 * MIB
    if is_stripped:
        assert after.value("enclave_counters_readable", pid=first.pid, reason="build") == 0
        assert not after.names_of(first.pid) & {"ocalls_total", "overhead_seconds_total"}
        assert {"cpu_seconds_total", "page_faults_total"} <= after.names_of(first.pid)
    else:
        assert gain("ocalls_total", before, after, pid=first.pid) == ONE_STEP


@containers.needed
def test_an_enclave_that_may_not_be_read_is_listed(release, folder):
    """From a user namespace of its own, sgxprof has no rights over the processes outside."""
    argv = ["unshare", "--map-root-user", SGXPROF, "top", "--format", "prometheus"]
    with monitored(release, folder) as program:
        last = Scrape(subprocess.check_output(argv, timeout=HANG_S))
    assert last.value("enclave_counters_readable", pid=program.pid, reason="permission") == 0
    assert last.value("enclave_info", pid=program.pid, program="monitored") == 1
    assert last.value("cpu_seconds_total", pid=program.pid) > 0
    assert last.value("ocalls_total", pid=program.pid) is None
    assert last.value("uninspected_processes") > 0


def test_an_enclave_that_is_being_built_has_no_faults_yet(release, folder, scrape, tmp_path):
    """The loader waits for its manifest, which is a FIFO, before it builds anything."""
    os.mkfifo(tmp_path / "waiting.manifest.sgx")
    (loader,) = release.prefix.glob("lib*/**/gramine/sgx/loader")
    argv = [loader, loader.with_name("libpal.so"), "init", "waiting"]
    with subprocess.Popen(argv, cwd=tmp_path, env=release.environment()) as program:
        try:
            wait_until_still(program.pid)
            last = scrape()
        finally:
            program.kill()
    assert last.value("enclave_counters_readable", pid=program.pid, reason="starting") == 0
    assert not last.names_of(program.pid) & {"page_faults_total", "ocalls_total"}


def test_a_server_reads_between_scrapes(release, folder):
    with metrics.following(PRICING) as monitor, monitored(release, folder) as program:
        before = Scrape.of(monitor.read())
        odometer = monitor._monitor._odometers[program.pid]
        take_steps(program, "t")
        wait_for(
            lambda: odometer.read().ocalls > before.value("ocalls_total", pid=program.pid) + 1000
        )
        take_steps(program, "j")
        wait_until_still(program.pid)
        after = Scrape.of(monitor.read())
    assert gain("ocalls_total", before, after, pid=program.pid) > 1000


@pytest.mark.packages("prometheus")
def test_prometheus_sees_what_the_ledger_has(release, folder, tmp_path):
    ledger = tmp_path / "ledger.jsonl"

    def wait_for_scrape():
        now_s = time.time()
        wait_for(lambda: (prometheus.value("timestamp(up) and up == 1") or 0) > now_s)

    with serving.serve() as server, real_prometheus(server, tmp_path, interval="1s") as prometheus:
        with monitored(release, folder, knobs={"LEDGER": ledger}) as program:
            take_steps(program, "o" * 20 + "f" + "o" * 30)
            wait_for_scrape()
            take_steps(program, "q")
        wait_for_scrape()
        true = ledger_ocalls(ledger)
        assert len(true) == 2
        for pid, ocalls in true.items():
            series = f'sgxprof_ocalls_total{{pid="{pid}"}}'
            assert prometheus.value(f"max_over_time({series}[10m])") == pytest.approx(
                ocalls, rel=0.02
            )
            assert prometheus.value(f"resets({series}[10m])") == 0
        assert prometheus.value(f'sgxprof_ocalls_total{{pid="{program.pid}"}}') is None
