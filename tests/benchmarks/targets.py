"""What the benchmarks share: a table of figures beside their targets, and how they start."""

import sys
import tempfile
from pathlib import Path

from .. import rig

missed = []


def report(what, figure, target="", met=True):
    print(f"| {what} | {figure} | {target} | {'' if met else 'missed'} |", flush=True)
    missed.extend([] if met else [what])


def main_without_gramine(problem, *parts):
    """This is `main` for another runtime. `problem` says why that cannot run, or is None."""
    if problem:
        sys.exit(f"Cannot run the benchmark: it {problem}.")
    print("| Measure | Figure | Target | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for part in parts:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(temporary))
    sys.exit(bool(missed))


def main(build, *parts):
    """Runs the parts that the command line names, or all of them."""
    if problem := rig.missing(build):
        sys.exit(f"Cannot run the benchmark: {problem}.")
    print("| Measure | Figure | Target | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        machine = rig.Rig(build, temporary)
        for part in parts:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(machine, Path(temporary))
    sys.exit(bool(missed))
