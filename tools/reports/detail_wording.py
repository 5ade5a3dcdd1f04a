"""Words the supporting figures of an explanation, which reports show below the advice.

An OCALL is a call from the enclave to the host, an ECALL is a call into the enclave, and an AEX is
an exit that an interrupt or a fault forces. A hotspot is a function with many of the time samples.
"""

from ...analyzers.budget.culprits import describe, share_with_interval
from ...analyzers.budget.files import short_path
from ...analyzers.result import Call, Explanation, File, Hotspot, ProcessRow, Served
from ...core.facts import CpuSetup
from ...core.runtimes import names_calls
from ...core.stacks import short_name
from ...core.units import counted, format_size, format_time
from . import (
    budget_wording,
    counter_wording,
    forecast_wording,
    headline_wording,
    request_wording,
    start_wording,
    time_wording,
    unread_wording,
)

# These limits only keep the reports short. They change no figure.
_MIN_FILE_SHARE = 0.05
_FEW_OPENS = 10
_MAX_CAUSES_FOR_GUIDE = 3
_PROCESS_TITLES = ("Process", "OCALLs", "AEXs", "Traps", "CPU", "Peak", "Overhead", "Largest cause")


def details(result: Explanation, *, max_items: int) -> dict[str, list[str]]:
    """Returns lines of text by their title. Titles that have nothing to say are left out."""
    # Where calls have the names that the user gave them, each gets a line.
    named_calls = result.calls[:max_items] if names_calls(result.runtime) else []
    ocall_kinds = [] if named_calls else result.ocalls_by_kind[:max_items]
    hotspots = result.hotspots[:max_items]
    sections = {
        "Check failed": headline_wording.failed_checks(result),
        "Requests": request_wording.figures(result.requests),
        "Slowest 1%": request_wording.slowest(result.requests),
        "Phases": time_wording.phases_of_work(result),
        "Stalls": time_wording.stalls(result)[:max_items],
        "Threads": [time_wording.concurrency(result)],
        "Waits": ["; ".join(time_wording.waits(result))],
        "Server": _server_figures(result),
        "Start": start_wording.lines(result.start) if result.start else [],
        "Per request": [", ".join(_per_request(result))],
        "Times": [", ".join(_run_times(result))],
        "Counts": [", ".join(_counts(result))],
        "Counters": [counter_wording.comparison(result)],
        "OCALLs": [", ".join(f"{ocall.kind} {ocall.count:,}" for ocall in ocall_kinds)],
        "Calls": [_call_line(call) for call in named_calls],
        "Files": [", ".join(_file_use(file) for file in _costly_files(result)[:max_items])],
        "Hotspots": [
            ", ".join(f"{hotspot_name(spot, hotspots)} {hotspot_share(spot)}" for spot in hotspots)
        ],
    }
    if result.forecast:
        sections |= forecast_wording.details(result.forecast)
    sections["Not judged"] = [
        f"{causes}. To settle: {step}" for step, causes in unjudged_by_next_step(result).items()
    ]
    sections["Note"] = headline_wording.notes(result)
    if names := budget_wording.causes_in_guide(result)[:_MAX_CAUSES_FOR_GUIDE]:
        sections["Guide"] = [f"sgxprof guide {' '.join(names)}"]
    return {
        title: [line for line in lines if line] for title, lines in sections.items() if any(lines)
    }


def unjudged_by_next_step(result: Explanation) -> dict[str, str]:
    """Lists the causes that the evidence cannot size, by the step that would settle them."""
    names_by_step: dict[str, list[str]] = {}
    for cause in result.unjudged:
        name = f"{cause.id} ({cause.hint})" if cause.hint else cause.id
        names_by_step.setdefault(cause.command, []).append(name)
    return {step: ", ".join(names) for step, names in names_by_step.items()}


def machine(result: Explanation) -> dict[str, str]:
    """Returns the facts about the recorded machine that are known, by their title."""
    host = result.machine
    setup = host.cpu_setup or CpuSetup()
    sgx = None
    if host.sgx_level is not None:
        sgx = f"SGX{host.sgx_level}" if host.sgx_level else "none"
    facts = {
        "CPU": host.cpu,
        "cores": host.cores,
        "microcode": host.microcode,
        "kernel": host.kernel,
        "SGX": sgx,
        "EPC": format_size(host.epc_bytes) if host.epc_bytes else None,
        "RAM": format_size(host.ram_bytes) if host.ram_bytes else None,
        "hyper-threading": {True: "on", False: "off", None: None}[setup.hyper_threading],
        "governor": ", ".join(setup.governors),
        "NUMA nodes": host.numa_nodes if (host.numa_nodes or 1) > 1 else None,
        "Gramine": " ".join(filter(None, (result.gramine.version, result.gramine.build))),
        "unit costs": result.costs,
    }
    return {title: str(value) for title, value in facts.items() if value}


def process_rows(result: Explanation, *, max_rows: int) -> list[list[str]]:
    """Returns a table of the processes that cost most. The first row has the titles."""
    by_cost = sorted(
        result.processes, key=lambda process: (-(process.overhead_s or 0), -(process.ocalls or 0))
    )
    shown = sorted(by_cost[:max_rows], key=lambda process: process.number)
    cells = [_process_cells(process) for process in shown]
    titles = [title for title in _PROCESS_TITLES if any(title in row for row in cells)]
    rows = [titles, *([row.get(title, "?") for title in titles] for row in cells)]
    if left_out := by_cost[max_rows:]:
        rest = {"Process": f"{len(left_out)} more"}
        if rest_s := sum(process.overhead_s or 0 for process in left_out):
            rest["Overhead"] = format_time(rest_s)
        rows.append([rest.get(title, "") for title in titles])
    return rows


def _process_cells(process: ProcessRow) -> dict[str, str]:
    """Returns what is known about a process, by the title of its column."""
    cells = {"Process": f"{process.number} {process.command or ''}".rstrip()}
    counts = {"OCALLs": process.ocalls, "AEXs": process.aex, "Traps": process.traps}
    cells |= {title: f"{count:,}" for title, count in counts.items() if count is not None}
    if process.cpu_share is not None:
        cells["CPU"] = f"{process.cpu_share:.0%}"
    if process.peak_bytes:
        cells["Peak"] = format_size(process.peak_bytes)
    if process.overhead_s is not None:
        cells["Overhead"] = format_time(process.overhead_s)
        cells["Largest cause"] = max(process.causes, key=process.causes.__getitem__, default="")
    return cells


def hotspot_share(hotspot: Hotspot) -> str:
    """Writes a hotspot's share, with its interval where few stacks leave that wide."""
    return share_with_interval(hotspot.share, low=hotspot.low, high=hotspot.high)


def hotspot_name(hotspot: Hotspot, shown: list[Hotspot]) -> str:
    """Names a hotspot, with its module if another that is shown has the same function name.

    That is common: two parts of Gramine and the C library each have their own memcpy.
    """
    name = short_name(hotspot.function)
    if sum(other.function == hotspot.function for other in shown) > 1:
        return f"{name} ({hotspot.module})"
    return name


def _run_times(result: Explanation) -> list[str]:
    if result.runtime == "gramine":
        labels = {"native": "native", "direct": "gramine-direct", "sgx": "gramine-sgx"}
    else:
        labels = {"native": "native", "direct": "simulated", "sgx": "under SGX"}
    texts = []
    for side, label in labels.items():
        if interval := result.intervals.get(side):
            seconds = getattr(result.wall_s, side)
            spread = f" ± {format_time(interval.high_s - seconds)}" if interval.high_s else ""
            runs = counted(interval.runs, "run")
            texts.append(f"{label} {format_time(seconds)}{spread} ({runs})")
    return texts


def _counts(result: Explanation) -> list[str]:
    counts = result.counts
    nouns = {
        "ecalls": "ECALL",
        "ocalls": "OCALL",
        "switchless": "switchless call",
        "fallbacks": "fallback",
        "aex": "AEX",
        "traps": "trap",
    }
    texts = []
    for name, noun in nouns.items():
        count = getattr(counts, name)
        if count is not None:
            texts.append(unread_wording.qualifier(counts, name) + counted(count, noun))
    if counts.processes is not None:
        texts.append(counted(counts.processes, "process", plural="processes"))
    return texts


def _server_figures(result: Explanation) -> list[str]:
    """Returns a line for each way in which a server was run, such as natively and under SGX."""
    lines = []
    for side, served in reversed(result.load.items()):
        figures = []
        if served.requests_per_s:
            figures.append(f"{served.requests_per_s:,.0f} requests/s")
        if served.latency_s:
            figures.append(f"latency {format_time(served.latency_s)}")
        if served.ready_s:
            figures.append(f"ready after {format_time(served.ready_s)}")
        if figures:
            lines.append(f"{side}: {', '.join(figures)}{_runs_of(served)}")
    return lines


def _runs_of(served: Served) -> str:
    """Says that a server's figures are those of several runs, and how far those disagree."""
    if served.runs == 1:
        return ""
    rates = served.requests_per_s_by_run
    if request_wording.disagree(rates):
        return f" (over {served.runs} runs, of {min(rates):,.0f} to {max(rates):,.0f} requests/s)"
    return f" (over {served.runs} runs)"


def _per_request(result: Explanation) -> list[str]:
    figures = result.per_request or {}
    texts = []
    if "ocalls" in figures:
        qualifier = unread_wording.qualifier(result.counts, "ocalls")
        texts.append(f"{qualifier}{figures['ocalls']:.2f} OCALLs")
    if "cpu_us" in figures:
        texts.append(f"{figures['cpu_us']:,.1f} µs of CPU")
    if "overhead_us" in figures:
        texts.append(f"{figures['overhead_us']:,.1f} µs of overhead")
    return texts


def _costly_files(result: Explanation) -> list[File]:
    """Returns the files with a notable share of the overhead or, where that is unknown, of the OCALLs."""
    min_seconds = _MIN_FILE_SHARE * budget_wording.total_s(result)
    min_ocalls = _MIN_FILE_SHARE * (result.counts.ocalls or 0)

    def is_costly(file: File) -> bool:
        if file.seconds is None:
            return file.ocalls >= min_ocalls
        return file.seconds >= min_seconds

    return [file for file in result.files if is_costly(file)]


def _file_use(file: File) -> str:
    figures = []
    if file.seconds:
        figures.append(format_time(file.seconds))
    if file.opens > _FEW_OPENS:
        figures.append(counted(file.opens, "open"))
    if file.hashed_bytes:
        figures.append(f"{format_size(file.hashed_bytes)} hashed")
    else:
        figures.append(counted(file.ocalls, "OCALL"))
    return f"{short_path(file.path)} ({', '.join(figures)})"


def _call_line(call: Call) -> str:
    text = f"{call.kind.upper()} {call.name} x {call.count:,}"
    if call.switchless:
        text += f" ({call.switchless:,} switchless)"
    if call.self_s is not None and call.count == 1:
        text += f": {format_time(call.self_s)}"
    elif call.self_s is not None and call.p50_s and call.p99_s:
        text += (
            f": {format_time(call.self_s)} in all, median {format_time(call.p50_s)}, "
            f"99% under {format_time(call.p99_s)}"
        )
    if call.culprits:
        text += f", from {describe(call.culprits[0])}"
    return text
