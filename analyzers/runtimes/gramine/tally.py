"""Counts the OCALLs, traps and processes of a run in Gramine, from the best evidence at hand.

An OCALL is a call out of the enclave, a trap is an instruction that Gramine must emulate, and an AEX
is an exit that an interrupt or a fault forces. The best source is the probe, sgxprof's preloaded
library. Next come Gramine's own statistics and profiles, then the system calls that the host saw, and
last an estimate from the application's system calls. A pass is one run with one such instrument.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from pathlib import Path
from typing import Any

import tomli

from ....core.facts import Run
from ....core.statistics import ZERO, Estimate, total
from ....manifests.keys import version_tuple
from ...observations import evidence, samples
from ...observations.observed import Tally, sum_of
from ...observations.samples import Samples
from ...result import Check
from .. import host
from ..host import BLUR, BLUR_OCALLS
from ..span import Span
from .symbols import SYMBOLS

_CHECK_ID = "ocall_count"
# Two counts agree if they differ by no more than this share, or by no more than this number. They are
# exact but for the few OCALLs of threads that race with the exit.
_TOLERANCE_SHARE = 0.02
_TOLERANCE_OCALLS = 30
# Gramine's loader reads seven files for each of a core's four caches, and a few more.
_MOST_TOPOLOGY_FILES_PER_CORE = 32
# The launcher reads the head of each library that it opens, but maps a locale's files. On one virtual
# machine strace showed 18 reads, and up to 30 behind wrappers. This gives only the middle of a range,
# whose ends come from the run: no reads, and one for every file that the launcher opened.
_USUAL_LAUNCHER_READS = 18
_TRAP_KINDS = ("cpuid", "rdtsc", "syscall", "other")


@functools.cache
def syscall_table() -> dict[str, Any]:
    """Read syscalls.toml, which says how many OCALLs each of an application's system calls makes."""
    return tomli.loads(Path(__file__).with_name("syscalls.toml").read_text(encoding="utf-8"))


def host_calls_of_interest(runtime: str) -> list[str]:
    """Return the host's system calls that show an OCALL or a trap of this runtime."""
    return [*host.ocall_names(through_libc=runtime != "gramine-sgx"), "rt_sigreturn"]


def from_probe(runs: list[Run], sampled: Run | None, rows: list[Samples]) -> Tally:
    """Return the probe's counts of the run that has the median number of OCALLs.

    `sampled` is the run in which stacks were taken, and its `rows` tell the kinds of trap.
    """
    probed = [(run.probe.whole, run) for run in runs if run.probe]
    probed.sort(key=lambda pair: pair[0].ocalls)
    counts, median_run = probed[len(probed) // 2]
    ocalls_of_runs = [run_counts.ocalls for run_counts, _ in probed]

    checks = []
    # In a load of fixed length, or up to a time limit, a slower run does less and cannot be compared.
    has_fixed_work = not (median_run.stopped or (median_run.load and not median_run.load.requests))
    if sampled and sampled.probe and has_fixed_work and all(sampled is not run for run in runs):
        sampled_ocalls = sampled.probe.whole.ocalls
        checks.append(_compare(counts.ocalls, sampled_ocalls, tolerance=_TOLERANCE_OCALLS))
        ocalls_of_runs.append(sampled_ocalls)
    return Tally(
        source="runtime",
        ocalls=Estimate(min(ocalls_of_runs), counts.ocalls, max(ocalls_of_runs)),
        by_kind={kind: calls.count for kind, calls in counts.calls.items() if calls.count},
        aex=counts.aex,
        signals=counts.sync_signals + counts.async_signals,
        traps=counts.sync_signals,
        traps_by_kind=_divide_traps_by_stacks(counts.sync_signals, rows),
        processes=len(median_run.log.counters) or None,
        checks=checks,
        run=median_run,
    )


def _divide_traps_by_stacks(traps: int, rows: list[Samples]) -> dict[str, float]:
    if not traps:
        return {}
    samples_by_kind = Counter[str]()
    for row in rows:
        if row.stack.by_trap:
            samples_by_kind[row.stack.trap or "other"] += row.count
    if not samples_by_kind:
        return {"unknown": traps}
    all_samples = samples_by_kind.total()
    return {kind: count / all_samples * traps for kind, count in samples_by_kind.items()}


def without_debug_ocalls(tally: Tally) -> Tally:
    """Leave out the OCALLs that only a debug build makes, where one counted for a release build."""
    kinds = {
        kind: count for kind, count in tally.by_kind.items() if not SYMBOLS.is_debug_only(kind)
    }
    removed = sum(tally.by_kind.values()) - sum(kinds.values())
    if not removed or tally.ocalls is None:
        return tally
    return dataclasses.replace(tally, by_kind=kinds, ocalls=tally.ocalls - Estimate.exact(removed))


def _compare(ocalls: int, other: int, *, tolerance: float) -> Check:
    """Check that two passes counted about the same number of OCALLs."""
    if abs(other - ocalls) <= max(BLUR * ocalls, tolerance):
        text = f"Two passes counted {ocalls:,} and {other:,} OCALLs."
        return Check(id=_CHECK_ID, passed=True, text=text)
    text = (
        f"The OCALL count differs between passes ({ocalls:,} and {other:,}), as it does when "
        "threads contend. The ranges allow for both."
    )
    return Check(id=_CHECK_ID, passed=False, text=text)


def _fell_behind(ocalls: int, *, with_stacks: int) -> Check:
    """Return the failed check for a pass that taking stacks slowed, so that it timed out earlier."""
    text = (
        f"The pass that takes the OCALLs' stacks is slower, and had made {with_stacks:,} of "
        f"{ocalls:,} OCALLs at the timeout. If the program hangs after those, its blocked threads "
        "are missing or shown at earlier places. Record with a longer --timeout."
    )
    return Check(id=_CHECK_ID, passed=False, text=text)


def without_probe(span: Span, time_rows: list[Samples], call_rows: list[Samples]) -> Tally:
    """Return the counts of a recording that the probe did not count.

    `span` has its runs and profiles. The rows are its stacks at timer ticks and at OCALLs.
    """
    facts = span.recording.facts
    straced_run = next((run for run in span.runs if run.syscalls), None)
    syscalls = straced_run.syscalls if straced_run else None
    if facts.runtime == "native":
        return _from_application(syscalls) if syscalls else Tally()
    tally, raw_syscalls = _from_gramine(span, call_rows)
    if tally.ocalls is None:
        logged_syscalls = next(filter(None, (run.log.app_syscalls for run in span.runs)), None)
        if straced_run and syscalls:
            launch = _calls_before_enclave(straced_run, facts.machine.cores)
            tally = host.count(syscalls, through_libc=False, launch=launch)
        elif logged_syscalls:
            tally = _from_application(logged_syscalls)
        tally.processes = _enclaves_built(span) or tally.processes

    # Gramine's statistics do not tell traps apart, but two kinds leave an OCALL each.
    counted_traps: dict[str, float] = {}
    if raw_syscalls is not None and version_tuple(facts.gramine.version) >= (1, 8):
        counted_traps["syscall"] = raw_syscalls
    if call_rows:
        counted_traps["rdtsc"] = samples.count(
            row for row in call_rows if row.stack.trap == "rdtsc"
        )
    tally.traps_by_kind = _traps_by_kind(tally.traps, counted_traps, time_rows)

    if syscalls and tally.source == "runtime":
        if "--pid" in (facts.options or ()):
            tally.by_kind = host.count(syscalls, through_libc=False, launch={}).by_kind
        else:
            _limit_traps(tally, returns_from_signals=syscalls.get("rt_sigreturn", 0))
    return tally


def _enclaves_built(span: Span) -> int:
    return max((len(run.log.load_times_s) for run in span.runs), default=0)


def _from_gramine(span: Span, call_rows: list[Samples]) -> tuple[Tally, int | None]:
    """Return the counts in Gramine's statistics and profiles, and the number of raw SYSCALLs.

    Gramine has two profiles of OCALLs. The outer one is taken on the host and has only their kinds.
    The inner one, which gives `call_rows`, has their stacks.
    """
    facts = span.recording.facts
    statistics = span.counting_run.log.counters if span.counting_run else []
    tally = Tally(aex=sum_of(statistics, "aex"), traps=sum_of(statistics, "sync_signals"))
    tally.signals = (tally.traps or 0) + (sum_of(statistics, "async_signals") or 0)

    outer = span.profile("call_kinds")
    outer_kinds = Counter[str]()
    if outer:
        for stack in outer.stacks:
            function = outer.frames[stack.frames[-1]].function
            outer_kinds[function.removeprefix("sgx_ocall_")] += stack.samples
    inner_kinds = Counter[str]()
    for row in call_rows:
        inner_kinds[row.ocall or "unknown"] += row.count
    kinds = outer_kinds or inner_kinds
    stacks = outer.stacks if outer and outer_kinds else [row.stack for row in call_rows]
    pids_in_statistics = {block.pid for block in statistics}
    pids_in_profile = {stack.pid for stack in stacks}
    processes = max(len(pids_in_statistics), len(pids_in_profile), _enclaves_built(span))
    tally.processes = processes or None

    reported = sum_of(statistics, "eexit")
    profiled = kinds.total()
    if reported is None and not profiled:
        return tally, None
    tolerance = max(_TOLERANCE_SHARE * max(reported or 0, profiled), _TOLERANCE_OCALLS)
    if outer and reported is not None and profiled - reported > tolerance:
        tally.warnings.append(
            f"Gramine's statistics report {reported:,} of the {profiled:,} OCALLs that its profile "
            "has: they lose the main thread when another thread ends last. The profile's count is "
            "used; the AEX count is unknown."
        )
        tally.aex = None
        tally.traps = None

    def of_timed_build(counts: Counter[str]) -> dict[str, int]:
        """Leave out the OCALLs of the profiled debug build that a timed release build lacks."""
        if facts.gramine.build != "release":
            return dict(counts)
        return {kind: count for kind, count in counts.items() if not SYMBOLS.is_debug_only(kind)}

    tally.source = "runtime"
    tally.by_kind = of_timed_build(kinds)
    ocalls = sum(tally.by_kind.values()) + max((reported or 0) - profiled, 0)
    tally.ocalls = Estimate.exact(ocalls)
    # Two counts can be compared only if they are known to cover the same work.
    if call_rows and evidence.runs_were_watched(facts):
        with_stacks = sum(of_timed_build(inner_kinds).values())
        tally.ocalls = Estimate.spanning(ocalls, with_stacks)
        if outer or reported:
            check = _compare(ocalls, with_stacks, tolerance=tolerance)
            timed_out = any(run.stopped == "timeout" for run in span.runs)
            if timed_out and not check.passed and with_stacks < ocalls:
                check = _fell_behind(ocalls, with_stacks=with_stacks)
            tally.checks.append(check)
    # A debug build looks up the place of each raw SYSCALL by this OCALL.
    return tally, kinds["debug_describe_location"] if kinds else None


def _calls_before_enclave(run: Run, cores: int | None) -> dict[str, Estimate]:
    """Estimate the host's system calls that were made before there was an enclave, by their name.

    Only Gramine's launcher script and the host's ld.so use openat. Gramine's loader reads the CPU's
    topology with open, and unlike the open of an OCALL for a file, that has no fstat after it.
    """
    calls = Counter(run.syscalls)
    failed = Counter(run.failed_syscalls)
    launcher_files = calls["openat"] - failed["openat"]
    loader_files = ZERO
    if run.failed_syscalls is not None:
        most = min(max(calls["open"] - failed["open"] - calls["fstat"], 0), calls["read"])
        # The loader describes every core of the machine, also those that `cores` says we may not use.
        # So further opens are the loader's too, unless they are of folders that the program lists.
        fewest = min(most, _MOST_TOPOLOGY_FILES_PER_CORE * (cores or 1))
        loader_files = Estimate(fewest, max(fewest, most - calls["getdents64"]), most)
    launcher_reads = Estimate(0, min(launcher_files, _USUAL_LAUNCHER_READS), launcher_files)
    return {
        "vfork": Estimate.exact(_vforks_of_scripts(calls)),
        "open": loader_files,
        "read": loader_files + launcher_reads,
        "close": loader_files + Estimate.exact(launcher_files),
    }


def _vforks_of_scripts(calls: Counter[str]) -> int:
    """Return the vforks that made no enclave. A shell waits for its children, which Gramine's loader
    never does, and the loader makes a socket pair for each of its own."""
    if not calls["wait4"]:
        return 0
    return max(calls["vfork"] - calls["socketpair"], 0)


def _from_application(syscalls: dict[str, int]) -> Tally:
    """Estimate the OCALLs from the application's system calls."""
    ocalls_per_call: dict[str, list[int]] = syscall_table()["application"]
    ocalls_by_call = {}
    for name, calls in syscalls.items():
        if name in ocalls_per_call:
            fewest, usual, most = ocalls_per_call[name]
            ocalls_by_call[name] = Estimate(fewest, usual, most) * calls
    return Tally(
        source="application",
        ocalls=total(ocalls_by_call.values()),
        by_kind={name: round(count.value) for name, count in ocalls_by_call.items() if count.value},
        # glibc makes threads with clone3, and processes with the others.
        processes=1 + sum(syscalls.get(name, 0) for name in ("clone", "fork", "vfork")),
    )


def _traps_by_kind(
    traps: int | None, counted: dict[str, float], time_rows: list[Samples]
) -> dict[str, float]:
    """Add to the kinds of trap that were counted the rest of `traps`, divided by their samples."""
    by_kind = dict(counted)
    if traps is not None:
        rest = max(traps - sum(counted.values()), 0)
        trap_rows = [row for row in time_rows if row.stack.by_trap]
        samples_by_kind = {
            kind: samples.count(row for row in trap_rows if row.stack.trap == kind)
            for kind in _TRAP_KINDS
            if kind not in counted
        }
        if all_samples := sum(samples_by_kind.values()):
            for kind, count in samples_by_kind.items():
                by_kind[kind] = rest * count / all_samples
        elif "syscall" in counted and "rdtsc" in counted:
            by_kind["cpuid"] = rest
        else:
            by_kind["unknown"] = rest
    return {kind: count for kind, count in by_kind.items() if count}


def _limit_traps(tally: Tally, *, returns_from_signals: int) -> None:
    """Lower the tally's traps to the number of rt_sigreturn calls of the user's own enclave.

    Each trap ends in one such call. The tally's count is that of an instrumented copy of the enclave.
    """
    if not tally.traps or tally.traps * (1 - _TOLERANCE_SHARE) <= returns_from_signals:
        return
    excess = tally.traps - returns_from_signals
    if excess > max(BLUR * tally.traps, BLUR_OCALLS):
        tally.warnings.append(
            f"The instrumented copy trapped {tally.traps:,} times, but the program's own enclave "
            f"at most {returns_from_signals:,} times. The lower count is used."
        )
    # The kinds that are not counted exactly give way first.
    for kind in sorted(tally.traps_by_kind, key=lambda kind: kind == "syscall"):
        removed = min(excess, round(tally.traps_by_kind[kind]))
        tally.traps_by_kind[kind] = max(tally.traps_by_kind[kind] - removed, 0)
        excess -= removed
    tally.traps = returns_from_signals
