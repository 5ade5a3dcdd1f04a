"""Turns a reading of the machine's enclaves into metrics for Prometheus.

Every metric is declared here, and docs/monitoring.md describes each. A figure that is unknown has no
sample. The only text of the user's that gets into a label is the name of the program.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from ...analyzers.live_overhead import UNIT_COSTS, LiveOverhead, PricedReading
from ...core.costs import Costs
from ...core.monitoring import MonitoredEnclave
from ...core.units import printable

_PREFIX = "sgxprof_"
_MAX_PROGRAM_CHARACTERS = 64

# This has the help of each metric. Those that end in _total are counters, and the others gauges.
_HELP = {
    "enclaves": "Processes that have an SGX enclave.",
    "uninspected_processes": "Processes whose mappings may not be read, and could hide an enclave.",
    "epc_size_bytes": "Size of the EPC, the protected memory that all enclaves share.",
    "ksgxd_cpu_seconds_total": "CPU time of the kernel thread that evicts pages from a full EPC.",
    "unit_cost_seconds": "Time that one event is taken to cost.",
    "enclave_info": "The program, runtime and container of an enclave.",
    "enclave_counters_readable": "1 if OCALLs, traps and AEXs can be read, or 0 with the reason.",
    "enclave_size_bytes": "Size of the enclave's address range.",
    "enclave_threads": "Threads of the enclave's process.",
    "enclave_start_time_seconds": "Unix time at which the enclave's process started.",
    "cpu_seconds_total": "CPU time of the enclave's process.",
    "page_faults_total": "Page faults of the enclave's process.",
    "ocalls_total": "Calls out of the enclave, without exitless ones.",
    "traps_total": "Exceptions that the enclave handled, such as those of CPUID and raw system calls.",
    "aex_total": "Asynchronous exits from the enclave: traps, page faults and interrupts.",
    "uncounted_cpu_seconds_total": "CPU time of threads after their last reading, before they ended.",
    "overhead_seconds_total": "CPU time that the counted events cost: counts times unit costs.",
    "overpriced_seconds_total": "Overhead that was cut off because it exceeded the CPU time.",
}
METRIC_NAMES = tuple(_PREFIX + name for name in _HELP)


class _Sample(NamedTuple):
    name: str
    value: float | None
    labels: Mapping[str, str] = {}


def _machine_samples(reading: PricedReading) -> Iterator[_Sample]:
    yield _Sample("enclaves", len(reading.machine.enclaves))
    yield _Sample("uninspected_processes", reading.machine.uninspected_processes)
    yield _Sample("epc_size_bytes", reading.epc_bytes)
    yield _Sample("ksgxd_cpu_seconds_total", reading.machine.ksgxd_cpu_s)
    for runtime, table in reading.costs_by_runtime.items():
        for event in UNIT_COSTS.values():
            labels = {"runtime": runtime, "event": event, "basis": table[event].basis}
            yield _Sample("unit_cost_seconds", table[event].seconds.value, labels)


def _enclave_samples(enclave: MonitoredEnclave) -> Iterator[_Sample]:
    description = {
        "program": printable(enclave.program[:_MAX_PROGRAM_CHARACTERS]),
        "runtime": enclave.runtime,
        "container_id": enclave.container_id,
    }
    yield _Sample("enclave_info", 1, description)
    is_readable = enclave.unreadable is None
    yield _Sample("enclave_counters_readable", is_readable, {"reason": enclave.unreadable or ""})
    yield _Sample("enclave_size_bytes", enclave.size_bytes)
    yield _Sample("enclave_threads", enclave.threads)
    yield _Sample("enclave_start_time_seconds", enclave.started_s)
    totals = enclave.totals
    yield _Sample("cpu_seconds_total", totals.cpu_s)
    # Building an enclave causes a fault for each of its pages, which would look like paging.
    if enclave.unreadable != "starting":
        yield _Sample("page_faults_total", totals.faults)
    if is_readable:
        yield _Sample("ocalls_total", totals.ocalls)
        yield _Sample("traps_total", totals.traps)
        yield _Sample("aex_total", totals.aexs)
    if is_readable or enclave.unreadable == "short_threads":
        yield _Sample("uncounted_cpu_seconds_total", totals.uncounted_cpu_s)


def _overhead_samples(overhead: LiveOverhead, costs: Costs) -> Iterator[_Sample]:
    for cause, seconds in overhead.seconds_by_cause.items():
        labels = {"cause": cause, "basis": costs[UNIT_COSTS[cause]].basis}
        yield _Sample("overhead_seconds_total", seconds, labels)
    yield _Sample("overpriced_seconds_total", overhead.overpriced_s)


def _empty_family(name: str) -> Metric:
    kind = "counter" if name.endswith("_total") else "gauge"
    return Metric(_PREFIX + name.removesuffix("_total"), _HELP[name], kind)


def _families(reading: PricedReading) -> list[Metric]:
    families = {name: _empty_family(name) for name in _HELP}

    def add(samples: Iterator[_Sample], **common_labels: str) -> None:
        for name, value, labels in samples:
            if value is not None:
                families[name].add_sample(_PREFIX + name, {**common_labels, **labels}, value)

    add(_machine_samples(reading))
    for enclave in reading.machine.enclaves:
        pid = str(enclave.pid)
        add(_enclave_samples(enclave), pid=pid)
        if enclave.unreadable is None:
            costs = reading.costs_by_runtime[enclave.runtime]
            add(_overhead_samples(reading.overheads[enclave.pid], costs), pid=pid)
    return [family for family in families.values() if family.samples]


class MetricsCollector(Collector):
    """A collector for prometheus-client, which calls `read` at each scrape."""

    def __init__(self, read: Callable[[], PricedReading]) -> None:
        self._read = read

    def collect(self) -> list[Metric]:
        return _families(self._read())


def render(reading: PricedReading) -> bytes:
    """Returns the metrics in Prometheus's text format."""
    return generate_latest(MetricsCollector(lambda: reading))
