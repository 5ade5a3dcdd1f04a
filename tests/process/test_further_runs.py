"""A plain `record` of a native command changes the world as one run of that command does."""

import os
import subprocess
from pathlib import Path

import pytest

from .. import effects, rig
from ..commands import newest, record
from ..terminal import QUESTION, run_at_terminal

APPENDS = ["sh", "-c", "echo x >> ledger.txt"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("bin") / "effects"
    subprocess.run(["cc", "-g", "-O1", "-o", path, effects.SOURCE], check=True)
    return str(path)


def record_by_default(command, *, has_terminal):
    if has_terminal:
        status, said = run_at_terminal([rig.SGXPROF, "record", "--", *command])
    else:
        done = record("--", *command)
        status, said = done.returncode, done.stderr
    assert status == 0, said
    return said


def lines():
    return len(Path("ledger.txt").read_text().splitlines())


@pytest.mark.parametrize("has_terminal", [False, True])
@pytest.mark.parametrize("action", ["append", "delete", "rename", "create", "seal"])
def test_files_are_left_as_by_one_run(program, tmp_path, action, has_terminal):
    subprocess.run([program, action], cwd=effects.fresh_data(tmp_path), check=True)
    expected = effects.data_in(tmp_path)
    assert expected != effects.data_in(effects.fresh_data(tmp_path))

    said = record_by_default([program, action], has_terminal=has_terminal)

    assert effects.data_in(tmp_path) == expected
    assert [run.pass_name for run in newest().facts.runs] == ["trace"]
    assert "changed files" in said
    assert "--yes" in said


@pytest.mark.parametrize("has_terminal", [False, True])
def test_a_server_hears_one_message(program, has_terminal):
    with effects.listener() as (port, received):
        record_by_default([program, "send", port], has_terminal=has_terminal)
        assert received() == [b"pay\n"]


def test_the_only_run_still_names_the_function(program, tmp_path, cli):
    effects.fresh_data(tmp_path)
    record_by_default([program, "append", "20000"], has_terminal=False)
    text = cli("explain").out
    assert "append_lines" in text
    assert "--yes" in text


def test_a_program_that_leaves_nothing_is_repeated(program, tmp_path):
    effects.fresh_data(tmp_path)
    said = record_by_default([program, "read"], has_terminal=True)
    assert QUESTION not in said
    assert len(newest().runs_as("timed")) > 1


@pytest.mark.parametrize("option", [["--yes"], ["--repeat", "2"], ["--prepare", "true"]])
def test_repeats_that_were_asked_for_are_made(option):
    assert record(*option, "--", *APPENDS).returncode == 0
    assert lines() >= len(newest().facts.runs) > 1


def test_a_yes_at_the_terminal_allows_repeats():
    status, said = run_at_terminal([rig.SGXPROF, "record", "--", *APPENDS], answer="y\n")
    assert (status, said.count(QUESTION)) == (0, 1)
    assert lines() > 1


def test_once_is_one_run_even_with_yes():
    assert record("--once", "--yes", "--", *APPENDS).returncode == 0
    assert lines() == 1


@pytest.mark.parametrize(
    "script",
    [
        "(echo x >> ledger.txt) & wait",
        "exec 3>> ledger.txt; echo x >&3",
        "echo x | tee -a ledger.txt",
        "echo x >> ledger.txt; exit 3",
    ],
)
def test_a_write_is_seen_however_it_is_made(script):
    record("--", "sh", "-c", script)
    assert lines() == 1


def test_the_environment_is_the_users_own():
    variables = {"PATH": os.environ["PATH"], "ONLY": "this"}
    done = record("--once", "--", "/usr/bin/env", env=variables)
    assert sorted(done.stdout.splitlines()) == ["ONLY=this", f"PATH={os.environ['PATH']}"]


def in_bash(line):
    script = line.replace("sgxprof", rig.SGXPROF)
    done = subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "sgxprof record -- sort -o ledger.txt <(echo x)",
        "sgxprof record -- sh -c 'echo x >&3' 3>> ledger.txt",
        "echo 'echo x >&3' > script; sgxprof record -- sh script 3>> ledger.txt",
    ],
)
def test_the_program_gets_the_descriptors_that_it_was_given(line):
    in_bash(line)
    assert (lines(), len(newest().facts.runs)) == (1, 1)


def test_a_program_that_removes_its_input_is_told_how_to_repeat(program, tmp_path):
    effects.fresh_data(tmp_path)
    assert "--prepare" in record_by_default([program, "delete"], has_terminal=False)
    assert "--prepare" not in record_by_default([program, "append"], has_terminal=False)


@pytest.mark.parametrize(
    ("script", "expected"), [("echo $0", ["a", "b", "c", "d"]), ("read y; echo $y", ["b", "d"])]
)
def test_piped_input_that_the_program_does_not_read_is_left(script, expected):
    command = f"sgxprof record -- sh -c '{script} >> ledger.txt' $x"
    in_bash(f"printf '%s\\n' a b c d | while read x; do {command}; done")
    assert Path("ledger.txt").read_text().split() == expected


def test_a_later_run_may_read_less_of_the_input_than_the_first():
    script = "test -e seen || read line; touch seen"
    done = record("--repeat=2", "--passes=timing", "--", "sh", "-c", script, input="a\nb\n")
    assert "Traceback" not in done.stderr
    assert len(newest().facts.runs) == 2
