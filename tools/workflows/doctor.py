"""The work of `sgxprof doctor`: checks which of the things that recording needs this machine has.

Each check gives a line of the report, with a remedy if it failed. The last line lists the "passes"
that can run here. A pass is one way of running the user's program, such as timing it or sampling
its stacks. Without SGX, sgxprof can still forecast a program's time, from a trace of the plain
program or from a run on its emulator of SGX.
"""

import os
from collections.abc import Sequence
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
from ...core import machine_checks
from ...core.costs import differences
from ...core.facts import Machine
from ...core.units import format_size
from ...manifests.install import BUILD_GUIDE, Install
from . import calibrations
from .plan import Options


class DoctorCheck(NamedTuple):
    """One line of the report."""

    name: str
    ok: bool
    finding: str
    remedy: str = ""  # This is shown only if the check failed.


def _passed(name: str, finding: str) -> DoctorCheck:
    return DoctorCheck(name=name, ok=True, finding=finding)


def _failed(name: str, finding: str, *, remedy: str) -> DoctorCheck:
    return DoctorCheck(name=name, ok=False, finding=finding, remedy=remedy)


def _check_sgx(host: Machine) -> DoctorCheck:
    if host.sgx_level:
        return _passed("SGX", f"{host.cpu}: SGX{host.sgx_level}")
    remedy = "Enable SGX in the firmware, or rent a machine that has it. Forecasts work without."
    return _failed("SGX", f"{host.cpu}: no SGX", remedy=remedy)


def _check_epc(host: Machine) -> DoctorCheck:
    """Checks that the size of the EPC, the machine's memory for enclaves, is known."""
    if host.epc_bytes:
        return _passed("EPC", format_size(host.epc_bytes))
    return _failed("EPC", "none found", remedy="If you know its size, pass it with --epc.")


def _check_driver(host: Machine) -> DoctorCheck:
    device = host.sgx_device
    if not device:
        remedy = "Use Linux 5.11 or later; in a container, pass --device /dev/sgx_enclave."
        return _failed("Driver", "no SGX device", remedy=remedy)
    if not os.access(device, os.R_OK | os.W_OK):
        remedy = "Join the group that owns it (usually `sgx`)."
        return _failed("Driver", f"no permission for {device}", remedy=remedy)
    return _passed("Driver", device)


def _check_paging() -> DoctorCheck:
    """Checks whether the kernel shows its work of evicting and reloading enclaves' pages."""
    sources = []
    if epc.find_reclaimer():
        sources.append("ksgxd's CPU time")
    if epc.find_reload_function():
        sources.append("the kernel's reload count")
    if sources:
        return _passed("Paging", " and ".join(sources))
    remedy = "ksgxd is visible only outside a container's PID namespace, and reloads only to root."
    return _failed("Paging", "judged from page faults alone", remedy=remedy)


def _check_gramine(install: Install | None) -> DoctorCheck:
    if install:
        version = install.version or "unknown version"
        return _passed("Gramine", f"{version}, {install.build} build, {install.launcher}")
    remedy = "Install it: https://gramine.readthedocs.io/en/stable/installation.html"
    return _failed("Gramine", "gramine-sgx is not on PATH", remedy=remedy)


def _check_probe(install: Install | None) -> DoctorCheck:
    """Checks that the probe, the library that sgxprof preloads, can work with this Gramine."""
    layout = Layout.of(install) if install else "it needs Gramine"
    if isinstance(layout, str):  # A text says why the layout of Gramine's loader is not known.
        return _failed("Probe", layout, remedy="Install an official package of Gramine.")
    if problem := probe_memory.limit_problem():
        return _failed("Probe", problem, remedy="Lift that limit in the shell that runs sgxprof.")
    return _passed("Probe", "finds this loader's symbols; `sgxprof doctor --self-test` tries it")


def _check_debug_build(debug_install: Install | None, *, probe_works: bool) -> DoctorCheck:
    if debug_install:
        return _passed("Debug build", str(debug_install.launcher))
    remedy = "" if probe_works else f"Build one ({BUILD_GUIDE}), and name it with --debug-gramine."
    return _failed("Debug build", "none; only Gramine's own profiler needs one", remedy=remedy)


def _check_tool(name: str, *, problem: str | None, purpose: str, remedy: str) -> DoctorCheck:
    if problem is None:
        return _passed(name, purpose)
    return _failed(name, problem, remedy=remedy)


def _check_emulator(install: Install | None) -> DoctorCheck:
    outcome, reason = emulator_trial.start_enclave(install)
    if outcome == "works":
        return _passed("Emulator", "started an enclave, so record --emulate works")
    if outcome == "untried":
        remedy = "Install or repair Gramine, and run `sgxprof doctor` again."
        return _failed("Emulator", f"not tried, so it may or may not work: {reason}", remedy=remedy)
    return _failed("Emulator", reason, remedy="Record the native program instead.")


def _check_calibration(
    host: Machine, install: Install | None, *, has_enclaves: bool
) -> DoctorCheck:
    """Checks that `sgxprof calibrate` has measured the costs of SGX on this very set-up."""
    if has_enclaves:
        remedy = "Run `sgxprof calibrate`."
    else:
        remedy = "It takes SGX and Gramine. Give `explain --calibration` one from such a machine."
    calibration = calibrations.find(host, install.summary) if install else None
    if not install or not calibration:
        return _failed("Calibration", "none, so costs are published ones", remedy=remedy)
    if changes := differences(calibration, host, install.summary):
        return _failed("Calibration", f"stale: {'; '.join(changes)}", remedy=remedy)
    return _passed("Calibration", f"made {calibration.created}")


def _possible_passes(passes: Sequence[Pass], failed_checks: set[str]) -> list[Pass]:
    return [offered for offered in passes if offered.selection.doctor_check not in failed_checks]


def _check_enclave_passes(failed_checks: set[str]) -> DoctorCheck:
    """Lists the default passes that can run. It fails if none gives the stacks of OCALLs."""
    defaults = [
        offered
        for offered in GramineLauncher.offer(Options([]))
        if not offered.selection.only_by_name
    ]
    passes = _possible_passes(defaults, failed_checks)
    return DoctorCheck(
        name="Passes",
        ok=any("calls" in possible.gives for possible in passes),
        finding=", ".join(possible.name for possible in passes),
    )


def _check_forecast_passes(failed_checks: set[str]) -> DoctorCheck:
    """Lists the passes that need no enclave. It fails if there is no way to make a forecast."""
    can_trace = "Tracing" not in failed_checks
    can_emulate = "Emulator" not in failed_checks
    offered = [TIMING, plain.TRACE, NATIVE_PROFILE] if can_trace else [TIMING, NATIVE_PROFILE]
    names = ", ".join(possible.name for possible in _possible_passes(offered, failed_checks))
    finding = f"for forecasts only: {names}"
    if can_emulate:
        finding += "; and those of record --emulate"
    return DoctorCheck(name="Passes", ok=can_trace or can_emulate, finding=finding)


def examine(debug_prefix: Path | None) -> list[DoctorCheck]:
    """Makes all checks. `debug_prefix` is a folder where a debug build of Gramine is installed."""
    host = machine.describe()
    install = Install.on_path()
    debug_install = Install.debug_at(debug_prefix) if debug_prefix else install
    if debug_install and debug_install.build != "debug":
        debug_install = None
    perf_problem = perf_stat.problem()
    probe_check = _check_probe(install)
    checks = [
        _check_sgx(host),
        _check_epc(host),
        _check_driver(host),
        _check_paging(),
        *(DoctorCheck._make(check) for check in machine_checks.check(host)),
        _check_gramine(install),
        probe_check,
        _check_debug_build(debug_install, probe_works=probe_check.ok),
        _check_tool(
            "perf",
            problem=perf_problem,
            purpose="CPU time and faults of whole process trees",
            remedy=perf_stat.remedy(perf_problem or ""),
        ),
        _check_tool(
            "strace",
            problem=strace.problem(),
            purpose="the host's system calls",
            remedy=strace.REMEDY,
        ),
        _check_tool(
            "Tracing",
            problem=native_trace.problem(),
            purpose="forecasts from a plain command",
            remedy=native_trace.REMEDY,
        ),
        _check_emulator(install or debug_install),
        _check_tool(
            "VTune", problem=vtune.problem(), purpose="the optional vtune pass", remedy=vtune.REMEDY
        ),
    ]
    failed_checks = {check.name for check in checks if not check.ok}
    has_enclaves = failed_checks.isdisjoint(("Driver", "Gramine"))
    checks.append(_check_calibration(host, install, has_enclaves=has_enclaves))
    if has_enclaves:
        checks.append(_check_enclave_passes(failed_checks))
    else:
        checks.append(_check_forecast_passes(failed_checks))
    return checks
