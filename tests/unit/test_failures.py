"""A failure that no command foresaw still gets its true cause, and a next step."""

import errno
import os
import subprocess

import pytest

from sgxprof.analyzers import explanation
from sgxprof.tools.commands import doctor
from sgxprof.tools.main import main

from .. import rig

RECORDING = rig.ROOT / "tests/formats/2/sdk"


def raising(error, cause=None):
    def fail(*_):
        raise error from cause

    return fail


def os_error(number, *path):
    return OSError(number, os.strerror(number), *path)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (MemoryError(), "not enough memory"),
        (ImportError("libdw.so.1: cannot open"), "(libdw.so.1: cannot open). Install sgxprof"),
        (os_error(errno.EMFILE, "a.json"), "a.json: Too many open files. Raise the limit on open"),
        (os_error(errno.EACCES, "a.json"), "a.json: Permission denied. Check the path"),
        (os_error(errno.EAGAIN), "ulimit -u"),
        (os_error(errno.EBADF), "Bad file descriptor (in sgxprof.analyzers.explanation, line"),
        (os_error(errno.EPIPE), "Broken pipe (in sgxprof.analyzers.explanation, line"),
    ],
)
def test_a_failure_of_the_machine_is_not_blamed_on_the_recording(cli, monkeypatch, error, words):
    monkeypatch.setattr(explanation.stuck, "find", raising(error))
    done = cli("explain", RECORDING)
    assert (done.status, words in done.err, "damaged" in done.err) == (1, True, False), done.err


def test_an_error_that_another_led_to_names_both(cli, monkeypatch):
    monkeypatch.setattr(explanation.stuck, "find", raising(ValueError("late"), KeyError("first")))
    said = cli("explain", RECORDING).err
    assert "ValueError: late, in sgxprof.analyzers" in said and "after KeyError: 'first'" in said


def test_a_bug_keeps_its_traceback_and_says_what_to_do(monkeypatch, capfd):
    monkeypatch.setattr(doctor, "run", raising(ZeroDivisionError()))
    with pytest.raises(ZeroDivisionError):
        main(["doctor"])
    assert "Please report it" in capfd.readouterr().err


def test_a_reader_that_has_left_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as output:
        argv = [rig.SGXPROF, "explain", RECORDING]
        done = subprocess.run(argv, stdout=output, stderr=subprocess.PIPE, timeout=120)
    assert (done.returncode, done.stderr) == (141, b"")
