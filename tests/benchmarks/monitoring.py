"""`make monitoring`: how right the metrics of `sgxprof serve` are, and what they cost.

usage: python -m tests.benchmarks.monitoring [CASE]...

The cases are rates, short_threads, busy_threads, share, fifty, slowdown, after_loss and memory.
"""

import contextlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy
import psutil
from scipy import stats

from sgxprof.collectors.running import usage
from sgxprof.core.units import MIB
from sgxprof.tools.reports.prometheus import METRIC_NAMES

from .. import rig, serving
from ..arms import interleave
from ..monitoring import (
    HANG_S,
    Scrape,
    build_monitored,
    ledger_ocalls,
    monitored,
    real_prometheus,
    take_steps,
)
from .targets import main, report

WORK_S = 30
SCRAPES = 100_000


class Pace(NamedTuple):
    """The arguments of tests/programs/paced.c."""

    thread_ms: int = 1000 * WORK_S
    children: int = 0
    manner: str = "sleeping"


def start_paced(machine, folder, pace, *, ledger):
    """Returns the program once all its processes work, with the Unix time of that."""
    argv = ["gramine-sgx", "paced", str(WORK_S), *map(str, pace)]
    variables = machine.environment({"LEDGER": ledger})
    program = subprocess.Popen(argv, cwd=folder, env=variables, stdout=subprocess.PIPE)
    for _ in range(1 + pace.children):
        assert program.stdout.readline()
    return program, time.time()


def report_rate(prometheus, case, *, ledger, began_s):
    """The window lies within the work, whose true rate is the ledger's count over its length."""
    ocalls = ledger_ocalls(ledger)
    series = '{pid=~"' + "|".join(map(str, ocalls)) + '"}'

    def rate(name):
        query = f"sum(rate(sgxprof_{name}{series}[{WORK_S - 10}s]))"
        return prometheus.value(query, at_s=began_s + WORK_S - 3)

    what = f"`rate()` of OCALLs against the ledger: {case}"
    uncounted = rate("uncounted_cpu_seconds_total") / rate("cpu_seconds_total")
    remark = f"with {uncounted:.1%} of the CPU time uncounted"
    # Each reason is a series of its own, so the scrapes are added up over all of them.
    readable = f"sgxprof_enclave_counters_readable{series}[{WORK_S - 10}s]"
    query = f"1 - sum(sum_over_time({readable})) / sum(count_over_time({readable}))"
    if withheld := prometheus.value(query, at_s=began_s + WORK_S - 3):
        report(
            what, f"no counts in {withheld:.0%} of the scrapes, {remark}", "within 2%", met=False
        )
        return
    error = rate("ocalls_total") / (sum(ocalls.values()) / WORK_S) - 1
    report(what, f"{error:+.1%}, {remark}", "within 2%", abs(error) < 0.02)


def report_rates(machine, scratch, paces):
    """The cases overlap, so each is measured while others start, fork or end."""
    source = (rig.ROOT / "tests/programs/paced.c").read_text()
    folder = machine.example("paced", source=source, changes={"sgx.enclave_size": "64M"})
    scratch = Path(tempfile.mkdtemp(dir=scratch))
    with contextlib.ExitStack() as cleanup:
        server = cleanup.enter_context(serving.serve())
        prometheus = cleanup.enter_context(real_prometheus(server, scratch, interval="1s"))
        runs = {}
        for case, pace in paces.items():
            ledger = scratch / f"{case}.jsonl"
            program, began_s = start_paced(machine, folder, pace, ledger=ledger)
            runs[case] = (cleanup.enter_context(program), ledger, began_s)
            time.sleep(3)
        for case, (program, ledger, began_s) in runs.items():
            assert program.wait(WORK_S + HANG_S) == 0
            report_rate(prometheus, case, ledger=ledger, began_s=began_s)
        counters = [name for name in METRIC_NAMES if name.endswith("_total")]
        resets = sum(prometheus.value(f"sum(resets({name}[2m]))") or 0 for name in counters)
        report("Counters that went down", f"{resets:.0f}", "none", resets == 0)
        failed = prometheus.value("count_over_time(up[2m]) - sum_over_time(up[2m])")
        report("Scrapes that failed", f"{failed:.0f}", "none", failed == 0)


def rates(machine, scratch):
    paces = {
        "one thread": Pace(),
        "a parent and two children": Pace(children=2),
        "a new thread each second": Pace(thread_ms=1000),
        "a new thread each 0.1 s": Pace(thread_ms=100),
    }
    report_rates(machine, scratch, paces)


def short_threads(machine, scratch):
    paces = {f"a new thread each {ms} ms": Pace(thread_ms=ms) for ms in (20, 2)}
    report_rates(machine, scratch, paces)


def busy_threads(machine, scratch):
    """Each of these fills a core, so they run one after the other."""
    for case, manner in (("never sleeps", "computing"), ("makes all its OCALLs last", "late")):
        pace = Pace(thread_ms=100, manner=manner)
        report_rates(machine, scratch, {f"a new thread each 0.1 s, which {case}": pace})


def share(machine, scratch):
    """The true overhead is the CPU time beyond that of the same steps without an enclave."""
    folder = build_monitored(machine)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        serving.serve("--calibration", machine.calibration()) as server,
        monitored(machine, folder, knobs=rig.CALIBRATED) as program,
        subprocess.Popen([folder / "monitored"], **pipes) as native,
    ):
        native.stdout.readline()

        def totals_s():
            last = Scrape(server.get("/metrics").body)
            causes = last.find("overhead_seconds_total", pid=program.pid, basis="calibrated")
            priced_s = sum(sample.value for sample in causes)
            cpu_s = last.value("cpu_seconds_total", pid=program.pid)
            return numpy.array([priced_s, cpu_s, usage.process_cpu_ns(native.pid) / 1e9])

        for events, steps in (("OCALLs", "o" * 50), ("traps", "c" * 20)):
            shares = []
            for _ in range(5):
                before_s = totals_s()
                take_steps(program, steps)
                take_steps(native, steps)
                priced_s, cpu_s, native_s = totals_s() - before_s
                shares.append((priced_s / cpu_s, 1 - native_s / cpu_s))
            priced, true = numpy.median(shares, axis=0)
            report(
                f"The share of overhead in a loop of {events}", f"{priced:.0%}, truly {true:.0%}"
            )


def timed_scrape(server):
    started_s = time.perf_counter()
    response = server.get("/metrics")
    assert response.status == 200
    return time.perf_counter() - started_s


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def fifty(machine, scratch):
    folder = build_monitored(machine)
    with contextlib.ExitStack() as cleanup:
        server = cleanup.enter_context(serving.serve())
        programs = [cleanup.enter_context(monitored(machine, folder)) for _ in range(50)]
        first_s = timed_scrape(server)
        exporter = psutil.Process(server.process.pid)
        cpu_before_s = cpu_seconds(exporter)
        times_s = []
        for _ in range(20):
            time.sleep(1)
            times_s.append(timed_scrape(server))
        cpu_share = (cpu_seconds(exporter) - cpu_before_s) / (20 + sum(times_s))
        last = Scrape(server.get("/metrics").body)
        assert all(last.value("ocalls_total", pid=program.pid) for program in programs)
        processes = len(psutil.pids())
    median_s = statistics.median(times_s)
    figure = f"{median_s * 1e3:.0f} ms, and at most {max(times_s) * 1e3:.0f}"
    report(
        f"A scrape of 50 enclaves among {processes} processes",
        figure,
        "under 100 ms",
        median_s < 0.1,
    )
    report("The scrape that first meets all 50", f"{first_s * 1e3:.0f} ms")
    report("The exporter's CPU use, scraped each second", f"{cpu_share:.1%} of one CPU")


def timed_spell(program, *, steps, meanwhile=lambda: None):
    started_s = time.perf_counter()
    program.stdin.write(b"o" * steps)
    meanwhile()
    for _ in range(steps):
        program.stdout.readline()
    return time.perf_counter() - started_s


def report_slowdown(what, shares):
    low, high = stats.quantile_test(shares).confidence_interval(0.95)
    figure = f"{statistics.median(shares):+.2%} ({low:+.2%} to {high:+.2%})"
    report(f"{what} slows an enclave by", figure, "under 0.5%", high < 0.005)


def slowdown(machine, scratch):
    """Half a percent of a second is lost in the noise of a second. So this times pairs of short
    spells of OCALLs, one with a scrape and one without, and sets the difference against a second."""
    with serving.serve() as server, monitored(machine, build_monitored(machine)) as program:
        arms = {"scraped": lambda: timed_scrape(server), "bare": lambda: None}
        times_s = {arm: [] for arm in arms}
        for arm in interleave(list(arms), 200):
            times_s[arm].append(timed_spell(program, steps=30, meanwhile=arms[arm]))
    # The exporter also reads the enclave once a second by itself, which is a part of a scrape's work.
    readings_per_s = 2
    delays_s = numpy.subtract(times_s["scraped"], times_s["bare"])
    report_slowdown("Scraping each second", delays_s * readings_per_s)


def after_loss(machine, scratch):
    """Threads that end unread make the exporter read often. It is suspended for the bare spells."""
    with serving.serve() as server, monitored(machine, build_monitored(machine)) as program:
        exporter = psutil.Process(server.process.pid)
        for _ in range(2):
            timed_scrape(server)
            take_steps(program, "s" * 10)
        arms = {"read": exporter.resume, "bare": exporter.suspend}
        times_s = {arm: [] for arm in arms}
        cpu_before_s = cpu_seconds(exporter)
        for arm in interleave(list(arms), 150):
            arms[arm]()
            times_s[arm].append(timed_spell(program, steps=100))
        cpu_share = (cpu_seconds(exporter) - cpu_before_s) / sum(times_s["read"])
    shares = numpy.divide(times_s["read"], times_s["bare"]) - 1
    report_slowdown("Reading often, after a loss,", shares)
    report("The exporter's CPU use meanwhile", f"{cpu_share:.1%} of one CPU")


def memory(machine, scratch):
    """For each 1,000 scrapes, a child enclave and a thread come and go."""
    with serving.serve() as server, monitored(machine, build_monitored(machine)) as program:
        exporter = psutil.Process(server.process.pid)
        sizes_mib, descriptors = [], []
        for _ in range(SCRAPES // 1000):
            for steps in ("ft", "jq"):
                take_steps(program, steps)
                for _ in range(500):
                    timed_scrape(server)
            sizes_mib.append(exporter.memory_info().rss / MIB)
            descriptors.append(exporter.num_fds())
    growth_mib = sizes_mib[-1] - sizes_mib[9]
    figure = ", ".join(f"{sizes_mib[thousands - 1]:.1f}" for thousands in (1, 10, 50, 100)) + " MiB"
    report("Memory after 1,000, 10,000, 50,000 and 100,000 scrapes", figure, "flat", growth_mib < 1)
    report("Open files after 1,000 and 100,000", f"{descriptors[0]} and {descriptors[-1]}")


if __name__ == "__main__":
    main("release", rates, short_threads, busy_threads, share, fifty, slowdown, after_loss, memory)
