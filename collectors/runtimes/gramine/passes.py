"""The passes that only Gramine has."""

from dataclasses import replace

from ....core.costs import Costs
from ....core.facts import Run
from ....core.units import MIB, format_size
from ....manifests.install import BUILD_GUIDE
from ....manifests.manifest import Manifest
from ...host import epc, vtune
from ...host.passes import counters, nothing_to_compare
from ...running.execution import Instrument, Job
from ...running.passes import Pass, Plan, Problem, RunContext
from . import gramine_profiler
from .command import command_of
from .fault_counter import FaultCounter
from .landmarks import MODULES
from .profile_file import KINDS

# The time that is allowed for Gramine to copy the stack of an OCALL and write it to its profile.
STACK_SAMPLE_S = 100e-6
_STACK_SAMPLE_BYTES, _PLAIN_SAMPLE_BYTES = 8400, 32
_MOST_UNREAD_BYTES = 200 * MIB
SIGNING_S = 1.0

NEEDS_SGX = ("it needs a gramine-sgx command", "Record `gramine-sgx APP`.")
NEEDS_EMULATOR = ("it runs on the emulator", "Add --emulate.")


def _lacks_direct(plan: Plan) -> Problem | None:
    if command_of(plan).install.tool("gramine-direct").exists():
        return None
    return "this Gramine has no gramine-direct", "Build it with -Ddirect=enabled."


def _lacks_debug_build(plan: Plan) -> Problem | None:
    if command_of(plan).debug:
        return None
    return (
        "this Gramine is a release build",
        "Add --debug-gramine PREFIX, naming the same version built with "
        f"--buildtype=debugoptimized: {BUILD_GUIDE}",
    )


def _unsuited_to_vtune(plan: Plan) -> Problem | None:
    if plan.options.emulate:
        return "it needs real SGX", "Drop --emulate."
    if plan.options.serving:
        return "it cannot be limited to the load", "Record without --load and --duration."
    return (problem, vtune.REMEDY) if (problem := vtune.problem()) else None


def _profile_bytes(ocalls: int, *, sample_bytes: int) -> int:
    whole = ocalls * sample_bytes
    return min(whole, _MOST_UNREAD_BYTES) if gramine_profiler.can_free_as_it_reads() else whole


def _profiled(name: str, purpose: str, mode: str, traps_rdtsc: bool = False) -> Pass:
    """With Gramine's profiler in one of its modes, on a copy for the debug build."""
    kind = KINDS[mode]
    sample_bytes = _STACK_SAMPLE_BYTES if kind == "calls" else _PLAIN_SAMPLE_BYTES

    def job(context: RunContext) -> Job:
        changes = dict(Manifest.overlay(mode).items())
        command = command_of(context.plan)
        folder = command.folder_of_copies(context)
        assert command.debug
        found: list[Instrument] = [
            gramine_profiler.GramineProfiler(mode, command.manifest, folder=folder)
        ]
        if kind == "time":
            found.append(FaultCounter())
        counts_reloads = kind == "call_kinds" and not context.plan.options.emulate
        if counts_reloads and (function := epc.find_reload_function()):
            found.append(epc.ReloadCounter(function))
        return command.debug_job(context, found, changes, traps_rdtsc=traps_rdtsc)

    return Pass(
        name,
        purpose,
        job,
        gives=(kind,),
        obstacle=_lacks_debug_build,
        elsewhere=NEEDS_EMULATOR if traps_rdtsc else NEEDS_SGX,
        requires="Debug build",
        setup_s=SIGNING_S,
        each_ocall_s=STACK_SAMPLE_S if kind == "calls" else 0,
        disk_bytes=lambda plan, ocalls: _profile_bytes(ocalls, sample_bytes=sample_bytes),
        keeps_last_output=True,
        hint="This copy runs on a debug build, which is slower and needs more memory.",
    )


def _vtune(context: RunContext) -> Job:
    changes = dict(Manifest.overlay("vtune").items())
    return command_of(context.plan).debug_job(
        context, [vtune.Vtune(context.workspace, MODULES)], changes
    )


def _emulated(context: RunContext) -> Job:
    command = command_of(context.plan)
    probe = [] if context.plan.probe_problem else [command.probe(context, with_stacks=False)]
    return command.job(context, [*counters(context), *probe])


def _small_epc_bytes(plan: Plan) -> int:
    return plan.options.epc_bytes or Costs("skylake").epc_bytes


def _small_epc(context: RunContext) -> Job:
    return command_of(context.plan).job(
        context, counters(context), epc_bytes=_small_epc_bytes(context.plan)
    )


def _fits_small_epc(plan: Plan, runs: list[Run]) -> str | None:
    peaks = [peak for run in runs for peak in run.peak_bytes.values()]
    if max(peaks, default=command_of(plan).manifest.enclave_bytes) > _small_epc_bytes(plan):
        return None
    return (
        f"The enclave fits an EPC of {format_size(_small_epc_bytes(plan))}, so small_epc has "
        "nothing to measure. Name a smaller --epc, or more --passes."
    )


EMULATED = Pass(
    "emulated",
    "the program's output and its page faults, on the emulator",
    _emulated,
    role="emulated",
    aliases=("timing", "probe"),
    elsewhere=NEEDS_EMULATOR,
)
DIRECT = Pass(
    "direct",
    "the time under gramine-direct",
    lambda context: command_of(context.plan).direct_job(context, counters(context)),
    role="direct",
    # Beside the emulator it is only the last resort for a baseline.
    usual=lambda plan: not (plan.options.emulate and (plan.native or command_of(plan).debug)),
    unsuited=nothing_to_compare,
    obstacle=_lacks_direct,
    elsewhere=NEEDS_SGX,
    requires="Gramine",
    hint="Check that it works under gramine-direct.",
)
OCALL_OUTER = _profiled(
    "ocall_outer", "exact counts, the loading time and OCALLs by kind", "ocall_outer"
)
AEX = _profiled("aex", "where the time inside the enclave goes", "aex")
OCALL_INNER = _profiled("ocall_inner", "which functions make the OCALLs", "ocall_inner")
NO_TSC = _profiled(
    "no_tsc",
    "the OCALLs on a CPU whose enclaves may not read the clock",
    "ocall_inner",
    traps_rdtsc=True,
)
SMALL_EPC = Pass(
    "small_epc",
    "the page faults in a small EPC, if the program exceeds it",
    _small_epc,
    elsewhere=NEEDS_EMULATOR,
    needless=_fits_small_epc,
)
VTUNE = replace(
    OCALL_OUTER,
    name="vtune",
    purpose="VTune's hotspots",
    job=_vtune,
    gives=("hotspots",),
    on_request=True,
    unsuited=_unsuited_to_vtune,
)
