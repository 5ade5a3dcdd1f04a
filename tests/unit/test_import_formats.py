"""What `import` makes of a pasted command, and of the runtime that it names."""

from pathlib import Path

import pytest

from sgxprof.collectors.imports import readers
from sgxprof.core import Recording

from ..builders import SAMPLES
from ..commands import stored_bytes

TIMES = "real 0m9.0s\nuser 0m8.0s\nsys 0m0.5s\n"
TABLE = """% time     seconds  usecs/call     calls    errors syscall
------ ----------- ----------- --------- --------- ----------------
 60.00    0.600000           1    400000           sendto
 39.00    0.390000           1    300000           clock_gettime
  1.00    0.010000           1        12           write
"""


@pytest.fixture
def paste(cli):
    def run(text):
        Path("paste").write_text(text)
        outcome = cli("import", "-o", "out", "paste")
        assert outcome.status == 0, outcome.err
        return Recording.load("out").facts

    return run


@pytest.mark.parametrize(
    "line",
    [
        "$ time gramine-sgx app 5 <<< hunter2",
        "$ time gramine-sgx app 5 0<<<'a hunter2' 5",
        "$ time gramine-sgx app 5  # it's hunter2",
        "$ time gramine-sgx app 5 | grep hunter2",
        "$ time gramine-sgx app 5 2>&1 >hunter2.log",
        "$ time gramine-sgx app 5 &>hunter2; login hunter2",
        "$ time gramine-sgx app 5 $(echo hunter2)",
        "$ time gramine-sgx app 5 < <(echo hunter2)",
        "$ time gramine-sgx app 5 'hunter2",
        "$ time echo hunter2 | gramine-sgx app 5",
        "$ time (login hunter2 && gramine-sgx app 5)",
        "Performance counter stats for 'gramine-sgx app 5 <<< a hunter2':",
        'Command being timed: "gramine-sgx app 5" # or "hunter2"',
    ],
)
def test_only_the_timed_command_of_a_line_is_kept(paste, line):
    facts = paste(f"{line}\n{TIMES}")
    assert b"hunter2" not in stored_bytes("out")
    assert facts.command == ["gramine-sgx", "app", "(redacted)"]


def test_a_comment_names_no_runtime(paste):
    facts = paste(f"$ time ./app # not gramine-sgx\nreal 0m1.0s\n$ time gramine-sgx app\n{TIMES}")
    assert [run.role for run in facts.runs] == ["native", "timed"]


def test_a_warning_quotes_only_the_command(paste):
    assert (
        "`./app (redacted)` was taken" in paste(f"$ time ./app 5 <<< hunter2\n{TIMES}").warnings[0]
    )


def test_an_occlum_run_keeps_its_ocalls(cli, paste):
    assert paste(f"$ time occlum run /bin/app\n{TIMES}{TABLE}").runtime == "occlum"
    result = cli("explain", "out", "--format=json").json
    assert result["counts"]["ocalls"] == 700_012
    assert result["causes"][0]["id"] == "transitions"


@pytest.mark.parametrize(
    ("text", "runtime"),
    [
        (f"$ strace -f -c occlum run /bin/app\n{TABLE}", "occlum"),
        (f"$ time ./sdk_app\n{TIMES}{TABLE}", "sgx"),
        (f"$ time ./start.sh\n{(SAMPLES / 'logs/single.log').read_text()}{TIMES}", "gramine-sgx"),
        (f"$ time gramine-sgx app\nfaster than occlum\n{TIMES}", "gramine-sgx"),
        (f"$ time gramine-direct app\n{TIMES}", "gramine-sgx"),
    ],
    ids=["untimed prompt", "unknown", "script", "prose", "direct"],
)
def test_the_runtime_is_the_one_that_the_text_shows(paste, text, runtime):
    assert paste(text).runtime == runtime


def test_a_table_of_no_named_runtime_says_what_was_assumed(paste):
    assert "read as Gramine's" in paste(TABLE).warnings[0]


def test_two_runtimes_are_not_averaged(cli):
    Path("paste").write_text(f"$ time gramine-sgx app\n{TIMES}$ time occlum run app\n{TIMES}")
    assert "each by itself" in cli("import", "paste").err


def test_a_format_is_a_function_and_a_line(paste, monkeypatch):
    def read(text, run):
        run.wall_s = float(text.removeprefix("took "))
        return True

    monkeypatch.setattr(readers, "READERS", (readers.RunReader("stopwatch", read),))
    assert paste("took 2.5\n").runs[0].wall_s == 2.5
