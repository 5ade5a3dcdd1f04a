"""Gives advice on the child processes of a program under Gramine, each of which is a new enclave.

A program of the user's own can use threads instead. A script cannot: its author can only start
fewer commands, or let the shell do a command's work. In a piece of advice, `price` is what the user
gives up by following it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from .....core.stacks import Frame
from .....core.units import format_time
from ....advice.packaged import packaged_name
from ....advice.programs import program_of
from ....causes import fork
from ....result import Advice
from .context import GramineAdviceContext

_SHELLS = ("sh", "dash", "bash", "ash", "ksh", "mksh", "zsh", "busybox")
# What does the work of a command within any POSIX shell.
_BUILTINS = {
    "basename": "${path##*/}",
    "cat": "`< FILE`, or `read` and `printf` for a few lines",
    "dirname": "${path%/*}",
    "expr": "$((...))",
    "seq": "a `while` loop with $((...))",
    **{
        name: f"the builtin `{name}`" for name in ("echo", "printf", "pwd", "test", "true", "false")
    },
}
_MOST_NAMES = 8  # This only keeps the advice short.


def forks(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises fewer forks, in the way that is open to the author of the program or the script."""
    seconds = context.seconds(fork.ID)
    if not seconds:
        return
    children = context.observations.program.children
    commands = context.observations.enclave.commands
    culprit = context.main_culprit(fork.ID)
    # Without stacks, only the manifest names the program.
    entrypoint = PurePosixPath(context.manifest.get("libos.entrypoint", "")).name
    program = commands[0] if commands else entrypoint
    is_script = program in _SHELLS or bool(culprit and culprit.module in _SHELLS)
    if children and (is_script or _is_packaged(context, program)):
        started = commands[1:][-children:]
        if is_script:
            yield from _use_builtins(context, started, each_s=seconds / children)
        yield _start_fewer(context, started, each_s=seconds / children, is_script=is_script)
        return
    yield Advice(
        id="avoid_fork",
        cause="fork",
        text="Use threads or a long-lived worker instead of forking"
        f"{context.location(fork.ID)}: each child is a new enclave.",
        saving_s=seconds,
        evidence=context.evidence(fork.ID),
        price="the work is no longer isolated in a process.",
    )


def _is_packaged(context: GramineAdviceContext, program: str) -> bool:
    """Says whether the code that forks is not the user's, like that of nginx, make or xargs."""
    known = program_of(Frame(function="", module=program, owner="application"))
    if known and not known.is_helper:
        return True
    rows = [row for row in context.rows(fork.ID) if row.blamed]
    return bool(rows) and packaged_name(max(rows, key=lambda row: row.count)) is not None


def _use_builtins(
    context: GramineAdviceContext, started: Sequence[str], *, each_s: float
) -> Iterator[Advice]:
    counts = Counter(command for command in started if command in _BUILTINS)
    if not counts:
        return
    changes = "; ".join(f"{name} by {_BUILTINS[name]}" for name, _ in counts.most_common())
    yield Advice(
        id="shell_builtins",
        cause="fork",
        text=f"In the script, replace {changes}. A builtin starts no enclave.",
        saving_s=each_s * counts.total(),
        evidence=context.evidence(fork.ID),
        price="a builtin gains nothing within a pipeline or $(...), where the shell forks anyway.",
    )


def _start_fewer(
    context: GramineAdviceContext, started: Sequence[str], *, each_s: float, is_script: bool
) -> Advice:
    """Only the user knows which commands can go, so no saving is promised."""
    counts = Counter("a subshell" if name in _SHELLS else name for name in started if name)
    names = [
        name if count == 1 else f"{name} ({count:,} times)"
        for name, count in counts.most_common(_MOST_NAMES)
    ]
    if len(counts) > _MOST_NAMES:
        names.append(f"{len(counts) - _MOST_NAMES} more")
    if is_script:
        text = "Drop a command from the script, or let one do the work of several"
    else:
        text = "Have it start fewer processes, if its options or its input allow"
    text += f": each is a new enclave, and costs about {format_time(each_s)}."
    if names:
        text += f" It starts {', '.join(names)}."
    return Advice(id="fewer_commands", cause="fork", text=text, evidence=context.evidence(fork.ID))
