"""One screen of `top`."""

from collections.abc import Iterable

from rich.console import Console, Group
from rich.live import Live

from ...core.activity import Activity
from ...core.units import counted, format_size
from .terminal import capture, grid, plain


def _screen(activity: Activity) -> Group:
    epc, reclaimer = activity.epc_bytes, activity.ksgxd_cpu
    summary = (
        f"{counted(len(activity.enclaves), 'enclave')}. "
        f"EPC: {format_size(epc) if epc else 'unknown'}. "
        f"ksgxd: {'not visible' if reclaimer is None else f'{reclaimer:.0%} CPU'}"
        + (", so pages are being evicted." if reclaimer else ".")
    )
    calls = "SYSCALLS/S" if activity.syscalls_counted == "all" else "READS+WRITES/S"
    table = grid(">", ">", ">", ">", ">", ">", "<")
    table.add_row(
        *(
            plain(title, "bold")
            for title in ("PID", "CPU", calls, "FAULTS/S", "SIZE", "OF EPC", "COMMAND")
        )
    )
    for row in activity.enclaves:
        size = row.size_bytes
        cells = (
            str(row.pid),
            f"{row.cpu:.0%}",
            "?" if row.syscalls_per_s is None else f"{row.syscalls_per_s:,.0f}",
            f"{row.faults_per_s:,.0f}",
            format_size(size) if size else "?",
            f"{size / epc:.0%}" if size and epc else "?",
            row.command[:200],
        )
        table.add_row(*map(plain, cells))
    return Group(plain(summary), "", table)


def render(activity: Activity, to_terminal: bool) -> bytes:
    return capture([_screen(activity)], to_terminal)


def show_live(activities: Iterable[Activity]) -> None:
    with Live(plain("Measuring..."), console=Console(), screen=True, auto_refresh=False) as live:
        live.refresh()
        for activity in activities:
            live.update(Group(_screen(activity), "", plain("Ctrl-C quits.", "dim")), refresh=True)
