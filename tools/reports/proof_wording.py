"""Words the savings that `record --prove` measured, beside those that the budget computed."""

from ...analyzers.result import Explanation
from ...core.units import format_time
from .budget_wording import format_range

TITLE = "Savings measured by adding delays"
ALIGNMENTS = "<>>><"


def rows(result: Explanation) -> list[list[str]]:
    """Returns a table with its titles, and a row for each target that was delayed."""
    table = [["Without the cost of", "Computed", "Measured", "Critical", "Range"]]
    for saving, details in zip(result.experiments, result.experiment_details or [], strict=True):
        table.append(
            [
                saving.target,
                format_time(details.computed_s),
                "too noisy" if details.noisy else format_time(saving.saving_s),
                "unknown" if details.noisy else f"{details.critical_share:.0%}",
                format_range(saving.low_s, saving.high_s),
            ]
        )
    return table


def notes(result: Explanation) -> list[str]:
    """Returns each reason for caution once, after the targets to which it applies."""
    targets_by_note: dict[str, list[str]] = {}
    for details in result.experiment_details or []:
        for note in details.notes:
            targets_by_note.setdefault(note, []).append(details.target)
    return [
        note if len(names) == len(result.experiments) else f"For {'; '.join(names)}: {note}"
        for note, names in targets_by_note.items()
    ]
