"""`sgxprof tune`, from its options to its files.

It searches for a faster Gramine manifest, and writes that manifest, a patch for the user's template,
and the caveats that go with the changes.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ....analyzers.observations import busy
from ....analyzers.observations.outcome import Expectation
from ....analyzers.runtimes.gramine.tuning import EXINFO, EXINFO_PRICE, EXITLESS, Tuning
from ....collectors.host.passes import TIMING
from ....collectors.running.process import Workspace
from ....collectors.runtimes import launchers
from ....collectors.runtimes.gramine import sources
from ....collectors.runtimes.gramine.command import command_of
from ....core.errors import SgxprofError, UsageError
from ....core.recording import claim_folder, require_unused
from ....core.secrets import command_text, public_command
from ....core.units import printable
from ....manifests import mounts, patch, signing
from ....manifests.edits import AddEntries, key_path
from ....manifests.keys import version_tuple
from ..engine.runner import Runner
from ..plan import Options, Plan, make_plan
from ..progress import say
from . import equipment
from .search import Search
from .variant import TuningContext

# A run counts as hung if fewer than this many would fit the budget, which leaves no time for a trial.
_RUNS_IN_BUDGET = 10
_SHORTEST_TIMEOUT_S = 10


def _plan(options: Options) -> Plan:
    if options.emulate:
        raise UsageError("tune measures times, and an emulator's mean nothing. Drop --emulate.")
    if options.serving and options.serving.duration_s:
        raise UsageError("A window of fixed length has no time to improve. Use --load.")
    if launchers.recognise(options.command).runtime != "gramine-sgx":
        raise UsageError("tune changes a manifest, and needs: sgxprof tune -- gramine-sgx APP ARGS")
    passes = options.passes and list(dict.fromkeys([TIMING.name, *options.passes]))
    return make_plan(
        replace(options, passes=passes, only_copies=True, yes=True, shows_output=False)
    )


def tune(
    options: Options,
    *,
    output: Path | None,
    allow_insecure: bool,
    check: str | None,
    budget_s: float,
) -> tuple[Tuning, Path, int]:
    """Returns the result, its folder, and the status to exit with."""
    require_unused(output)
    plan = _plan(options)
    command = public_command(plan.target.command, keep_arguments=options.keep_arguments)
    result = Tuning(schema=1, command=command)
    status = 0
    say(f"Tuning {command_text(result.command)} on signed copies, for up to {budget_s:g} s.")
    if plan.target.writable:
        say(f"They get throwaway copies of: {', '.join(plan.target.writable)}")
    with Workspace() as workspace:
        runner = Runner(workspace, prepare=options.prepare, replay_input=True)
        timeout_s = options.timeout_s or max(budget_s / _RUNS_IN_BUDGET, _SHORTEST_TIMEOUT_S)
        context = TuningContext(
            plan=plan,
            runner=runner,
            check_command=check,
            deadline=time.monotonic() + budget_s,
            timeout_s=timeout_s,
            expected=Expectation(stated_status=options.expected_status),
        )
        version = version_tuple(command_of(plan).install.version)
        search = Search(
            context,
            result,
            version=version,
            allow_insecure=allow_insecure,
            equipment=equipment.available_to(command_of(plan)),
        )
        search.start()
        folder = claim_folder(output, f"tune-{plan.target.label}")
        try:
            search.run(folder / "recording")
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        except SgxprofError as error:  # what was measured until then still holds
            result.warnings.append(f"The search is not complete. {error}")
            status = 1
        result.busy = busy.warning(context.runs)
        _write(folder, search, plan, result)
        result.warnings += _caveats(context, result)
    if result.after_s is None and not status:
        status = 1
    return result, folder, status


def _write_private(path: Path, data: bytes) -> str:
    """A manifest can hold secrets, and so can the lines around a patch's changes."""
    path.touch(0o600)
    path.write_bytes(data)
    return printable(str(path))


def _write(folder: Path, search: Search, plan: Plan, result: Tuning) -> None:
    text = signing.as_toml(search.best_manifest)
    result.manifest = _write_private(folder / f"{plan.target.label}.manifest", text.encode())
    if not result.set:
        return
    source = sources.edited(command_of(plan).app, command_of(plan).manifest)
    additions = [AddEntries(key_path(key), entries) for key, entries in result.add.items()]
    if source and (data := patch.unified(source, result.set, additions)):
        result.patch = _write_private(folder / f"{source.name}.patch", data)
    else:
        why = f"{source} could not be edited safely" if source else "no template was found"
        result.warnings.append(f"There is no patch, since {why}. Copy the lines by hand.")


def _caveats(context: TuningContext, result: Tuning) -> Iterator[str]:
    plan = context.plan
    if result.after_s is None:
        yield (
            "No manifest made the program succeed. If it only needs longer than "
            f"{context.timeout_s:g} s, raise --timeout and --budget."
        )
    if result.inconclusive:
        yield "To settle an inconclusive trial, use a quieter machine, or an input that runs longer."
    if result.cpus:
        yield "The pinning suits this machine and this input. More threads at once need more CPUs."
    if not (result.set or result.cpus):
        return
    if result.set:
        yield from _caveats_of_the_manifest(plan, result)
    if plan.target.sealed:
        yield "The trials ran with empty sealed mounts. With your data it may need more memory."
    if not context.check_command and result.before_s is None:
        yield "There was no output to compare with. Check the program's results, or use --check."
    elif context.expected_outputs.varying:
        names = ", ".join(context.expected_outputs.varying[:3])
        yield f"Not compared, as it varies from run to run: {names}. --check can verify it."


def _caveats_of_the_manifest(plan: Plan, result: Tuning) -> Iterator[str]:
    yield "A changed manifest changes MRENCLAVE: sign it again, and update whatever verifies it."
    if result.set.get(EXINFO):
        yield f"Mind the price: {EXINFO_PRICE}."
    if bound := mounts.bound_to_measurement(command_of(plan).manifest):
        yield (
            f"The files in {', '.join(bound)} are sealed to MRENCLAVE, and the new enclave cannot "
            "read them. Migrate them first."
        )
    if result.add:
        paths = ", ".join(mounts.host_path(mount["uri"]) for mount in result.add["fs.mounts"])
        yield f"The enclave now runs and trusts {printable(paths)}. Deploy the same files with it."
    if workers := result.set.get(EXITLESS):
        yield (
            f"Exitless is insecure, and Gramine calls it unfit for production. With more than "
            f"{workers} threads, Gramine's own among them, the program can hang."
        )
    if "sgx.enclave_size" in result.set:
        yield "The enclave's size suits this input. A larger one may need more."
