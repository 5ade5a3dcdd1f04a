"""The probe on a Gramine whose version sgxprof has no offsets for."""

import pytest

from sgxprof.manifests import install

from ..enclaves import folded, newest, under

WRITES = ("--", "gramine-sgx", "small_writes", "5000")


@pytest.fixture
def as_unknown_version(monkeypatch):
    """Returns a function that enters an example's folder, with a Gramine that has a new version."""

    def enter(machine, example):
        folder = machine.example(example)
        monkeypatch.chdir(folder)
        for name, value in machine.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(install, "_version", lambda *_: "1.10post~UNRELEASED")
        return folder

    return enter


def test_a_debug_build_is_probed_by_its_debug_info(debug, cli, as_unknown_version):
    folder = as_unknown_version(debug, "small_writes")
    done = cli("record", "--repeat=1", *WRITES)
    assert done.status == 0, done.err
    runs = newest(folder).facts.runs
    assert [run.pass_name for run in runs] == ["probe", "stacks"]
    assert runs[1].peak_bytes
    paths = folded(debug, folder, "--view", "ocalls")
    assert under(paths, "main;append_log;write;") == pytest.approx(5000, abs=2)
