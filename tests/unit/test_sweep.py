"""The parts of `sweep` that run no program: its grid, its knees and its formats."""

import csv
import dataclasses
import io
import random
import subprocess

import pytest

from sgxprof.analyzers.result import Served
from sgxprof.analyzers.sweep.points import MeasuredPoint, not_started
from sgxprof.analyzers.sweep.result import SweepPoint
from sgxprof.analyzers.sweep.summary import summarise
from sgxprof.collectors.running.options import Options
from sgxprof.core.errors import UsageError
from sgxprof.tools.reports import sweep_csv, sweep_text
from sgxprof.tools.workflows.sweep import grid, placeholders, printed_figures
from sgxprof.tools.workflows.sweep.grid import SweptParameter

from ..scenes import measured_cause

DOUBLINGS = [1, 2, 4, 8, 16, 32]
STEPS = [1, 2, 3, 4, 5, 6, 7, 8]


def measured(runs_s, causes=None, **fields):
    listed = [measured_cause(name, seconds) for name, seconds in (causes or {}).items()]
    wall_s = sum(runs_s) / len(runs_s)
    point = SweepPoint(parameters={}, status=0, wall_s=wall_s, causes=listed, **fields)
    return MeasuredPoint(point=point, runs_s=runs_s)


def along(values, measure):
    return summarise(
        [measure(value) for value in values],
        choices=[(index,) for index in range(len(values))],
        parameters=[{"n": str(value)} for value in values],
    )


def knees_of(result):
    return [(knee.side, knee.last, knee.first, knee.cause) for knee in result.knees]


SMOOTH = {
    "flat": lambda n: 1,
    "proportional": lambda n: n,
    "with a start": lambda n: 5 + n,
    "square": lambda n: n * n,
    "shared among threads": lambda n: 1 + 8 / n,
    "levelling off": lambda n: 8 / min(n, 4),
}


@pytest.mark.parametrize("values", [DOUBLINGS, STEPS, [1, 10, 100, 1000]], ids=str)
@pytest.mark.parametrize("shape", SMOOTH)
def test_a_smooth_curve_has_no_knee_in_noise(shape, values):
    noise = random.Random(1)

    def measure(n):
        return measured([SMOOTH[shape](n) * (1 + noise.expovariate(10)) for _ in range(5)])

    assert sum(bool(along(values, measure).knees) for _ in range(100)) <= 2


def test_a_knee_names_the_cause_that_grew_and_not_the_largest():
    def measure(n):
        causes = {"ocall": 0.9 * n, "epc_paging": 0.6 * n if n > 4 else 0}
        return measured([1 + sum(causes.values())] * 3, causes)

    assert knees_of(along(STEPS, measure)) == [("above", "4", "5", "epc_paging")]
    assert knees_of(along(STEPS[::-1], measure)) == [("above", "4", "5", "epc_paging")]


def test_an_enclave_that_is_too_small_is_a_knee_below():
    def measure(size):
        return measured([4, 4], {"malloc_arena": 3}) if "M" in size else measured([1, 1])

    result = along(["256M", "512M", "1G", "2G", "4G"], measure)
    assert knees_of(result) == [("below", "1G", "512M", "malloc_arena")]
    assert "Below n=1G, malloc_arena grows" in sweep_text.render(result, False).decode()


def test_a_bend_of_the_programs_own_names_no_cause():
    def measure(n):
        native_s = 5 if n > 4 else 1
        return measured([native_s + 0.2] * 3, {"ocall": 0.2}, native_s=native_s, baseline="native")

    (knee,) = along(STEPS, measure).knees
    assert (knee.first, knee.cause, knee.is_native_too) == ("5", None, True)
    assert knee.excess_s == pytest.approx(4)


def test_a_point_that_lost_its_stacks_names_no_cause():
    def measure(n):
        if n > 7:
            return measured([5, 5], {"transitions": 4})
        return dataclasses.replace(measured([1, 1]), has_stacks=True)

    result = along(STEPS, measure)
    assert knees_of(result) == [("above", "7", "8", None)]
    assert "Point 8: The run for its stacks" in sweep_text.render(result, False).decode()


def test_a_point_at_which_some_runs_still_fit_is_the_knee():
    runs_s = {1: [1, 1, 1], 2: [1, 1, 1], 3: [1, 1, 1], 4: [1, 20, 20], 7: [9, 9, 9], 8: [9, 9, 9]}
    result = along(list(runs_s), lambda n: measured(runs_s[n]))
    assert knees_of(result) == [("above", "3", "4", None)]


@pytest.mark.parametrize("is_explained", [True, False])
def test_lucky_runs_hide_no_knee_that_a_cause_explains(is_explained):
    runs_s = {1: [1] * 3, 2: [1] * 3, 3: [1] * 3, 4: [1, 20, 20], 7: [1, 9, 9], 8: [2, 2, 9]}

    def measure(n):
        added_s = sorted(runs_s[n])[1] - 1
        return measured(runs_s[n], {"malloc_arena": added_s} if is_explained else {})

    expected = [("above", "3", "4", "malloc_arena")] if is_explained else []
    assert knees_of(along(list(runs_s), measure)) == expected


def test_neither_one_slow_point_nor_slow_runs_make_a_knee():
    assert along(STEPS, lambda n: measured([3 if n == 4 else 1] * 3)).knees == []
    assert along(STEPS, lambda n: measured([1, 3, 3] if n == 8 else [1] * 3)).knees == []


def test_a_failed_point_is_passed_over():
    def measure(n):
        return not_started("No room.") if n == 4 else measured([9 if n > 4 else 2 - n / 100] * 3)

    result = along(STEPS, measure)
    assert knees_of(result) == [("above", "3", "5", None)]
    assert result.best.parameters == {"n": "3"}
    assert "n=4: No room." in sweep_text.render(result, False).decode()


@pytest.mark.parametrize("is_forecast", [False, True])
def test_the_range_of_a_forecast_is_not_called_an_interval(is_forecast):
    result = along([1, 2], lambda n: measured([2, 2], low_s=1, high_s=3, is_forecast=is_forecast))
    table = sweep_text.render(result, False).decode()
    assert ("Range" in table, "95%" in table) == (is_forecast, not is_forecast)


def test_each_curve_of_a_grid_has_its_own_knees():
    choices = [(mode, index) for mode in (0, 1) for index in range(5)]
    result = summarise(
        [measured([5 if mode and index > 2 else 1] * 2) for mode, index in choices],
        choices=choices,
        parameters=[{"mode": "ab"[mode], "n": str(index)} for mode, index in choices],
    )
    assert [(knee.where, knee.first) for knee in result.knees] == [({"mode": "b"}, "3")]


def test_a_load_of_fixed_length_is_judged_by_its_requests():
    def measure(n):
        requests = 200 if n > 4 else 1000 + n
        served = Served(ready_s=1, requests=requests, requests_per_s=requests / 5, latency_s=0.1)
        return measured([5, 5], load={"sgx": served})

    result = along(STEPS, measure)
    assert (result.best.parameters, result.knees[0].first) == ({"n": "4"}, "5")


def test_values_are_no_formulas_in_the_csv():
    values = ["=1+1", "@SUM(A1)", "-2+3", "a;=b", "-5", 'say "a,b"']
    text = sweep_csv.render(along(values, lambda _: measured([1]))).decode()
    cells = [row["parameter_n"] for row in csv.DictReader(io.StringIO(text))]
    assert cells == ["'=1+1", "'@SUM(A1)", "'-2+3", "a;'=b", "-5", 'say "a,b"']


@pytest.mark.parametrize(
    "value", ["a b", "$(echo x)", "`echo x`", "'; echo '", '"\\', "*", "", "{v}"]
)
@pytest.mark.parametrize("word", ["<{v}>", "'<{v}>'", '"<{v}>"', "'<'\"{v}\"\\>"])
def test_a_value_reaches_a_shell_as_text(word, value):
    line = "printf %s " + word.replace("<", "A").replace(">", "Z")
    filled = placeholders.in_shell_line(line, {"v": value}, option="--load")
    assert subprocess.check_output(["sh", "-c", filled], text=True) == f"A{value}Z"
    command = placeholders.in_command(["env", "sh", "-ec", line], {"v": value})
    assert subprocess.check_output(command, text=True) == f"A{value}Z"


@pytest.mark.parametrize("line", ['echo "$(cat {v})"', "sh -c 'cat {v}'", "eval cat {v}"])
def test_a_value_that_cannot_be_quoted_is_refused(line):
    assert "a.txt" in placeholders.in_shell_line(line, {"v": "a.txt"}, option="--load")
    with pytest.raises(UsageError, match="--load"):
        placeholders.in_shell_line(line, {"v": "a b"}, option="--load")


@pytest.mark.parametrize("line", ["A=x; echo $A{v}", 'A=x; echo "$A{v}"', "printf x; echo {v}>&1"])
def test_a_value_does_not_merge_with_what_is_beside_it(line):
    filled = placeholders.in_shell_line(line, {"v": "2"}, option="--load")
    assert subprocess.check_output(["sh", "-c", filled], text=True) == "x2\n"


def test_other_braces_stay():
    line = "awk '{print}' ${v} {v}"
    assert placeholders.in_shell_line(line, {"v": "1"}, option="") == "awk '{print}' ${v} 1"


def test_a_point_has_its_values_everywhere():
    parameters = [
        SweptParameter.of_list("-L", "t", r"2, a\,b"),
        SweptParameter.of_assignment("--set", "sgx.edmm_enable=True,false"),
        SweptParameter.of_assignment("--set", "sgx.enclave_size=0.5GiB"),
        SweptParameter.of_assignment("--env", "T={t}"),
    ]
    points = grid.points_of(parameters, Options(["p", "-t{t}"], native="p {T}", prepare="mk {t}"))
    assert [point.options.command[1] for point in points] == ["-t2", "-t2", "-ta,b", "-ta,b"]
    first = points[0]
    assert (first.options.native, first.options.prepare) == ("p 2", "mk 2")
    assert first.manifest_keys == {"sgx.edmm_enable": True, "sgx.enclave_size": "512M"}
    assert first.environment == {"T": "2"}


def test_possible_secrets_are_not_stored():
    parameters = [
        SweptParameter.of_list("-L", "key", "00ff,11ff"),
        SweptParameter.of_assignment("--set", "fs.insecure__keys.k={key}"),
        SweptParameter.of_assignment("--env", "PIN=4711"),
        SweptParameter.of_assignment("--env", "USER=ann,bob"),
        SweptParameter.of_assignment("--env", "ROWS=10,20"),
    ]
    last = grid.points_of(parameters, Options(["p"]))[-1]
    assert list(last.shown.values()) == ["(value 2)", "(value 1)", "(value 1)", "bob", "20"]
    assert last.stored == last.shown | {"USER": "(value 2)"}
    kept = grid.points_of(parameters, Options(["p"], keep_arguments=True))[-1]
    assert list(kept.stored.values()) == ["(value 2)", "(value 1)", "4711", "bob", "20"]


HUGE = [word for name in "abcdefghij" for word in ("-L", name, "0,1,2,3,4,5,6,7,8,9")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Name what to vary"),
        (HUGE, "10,000,000,000 points, and the limit is 256"),
        (["-L", "n", "1", "--env", "n=2"], "given twice"),
        (["-L", "n", " "], "has no values"),
        (["--env", "NAME"], "takes a name, = and its values"),
        (["--set", "sgx.enclave_sise=1G"], "Did you mean sgx.enclave_size?"),
        (["--set", "sgx.max_threads=4,many"], "whole numbers"),
        (["--set", "sgx.edmm_enable=on"], "true or false"),
        (["--set", "sgx.max_threads=4"], "gramine-sgx APP"),
        (["-L", "n", "1", "--figure", "score=\\d+"], "has no group"),
        (["-L", "n", "1", "--duration", "1"], "Use --load"),
        (["-L", "n", "1", "--prove"], "use it with `sgxprof record`"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(cli, tmp_path, options, message):
    outcome = cli("sweep", "-o", "out", *options, "--", "touch", "ran")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "number"), [("1,234.5", 1234.5), ("0,125", 0.125), ("2e3", 2000), ("nan", None)]
)
def test_a_figure_is_the_last_match(text, number):
    patterns = printed_figures.patterns_of([r"score=^Score: (\S+)$"])
    output = f"Score: 1\r\nScore: {text}\r\nDone\r\n"
    assert printed_figures.read(patterns, output).get("score") == number
