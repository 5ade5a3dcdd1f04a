"""`sweep` over plain programs: the order of its runs, failures, and going on."""

import json
import re
import subprocess
from pathlib import Path

from .. import rig


def sweep(*options, line):
    argv = [rig.SGXPROF, "sweep", "-o", "out", "--format=json", "--passes=timing", *options]
    return subprocess.run(
        [*argv, "--", "sh", "-c", line],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )


def counters(done):
    return re.findall(r"^\[(\d+/\d+)\] [^,\n]*(?:, about .*)?$", done.stderr, re.MULTILINE)


def test_points_take_turns_and_one_that_fails_is_a_result(cli):
    options = ["-L", "n", "1,2,3", "--repeat=3", "--env", "M=7", "--figure", r"f=got (\d+)"]
    done = sweep(*options, line="echo {n} >> log; echo got $M{n}; test {n} != 2 || exit 9")
    assert done.returncode == 0, done.stderr
    assert Path("log").read_text().split() == ["1", "2", "3", "3", "1", "3", "1"]
    assert {counter.partition("/")[2] for counter in counters(done)} == {"9"}
    assert counters(done)[-1] == "9/9"
    result = json.loads(done.stdout)
    assert result == json.loads(Path("out/sweep.json").read_text())
    first, failed, last = result["points"]
    assert (failed["status"], failed["wall_s"], "status 9" in failed["reason"]) == (9, None, True)
    assert [point["figures"]["f"]["native"] for point in (first, last)] == [71, 73]
    assert cli("explain", first["recording"]).status == 0
    assert "points/001" in cli("explain", "out").err


def test_a_point_that_hangs_waits_for_its_timeout_once():
    done = sweep("-L", "s", "60", "--timeout=0.3", line="echo >> log; sleep {s}")
    (point,) = json.loads(done.stdout)["points"]
    assert (done.returncode, point["status"], Path("log").read_text()) == (1, 124, "\n")


def test_an_interrupted_sweep_goes_on_with_the_runs_that_it_lacks():
    line = "echo {n} >> log; if [ $(wc -l < log) = 4 ]; then kill -INT $PPID; sleep 60; fi"
    options = ["-L", "n", "a,b", "--repeat=3"]
    first = sweep(*options, line=line)
    assert (first.returncode, "-o out" in first.stderr) == (130, True), first.stderr
    for changed in (
        sweep("-L", "n", "a,c", "--repeat=3", line=line),
        sweep(*options, line=f"{line}; true"),
    ):
        assert (changed.returncode, "another grid" in changed.stderr) == (1, True)
    second = sweep(*options, line=line)
    assert [point["runs"] for point in json.loads(second.stdout)["points"]] == [3, 3]
    assert counters(second) == ["1/3", "2/3", "3/3"]
    assert sweep(*options, line=line).stdout == second.stdout
    assert sorted(Path("log").read_text().split()) == [*"aaaabbb"]  # One run was cut short.
