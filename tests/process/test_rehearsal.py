"""A start script is followed to its `exec`, and nothing that it does happens meanwhile."""

from pathlib import Path

import pytest

from sgxprof.collectors.running.rehearsal import StartScript
from sgxprof.collectors.runtimes.gramine.scripts import GramineScript
from sgxprof.manifests.manifest import Manifest

from ..containers import START_SCRIPT


def script(text):
    Path("start.sh").write_text(f"#!/bin/bash\n{text}\n")
    Path("start.sh").chmod(0o755)
    return ["./start.sh"]


def rehearse(text):
    return StartScript.recognise(script(text)).rehearse()


@pytest.mark.parametrize(
    ("front", "wrapper", "launcher"),
    [
        ("./start.sh", [], "gramine-sgx"),
        ("/bin/bash start.sh", [], "gramine-sgx"),
        ("nice -n 1 sh start.sh", ["nice", "-n", "1"], "gramine-sgx"),
        ("env GRAMINE_MODE=direct ./start.sh", [], "gramine-direct"),
    ],
)
def test_a_script_like_gscs_is_followed(front, wrapper, launcher):
    Path("lib/site-packages").mkdir(parents=True)
    script(START_SCRIPT.format(prefix=".", app="/app/entrypoint"))
    followed = GramineScript.follow([*front.split(), "two words", "", "$(x)\n"])
    *in_front, found, app = followed.direct_command[:-3]
    assert (in_front, Path(found).name, app) == (wrapper, launcher, "/app/entrypoint")
    assert followed.direct_command[-3:] == ["two words", "", "$(x)\n"]
    assert followed.rehearsal.variables["PYTHONPATH"].endswith(":./lib/site-packages")
    assert followed.rehearsal.skipped_lines == []


def test_variables_functions_and_the_folder_are_followed(monkeypatch, tmp_path):
    monkeypatch.setenv("GONE", "1")
    Path("app").mkdir()
    rehearsal = rehearse(
        'set -euo pipefail\nexec 2>&1\nunset GONE\nenter() { cd "$(dirname "$0")/app"; }\nenter\n'
        'ARGS=(a "b c")\necho starting >&2\nA="x y" exec program "${ARGS[@]}"'
    )
    assert rehearsal.command == ["program", "a", "b c"]
    assert (rehearsal.folder, rehearsal.variables) == (tmp_path / "app", {"A": "x y", "GONE": None})
    assert rehearsal.skipped_lines == []


@pytest.mark.parametrize(
    "line",
    [
        "rm data",
        "/bin/rm data",
        'A="b c" rm data',
        "R=rm; $R data",
        "command rm data",
        "echo more >> data",
        "> data",
        "echo x 2>/dev/null >data",
        "echo x | tee data",
        "find . -name data -delete",
        "find . -name data '-delete'",
        "f() { rm data; }; f",
        "trap 'rm data' EXIT",
        "rm data &",
        "{ rm data; } &",
        "if rm data; then :; fi",
        "X=$(rm data)",
        "export X=`rm data`",
        "(rm data)",
        "cat <(rm data)",
        "eval 'rm data'",
        "set +T; (rm data)",
        "{ echo x; } > data",
        "(echo x) 2>&1 >data",
        "for i in 1; do echo x; done >data",
        "exec > data",
    ],
)
def test_nothing_is_changed_and_the_line_is_not_taken_for_harmless(line):
    Path("data").write_text("kept")
    rehearsal = rehearse(f"set -e\n{line}\nexec program")
    assert Path("data").read_text() == "kept"
    assert "line 3" in rehearsal if isinstance(rehearsal, str) else 3 in rehearsal.skipped_lines


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("gramine-sgx app", "does not end in an `exec`"),
        ("exec gramine-sgx app $(./choose)", "line 2"),
        (". ./settings\nexec gramine-sgx app", "line 2"),
        ("exec gramine-sgx app < input", "line 2"),
        ("exec gramine-sgx app | cat", "line 2"),
        ("exec ./other # not gramine-sgx", "is not one of `gramine-sgx APP`"),
    ],
)
def test_a_script_that_cannot_be_followed_gets_the_reason(text, reason):
    assert reason in GramineScript.follow(script(text))


def test_other_commands_are_left_alone():
    assert GramineScript.follow(script("exec ./native")) is None
    assert GramineScript.follow(["sh", "-c", "exec gramine-sgx app"]) is None
    assert GramineScript.follow(["cat", *script("exec gramine-sgx app")]) is None


def test_relative_paths_need_the_scripts_folder():
    followed = GramineScript.follow(script("cd /\nexec gramine-sgx app"))
    assert followed.direct_command[1] == "/app"
    assert followed.problem_with(Manifest({"sgx": {"allowed_files": ["file:/data"]}})) is None
    assert "relative" in followed.problem_with(Manifest({"sgx": {"allowed_files": ["file:data"]}}))
