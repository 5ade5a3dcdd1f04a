"""Sentences that every format of the explanation uses."""

import json
from collections.abc import Iterator

from ...analyzers.budget.culprits import describe, describe_share
from ...analyzers.budget.files import short_path
from ...analyzers.observations import same_work
from ...analyzers.result import Advice, Call, Cause, Explanation, File, Forecast, Hotspot, Port
from ...core.secrets import command_text
from ...core.stacks import short_name
from ...core.units import counted, format_size, format_time
from ...manifests.manifest import as_lines
from . import time_wording
from .guide import guide

_LONGEST_COMMAND = 60
_NOTABLE_CULPRIT = 0.2
_NOTABLE_FILE, _FEW_OPENS = 0.05, 10
_LARGE_SHARE = 0.15  # of a run
_ANY_START_S = 0.5  # about what Gramine needs for an empty program in its default enclave
_CAUSES_TO_READ = 3
_NEARLY_ZERO = 0.01  # of a range's upper end


def alarms(result: Explanation) -> list[str]:
    """What stands above the verdict."""
    failed = (
        text for text in result.warnings if result.failure and text.startswith(result.failure)
    )
    return [
        *([result.verdict.text] if result.verdict else []),
        *failed,
        *filter(None, [result.disturbance]),
    ]


def _is_stuck(result: Explanation) -> bool:
    return not result.verdict or result.verdict.state not in ("working", "paging")


def verdict(result: Explanation) -> str:
    command = command_text(result.command) or "The program"
    if len(command) > _LONGEST_COMMAND:
        command = command[: _LONGEST_COMMAND - 3] + "..."
    native, sgx, overhead = result.wall_s.native, result.wall_s.sgx, result.overhead_s
    low, high = result.overhead_low_s, result.overhead_high_s
    label = "native" if result.baseline == "native" else "the estimated native time"
    if result.kind == "forecast":
        added = "Overhead: {} ({} to {})".format(
            *(format_time(s or 0) for s in (overhead, low, high))
        )
        if any(one.id == "epc_paging" and one.hint for one in result.unjudged):
            added += ". It exceeds the EPC, so it can be far slower than that"
        if sgx is None:
            return f"Forecast, not a measurement, for {command} under SGX. {added}"
        times_native = f", {sgx / native:,.1f}x {label} ({format_time(native)})" if native else ""
        return (
            f"Forecast, not a measurement: under SGX, {command} would take about "
            f"{format_time(sgx)}{times_native}. {added}"
        )
    if sgx is None:
        sized = "causes are sized but not added up" if result.causes else "no cause has a size"
        return f"{command}: the evidence has no run time, so {sized}."
    is_import = result.kind == "imported"
    if result.window == "load" and not is_import and result.verdict and _is_stuck(result):
        return f"{command} was watched for {format_time(sgx)}."
    part = "{}, after its start," if is_import else "The load on {}"
    subject = part.format(command) if result.window == "load" else command
    is_cut_short = (result.verdict or result.stuck) and (is_import or result.window == "whole")
    text = f"{subject} {'ran for' if is_cut_short else 'takes'} {format_time(sgx)}"
    if any(check.id == same_work.CHECK_ID and not check.passed for check in result.checks):
        return f"{text}. The slowdown is unknown, since the load may run for a fixed time."
    if not native or overhead is None:
        remedy = "it takes a --native command that runs to its end"
        remedy = "import again with --native-seconds" if is_import else remedy
        return f"{text}. The native time is unknown: {remedy}."
    text += (
        f", {sgx / native:,.1f}x {label} ({format_time(native)}). Overhead: {format_time(overhead)}"
    )
    if low is None or high is None:
        # A pasted time may be a mean of many.
        return f"{text}, from {'one time for each side' if is_import else 'single runs'}"
    if result.baseline == "native":
        return f"{text} ± {format_time(high - overhead)}"
    return f"{text} ({format_time(low)} to {format_time(high)})"


def span(low_s: float, high_s: float) -> str:
    low_s = 0 if 0 < low_s < _NEARLY_ZERO * high_s else low_s
    return f"{format_time(low_s)} to {format_time(high_s)}"


def blame(cause: Cause) -> list[str]:
    notable = (one for one in cause.culprits[:2] if one.share >= _NOTABLE_CULPRIT)
    return [f"{describe_share(culprit)} from {describe(culprit)}" for culprit in notable]


def unexplained(result: Explanation) -> list[str]:
    found = result.unexplained
    return [f"Probably {found.reason}", f"Next: {found.next_step}"] if found else []


def signs(result: Explanation) -> list[str]:
    """Where little or nothing has a size, they are the answer."""
    is_open = not result.causes or (result.unexplained_s or 0) > whole_s(result) / 2
    hinted = (one for one in result.unjudged if one.hint and result.kind == "imported" and is_open)
    return [f"{one.id}: {one.hint}" for one in hinted]


def title_of_places(result: Explanation) -> str:
    if result.kind == "imported":
        return "Where the trace ends"
    return "Where it was stuck" if _is_stuck(result) else "Where it was"


def stuck(result: Explanation) -> list[str]:
    return [f"{counted(one.threads, 'thread')} {one.state} in {one.where}" for one in result.stuck]


def machine(result: Explanation) -> dict[str, str]:
    """Only what is known."""
    this, gramine = result.machine, result.gramine
    facts = {
        "CPU": this.cpu,
        "cores": this.cores,
        "microcode": this.microcode,
        "kernel": this.kernel,
        "SGX": None
        if this.sgx_level is None
        else f"SGX{this.sgx_level}"
        if this.sgx_level
        else "none",
        "EPC": this.epc_bytes and format_size(this.epc_bytes),
        "RAM": this.ram_bytes and format_size(this.ram_bytes),
        "Gramine": " ".join(filter(None, (gramine.version, gramine.build))),
        "unit costs": result.costs,
    }
    return {name: str(value) for name, value in facts.items() if value}


def process_rows(result: Explanation, most: int) -> list[list[str]]:
    """Titles, and then the busiest processes. The totals are among the counts."""
    rows = [["Process", "OCALLs", "AEXs", "Traps", "CPU", "Peak"]]
    busiest = sorted(result.processes, key=lambda row: -(row.ocalls or 0))[:most]
    for row in sorted(busiest, key=lambda row: row.number):
        numbers = ("?" if n is None else f"{n:,}" for n in (row.ocalls, row.aex, row.traps))
        share = "?" if row.cpu_share is None else f"{row.cpu_share:.0%}"
        peak = format_size(row.peak_bytes) if row.peak_bytes else "?"
        rows.append([str(row.number), *numbers, share, peak])
    if more := len(result.processes) - len(busiest):
        rows.append([f"{more} more", *[""] * 5])
    return rows


def times(result: Explanation) -> Iterator[str]:
    inside = "gramine-sgx" if result.runtime == "gramine" else "under SGX"
    direct = "gramine-direct" if result.runtime == "gramine" else "simulated"
    for name, label in (("native", "native"), ("direct", direct), ("sgx", inside)):
        if interval := result.intervals.get(name):
            seconds = getattr(result.wall_s, name)
            spread = f" ± {format_time(interval.high_s - seconds)}" if interval.high_s else ""
            yield f"{label} {format_time(seconds)}{spread} ({counted(interval.runs, 'run')})"


def counts(result: Explanation) -> Iterator[str]:
    known = result.counts
    for number, *nouns in (
        (known.ecalls, "ECALL"),
        (known.ocalls, "OCALL"),
        (known.switchless, "switchless call"),
        (known.fallbacks, "fallback"),
        (known.aex, "AEX"),
        (known.traps, "trap"),
        (known.processes, "process", "processes"),
    ):
        if number is not None:
            yield counted(int(number), *map(str, nouns))


def serving(result: Explanation) -> Iterator[str]:
    for side, served in reversed(result.load.items()):
        figures = [
            f"{served.requests_per_s:,.0f} requests/s" if served.requests_per_s else "",
            f"latency {format_time(served.latency_s)}" if served.latency_s else "",
            f"ready after {format_time(served.ready_s)}" if served.ready_s else "",
        ]
        if any(figures):
            yield f"{side}: {', '.join(filter(None, figures))}"


def per_request(result: Explanation) -> Iterator[str]:
    figures = result.per_request or {}
    if "ocalls" in figures:
        yield f"{figures['ocalls']:.2f} OCALLs"
    for name, label in (("cpu_us", "of CPU"), ("overhead_us", "of overhead")):
        if name in figures:
            yield f"{figures[name]:,.1f} µs {label}"


def assumptions(forecast: Forecast) -> Iterator[str]:
    for size_bytes, text in (
        (forecast.enclave_bytes, "an enclave of {}"),
        (forecast.peak_bytes, "{} in use"),
        (forecast.working_set_bytes, "a working set of {}"),
        (forecast.epc_bytes, "an EPC of {}"),
    ):
        if size_bytes:
            yield text.format(format_size(size_bytes))
    if forecast.threads:
        yield counted(forecast.threads, "thread")


def unsupported(forecast: Forecast) -> Iterator[str]:
    for one in forecast.unsupported:
        if not one.harmless:
            where = f", from {one.caller}" if one.caller else ""
            yield f"{one.syscall} fails with ENOSYS ({counted(one.calls, 'call')}{where})"


def port_or_shim(port: Port) -> str:
    if port.verdict == "port":
        return f"A hand port with the SGX SDK could be faster: {'; '.join(port.met)}."
    if port.verdict == "shim":
        return f"Keep the library OS. A hand port wins only if {' and '.join(port.unmet)}."
    return (
        f"A hand port could be faster if {' and '.join(port.unknown)}. Give your figures with "
        "--sensitive, --outside and --transitions."
    )


def spot_name(spot: Hotspot, spots: list[Hotspot]) -> str:
    """The PAL, the LibOS and the C library each have their own memcpy."""
    shared = sum(other.function == spot.function for other in spots) > 1
    return short_name(spot.function) + f" ({spot.module})" * shared


def notable_files(result: Explanation) -> list[File]:
    least_s = _NOTABLE_FILE * whole_s(result)
    least = _NOTABLE_FILE * (result.counts.ocalls or 0)
    return [
        one
        for one in result.files
        if (one.ocalls >= least if one.seconds is None else one.seconds >= least_s)
    ]


def file_use(use: File) -> str:
    figures = [
        format_time(use.seconds) if use.seconds else "",
        counted(use.opens, "open") if use.opens > _FEW_OPENS else "",
        f"{format_size(use.hashed_bytes)} hashed"
        if use.hashed_bytes
        else counted(use.ocalls, "OCALL"),
    ]
    return f"{short_path(use.path)} ({', '.join(filter(None, figures))})"


def call_line(call: Call) -> str:
    text = f"{call.kind.upper()} {call.name} x {call.count:,}"
    text += f" ({call.switchless:,} switchless)" * bool(call.switchless)
    if call.self_s is not None and call.p50_s and call.p99_s:
        figures = map(format_time, (call.self_s, call.p50_s, call.p99_s))
        text += ": {} in all, median {}, 99% under {}".format(*figures)
    return text + "".join(f", from {describe(one)}" for one in call.culprits[:1])


def causes_to_read_of(result: Explanation) -> list[str]:
    hinted = (one.id for one in result.unjudged if one.hint)
    names = (*(cause.id for cause in result.causes), *hinted)
    return [name for name in dict.fromkeys(names) if name in guide().causes]


def failed_checks(result: Explanation) -> list[str]:
    return [check.text for check in result.checks if not check.passed]


def notes(result: Explanation) -> list[str]:
    """The warnings that have no place of their own."""
    shown = (*alarms(result), *failed_checks(result))
    return [text for text in result.warnings if text not in shown]


def details(result: Explanation, most: int) -> dict[str, list[str]]:
    """What stands below the budget, by title, with at most so many items in a list."""
    kinds, spots, forecast = result.ocalls_by_kind[:most], result.hotspots[:most], result.forecast
    named = result.calls[:most] if result.runtime == "sgx-sdk" else []
    rows = {
        "Check failed": failed_checks(result),
        "Phases": time_wording.phases_of_work(result),
        "Stalls": list(time_wording.stalls(result))[:most],
        "Threads": [time_wording.concurrency(result)],
        "Waits": ["; ".join(time_wording.waits(result))],
        "Server": list(serving(result)),
        "Per request": [", ".join(per_request(result))],
        "Times": [", ".join(times(result))],
        "Counts": [", ".join(counts(result))],
        "OCALLs": [", ".join(f"{one.kind} {one.count:,}" for one in kinds if not named)],
        "Calls": list(map(call_line, named)),
        "Files": [", ".join(map(file_use, notable_files(result)[:most]))],
        "Hotspots": [", ".join(f"{spot_name(one, spots)} {one.share:.0%}" for one in spots)],
    }
    if forecast:
        rows |= {
            "Assumes": [", ".join(assumptions(forecast))],
            "Unsupported": list(unsupported(forecast)),
            "Manifest": [
                f"a template to start from: {forecast.template}" * bool(forecast.template)
            ],
            "Port or shim": [port_or_shim(forecast.port)],
        }
    rows |= {"Not judged": list(open_questions(result)), "Note": notes(result)}
    if names := causes_to_read_of(result)[:_CAUSES_TO_READ]:
        rows["Guide"] = [f"sgxprof guide {' '.join(names)}"]
    return {title: kept for title, lines in rows.items() if (kept := list(filter(None, lines)))}


def platform_rows(result: Explanation) -> list[list[str]]:
    """A table of titles and then rows, with a column for each platform."""
    columns = result.platforms
    causes = dict.fromkeys(name for one in columns for name in one.causes)
    return [
        ["Platform", *(one.name for one in columns)],
        ["time", *(format_time(one.sgx_s) if one.sgx_s else "?" for one in columns)],
        [
            "overhead",
            *(span(one.overhead_low_s, one.overhead_high_s) for one in columns),
        ],
        *(
            [n, *(format_time(c.causes[n]) if n in c.causes else "-" for c in columns)]
            for n in causes
        ),
    ]


def whole_s(result: Explanation) -> float:
    """What the causes' percentages refer to."""
    return max(result.overhead_s or result.wall_s.sgx or 0, 0) or sum(
        c.seconds for c in result.causes
    )


def manifest_lines(advice: Advice) -> list[str]:
    if advice.file and advice.file.endswith(".xml"):
        return [f"<{key}>{value}</{key}>" for key, value in advice.set.items()]
    if advice.file:
        pairs = ((key.partition("."), json.dumps(value)) for key, value in advice.set.items())
        return [f'"{table}": {{"{key}": {value}}}' for (table, _, key), value in pairs]
    return as_lines(advice.set | dict.fromkeys(advice.remove))


def destination(result: Explanation, pieces: list[Advice]) -> str:
    """The file that these lines are for."""
    if not (piece := next((one for one in pieces if one.set or one.remove), None)):
        return ""
    if piece.file:
        return f"The lines go into {piece.file}. Then build the enclave again."
    launchers = (n for n, word in enumerate(result.command[:-1], 1) if word.endswith("gramine-sgx"))
    name = next((f"{result.command[n]}.manifest.template" for n in launchers), None)
    return (
        f"The lines go into {name or 'the template of the manifest'}. Then make and sign it again."
    )


def gain(advice: Advice) -> str:
    if advice.error:
        return "fix this"
    return f"saves about {format_time(advice.saving_s)}" if advice.saving_s else ""


def no_remedy(result: Explanation) -> str:
    """Of the causes that have no advice, those that are larger than any saving."""
    advised = {piece.cause for piece in result.advice}
    run_s = result.wall_s.sgx or whole_s(result)
    least_s = max([_LARGE_SHARE * run_s, *(piece.saving_s or 0 for piece in result.advice)])
    left = [c for c in result.causes if c.id not in advised and c.seconds > least_s]
    left = [cause for cause in left if cause.id != "startup" or cause.seconds > _ANY_START_S]
    if result.unjudged and not result.hotspots:  # a fuller recording may well find one
        return ""
    names = ", ".join(f"{cause.id} ({format_time(cause.seconds)})" for cause in left)
    return names and f"sgxprof knows no remedy for {names}."


def closing_words(result: Explanation) -> str:
    """What stands below the advice, or in its place."""
    if result.verdict and result.verdict.state not in ("working", "paging", "stopped"):
        return "" if result.advice else "It is not at work, so no tuning will help."
    if result.advice or no_remedy(result):
        return no_remedy(result)
    sized = result.unexplained_s is not None and len(result.unjudged) <= 2
    start_s = sum(min(c.seconds, _ANY_START_S) for c in result.causes if c.id == "startup")
    small = (result.overhead_s or 0) - start_s <= _LARGE_SHARE * (result.wall_s.sgx or 0)
    if sized and small and not (alarms(result) or result.stuck):
        return "Nothing worth tuning."
    return "The evidence supports no advice yet."


def open_questions(result: Explanation) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for one in result.unjudged:
        groups.setdefault(one.command, []).append(one.id + (f" ({one.hint})" if one.hint else ""))
    for command, names in groups.items():
        yield f"{', '.join(names)}. To settle: {command}"
