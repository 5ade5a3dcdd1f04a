"""How many OCALLs, traps and processes the timed build had, from the best evidence at hand."""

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

# Counts are exact up to the few OCALLs of threads that race with the exit.
_AGREEMENT = 0.02
_AGREEMENT_OCALLS = 30
_TOPOLOGY_FILES = 32  # at most, for each core: seven for each of four caches, and a few more
# The launcher reads the head of each library that it opens, but maps a locale's files. strace showed
# 18 reads, and up to 30 behind wrappers. The range allows for none, and for one of every file.
_USUAL_LAUNCHER_READS = 18
_TRAP_KINDS = ("cpuid", "rdtsc", "syscall", "other")


@functools.cache
def syscall_table() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("syscalls.toml").read_text(encoding="utf-8"))


def from_probe(runs: list[Run], sampled: Run | None, rows: list[Samples]) -> Tally:
    """The counts of the middle one of `runs`. `rows` tell the kinds of trap, in the `sampled` run."""
    counted = sorted(
        ((run.probe.whole, run) for run in runs if run.probe), key=lambda one: one[0].ocalls
    )
    whole, run = counted[len(counted) // 2]
    tally = Tally(
        "runtime",
        Estimate.spanning(whole.ocalls, *(lane.ocalls for lane, _ in counted)),
        {kind: calls.count for kind, calls in whole.calls.items() if calls.count},
        aex=whole.aex,
        signals=whole.sync_signals + whole.async_signals,
        traps=whole.sync_signals,
        processes=len(run.log.counters) or None,
        run=run,
    )
    kinds = Counter[str]()
    for row in (row for row in rows if row.stack.by_trap):
        kinds[row.stack.trap or "other"] += row.count
    shares = {kind: hits / kinds.total() for kind, hits in kinds.items()} or {"unknown": 1}
    tally.traps_by_kind = {
        k: v * whole.sync_signals for k, v in shares.items() if whole.sync_signals
    }
    # In a window of fixed length, or up to a time limit, a slower run does less.
    same_work = not (run.stopped or (run.load and not run.load.requests))
    if sampled and sampled.probe and same_work and all(sampled is not one for one in runs):
        other = sampled.probe.whole.ocalls
        tally.checks.append(_compare(whole.ocalls, other, _AGREEMENT_OCALLS))
        counts = (*(lane.ocalls for lane, _ in counted), other)
        tally.ocalls = Estimate.spanning(whole.ocalls, *counts)
    return tally


def without_debug_ocalls(tally: Tally) -> Tally:
    """Takes out the OCALLs that only a debug build makes, where one counted for a release build."""
    kinds = {kind: n for kind, n in tally.by_kind.items() if not SYMBOLS.is_debug_only(kind)}
    removed = sum(tally.by_kind.values()) - sum(kinds.values())
    if not removed or tally.ocalls is None:
        return tally
    return dataclasses.replace(tally, by_kind=kinds, ocalls=tally.ocalls - Estimate.exact(removed))


def _compare(ocalls: int, other: int, tolerance: float) -> Check:
    if abs(other - ocalls) <= max(BLUR * ocalls, tolerance):
        return Check("ocall_count", True, f"Two passes counted {ocalls:,} and {other:,} OCALLs.")
    text = (
        f"The OCALL count differs between passes ({ocalls:,} and {other:,}), as it does when "
        "threads contend. The ranges allow for both."
    )
    return Check("ocall_count", False, text)


def _fell_behind(ocalls: int, *, with_stacks: int) -> Check:
    """Taking a stack at each OCALL slows a run, so it gets less far within the same time limit."""
    text = (
        f"The pass that takes the OCALLs' stacks is slower, and had made {with_stacks:,} of "
        f"{ocalls:,} OCALLs at the timeout. If the program hangs after those, its blocked threads "
        "are missing or shown at earlier places. Record with a longer --timeout."
    )
    return Check("ocall_count", False, text)


def take(span: Span, aex: list[Samples], inner: list[Samples]) -> Tally:
    facts = span.recording.facts
    straced = next((run for run in span.runs if run.syscalls), None)
    syscalls = straced.syscalls if straced else None
    if facts.runtime == "native":
        return _from_application(syscalls) if syscalls else Tally()
    tally, raw_syscalls = _from_gramine(span, inner)
    if tally.ocalls is None:
        if straced and syscalls:
            tally = host.count(syscalls, False, _launch(straced, facts.machine.cores))
        elif traced := next(filter(None, (run.log.app_syscalls for run in span.runs)), None):
            tally = _from_application(traced)
        tally.processes = _enclaves_built(span) or tally.processes

    # Statistics do not tell traps apart, but two kinds leave an OCALL each.
    exact: dict[str, float] = {}
    if raw_syscalls is not None and version_tuple(facts.gramine.version) >= (1, 8):
        exact["syscall"] = raw_syscalls
    if inner:
        exact["rdtsc"] = samples.count(row for row in inner if row.stack.trap == "rdtsc")
    _split_traps(tally, exact, aex)
    if syscalls and tally.source == "runtime" and "--pid" in (facts.options or ()):
        tally.by_kind = host.count(syscalls, False, {}).by_kind
    elif syscalls and tally.source == "runtime":
        _bound_traps(tally, syscalls.get("rt_sigreturn", 0))
    return tally


def _enclaves_built(span: Span) -> int:
    return max((len(run.log.load_times_s) for run in span.runs), default=0)


def _from_gramine(span: Span, inner: list[Samples]) -> tuple[Tally, int | None]:
    """Also the raw SYSCALLs, each of which a debug build looks up by an OCALL."""
    tally, facts, outer = Tally(), span.recording.facts, span.profile("call_kinds")
    blocks = span.counting_run.log.counters if span.counting_run else []
    tally.aex, tally.traps = sum_of(blocks, "aex"), sum_of(blocks, "sync_signals")
    tally.signals = (tally.traps or 0) + (sum_of(blocks, "async_signals") or 0)

    outer_kinds, inner_kinds = Counter[str](), Counter[str]()
    for stack in outer.stacks if outer else ():
        assert outer
        outer_kinds[outer.frames[stack.frames[-1]].function.removeprefix("sgx_ocall_")] += (
            stack.samples
        )
    for row in inner:
        inner_kinds[row.ocall or "unknown"] += row.count
    kinds = outer_kinds or inner_kinds
    stacks = outer.stacks if outer and outer_kinds else [row.stack for row in inner]
    pids = ({one.pid for one in listed} for listed in (blocks, stacks))
    tally.processes = max(*map(len, pids), _enclaves_built(span)) or None

    reported, sampled = sum_of(blocks, "eexit"), kinds.total()
    if reported is None and not sampled:
        return tally, None
    tolerance = max(_AGREEMENT * max(reported or 0, sampled), _AGREEMENT_OCALLS)
    if outer and reported is not None and sampled - reported > tolerance:
        tally.warnings.append(
            f"Gramine's statistics report {reported:,} of the {sampled:,} OCALLs that its profile "
            "has: they lose the main thread when another thread ends last. The profile's count is "
            "used; the AEX count is unknown."
        )
        tally.aex = tally.traps = None

    def of_timed_build(made: Counter[str]) -> dict[str, int]:
        is_release = facts.gramine.build == "release"
        return {
            kind: n for kind, n in made.items() if not (is_release and SYMBOLS.is_debug_only(kind))
        }

    tally.by_kind = of_timed_build(kinds)
    ocalls = sum(tally.by_kind.values()) + max((reported or 0) - sampled, 0)
    others = (
        [sum(of_timed_build(inner_kinds).values())]
        if inner and evidence.runs_were_watched(facts)
        else []
    )
    if others and (outer or reported):
        check = _compare(ocalls, others[0], tolerance)
        timed_out = any(run.stopped == "timeout" for run in span.runs)
        if timed_out and not check.passed and others[0] < ocalls:
            check = _fell_behind(ocalls, with_stacks=others[0])
        tally.checks.append(check)
    tally.source, tally.ocalls = "runtime", Estimate.spanning(ocalls, *others)
    return tally, kinds["debug_describe_location"] if kinds else None


def host_calls_of_interest(runtime: str) -> list[str]:
    return [*host.ocall_names(through_libc=runtime != "gramine-sgx"), "rt_sigreturn"]


def _launch(run: Run, cores: int | None) -> dict[str, Estimate]:
    """Files that are opened, read and closed before there is an enclave. Only Gramine's launcher
    script and the host's ld.so use openat. The loader reads the CPU's topology with open, and
    unlike an OCALL's for a file, that has no fstat after it."""
    calls, failed = Counter(run.syscalls), Counter(run.failed_syscalls)
    by_launcher, by_loader = calls["openat"] - failed["openat"], ZERO
    if run.failed_syscalls is not None:
        most = min(max(calls["open"] - failed["open"] - calls["fstat"], 0), calls["read"])
        # It describes every core of the machine, also those that `cores` says we may not use. So
        # the rest are its too, unless they are the program's folders, which are listed.
        least = min(most, _TOPOLOGY_FILES * (cores or 1))
        by_loader = Estimate(least, max(least, most - calls["getdents64"]), most)
    reads = Estimate(0, min(by_launcher, _USUAL_LAUNCHER_READS), by_launcher)
    return {
        "vfork": Estimate.exact(_vforks_of_scripts(calls)),
        "open": by_loader,
        "read": by_loader + reads,
        "close": by_loader + Estimate.exact(by_launcher),
    }


def _vforks_of_scripts(calls: Counter[str]) -> int:
    """Return the vforks that made no enclave. A shell waits for its children, which Gramine's loader
    never does, and the loader makes a socket pair for each of its own."""
    if not calls["wait4"]:
        return 0
    return max(calls["vfork"] - calls["socketpair"], 0)


def _from_application(syscalls: dict[str, int]) -> Tally:
    rates: dict[str, list[int]] = syscall_table()["application"]
    kinds = {
        call: Estimate(*rates[call]) * calls for call, calls in syscalls.items() if call in rates
    }
    return Tally(
        source="application",
        ocalls=total(kinds.values()),
        by_kind={call: round(ocalls.value) for call, ocalls in kinds.items() if ocalls.value},
        # glibc makes threads with clone3, and processes with the others.
        processes=1 + sum(syscalls.get(call, 0) for call in ("clone", "fork", "vfork")),
    )


def _split_traps(tally: Tally, exact: dict[str, float], aex: list[Samples]) -> None:
    sampled = {
        kind: samples.count(row for row in aex if row.stack.by_trap and row.stack.trap == kind)
        for kind in _TRAP_KINDS
        if kind not in exact
    }
    if tally.traps is None:
        tally.traps_by_kind = {kind: count for kind, count in exact.items() if count}
        return
    rest = max(tally.traps - sum(exact.values()), 0)
    if any(sampled.values()):
        exact |= {kind: rest * hits / sum(sampled.values()) for kind, hits in sampled.items()}
    else:
        exact["cpuid" if len(exact) == 2 else "unknown"] = rest
    tally.traps_by_kind = {kind: count for kind, count in exact.items() if count}


def _bound_traps(tally: Tally, returns_from_signals: int) -> None:
    """Each trap in the user's own enclave ends in an rt_sigreturn, whatever a copy counted."""
    if not tally.traps or tally.traps * (1 - _AGREEMENT) <= returns_from_signals:
        return
    excess = tally.traps - returns_from_signals
    if excess > max(BLUR * tally.traps, BLUR_OCALLS):
        tally.warnings.append(
            f"The instrumented copy trapped {tally.traps:,} times, but the program's own enclave "
            f"at most {returns_from_signals:,} times. The lower count is used."
        )
    # The kinds that are not counted exactly give way first.
    for kind in sorted(tally.traps_by_kind, key=lambda kind: kind == "syscall"):
        taken = min(excess, round(tally.traps_by_kind[kind]))
        tally.traps_by_kind[kind] = max(tally.traps_by_kind[kind] - taken, 0)
        excess -= taken
    tally.traps = returns_from_signals
