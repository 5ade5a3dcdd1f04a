"""`make templates`: whether the forecast's template runs Debian's programs unedited."""

import sys

from ..debian_programs import FURTHER_PROGRAMS, PROGRAMS, try_template
from .targets import main, report


def try_all(machine, folder, *, program_by_name):
    outcomes = []
    for name, program in program_by_name.items():
        outcomes.append(outcome := try_template(machine, folder / name, program))
        figure = "runs" if outcome.is_same else "fails"
        is_foreseen = outcome.is_same != bool(outcome.warning)
        report(name, f"{figure}. {outcome.warning}".strip(), "as forecast", is_foreseen)
        if not is_foreseen:
            print(outcome.details, file=sys.stderr)
    running = sum(outcome.is_same for outcome in outcomes)
    report("Run unedited, with the same output", f"{running} of {len(outcomes)}", "8", running >= 8)


def programs(machine, folder):
    try_all(machine, folder, program_by_name=PROGRAMS)


def further_programs(machine, folder):
    try_all(machine, folder, program_by_name=FURTHER_PROGRAMS)


if __name__ == "__main__":
    main("release", programs, further_programs)
