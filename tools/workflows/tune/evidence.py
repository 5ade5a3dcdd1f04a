"""Records the program under the best manifest so far, for the advice that `tune` then tries."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from ....collectors.host.passes import NATIVE, SYSCALLS
from ....collectors.running.passes import Pass, Plan
from ....core.recording import Recording
from ..record import Recorder
from .trial import BestSoFar
from .variant import OutOfTime, TuningContext

_TIMED_RUNS = 3
_STUCK_S = 5  # A program that hangs shows where within this time.


def _passes_that_lead_to_advice(plan: Plan, *, with_baseline: bool) -> list[Pass]:
    """A pass is one way to run the program. Baselines lead to no line of the manifest."""
    has_exact_counts = any("call_kinds" in pass_.gives for pass_ in plan.chosen)
    passes = []
    for pass_ in plan.chosen:
        if pass_.subject == "native" or pass_.role == "direct":
            if with_baseline and pass_.name == NATIVE.name:
                passes.append(pass_)
        elif not (has_exact_counts and pass_.name == SYSCALLS.name):
            passes.append(pass_)
    return passes


def record_best(
    best: BestSoFar, *, context: TuningContext, folder: Path, is_for_user: bool
) -> Recording:
    """Makes the recording in `folder`. One that the user will get has the --native baseline too."""
    plan = best.variant.plan
    options = plan.options
    passes = plan.chosen
    if not options.passes:
        passes = _passes_that_lead_to_advice(plan, with_baseline=is_for_user)
    repeat = options.repeat or _TIMED_RUNS
    timeout_s = options.timeout_s
    if best.latest.failure:
        shows_where = [pass_ for pass_ in passes if pass_.role == "timed" or "time" in pass_.gives]
        passes = shows_where or passes
        repeat = 1
        # A mended copy gets further than a program that failed, and needs the time for that.
        timeout_s = min(_STUCK_S, context.timeout_s) if best.latest.hung else context.timeout_s
    elif not options.repeat and _TIMED_RUNS * best.latest.whole_s > context.timeout_s:
        repeat = 1
    plan = replace(
        plan,
        options=replace(options, repeat=repeat, timeout_s=timeout_s, deadline=context.deadline),
        passes=[pass_.name for pass_ in passes],
    )
    recorder = Recorder(plan, context.runner, folder)
    recorder.record()
    if recorder.interrupted:
        raise KeyboardInterrupt
    if time.monotonic() > context.deadline:
        raise OutOfTime
    return recorder.recording
