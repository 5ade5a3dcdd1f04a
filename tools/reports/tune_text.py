"""Renders the result of `sgxprof tune` for a terminal.

`tune` tries changes to a Gramine manifest, and keeps those that make the program faster. Each
change that it measured is a trial. The `set` of a trial or a result holds the manifest keys that it
sets. A trial's seconds are those that it saves, and `low_s` and `high_s` are their 95% interval.
"""

import shlex

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ...analyzers.runtimes.gramine.tuning import Trial, Tuning, pinning_command
from ...core.secrets import REDACTED, command_text
from ...core.units import format_time, printable
from ...manifests.formatting import toml_value
from ...manifests.manifest import as_lines
from . import failure_report
from .budget_wording import format_range
from .terminal import capture, grid, plain


def render(result: Tuning, to_terminal: bool) -> bytes:
    """Returns the outcome, a table of the trials, and how to apply the changes that were kept."""
    items: list[RenderableType] = []
    if result.busy:
        items.append(plain(result.busy, "yellow"))
    items.append(plain(_headline(result), "bold"))
    if result.trials:
        items += ["", _trial_table(result.trials)]
    rows = [("Manifest", result.manifest or "")]
    if result.patch:
        rows.append(("To apply", f"patch --binary -p0 < {shlex.quote(result.patch)}"))
    elif result.add:  # The trials name only the library, and not the lines that it takes.
        rows += [("Set", line) for line in as_lines(result.set)]
        for key, entries in result.add.items():
            rows += [("Add", f"{toml_value(entry)} to {key}") for entry in entries]
    if result.cpus:
        command = f"{pinning_command(result.cpus)} {command_text(result.command)}"
        if REDACTED in command:
            command += f"  # put your own words in place of {REDACTED}"
        rows.append(("To run", command))
    rows += [("Note", text) for text in result.warnings]
    details = grid("<<")
    for title, text in rows:
        details.add_row(plain(title, "bold"), plain(text))
    report = capture([*items, "", details], to_terminal)
    if result.failed and result.after_s is None:
        return failure_report.reason_and_mend(result.failed) + b"\n" + report
    if result.failed and result.failed.shortage:
        return f"{printable(result.failed.reason)}\n\n".encode() + report
    return report


def _headline(result: Tuning) -> str:
    has_kept_changes = bool(result.set or result.cpus)
    if not has_kept_changes and not result.complete:
        return "Nothing was kept, but the search was cut short."
    if result.after_s is None:
        return (
            "Nothing was kept: the program failed or timed out with every manifest that was tried."
        )
    after = format_time(result.after_s)
    if not has_kept_changes and result.inconclusive:
        return f"Inconclusive: nothing was kept, but a change may yet beat its {after}."
    if not has_kept_changes:
        return f"Nothing was kept: no change that was tried makes it faster than its {after}."
    if result.before_s is None:
        return f"It now succeeds in {after}, where it hung or failed before."
    speedup = result.before_s / result.after_s
    text = f"{speedup:,.1f}x as fast: from {format_time(result.before_s)} to {after}."
    if result.inconclusive:
        text += " Another change was inconclusive, and may gain more."
    return text


def _format_gain(seconds: float | None) -> str:
    return "-" if seconds is None else format_time(seconds)


def _trial_table(trials: list[Trial]) -> Table:
    table = grid("<>><")
    table.add_row(
        "", plain("Predicted gain", "bold"), plain("Measured", "bold"), plain("Change", "bold")
    )
    for trial in trials:
        reason = trial.reason
        if trial.low_s is not None and trial.high_s is not None:
            reason += f" ({format_range(trial.low_s, trial.high_s)}, {trial.runs} runs)"
        lines = [plain(line, "cyan") for line in trial.lines]
        lines.append(plain(reason, "dim"))
        table.add_row(
            plain(trial.label, "green" if trial.outcome == "kept" else ""),
            plain(_format_gain(trial.predicted_s)),
            plain(_format_gain(trial.measured_s)),
            Text("\n").join(lines),
        )
    return table
