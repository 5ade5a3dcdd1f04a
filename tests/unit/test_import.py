from pathlib import Path

import pytest

from sgxprof.collectors.imports import readers
from sgxprof.core.costs import Costs

from ..builders import SAMPLES


@pytest.fixture
def imported(cli):
    def run(*arguments):
        outcome = cli("import", *arguments)
        assert outcome.status == 0, outcome.err
        assert cli("explain").status == 0
        return cli("explain", "--format", "json").json

    return run


def test_several_tools_make_one_recording(imported):
    names = (
        "logs/fork.log",
        "perf-stat/human.txt",
        "strace/python-fork.txt",
        "manifests/python.manifest.sgx",
    )
    result = imported("--native-seconds", "0.2", *(SAMPLES / name for name in names))
    assert (result["kind"], result["baseline"]) == ("imported", "native")
    assert (result["counts"]["ocalls"], result["counts"]["processes"]) == (25719, 2)
    assert result["overhead_s"] == pytest.approx(3.034535712)
    sizes = {cause["id"]: cause["seconds"] for cause in result["causes"]}
    assert (sizes["startup"], sizes["fork"]) == (
        pytest.approx(0.238194),
        pytest.approx(0.278503, rel=0.15),
    )
    assert (
        "/tmp"
        not in next(Path("sgxprof-runs").glob("*/recording.json"))
        .read_text()
        .partition('"env"')[2][:150]
    )


def test_a_paste_reads_like_the_clean_files(imported):
    files = [
        SAMPLES / name
        for name in ("logs/raw-syscalls.log", "perf-stat/human.txt", "strace/raw-syscalls.txt")
    ]
    lines = "".join(path.read_text() for path in files).splitlines()
    Path("paste.txt").write_bytes(
        ("\ufeffMy run:\r\n" + "".join(f"    {line}  \r\n" for line in lines)).encode()
    )
    clean, pasted = imported(*files), imported("paste.txt")
    assert pasted | {"created": ""} == clean | {"created": ""}
    assert clean["counts"]["traps"] == 5019


def test_straces_titles_are_no_prompt(imported):
    result = imported(SAMPLES / "strace/python-fork.txt")
    assert not any("taken to be" in text for text in result["warnings"])


def test_windows_of_one_process_add_up(imported):
    assert imported(SAMPLES / "logs/windows.log")["counts"] == {
        **dict.fromkeys(("ecalls", "switchless", "fallbacks")),
        "ocalls": 15453,
        "aex": 355,
        "traps": 88,
        "processes": 1,
    }


def test_one_warning_is_not_a_rate(imported):
    Path("log").write_text("Emulating a raw syscall instruction. This degrades performance\n")
    result = imported("log", "--sgx-seconds", "98")
    assert result["causes"] == []
    assert result["counts"]["traps"] is None
    assert result["unjudged"][0]["id"] == "emulation"
    assert result["unjudged"][0]["command"].startswith("sgxprof record")


def test_perf_stat_of_both_sides(imported):
    for name, command, seconds in (
        ("a", "gramine-sgx app", 4),
        ("b", "./app", 1),
        ("c", "gramine-direct app", 2),
    ):
        Path(name).write_text(
            f" Performance counter stats for '{command}':\n {seconds}.0 seconds time elapsed\n"
        )
    assert imported("a", "b", "c")["wall_s"] == {"native": 1, "direct": 2, "sgx": 4}


def test_profiles(imported):
    result = imported(*sorted((SAMPLES / "profiles").glob("redis-ocall-outer-*")))
    assert result["counts"]["ocalls"] == 15453


@pytest.mark.parametrize("name", ["wrong-signer", "stale-entrypoint-hash", "untrusted-runtime"])
def test_a_failed_start_is_no_profile(cli, name):
    outcome = cli("import", "-o", "out", SAMPLES / "refusals" / f"{name}.log")
    assert (outcome.status, Path("out").exists()) == (1, False)
    assert "did not start" in outcome.err


def test_bad_input_leaves_nothing(cli):
    Path("notes").write_text("warning: nothing to see\n")
    for arguments in (["notes"], ["absent"], ["."], []):
        assert cli("import", "-o", "out", *arguments).status in (1, 2)
    assert not Path("out").exists()


SESSION = """$ time ./app
real 0m1.000s
user 0m0.900s
sys 0m0.100s
me@box:~/app$ time gramine-sgx app
real 0m9.000s
user 0m8.000s
sys 0m0.500s
"""


def test_a_pasted_comparison(cli, imported):
    Path("session").write_text(SESSION)
    assert imported("session")["wall_s"] == {"native": 1, "direct": None, "sgx": 9}
    Path("bare").write_text(
        "".join(line + "\n" for line in SESSION.splitlines() if "$" not in line)
    )
    assert "--native-seconds" in cli("import", "bare").err


def test_a_manifest_above_a_log_and_quoted_secrets(imported):
    log = (SAMPLES / "logs/single.log").read_text()
    Path("report").write_text(f'sgx.enclave_size = "8G"\n{log}> loader.env.PW = "hunter2"\n')
    result = imported("report")
    assert result["counts"]["ocalls"] == 2399
    assert "8 GiB" in result["causes"][0]["evidence"][0]
    assert not any(
        b"hunter2" in p.read_bytes() for p in Path("sgxprof-runs").rglob("*") if p.is_file()
    )


def test_stated_threads_do_not_hide_a_cause(imported):
    Path("log").write_text("----- SGX stats for thread 5 -----\n # of EEXITs: 500000\n" * 2)
    (cause,) = imported("log", "--sgx-seconds=20", "--native-seconds=2", "--threads=32")["causes"]
    on_one_thread_s = 1e6 * Costs("icelake")["ocall"].seconds.high
    assert (cause["id"], cause["high_s"]) == ("transitions", pytest.approx(on_one_thread_s))


def test_a_child_that_fails_is_no_failed_start(imported):
    log = (SAMPLES / "logs/single.log").read_text()
    Path("log").write_text(f"[P2:T2:] error: libos_init() failed in restore\n{log}")
    assert imported("log")["counts"]["ocalls"] == 2399


def test_a_format_is_one_line_in_the_readers(cli, monkeypatch):
    def read(text, run):
        run.wall_s = 2.5 if "stopwatch" in text else run.wall_s
        return "stopwatch" in text

    monkeypatch.setattr(
        readers, "READERS", (*readers.READERS, readers.RunReader("a stopwatch", read))
    )
    Path("paste.txt").write_text("stopwatch: two and a half seconds\n")
    assert "paste.txt: a stopwatch" in cli("import", "-o", "run", "paste.txt").err
    assert cli("explain", "run", "--format=json").json["wall_s"]["sgx"] == 2.5
