"""A few of the set-ups of `make failures`, on real Gramine."""

import pytest

from ..commands import stored_bytes
from ..failure_cases import BROKEN, HEALTHY, Case, SetUp

ONE_RUN = ("--passes", "probe", "--repeat", "1")


@pytest.mark.parametrize("name", ["unmounted_file", "system_call"])
def test_the_reason_comes_first_and_its_line_mends(release, tmp_path, name):
    set_up = SetUp(release, BROKEN[name], tmp_path)
    done, text = set_up.record("before", *ONE_RUN)
    assert done.returncode != 0
    assert text.startswith("Failed, because")
    assert BROKEN[name].reason in text.splitlines()[0]
    set_up.follow(text)
    release.run(["gramine-sgx", "app", *set_up.arguments], tmp_path, check=True)


def test_the_log_of_the_copy_is_not_stored(release, tmp_path):
    set_up = SetUp(release, Case("/usr/bin/cat hunter2"), tmp_path)
    _, text = set_up.record("run", *ONE_RUN)
    assert text.startswith("Failed. The program exited with status 1.")
    assert b"hunter2" not in stored_bytes(tmp_path / "run")


def test_grep_without_a_match_is_healthy(release, tmp_path):
    set_up = SetUp(release, HEALTHY["grep_without_match"], tmp_path)
    done, _ = set_up.record("run", "--passes", "probe,native", "--repeat", "1")
    assert "ailed" not in done.stderr
    assert set_up.result("run")["causes"]


def test_tune_gives_the_reason_and_trusts_no_file_itself(release, tmp_path):
    done = SetUp(release, BROKEN["untrusted_file"], tmp_path).run("tune")
    assert done.returncode == 1
    assert done.stdout.startswith("Failed, because words.txt is not among")
