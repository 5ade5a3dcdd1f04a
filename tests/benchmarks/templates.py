"""`make templates`: whether the forecast's template runs ten of Debian's programs unedited."""

import sys

from ..debian_programs import PROGRAMS, try_template
from .targets import main, report


def programs(machine, folder):
    outcomes = []
    for name, program in PROGRAMS.items():
        outcomes.append(outcome := try_template(machine, folder / name, program))
        figure = "runs" if outcome.is_same else "fails"
        is_foreseen = outcome.is_same != bool(outcome.warning)
        report(name, f"{figure}. {outcome.warning}".strip(), "as forecast", is_foreseen)
        if not is_foreseen:
            print(outcome.details, file=sys.stderr)
    running = sum(outcome.is_same for outcome in outcomes)
    report("Run unedited, with the same output", f"{running} of {len(outcomes)}", "8", running >= 8)


if __name__ == "__main__":
    main("release", programs)
