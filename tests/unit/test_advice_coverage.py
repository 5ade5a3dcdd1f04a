"""`make advice` leaves out no example without saying why."""

from .. import rig
from ..benchmarks.advice_cases import CASES, EXCUSED

EXAMPLES = {
    folder.name
    for folder in (rig.ROOT / "examples").iterdir()
    if folder.is_dir() and not folder.name.startswith((".", "_")) and folder.name != "sgxprof-runs"
}
COVERED = {case.example for case in CASES.values()}


def test_each_example_has_a_case_or_an_excuse():
    forgotten = EXAMPLES - COVERED - EXCUSED.keys()
    assert not forgotten, "Add these to CASES or EXCUSED in tests/benchmarks/advice_cases.py."


def test_no_case_or_excuse_is_stale():
    assert COVERED | EXCUSED.keys() <= EXAMPLES
    assert not COVERED & EXCUSED.keys()
    assert all(reason.endswith(".") for reason in EXCUSED.values())
