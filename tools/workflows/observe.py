"""`record --pid`: records an enclave that is already running, for a given time.

The enclave is never signalled, and nothing is restarted. Its CPU time and page faults come from
/proc. For Gramine, a session also reads the loader's counters and a debug enclave's stacks, and keeps
a timeline. Where there can be no session, the host's system calls are counted in place of OCALLs.
"""

import contextlib
import os
import shlex
import time
from pathlib import Path

import psutil

from ...analyzers.observations import busy
from ...analyzers.runtimes.gramine.tally import host_calls_of_interest
from ...collectors.host import epc, machine, tracing
from ...collectors.host.passes import SYSCALLS, TIMING
from ...collectors.running import listening, usage
from ...collectors.running.contention import ContentionMeter
from ...collectors.running.enclave import RunningEnclave
from ...collectors.running.execution import RunResult
from ...collectors.running.process import Workspace
from ...collectors.runtimes.gramine.fault_counter import FaultTracker
from ...collectors.runtimes.gramine.loader import is_loader
from ...collectors.runtimes.gramine.probe_passes import PROBE, STACKS
from ...collectors.runtimes.gramine.probing import thread_states
from ...collectors.runtimes.gramine.probing.attached_session import (
    AttachedSession,
    attach,
    process_family,
)
from ...collectors.runtimes.launchers import Unknown
from ...core import fingerprints, storage
from ...core.errors import SgxprofError
from ...core.facts import FORMAT, Facts, Load, Run, Skipped, Source
from ...core.notes import Note
from ...core.recording import Recording, claim_folder, require_unused
from ...core.secrets import program_name, public_command
from ...core.timeline import Ending
from . import calibrations
from .progress import say, step

# The usage of the enclave's processes is read this often.
_READING_INTERVAL_S = 0.25


def observe(
    pid: int,
    duration_s: float,
    output: Path | None,
    epc_bytes: int | None,
    requests: int | None,
    keep_arguments: bool = False,
) -> None:
    """Watch a process, and save a recording. `requests` is how many it serves in that time."""
    require_unused(output)
    process, enclave = _find_enclave(pid)
    if process.pid != pid:
        say(f"Process {pid} has started the enclave in process {process.pid}.")
    facts = _describe(enclave, epc_bytes=epc_bytes, keep_arguments=keep_arguments)
    facts.options = {"--pid": str(pid), "--duration": f"{duration_s:g}"}
    run = Run(pass_name=TIMING.name, load=Load(ready_s=None, requests=requests), role="timed")
    facts.runs.append(run)
    result = RunResult(run=run)

    with contextlib.ExitStack() as cleanup:
        workspace = cleanup.enter_context(Workspace())
        session = _open_session(process, facts)
        if session:
            cleanup.enter_context(session)
        pids = [member.pid for member in process_family(process)]
        facts.listens = listening.is_server(pids)
        names = host_calls_of_interest(facts.runtime)
        with tracing.counting(workspace, pids, names, may_slow=not session) as syscalls:
            _measure(process, enclave, run=run, session=session, duration_s=duration_s)
        if session:
            session.store_results(result)

    if warning := busy.warning([run]):
        say(warning)
    if syscalls.calls is not None:
        facts.runs.append(Run(pass_name=SYSCALLS.name, syscalls=syscalls.calls))
    elif not session:
        facts.skipped.append(_skipped_syscalls())
    if syscalls.slowed:
        facts.warnings.append(
            "System calls were counted with strace, which slowed the enclave while it was observed. "
            "As root, perf counts them without."
        )
    _save(facts, result, output=output)


def _find_enclave(pid: int) -> tuple[psutil.Process, RunningEnclave]:
    """Return the process's own enclave, or else the one that it has started, as a container's
    first process or a wrapper does."""
    next_step = "`sgxprof top` lists the enclaves."
    if not psutil.pid_exists(pid):
        raise SgxprofError(f"Process {pid} does not exist. {next_step}")
    process = psutil.Process(pid)
    if enclave := Unknown.inspect(process):
        return process, enclave
    enclaves = {
        member: enclave
        for member in process_family(process)
        if (enclave := Unknown.inspect(member))
    }
    # Child enclaves are observed along with their parent.
    children = {child for member in enclaves for child in process_family(member)[1:]}
    outermost = [member for member in enclaves if member not in children]
    if not outermost:
        raise SgxprofError(f"Process {pid} runs no enclave that you may inspect. {next_step}")
    if len(outermost) > 1:
        pids = ", ".join(str(member.pid) for member in outermost)
        raise SgxprofError(
            f"Process {pid} has started several enclaves, in the processes {pids}. Give --pid one "
            "of those. `sgxprof top` shows their commands."
        )
    return outermost[0], enclaves[outermost[0]]


def _describe(enclave: RunningEnclave, *, epc_bytes: int | None, keep_arguments: bool) -> Facts:
    """Return what a recording says about the enclave and the machine, before any measurement."""
    this_machine = machine.describe(epc_bytes)
    facts = Facts(
        format=FORMAT,
        created=storage.timestamp(),
        runtime=enclave.runtime,
        window="load",
        emulated=not (this_machine.sgx_device or enclave.is_simulated),
        simulated=enclave.is_simulated,
        command=public_command(enclave.command, keep_arguments=keep_arguments),
        machine=this_machine,
        gramine=enclave.install,
        manifest=enclave.settings,
        enclave_bytes=enclave.size_bytes,
        calibration=calibrations.find(this_machine, enclave.install),
    )
    if facts.emulated:
        facts.warnings.append(Note(kind="emulated_hardware"))
    fingerprints.add_to_facts(facts, "command", enclave.command, stored=facts.command)
    return facts


def _open_session(process: psutil.Process, facts: Facts) -> AttachedSession | None:
    """Attach to a Gramine enclave. If that fails, the reason is added to the facts."""
    if facts.runtime != "gramine-sgx":
        return None
    session_or_reason = attach(process, takes_stacks=True)
    if isinstance(session_or_reason, str):
        remedy = "The host's system calls stand in."
        facts.skipped.append(Skipped(pass_name=PROBE.name, reason=session_or_reason, remedy=remedy))
        return None
    session_or_reason.keep_timeline()
    return session_or_reason


def _measure(
    process: psutil.Process,
    enclave: RunningEnclave,
    *,
    run: Run,
    session: AttachedSession | None,
    duration_s: float,
) -> None:
    """Wait for the duration, and fill in what the process and its children used meanwhile."""
    contention = ContentionMeter()
    faults = FaultTracker()
    # The kernel's thread ksgxd evicts pages when the memory for enclaves (the EPC) is full.
    ksgxd = epc.find_reclaimer()

    def read_usage() -> dict[int, usage.Usage]:
        family = process_family(process)
        pids = [member.pid for member in family]
        contention.read_threads(pids)
        faults.add_loaders(family)
        faults.update()
        return usage.read(pids)

    # Listing processes is slow, so that comes first. The counts and the clock then start together.
    contention.note_cpus(process.pid)
    pids = list(read_usage())
    if session:
        session.start()
    ksgxd_before_s = epc.cpu_seconds(ksgxd) if ksgxd else 0
    before = usage.read(pids)
    contention.read_threads(pids)
    faults.update()
    contention.restart()
    faults.restart()
    started_s = time.monotonic()
    after = before
    # Users start their load when they see this line, so everything must be counting by then.
    with step(f"Observing {process.pid}", expected_s=duration_s):
        while (left_s := started_s + duration_s - time.monotonic()) > 0:
            time.sleep(min(left_s, _READING_INTERVAL_S))
            after = read_usage()
        run.wall_s = time.monotonic() - started_s
    if process.pid not in after:
        raise SgxprofError(
            f"Process {process.pid} ended while it was observed. Use a shorter --duration."
        )

    if session:
        session.note_thread_states()
        session.detach()
    elif is_loader(process.cmdline()) and not after[process.pid].catches_sigcont:
        # Gramine's loader installs its signal handlers only when the enclave has been built.
        share = thread_states.built_share(after[process.pid], enclave.size_bytes)
        run.ending = Ending(age_s=None, built_share=share)
    used = usage.since(before, after)
    run.cpu_s = used.cpu_s
    run.faults = used.faults
    run.faults_inside = faults.faults
    run.contention = contention.read()
    if ksgxd:
        run.ksgxd_cpu_s = epc.cpu_seconds(ksgxd) - ksgxd_before_s


def _skipped_syscalls() -> Skipped:
    is_root = os.geteuid() == 0
    return Skipped(
        pass_name=SYSCALLS.name,
        reason="neither perf's tracepoints nor strace are allowed",
        remedy="Install perf." if is_root else "Run as root, with perf or strace installed.",
    )


def _save(facts: Facts, result: RunResult, *, output: Path | None) -> None:
    recording = Recording(facts, claim_folder(output, program_name(facts.command)))
    for kind, profile in result.profiles.items():
        recording.add_profile(f"{STACKS.name}-{kind}", profile, Source(kind=kind, run=0))
    if result.timeline:
        recording.add_timeline(result.timeline, 0)
    for warning in result.warnings:
        recording.warn(warning)
    recording.save()
    say(f"Recorded in {recording.path}. Next: sgxprof explain {shlex.quote(str(recording.path))}")
