"""What the machine's enclaves are doing right now."""

from __future__ import annotations

import contextlib
import shlex
import time
from collections.abc import Generator

import psutil

from ...collectors.host import epc, machine, tracing
from ...collectors.running import usage
from ...collectors.running.process import Workspace
from ...collectors.runtimes.launchers import Unknown
from ...core.activity import Activity, EnclaveActivity


def _reads_and_writes(pid: int) -> int | None:
    """All that /proc counts. Calls on sockets, such as sendmsg, are not among them."""
    with contextlib.suppress(psutil.Error):
        counters = psutil.Process(pid).io_counters()
        return int(counters.read_count + counters.write_count)
    return None


def watch(interval_s: float, epc_bytes: int | None) -> Generator[Activity, None, None]:
    epc_bytes = epc_bytes or machine.epc_bytes()
    reclaimer, exact = epc.find_reclaimer(), tracing.has_tracepoints()
    with Workspace() as workspace:
        while True:
            found = list(filter(None, map(Unknown.inspect, psutil.process_iter())))
            pids = [enclave.pid for enclave in found]
            with contextlib.ExitStack() as counters:
                counted = {
                    pid: counters.enter_context(tracing.with_tracepoints(workspace, [pid], None))
                    for pid in (pids if exact else ())
                }
                calls = {pid: _reads_and_writes(pid) for pid in pids}
                reclaimed_s = epc.cpu_seconds(reclaimer) if reclaimer else 0
                before, started = usage.read(pids), time.monotonic()
                time.sleep(interval_s)
                after, spent_s = usage.read(pids), time.monotonic() - started
                reclaimed_s = epc.cpu_seconds(reclaimer) - reclaimed_s if reclaimer else 0

            rows = []
            for enclave in found:
                pid = enclave.pid
                if pid not in before or pid not in after:
                    continue
                then, now = calls[pid], _reads_and_writes(pid)
                rate = None if then is None or now is None else (now - then) / spent_s
                if pid in counted and (total := counted[pid].calls) is not None:
                    rate = total.get("total", 0) / counted[pid].seconds
                used = usage.since(before, {pid: after[pid]})
                command = shlex.join(enclave.command)
                rows.append(
                    EnclaveActivity(
                        pid=pid,
                        command=command,
                        cpu=used.cpu_s / spent_s,
                        syscalls_per_s=rate,
                        faults_per_s=used.faults / spent_s,
                        size_bytes=enclave.size_bytes,
                    )
                )
            yield Activity(
                schema=1,
                epc_bytes=epc_bytes,
                ksgxd_cpu=reclaimed_s / spent_s if reclaimer else None,
                syscalls_counted="all" if exact else "reads and writes",
                enclaves=sorted(rows, key=lambda row: -row.cpu),
            )
