"""`sgxprof top`: measures what each enclave on the machine is doing, one interval after another.

It reads only what the host's kernel knows, and never touches an enclave. System calls stand in for
OCALLs. perf's tracepoints count all of them, and without those /proc counts reads and writes.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator

import psutil

from ...collectors.host import epc, machine, tracing
from ...collectors.running import usage
from ...collectors.running.process import Workspace
from ...collectors.runtimes.launchers import Unknown
from ...core.activity import Activity, EnclaveActivity
from ...core.secrets import command_text, public_command


def watch(interval_s: float, epc_bytes: int | None) -> Generator[Activity, None, None]:
    """Yield the activity of each interval, without end.

    `epc_bytes` is the size of the machine's memory for enclaves, if the user has given it.
    """
    epc_bytes = epc_bytes or machine.epc_bytes()
    has_tracepoints = tracing.has_tracepoints()
    # The kernel's thread ksgxd evicts pages when the memory for enclaves is full.
    ksgxd = epc.find_reclaimer()
    with Workspace() as workspace:
        while True:
            enclaves = [
                enclave
                for process in psutil.process_iter()
                if (enclave := Unknown.inspect(process))
            ]
            pids = [enclave.pid for enclave in enclaves]
            with contextlib.ExitStack() as cleanup:
                traced = {}
                if has_tracepoints:
                    for pid in pids:
                        counting = tracing.with_tracepoints(workspace, [pid], None)
                        traced[pid] = cleanup.enter_context(counting)
                io_before = {pid: _reads_and_writes(pid) for pid in pids}
                ksgxd_before_s = epc.cpu_seconds(ksgxd) if ksgxd else 0
                before = usage.read(pids)
                started_s = time.monotonic()
                time.sleep(interval_s)
                after = usage.read(pids)
                elapsed_s = time.monotonic() - started_s
                ksgxd_cpu = None
                if ksgxd:
                    ksgxd_cpu = (epc.cpu_seconds(ksgxd) - ksgxd_before_s) / elapsed_s

            rows = []
            for enclave in enclaves:
                pid = enclave.pid
                if pid not in before or pid not in after:
                    continue
                if pid in traced and (calls := traced[pid].calls) is not None:
                    syscalls_per_s: float | None = calls.get("total", 0) / traced[pid].seconds
                else:
                    syscalls_per_s = _io_rate(pid, before=io_before[pid], elapsed_s=elapsed_s)
                used = usage.since(before, {pid: after[pid]})
                row = EnclaveActivity(
                    pid=pid,
                    command=command_text(public_command(enclave.command)),
                    cpu=used.cpu_s / elapsed_s,
                    syscalls_per_s=syscalls_per_s,
                    faults_per_s=used.faults / elapsed_s,
                    size_bytes=enclave.size_bytes,
                )
                rows.append(row)
            yield Activity(
                schema=1,
                epc_bytes=epc_bytes,
                ksgxd_cpu=ksgxd_cpu,
                syscalls_counted="all" if has_tracepoints else "reads and writes",
                enclaves=sorted(rows, key=lambda row: -row.cpu),
            )


def _reads_and_writes(pid: int) -> int | None:
    """Return how many reads and writes a process has made, or None if that may not be read.

    Calls on sockets, such as sendmsg, are not among them.
    """
    with contextlib.suppress(psutil.Error):
        counters = psutil.Process(pid).io_counters()
        return int(counters.read_count + counters.write_count)
    return None


def _io_rate(pid: int, *, before: int | None, elapsed_s: float) -> float | None:
    """Return a process's reads and writes per second, since it had made `before` of them."""
    now = _reads_and_writes(pid)
    if before is None or now is None:
        return None
    return (now - before) / elapsed_s
