"""Totals that never go down, their prices, and the metrics that are made of them."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxprof.analyzers.live_overhead import LiveOverhead, PricedReading
from sgxprof.collectors.monitoring.discovery import container_id
from sgxprof.collectors.probing.odometer import Odometer
from sgxprof.collectors.running.outside_counters import ThreadReading
from sgxprof.core.costs import Costs
from sgxprof.core.monitoring import EventTotals, MachineReading, MonitoredEnclave
from sgxprof.tools.reports.prometheus import METRIC_NAMES

from ..monitoring import Scrape, promtool_complaints
from ..rig import ROOT

COSTS = Costs("skylake")
OCALL_S, TRAP_S, FAULT_S, AEX_S = (
    COSTS[name].seconds.value for name in ("ocall", "trap", "first_touch", "aex")
)


def thread(slot, tid, ocalls):
    return ThreadReading(slot=slot, tid=tid, counts={"ocalls": ocalls})


@pytest.mark.parametrize(
    ("readings", "ocalls"),
    [
        pytest.param([[(1, 7, 10), (2, 8, 5)], [(1, 7, 12)]], 17, id="a thread ends"),
        pytest.param([[(1, 7, 10)], [(1, 8, 30)]], 40, id="another thread has the slot"),
        pytest.param([[(1, 7, 10)], [], [(1, 7, 12)]], 12, id="one reading misses a thread"),
        pytest.param([[(1, 7, 10)], [(1, 7, 3)]], 13, id="the runtime resets its counters"),
    ],
)
def test_an_odometer_adds_what_each_thread_gained(readings, ocalls):
    odometer = Odometer(started_s=1)
    for second, reading in enumerate(readings):
        odometer.note_threads([thread(*fields) for fields in reading], now_s=second)
    assert odometer.read().ocalls == ocalls


def follow_relay(*, life_us, ocalls_at_age, seconds=20, odometer=None):
    """Reads a process about every 5 ms, in which busy threads follow one another in one slot."""
    odometer = odometer or Odometer(started_s=1)
    start_us = odometer.last_of_process.get("cpu_ns", 0) // 1000
    chance = random.Random(0)
    time_us = start_us
    while time_us < start_us + seconds * 10**6:
        time_us += chance.randrange(4000, 6000)
        tid, age_us = divmod(time_us - start_us, life_us)
        tid += start_us
        odometer.note_cpu(time_us * 1000)
        odometer.note_threads([thread(1, tid, ocalls_at_age(age_us))], now_s=time_us / 1e6)
        odometer.note_cpu_of_threads({tid: age_us * 1000})
        odometer.note_coverage(now_s=time_us / 1e6)
    return odometer


def evenly(age_us):
    return age_us // 100


def test_the_last_moments_of_threads_are_estimated():
    odometer = follow_relay(life_us=50_000, ocalls_at_age=evenly)
    assert odometer.totals["ocalls"] < 0.96 * 200_000
    assert odometer.read().ocalls == pytest.approx(200_000, rel=0.005)
    assert not odometer.coverage.stays_poor


@pytest.mark.parametrize(
    ("life_us", "ocalls_at_age"),
    [
        pytest.param(1000, evenly, id="most threads are never read"),
        pytest.param(1000, lambda _: 0, id="no OCALL is ever read"),
        pytest.param(100_000, lambda age_us: max(age_us - 98_000, 0), id="the OCALLs come last"),
    ],
)
def test_counts_that_would_be_far_too_low_are_given_up_until_that_is_over(life_us, ocalls_at_age):
    odometer = follow_relay(life_us=life_us, ocalls_at_age=ocalls_at_age)
    assert odometer.coverage.stays_poor
    follow_relay(life_us=10**9, ocalls_at_age=evenly, seconds=61, odometer=odometer)
    assert not odometer.coverage.stays_poor


def stay_idle(odometer, *, seconds):
    """Reads the odometer each second, while the enclave does nothing."""
    start_s = odometer.last_moments.read_s
    for second in range(1, seconds + 1):
        odometer.note_threads([], now_s=start_s + second)
        odometer.note_coverage(now_s=start_s + second)


def lose(odometer, *, cpu_s):
    """Makes a reading that finds this much CPU time of threads that have come and gone."""
    odometer.note_cpu(odometer.totals["cpu_ns"] + round(cpu_s * 10**9))
    odometer.note_cpu_of_threads(odometer.last_cpu_ns_by_tid)
    stay_idle(odometer, seconds=1)


def test_a_burst_shows_at_the_next_reading_and_for_a_minute():
    odometer = follow_relay(life_us=10**9, ocalls_at_age=evenly, seconds=3)
    stay_idle(odometer, seconds=100)
    assert not odometer.lacks_much
    lose(odometer, cpu_s=0.5)
    for _ in range(58):
        assert odometer.lacks_much
        stay_idle(odometer, seconds=1)
    stay_idle(odometer, seconds=5)
    assert not odometer.lacks_much


@pytest.mark.parametrize(
    ("busy_s", "idle_s", "lost_s"),
    [
        pytest.param(30, 0, 1, id="a busy enclave loses a thread's last second"),
        pytest.param(1, 100, 0.1, id="an idle enclave loses a little"),
        pytest.param(0.1, 0, 0.9, id="the monitor has only just met the enclave"),
    ],
)
def test_a_healthy_enclave_keeps_its_counts_after_a_loss(busy_s, idle_s, lost_s):
    odometer = follow_relay(life_us=10**9, ocalls_at_age=evenly, seconds=busy_s)
    stay_idle(odometer, seconds=idle_s)
    lose(odometer, cpu_s=lost_s)
    assert odometer.read().uncounted_cpu_s == pytest.approx(lost_s)
    for _ in range(10):
        assert not odometer.lacks_much
        stay_idle(odometer, seconds=1)


def test_one_burst_of_short_threads_is_no_lasting_loss():
    odometer = follow_relay(life_us=1000, ocalls_at_age=evenly, seconds=3)
    follow_relay(life_us=10**9, ocalls_at_age=evenly, seconds=6, odometer=odometer)
    assert odometer.read().uncounted_cpu_s > 2
    assert not odometer.coverage.stays_poor


def test_a_new_process_with_the_same_pid_adds_to_the_totals():
    odometer = Odometer(started_s=1)
    for started_s, amount in ((1, 100), (2, 30), (3, 500)):
        odometer.note_process(started_s=started_s, faults=amount)
        odometer.note_cpu(amount * 10**9)
        odometer.note_threads([thread(1, 7, amount)], now_s=started_s)
        odometer.note_cpu_of_threads({7: amount * 10**9})
    assert odometer.read() == EventTotals(cpu_s=630, faults=630, ocalls=630)


def test_cpu_time_that_no_reading_of_a_thread_had_is_uncounted():
    odometer = Odometer(started_s=1)
    for process_s, threads_s in ((3, {7: 1, 8: 2}), (9, {7: 2})):
        odometer.note_cpu(process_s * 10**9)
        odometer.note_cpu_of_threads({tid: cpu_s * 10**9 for tid, cpu_s in threads_s.items()})
    assert odometer.read().uncounted_cpu_s == 5


def test_zeroing_keeps_only_the_kernels_totals():
    odometer = Odometer(started_s=1)
    odometer.note_process(started_s=1, faults=40)
    for ocalls in (10, 13):
        odometer.note_cpu(9 * 10**9)
        odometer.note_threads([thread(1, 7, ocalls)], now_s=ocalls)
        odometer.note_cpu_of_threads({7: 10**9})
        if ocalls == 10:
            odometer.zero()
    assert odometer.read() == EventTotals(cpu_s=9, faults=40, ocalls=3)


@pytest.mark.parametrize(("faults", "inside"), [(200, 200), (5000, 700)])
def test_each_aex_is_priced_once(faults, inside):
    overhead = LiveOverhead()
    overhead.advance(EventTotals(cpu_s=1, ocalls=50, aexs=1000, traps=300, faults=faults), COSTS)
    assert overhead.seconds_by_cause == pytest.approx(
        {
            "transitions": 50 * OCALL_S,
            "emulation": 300 * TRAP_S,
            "page_faults": inside * FAULT_S,
            "interrupts": (700 - inside) * AEX_S,
        }
    )
    assert overhead.overpriced_s == 0


def test_overhead_is_clipped_to_the_cpu_time_of_its_own_interval():
    overhead = LiveOverhead()
    overhead.advance(EventTotals(cpu_s=1000), COSTS)
    overhead.advance(EventTotals(cpu_s=1010, ocalls=round(30 / OCALL_S)), COSTS)
    assert overhead.seconds_by_cause["transitions"] == pytest.approx(10, abs=0.1)
    assert overhead.overpriced_s == pytest.approx(20, abs=0.1)


def test_events_that_show_before_their_cpu_time_are_not_clipped():
    overhead = LiveOverhead()
    overhead.advance(EventTotals(cpu_s=1), COSTS)
    overhead.advance(EventTotals(cpu_s=1, ocalls=500), COSTS)
    assert overhead.seconds_by_cause["transitions"] == pytest.approx(500 * OCALL_S)


@given(st.lists(st.tuples(*[st.integers(0, 10**6)] * 5), max_size=8))
def test_overhead_never_goes_down_or_beyond_the_cpu_time(gains):
    overhead, totals = LiveOverhead(), EventTotals()
    for cpu_us, faults, ocalls, aexs, traps in gains:
        before = dict(overhead.seconds_by_cause)
        totals = EventTotals(
            cpu_s=totals.cpu_s + cpu_us / 1e6,
            faults=totals.faults + faults,
            ocalls=totals.ocalls + ocalls,
            aexs=totals.aexs + aexs,
            traps=totals.traps + traps,
        )
        overhead.advance(totals, COSTS)
        assert all(overhead.seconds_by_cause[cause] >= was for cause, was in before.items())
        assert sum(overhead.seconds_by_cause.values()) <= totals.cpu_s + 1e-9


ID = "0123456789abcdef" * 4


@pytest.mark.parametrize(
    ("cgroups", "expected"),
    [
        (f"0::/system.slice/docker-{ID}.scope\n", ID),
        (f"4:cpu:/docker/{ID}\n0::/\n", ID),
        (f"0::/../../kubepods-pod1a_2b.slice/cri-containerd-{ID}.scope\n", ID),
        (f"0::/docker/{'f' * 64}/machine.slice/libpod-{ID}.scope/container\n", ID),
        ("0::/user.slice/user-1000.slice/session-2.scope\n", ""),
    ],
)
def test_the_container_is_named_by_its_cgroup(cgroups, expected):
    assert container_id(cgroups.encode()) == expected


def scrape_of(*, program="app", unreadable=None, size_bytes=1 << 28, is_sgx_machine=True):
    totals = EventTotals(cpu_s=2, faults=30, ocalls=400, aexs=50, traps=6)
    enclave = MonitoredEnclave(
        pid=7,
        program=program,
        runtime="gramine-sgx",
        container_id=ID,
        started_s=1e9,
        size_bytes=size_bytes,
        threads=3,
        unreadable=unreadable,
        totals=totals,
    )
    overhead = LiveOverhead()
    overhead.advance(totals, COSTS)
    machine = MachineReading(
        enclaves=[enclave], uninspected_processes=0, ksgxd_cpu_s=1.5 if is_sgx_machine else None
    )
    reading = PricedReading(
        machine=machine,
        overheads={7: overhead},
        costs_by_runtime={"gramine-sgx": COSTS},
        epc_bytes=1 << 30 if is_sgx_machine else None,
    )
    return Scrape.of(reading)


def test_every_metric_has_a_sample_and_a_row_in_the_manual():
    assert {sample.name for sample in scrape_of().samples} == set(METRIC_NAMES)
    page = (ROOT / "docs/monitoring.md").read_text()
    assert sorted(re.findall(r"^\| `(sgxprof_\w+)` \|", page, re.MULTILINE)) == sorted(METRIC_NAMES)


def test_what_is_unknown_has_no_sample():
    last = scrape_of(unreadable="runtime", size_bytes=None, is_sgx_machine=False)
    assert last.names_of(7) == {
        "enclave_info",
        "enclave_counters_readable",
        "enclave_threads",
        "enclave_start_time_seconds",
        "cpu_seconds_total",
        "page_faults_total",
    }
    assert last.value("enclave_counters_readable", reason="runtime") == 0
    assert last.value("epc_size_bytes") is None
    assert last.value("ksgxd_cpu_seconds_total") is None


def test_an_enclave_with_short_threads_has_no_counts_but_shows_how_much_went_unread():
    last = scrape_of(unreadable="short_threads")
    assert last.value("enclave_counters_readable", reason="short_threads") == 0
    assert not last.names_of(7) & {"ocalls_total", "aex_total", "overhead_seconds_total"}
    assert {"uncounted_cpu_seconds_total", "cpu_seconds_total"} <= last.names_of(7)


@pytest.mark.packages("prometheus")
@pytest.mark.parametrize(
    ("program", "label"),
    [
        ('a"} 1\nsgxprof_enclaves 9 \\', 'a"} 1\\nsgxprof_enclaves 9 \\'),
        ("caf\udce9", "caf\\udce9"),
        ("données", "données"),
        ("x" * 5000, "x" * 64),
    ],
    ids=["markup", "not UTF-8", "UTF-8", "long"],
)
def test_a_programs_name_stays_text(program, label):
    last = scrape_of(program=program)
    assert last.value("enclave_info", program=label) == 1
    assert last.value("enclaves") == 1
    assert promtool_complaints(last.text) == ""
