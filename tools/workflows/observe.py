"""Records an enclave that is already running. It is never signalled, and nothing is restarted."""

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
from ...collectors.running import usage
from ...collectors.running.contention import ContentionMeter
from ...collectors.running.process import Workspace
from ...collectors.runtimes.gramine.fault_counter import Tracker
from ...collectors.runtimes.gramine.loader import is_loader
from ...collectors.runtimes.gramine.probe_passes import PROBE, STACKS
from ...collectors.runtimes.gramine.probing import attached_session, thread_states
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

_LOOK_S = 0.25


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _watch(
    process: psutil.Process,
    duration_s: float,
    run: Run,
    size_bytes: int | None,
    onlooker: attached_session.AttachedSampler | None,
) -> None:
    meter, tracker = ContentionMeter(), Tracker()

    def look() -> dict[int, usage.Usage]:
        family = _family(process)
        meter.read_threads(member.pid for member in family)
        tracker.find(family)
        tracker.look()
        if onlooker:
            onlooker.find(member.pid for member in family)
            onlooker.look()
        return usage.read(member.pid for member in family)

    meter.note_cpus(process.pid)
    before = after = look()
    meter.restart()
    tracker.restart()
    started = time.monotonic()
    while (left_s := started + duration_s - time.monotonic()) > 0:
        end = time.monotonic() + min(left_s, _LOOK_S)
        while (left_s := end - time.monotonic()) > 0:
            time.sleep(min(left_s, onlooker.look()) if onlooker else left_s)
        after = look()
    if process.pid not in after:
        raise SgxprofError(
            f"Process {process.pid} ended while it was observed. Use a shorter --duration."
        )
    used = usage.since(before, after)
    run.wall_s, run.cpu_s, run.faults = time.monotonic() - started, used.cpu_s, used.faults
    run.contention, run.faults_inside = meter.read(), tracker.faults
    if onlooker:
        run.ending = onlooker.ending()
    elif is_loader(process.cmdline()) and not after[process.pid].catches_sigcont:
        run.ending = Ending(
            age_s=None, built_share=thread_states.built_share(after[process.pid], size_bytes)
        )


def _keep(onlooker: attached_session.AttachedSampler, run: Run, recording: Recording) -> None:
    run.log.counters, run.peak_bytes = onlooker.counters, onlooker.peaks
    for kind, profile in onlooker.profiles(run.cpu_s or 0).items():
        recording.add_profile(f"{STACKS.name}-{kind}", profile, Source(kind=kind, run=0))
    if onlooker.ended_threads:
        recording.warn(
            "Threads ended while the enclave was observed. The counts lack their last few "
            "milliseconds, and any thread that lived for less."
        )


def observe(
    pid: int,
    duration_s: float,
    output: Path | None,
    epc_bytes: int | None,
    requests: int | None,
    keep_arguments: bool = False,
) -> None:
    require_unused(output)
    process = psutil.Process(pid) if psutil.pid_exists(pid) else None
    enclave = Unknown.inspect(process) if process else None
    if not (process and enclave):
        why = "runs no enclave that you may inspect" if process else "does not exist"
        raise SgxprofError(f"Process {pid} {why}. `sgxprof top` lists the enclaves.")
    this = machine.describe(epc_bytes)
    facts = Facts(
        format=FORMAT,
        created=storage.timestamp(),
        runtime=enclave.runtime,
        window="load",
        emulated=not this.sgx_device,
        command=public_command(enclave.command, keep_arguments=keep_arguments),
        options={"--pid": str(pid), "--duration": f"{duration_s:g}"},
        machine=this,
        gramine=enclave.install,
        manifest=enclave.settings,
        enclave_bytes=enclave.size_bytes,
        calibration=calibrations.find(this, enclave.install),
        warnings=[] if this.sgx_device else [Note(kind="emulated_hardware")],
    )
    fingerprints.add_to_facts(facts, "command", enclave.command, stored=facts.command)

    reclaimer, run = (
        epc.find_reclaimer(),
        Run(pass_name=TIMING.name, load=Load(ready_s=None, requests=requests), role="timed"),
    )
    names = host_calls_of_interest(facts.runtime)
    pids = [member.pid for member in _family(process)]
    found = attached_session.watch(process) if facts.runtime == "gramine-sgx" else ""
    onlooker = None if isinstance(found, str) else found
    with (
        Workspace() as workspace,
        contextlib.closing(onlooker) if onlooker else contextlib.nullcontext(),
        step(f"Observing {pid}", left_s=duration_s),
        tracing.counting(workspace, pids, names, may_slow=not onlooker) as counted,
    ):
        reclaimed_s = epc.cpu_seconds(reclaimer) if reclaimer else 0
        _watch(process, duration_s, run, enclave.size_bytes, onlooker)
        run.ksgxd_cpu_s = epc.cpu_seconds(reclaimer) - reclaimed_s if reclaimer else None
    if disturbed := busy.warning([run]):
        say(disturbed)
    facts.runs.append(run)
    if isinstance(found, str) and found:
        facts.skipped.append(
            Skipped(pass_name=PROBE.name, reason=found, remedy="The host's system calls stand in.")
        )
    if counted.calls is not None:
        facts.runs.append(Run(pass_name=SYSCALLS.name, syscalls=counted.calls))
    elif not onlooker:
        remedy = "Run as root, with perf or strace installed." if os.geteuid() else "Install perf."
        facts.skipped.append(
            Skipped(
                pass_name=SYSCALLS.name,
                reason="neither perf's tracepoints nor strace are allowed",
                remedy=remedy,
            )
        )
    if counted.slowed:
        facts.warnings.append(
            "System calls were counted with strace, which slowed the enclave while it was observed. "
            "As root, perf counts them without."
        )
    recording = Recording(facts, claim_folder(output, program_name(facts.command)))
    if onlooker:
        _keep(onlooker, run, recording)
    recording.save()
    say(f"Recorded in {recording.path}. Next: sgxprof explain {shlex.quote(str(recording.path))}")
