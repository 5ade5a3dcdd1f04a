"""The passes of Gramine that do without the probe, which is sgxprof's preloaded library.

A pass is one way to run the program for one kind of evidence. These use Gramine's own profiler,
which only a debug build has, or VTune, gramine-direct (Gramine without SGX), or the emulator.
"""

from dataclasses import replace

from ....core.costs import Costs
from ....core.facts import Run
from ....core.units import MIB, format_size
from ....manifests.install import BUILD_GUIDE
from ....manifests.manifest import Manifest
from ...host import epc, vtune
from ...host.passes import counters, nothing_to_compare
from ...running.execution import Instrument, Job
from ...running.passes import FailureHandling, Overhead, Pass, Plan, Problem, RunContext, Selection
from . import gramine_profiler
from .command import command_of
from .fault_counter import FaultCounter
from .landmarks import MODULES
from .profile_file import KINDS

# The time that is allowed for Gramine to copy the stack of an OCALL and write it to its profile.
STACK_SAMPLE_S = 100e-6
# The sizes of a sample in Gramine's profile, with its copy of the stack and without.
_STACK_SAMPLE_BYTES = 8400
_PLAIN_SAMPLE_BYTES = 32
# A profile that is freed as it is read never takes more disk than this.
_MOST_UNREAD_BYTES = 200 * MIB
# A rough time for signing a copy of the manifest. It serves only the estimate of the time left.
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
    if problem := vtune.problem():
        return problem, vtune.REMEDY
    return None


def _profile_bytes(ocalls: int, *, sample_bytes: int) -> int:
    whole = ocalls * sample_bytes
    return min(whole, _MOST_UNREAD_BYTES) if gramine_profiler.can_free_as_it_reads() else whole


def _profiler_pass(*, name: str, purpose: str, mode: str, traps_rdtsc: bool = False) -> Pass:
    """Makes a pass that runs a copy on the debug build, with Gramine's profiler in this mode.

    With `traps_rdtsc`, the emulator plays an older CPU, whose enclaves may not read the clock.
    """
    kind = KINDS[mode]
    sample_bytes = _STACK_SAMPLE_BYTES if kind == "calls" else _PLAIN_SAMPLE_BYTES

    def job(context: RunContext) -> Job:
        changes = dict(Manifest.overlay(mode).items())
        command = command_of(context.plan)
        folder = command.folder_of_copies(context)
        instruments: list[Instrument] = [
            gramine_profiler.GramineProfiler(mode, command.manifest, folder=folder)
        ]
        if kind == "time":
            instruments.append(FaultCounter())
        counts_reloads = kind == "call_kinds" and not context.plan.options.emulate
        if counts_reloads and (function := epc.find_reload_function()):
            instruments.append(epc.ReloadCounter(function))
        return command.debug_job(context, instruments, changes, traps_rdtsc=traps_rdtsc)

    return Pass(
        name=name,
        purpose=purpose,
        job=job,
        gives=(kind,),
        selection=Selection(
            obstacle=_lacks_debug_build,
            if_not_offered=NEEDS_EMULATOR if traps_rdtsc else NEEDS_SGX,
            doctor_check="Debug build",
        ),
        overhead=Overhead(
            setup_s=SIGNING_S,
            each_ocall_s=STACK_SAMPLE_S if kind == "calls" else 0,
            disk_bytes=lambda ocalls: _profile_bytes(ocalls, sample_bytes=sample_bytes),
        ),
        on_failure=FailureHandling(
            keeps_last_output=True,
            hint="This copy runs on a debug build, which is slower and needs more memory.",
        ),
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
    """The EPC is the memory that the CPU keeps for enclaves. Older CPUs have only a little."""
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


def _direct_is_default(plan: Plan) -> bool:
    """Beside the emulator, gramine-direct is only the last resort for a baseline."""
    has_better_baseline = bool(plan.native or command_of(plan).debug)
    return not (plan.options.emulate and has_better_baseline)


EMULATED = Pass(
    name="emulated",
    purpose="the program's output and its page faults, on the emulator",
    job=_emulated,
    role="emulated",
    selection=Selection(if_not_offered=NEEDS_EMULATOR),
)
DIRECT = Pass(
    name="direct",
    purpose="the time under gramine-direct",
    job=lambda context: command_of(context.plan).direct_job(context, counters(context)),
    role="direct",
    selection=Selection(
        is_default=_direct_is_default,
        conflict=nothing_to_compare,
        obstacle=_lacks_direct,
        if_not_offered=NEEDS_SGX,
        doctor_check="Gramine",
    ),
    on_failure=FailureHandling(hint="Check that it works under gramine-direct."),
)
OCALL_OUTER = _profiler_pass(
    name="ocall_outer",
    purpose="exact counts, the loading time and OCALLs by kind",
    mode="ocall_outer",
)
AEX = _profiler_pass(name="aex", purpose="where the time inside the enclave goes", mode="aex")
OCALL_INNER = _profiler_pass(
    name="ocall_inner", purpose="which functions make the OCALLs", mode="ocall_inner"
)
NO_TSC = _profiler_pass(
    name="no_tsc",
    purpose="the OCALLs on a CPU whose enclaves may not read the clock",
    mode="ocall_inner",
    traps_rdtsc=True,
)
SMALL_EPC = Pass(
    name="small_epc",
    purpose="the page faults in a small EPC, if the program exceeds it",
    job=_small_epc,
    selection=Selection(if_not_offered=NEEDS_EMULATOR, why_needless=_fits_small_epc),
)
VTUNE = replace(
    OCALL_OUTER.selected(only_by_name=True, conflict=_unsuited_to_vtune),
    name="vtune",
    purpose="VTune's hotspots",
    job=_vtune,
    gives=("hotspots",),
)
