"""`make failures`: whether broken set-ups get their reason and a mend, and healthy ones get none.

usage: python -m tests.benchmarks.failures [broken|healthy] [CASE...]
"""

import sys
import time

from ..failure_cases import BROKEN, HEALTHY, SetUp
from .targets import main, report

ONE_RUN = ("--passes", "probe", "--repeat", "1")
GATE = ("--fail-over", "ocalls=1000")  # so wide that only a failure can break it


def _chosen(cases):
    names = set(sys.argv[1:]) - {"broken", "healthy"}
    return [(name, case) for name, case in cases.items() if name in names or not names]


def _report(what, figure, checks):
    missed = [check for check, passed in checks.items() if not passed]
    report(what, figure, ", ".join(missed or checks), not missed)


def broken(machine, folder):
    for name, case in _chosen(BROKEN):
        set_up = SetUp(machine, case, folder / "broken" / name)
        started = time.monotonic()
        done, text = set_up.record("before")
        took_s = time.monotonic() - started
        first_line = text.partition("\n")[0]
        checks = {"reason": case.reason in first_line, "status": done.returncode != 0}
        if case.has_mend:
            set_up.follow(text)
            mended, _ = set_up.record("after", *ONE_RUN)
            checks["mend"] = mended.returncode == 0
        baseline = "after" if case.has_mend else "before"
        gate = set_up.sgxprof("diff", baseline, "before", *GATE)
        checks["gate"] = gate.returncode == 1 and case.reason in gate.stdout.partition("\n")[0]
        _report(f"broken: {name}", f"{first_line} ({took_s:.0f} s)", checks)


def healthy(machine, folder):
    for name, case in _chosen(HEALTHY):
        set_up = SetUp(machine, case, folder / "healthy" / name)
        passes = "probe,native" if case.native else "probe"
        done, text = set_up.record("run", "--passes", passes, "--repeat", "1")
        said = text + done.stderr
        checks = {
            "budget": bool(set_up.result("run")["causes"]),
            "no reason": "Failed" not in said and "failed run" not in said,
            "gate": set_up.sgxprof("diff", "run", "run", *GATE).returncode == 0,
        }
        _report(f"healthy: {name}", text.partition("\n")[0], checks)


if __name__ == "__main__":
    main("release", broken, healthy)
