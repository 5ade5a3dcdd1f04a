"""`record` runs the native program with store bypass and without it, where that is harmless."""

import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.host import perf_stat
from sgxprof.tools.workflows import ssbd_trial

from .. import store_bypass
from ..commands import newest, record

pytestmark = store_bypass.CAN_BE_DISABLED

NOTES_ITS_STATE = ["sh", "-c", "grep Store_Bypass /proc/self/status | cut -f2 >> states"]
# It does far more work without store bypass, so that the test does not depend on the CPU.
SUFFERS = r"""
#include <sys/prctl.h>
static volatile long sink;
__attribute__((noinline)) static void steady(void) { for (long i = 0; i < 30000000; i++) (void)sink; }
__attribute__((noinline)) static void suffers(void) { for (long i = 0; i < 400000000; i++) (void)sink; }
int main(void)
{
    steady();
    if (prctl(PR_GET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, 0, 0, 0) & PR_SPEC_DISABLE)
        suffers();
    return 0;
}
"""


def states():
    return Path("states").read_text().splitlines()


def unjudged(cli):
    return {cause["id"]: cause for cause in cli("explain", "--format=json").json["unjudged"]}


def test_the_two_ways_take_turns_and_children_inherit_them():
    assert record("--repeat=2", "--passes=timing,ssbd", "--", *NOTES_ITS_STATE).returncode == 0
    with_it, without = "thread vulnerable", "thread mitigated"
    assert states() == [with_it, without, without, with_it]


def test_a_program_that_leaves_something_behind_runs_once(cli):
    assert record("--", *NOTES_ITS_STATE).returncode == 0
    assert states() == ["thread vulnerable"]
    assert "sgxprof record --yes --" in unjudged(cli)["store_bypass"]["command"]


def test_where_it_is_forced_the_report_says_so(cli):
    done = record("--repeat=1", "--", "true", preexec_fn=store_bypass.disable_by_force)
    assert "already disabled by force" in done.stderr
    assert not newest().runs_as("ssbd")
    assert "outside the container" in unjudged(cli)["store_bypass"]["command"]
    assert "already disabled by force" in " ".join(cli("explain").out.split())


def test_a_long_program_is_not_run_again_unasked(cli, monkeypatch):
    monkeypatch.setattr(ssbd_trial, "_LONGEST_NATIVE_RUN_S", 0)
    monkeypatch.setattr("sgxprof.tools.workflows.repeats.most_rounds", lambda wall_s: 1)
    assert cli("record", "--yes", "--", "true").status == 0
    assert not newest().runs_as("ssbd")
    assert "--repeat 1" in unjudged(cli)["store_bypass"]["command"]


@pytest.mark.skipif(perf_stat.problem() is not None, reason="needs perf")
def test_a_forecast_names_the_function_and_its_line(cli):
    Path("app.c").write_text(SUFFERS)
    subprocess.run(
        ["cc", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-o", "app", "app.c"], check=True
    )
    assert record("--repeat=5", "--", "./app").returncode == 0
    causes = {cause["id"]: cause for cause in cli("explain", "--format=json").json["causes"]}
    culprit = causes["store_bypass"]["culprits"][0]
    assert (culprit["function"], culprit["file"], culprit["line"]) == ("suffers", "app.c", 5)
