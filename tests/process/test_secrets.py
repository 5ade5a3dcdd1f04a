"""No planted word reaches the recording of a real program."""

import os
import shlex
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, settings

from sgxprof.core.recording import Recording

from .. import planted
from ..commands import record

# It prints its arguments and its environment, and tries each argument as a file's name.
PROGRAM = '#!/bin/sh\necho "$@"; env >&2; for word; do cat -- "$word" </dev/null; done; exit 0\n'


def write_program():
    Path("app").write_text(PROGRAM)
    Path("app").chmod(0o755)


@settings(
    max_examples=5,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(planted.commands(), planted.commands(), planted.manifests())
def test_no_word_reaches_a_recording(words, prepare, manifest):
    write_program()
    Path("planted.manifest").write_text(manifest)
    output = Path(tempfile.mkdtemp(dir=".")) / "r"
    done = record(
        "-o",
        output,
        "--repeat",
        "1",
        "--manifest",
        "planted.manifest",
        "--prepare",
        shlex.join(prepare),
        "--native",
        shlex.join(words),
        "--",
        *words,
        env=os.environ | {"API_TOKEN": planted.MARKS[0]},
    )
    assert done.returncode == 0, done.stderr
    assert Recording.load(output).trace().calls
    assert planted.leaks(output) == []


def test_keep_arguments_keeps_every_command():
    write_program()
    options = ("--keep-arguments", "--prepare", "./app 1", "--native", "./app 2", "--repeat", "1")
    assert record("-o", "r", *options, "--", "./app", "3").returncode == 0
    facts = Recording.load("r").facts
    assert facts.command == ["./app", "3"]
    assert (facts.options["--prepare"], facts.options["--native"]) == ("./app 1", "./app 2")
    assert 'loader.argv = ["./app", "3"]' in Path("r", facts.template).read_text()
