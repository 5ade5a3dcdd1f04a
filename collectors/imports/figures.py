"""What the readers find in each part of a paste."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...core.errors import SgxprofError
from ...core.facts import Log, Run
from ...core.stacks import GRAMINE_OWNERS
from ..runtimes.gramine import refusals
from ..runtimes.launchers import Unknown
from . import endings, occlum_log, readers
from .pastes import Part, Paste, side_named
from .prompts import PastedCommand
from .sides import Found

# A heading or a sentence that introduces the next run.
_A_CHANGE = re.compile(r"^\W{0,8}(?:after|then|now|with|without)\b.{0,200}:\W{0,8}$", re.I | re.M)


def is_gramines(log: Log) -> bool:
    """Any program may print `warning:` or `debug:`."""
    specific = log.messages.keys() - {"warning", "debug", "trace"} - endings.SHORTAGES
    return bool(
        specific or log.counters or log.load_times_s or log.app_syscalls or log.unsupported_syscalls
    )


def of(paste: Paste, name: str, label: str | None) -> Iterator[Found]:
    """`label` is the side that the file's name gives."""
    build, recorded = 0, None
    refusal, has_run = None, False
    for part in paste.parts:
        command, text = part.command, "\n".join(part.lines)
        lines = (
            f"line {part.first}" if part.last <= part.first else f"lines {part.first}-{part.last}"
        )
        where = name if len(paste.parts) == 1 else f"{name}, {lines}"
        if command and command.words[:2] in (["perf", "report"], ["perf", "top"]):
            command = recorded
        elif command and "perf" in command.tools:
            recorded = command
        elif command and command.words[:1] in (["cat"], ["tail"], ["head"], ["grep"], ["less"]):
            command = None  # it shows what another printed
        elif command and {"logs", "journalctl", "dmesg"} & set(command.words[:3]):
            command = None
        build += bool(command and command.is_build_step)
        found = _read(part, text, command, where)
        found.side, found.build = part.label or label, build
        if command and command.text.isidentifier():  # a name that hyperfine was given
            found.side = side_named(command.text.replace("_", " ")) or found.side
        build += bool(_A_CHANGE.search(text)) and (part.is_timed or not part.command)
        if remedy := refusals.diagnose(text, status=None):
            refusal, found.left_out = remedy, "the program did not start"
        elif refusal and found.shows_gramine and part.command:
            has_run = True
        if found.kinds:
            yield found
    if refusal and not has_run:
        raise SgxprofError(f"{name} is the log of a program that did not start. {refusal}")


def _read(part: Part, text: str, command: PastedCommand | None, where: str) -> Found:
    log = part.log.log
    is_log = is_gramines(log)
    run = Run(pass_name="timing", role="timed", log=log if is_log else Log())
    kinds, profiles = ["Gramine log"] * is_log, {}
    for reader in readers.READERS:
        if isinstance(reader, readers.OfRun) and reader.read(text, run):
            kinds.append(reader.name)
        elif isinstance(reader, readers.OfProfile) and (
            report := reader.read(text, Unknown.modules)
        ):
            profiles[reader.stored_as] = report
            kinds.append(reader.name)
    # Its tables are taken where there are both, since a trace is often cut short.
    if part.occlum_calls and not run.app_syscalls:
        run.app_syscalls = occlum_log.named(part.occlum_calls)
        kinds.append("Occlum log")
    endings.read(text, run, command.limit_s if command else None)
    if command and command.is_client:
        run.cpu_s = run.faults = None
    if short := part.shortages.union(endings.shortages(text)):
        run.log.messages |= dict.fromkeys(sorted(short), 1)
        kinds.append("an error of the program")
    if run.stopped and not kinds and command and command.application != command.words:
        kinds.append("a stopped run")
    frames = (frame for profile in profiles.values() for frame in profile.frames)
    shows_gramine = (
        is_log
        or any(is_gramines(inner.log.log) for inner in part.started)
        or any(frame.owner in GRAMINE_OWNERS for frame in frames)
    )
    return Found(where, command, run, kinds, profiles, shows_gramine)
