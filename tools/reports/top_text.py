"""Renders the screen of `sgxprof top`, which lists the enclaves that are running on this machine.

The EPC is the memory that the CPU reserves for enclaves. ksgxd is the kernel thread that evicts
pages from it, so any CPU time of ksgxd means that the EPC is full.
"""

from collections.abc import Iterable

from rich.console import Console, Group
from rich.live import Live

from ...core.activity import Activity
from ...core.units import counted, format_size
from .terminal import capture, plain, titled_table

_MAX_COMMAND_CHARACTERS = 200


def render(activity: Activity, to_terminal: bool) -> bytes:
    """Returns the screen for one measurement."""
    return capture([_screen(activity)], to_terminal)


def show_live(activities: Iterable[Activity]) -> None:
    """Takes over the terminal, and redraws it for each measurement as that arrives."""
    with Live(plain("Measuring..."), console=Console(), screen=True, auto_refresh=False) as live:
        live.refresh()
        for activity in activities:
            live.update(Group(_screen(activity), "", plain("Ctrl-C quits.", "dim")), refresh=True)


def _summary(activity: Activity) -> str:
    epc = format_size(activity.epc_bytes) if activity.epc_bytes else "unknown"
    ksgxd = "not visible" if activity.ksgxd_cpu is None else f"{activity.ksgxd_cpu:.0%} CPU"
    if activity.ksgxd_cpu:
        ksgxd += ", so pages are being evicted"
    return f"{counted(len(activity.enclaves), 'enclave')}. EPC: {epc}. ksgxd: {ksgxd}."


def _screen(activity: Activity) -> Group:
    calls_title = "SYSCALLS/S" if activity.syscalls_counted == "all" else "READS+WRITES/S"
    rows = [["PID", "CPU", calls_title, "FAULTS/S", "SIZE", "OF EPC", "COMMAND"]]
    epc_bytes = activity.epc_bytes
    for enclave in activity.enclaves:
        size_bytes = enclave.size_bytes
        rows.append(
            [
                str(enclave.pid),
                f"{enclave.cpu:.0%}",
                "?" if enclave.syscalls_per_s is None else f"{enclave.syscalls_per_s:,.0f}",
                f"{enclave.faults_per_s:,.0f}",
                format_size(size_bytes) if size_bytes else "?",
                f"{size_bytes / epc_bytes:.0%}" if size_bytes and epc_bytes else "?",
                enclave.command[:_MAX_COMMAND_CHARACTERS],
            ]
        )
    return Group(plain(_summary(activity)), "", titled_table(rows, alignments=">>>>>><"))
