"""The experiment engine: its schedule, its comparison, its parameters and its guard."""

import itertools
import os
import time
from pathlib import Path

import pytest

from sgxprof.collectors.running.process import Workspace
from sgxprof.core.compare import compare_times
from sgxprof.core.errors import RunError
from sgxprof.tools.workflows.engine.experiment import Experiment
from sgxprof.tools.workflows.engine.parameters import Parameters
from sgxprof.tools.workflows.engine.runner import Runner
from sgxprof.tools.workflows.plan import Options, make_plan

from ..arms import scripted_arm


def steady_arms(names, log):
    return [scripted_arm(name, itertools.repeat(1.0), log=log) for name in names]


def test_the_order_rotates_from_round_to_round():
    experiment, log = Experiment(), []
    experiment.schedule_rounds(steady_arms("abc", log), rounds=3)
    experiment.run()
    assert "".join(log) == "abcbcacab"


def test_being_settled_spares_the_later_rounds_and_no_single_run():
    experiment, log = Experiment(), []
    experiment.schedule_rounds(steady_arms("ab", log), rounds=9)
    experiment.schedule_once(steady_arms("x", log), after_round=1)
    experiment.schedule_once(steady_arms("z", log))
    experiment.run(is_settled=lambda: experiment.round_number == 3)
    assert "".join(log) == "abxbaabz"


def test_a_run_that_was_made_beforehand_counts_for_a_round():
    experiment, log = Experiment(), []
    arms = steady_arms("ab", log)
    experiment.run_now(arms[0])
    experiment.schedule_rounds(arms, rounds=2)
    experiment.cancel_next_run(arms[0])
    experiment.run()
    assert ("".join(log), experiment.seconds(arms[0])) == ("abba", [1, 1])


def test_no_run_begins_after_the_deadline():
    experiment, log = Experiment(deadline=time.monotonic()), []
    experiment.schedule_rounds(steady_arms("a", log), rounds=2)
    experiment.run()
    assert (log, len(experiment.pending)) == ([], 2)


def test_two_arms_are_compared_without_their_failed_runs():
    experiment = Experiment()
    before = scripted_arm("before", [1.0, 1.02, 0.98, 1.01, 0.99])
    after = scripted_arm("after", [3.0, None, 3.06, 2.94, 3.0])
    experiment.schedule_rounds([before, after], rounds=5)
    experiment.run()
    comparison = experiment.compare(before=before, after=after)
    assert comparison.ratio.low < 3 < comparison.ratio.high < 3.2
    assert comparison.difference.low < 2 < comparison.difference.high < 2.1
    assert comparison.ratio_is_within(0.05)
    assert not comparison.difference_is_within(0.01)


def test_a_single_run_has_no_narrow_interval():
    comparison = compare_times(before=[1], after=[2, 2])
    assert not comparison.ratio_is_within(1)
    assert not comparison.difference_is_within(1)


def run_once(plan):
    with Workspace() as workspace, Path("output").open("w") as output:
        Runner(workspace).run_pass(plan, plan.chosen[0], timeout_s=60, stdout=output.fileno())
    return Path("output").read_text()


def test_parameters_reach_the_command():
    script = 'echo "$0 $SHADE $(taskset -cp $$)"'
    plan = make_plan(Options(command=["sh", "-c", script], once=True))
    cpu = max(os.sched_getaffinity(0))
    parameters = Parameters(extra_arguments=["first"], environment={"SHADE": "red"}, cpus=[cpu])
    words = run_once(parameters.applied_to(plan)).split()
    assert (words[0], words[1], words[-1]) == ("first", "red", str(cpu))


def test_a_changed_manifest_never_runs_as_the_users_own_enclave(plan_for):
    plan = Parameters(manifest_keys={"sgx.max_threads": 9}).applied_to(plan_for(""))
    assert plan.target.manifest.find("sgx.max_threads") == 9
    assert all(pass_.subject != "original" for pass_ in plan.chosen)


def test_the_runner_itself_refuses_to_repeat_what_it_could_not_watch():
    plan = make_plan(Options(command=["sh", "-c", "echo x >> ledger"]))
    with Workspace() as workspace:
        runner = Runner(workspace)
        runner.run_pass(plan, plan.offered["timing"], timeout_s=60)
        with pytest.raises(RunError, match="--yes"):
            runner.run_pass(plan, plan.offered["timing"], timeout_s=60)
    assert Path("ledger").read_text() == "x\n"
