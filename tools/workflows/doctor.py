"""What this machine can record."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...collectors.host import epc, machine, native_trace, perf_stat, strace, vtune
from ...collectors.host.passes import NATIVE_PROFILE, TIMING
from ...collectors.running.passes import Pass
from ...collectors.runtimes import plain
from ...collectors.runtimes.gramine import emulator_trial
from ...collectors.runtimes.gramine.launcher import GramineLauncher
from ...collectors.runtimes.gramine.layout import Layout
from ...collectors.runtimes.gramine.probing import memory as probe_memory
from ...core.costs import differences
from ...core.facts import Machine
from ...core.units import format_size
from ...manifests.install import BUILD_GUIDE, Install
from . import calibrations
from .plan import Options


class DoctorCheck(NamedTuple):
    name: str
    ok: bool
    finding: str
    remedy: str = ""


def _hardware(this: Machine) -> Iterator[DoctorCheck]:
    yield DoctorCheck(
        "SGX",
        bool(this.sgx_level),
        f"{this.cpu}: " + (f"SGX{this.sgx_level}" if this.sgx_level else "no SGX"),
        "Enable SGX in the firmware, or rent a machine that has it. Forecasts work without.",
    )
    yield DoctorCheck(
        "EPC",
        bool(this.epc_bytes),
        format_size(this.epc_bytes) if this.epc_bytes else "none found",
        "If you know its size, pass it with --epc.",
    )
    device = this.sgx_device
    usable = bool(device and os.access(device, os.R_OK | os.W_OK))
    yield DoctorCheck(
        "Driver",
        usable,
        (device if usable else f"no permission for {device}") if device else "no SGX device",
        "Join the group that owns it (usually `sgx`)."
        if device
        else "Use Linux 5.11 or later; in a container, pass --device /dev/sgx_enclave.",
    )
    sources = [
        *(["ksgxd's CPU time"] if epc.find_reclaimer() else []),
        *(["the kernel's reload count"] if epc.find_reload_function() else []),
    ]
    yield DoctorCheck(
        "Paging",
        bool(sources),
        " and ".join(sources) or "judged from page faults alone",
        "ksgxd is visible only outside a container's PID namespace, and reloads only to root.",
    )


def _tool(name: str, problem: str | None, gives: str, remedy: str) -> DoctorCheck:
    return DoctorCheck(name, problem is None, problem or gives, remedy)


def _emulator(install: Install | None) -> DoctorCheck:
    outcome, reason = emulator_trial.start_enclave(install)
    if outcome == "works":
        return DoctorCheck("Emulator", True, "started an enclave, so record --emulate works")
    if outcome == "untried":
        remedy = "Install or repair Gramine, and run `sgxprof doctor` again."
        return DoctorCheck(
            "Emulator", False, f"not tried, so it may or may not work: {reason}", remedy
        )
    return DoctorCheck("Emulator", False, reason, "Record the native program instead.")


def _probe(install: Install | None) -> DoctorCheck:
    layout = Layout.of(install) if install else "it needs Gramine"
    if isinstance(layout, str):
        return DoctorCheck(
            "Probe", False, layout, "Install an official package of a known version."
        )
    if problem := probe_memory.limit_problem():
        return DoctorCheck(
            "Probe", False, problem, "Lift that limit in the shell that runs sgxprof."
        )
    return DoctorCheck("Probe", True, "knows this loader; `sgxprof doctor --self-test` tries it")


def examine(debug_prefix: Path | None) -> list[DoctorCheck]:
    this, own = machine.describe(), Install.on_path()
    debug = Install.debug_at(debug_prefix) if debug_prefix else own
    debug = debug if debug and debug.build == "debug" else None
    perf_problem, strace_problem = perf_stat.problem(), strace.problem()
    calibration = calibrations.find(this, own.summary) if own else None
    stale = differences(calibration, this, own.summary) if calibration and own else []

    probe = _probe(own)
    checks = [
        *_hardware(this),
        DoctorCheck(
            "Gramine",
            bool(own),
            f"{own.version or 'unknown version'}, {own.build} build, {own.launcher}"
            if own
            else "gramine-sgx is not on PATH",
            "Install it: https://gramine.readthedocs.io/en/stable/installation.html",
        ),
        probe,
        DoctorCheck(
            "Debug build",
            bool(debug),
            str(debug.launcher) if debug else "none; only Gramine's own profiler needs one",
            "" if probe.ok else f"Build one ({BUILD_GUIDE}), and name it with --debug-gramine.",
        ),
        _tool(
            "perf",
            perf_problem,
            "CPU time and faults of whole process trees",
            perf_stat.remedy(perf_problem or ""),
        ),
        _tool("strace", strace_problem, "the host's system calls", strace.REMEDY),
        _tool(
            "Tracing", native_trace.problem(), "forecasts from a plain command", native_trace.REMEDY
        ),
        _emulator(own or debug),
        _tool("VTune", vtune.problem(), "the optional vtune pass", vtune.REMEDY),
    ]
    failed = {check.name for check in checks if not check.ok}
    has_enclaves = failed.isdisjoint(("Driver", "Gramine"))
    calibrated = DoctorCheck(
        "Calibration",
        bool(calibration and not stale),
        ("stale: " + "; ".join(stale) if stale else f"made {calibration.created}")
        if calibration
        else "none, so costs are published ones",
        "Run `sgxprof calibrate`."
        if has_enclaves
        else "It takes SGX and Gramine. Give `explain --calibration` one from such a machine.",
    )
    return [*checks, calibrated, _passes(failed, has_enclaves)]


def _passes(failed: set[str], has_enclaves: bool) -> DoctorCheck:
    def possible(offered: Sequence[Pass]) -> list[str]:
        return [one.name for one in offered if one.selection.doctor_check not in failed]

    if has_enclaves:
        usual = [
            one for one in GramineLauncher.offer(Options([])) if not one.selection.only_by_name
        ]
        names = possible(usual)
        return DoctorCheck(
            "Passes", any("calls" in p.gives for p in usual if p.name in names), ", ".join(names)
        )
    names = possible([TIMING, *([] if "Tracing" in failed else [plain.TRACE]), NATIVE_PROFILE])
    emulated = "" if "Emulator" in failed else "; and those of record --emulate"
    finding = f"for forecasts only: {', '.join(names)}{emulated}"
    return DoctorCheck("Passes", not {"Tracing", "Emulator"} <= failed, finding)
