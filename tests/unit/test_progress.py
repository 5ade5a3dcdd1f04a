"""A long step shows that it is alive, and no estimate that it has overrun."""

import threading

from sgxprof.tools.workflows import progress


def test_an_estimate_is_dropped_once_its_own_step_has_overrun_it():
    step = progress.StepLine("[2/9] trace", expected_s=5, later_s=40)
    assert step.text(spent_s=2) == "[2/9] trace, about 43 s left"
    step.set_status("900 calls traced")
    assert step.text(spent_s=6) == "[2/9] trace, 6 s so far; 900 calls traced"


def test_a_long_step_goes_on_printing_where_there_is_no_terminal(monkeypatch):
    lines, has_status = [], threading.Event()

    def say(line):
        lines.append(line)
        if line.endswith("so far; at work"):
            has_status.set()

    monkeypatch.setattr(progress, "say", say)
    monkeypatch.setattr(progress, "_FIRST_LINE_S", 0.01)
    with progress.step("trace") as set_status:
        set_status("at work")
        assert has_status.wait(10)
    assert lines[0] == "trace"
