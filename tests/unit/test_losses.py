"""`record` when something around the program fails: nothing leaks, is lost, or is blamed wrongly."""

import json
from pathlib import Path

import pytest

from sgxprof.collectors.host import perf_stat
from sgxprof.collectors.runtimes import launchers
from sgxprof.collectors.runtimes.gramine import refusals, sources
from sgxprof.core import SgxprofError, storage
from sgxprof.core.facts import Facts, Run
from sgxprof.core.secrets import public_line

from ..builders import saved, small_writes


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("redis-benchmark -p 16379 -q -t set,get -n 20000", None),
        ("wrk -t2 -c8 -d5s http://127.0.0.1:8080/", None),
        ("python3 load.py 11311 8000", "python3 load.py (redacted)"),
        ("redis-benchmark -a 123456", "redis-benchmark (redacted)"),
        ("curl -H 'Authorization: Bearer x' http://localhost/", "curl (redacted)"),
        ("ab http://127.0.0.1/?token=x", "ab (redacted)"),
        ("TOKEN=x ./load.sh", "TOKEN=(redacted) ./load.sh"),
    ],
)
def test_only_the_harmless_words_of_a_load_are_stored(line, kept):
    assert public_line(line) == (kept or line)


def test_switches_in_user_mode_are_no_count():
    run = Run(pass_name="timing")
    perf_stat.read("0;;context-switches:u;1;100.00;;\n77;;page-faults:u;1;100.00;;\n", run)
    assert (run.context_switches, run.faults, run.by_perf) == (None, 77, True)


@pytest.mark.parametrize(
    ("line", "status", "remedy"),
    [
        ("error: Cannot open /dev/sgx_enclave (permission denied). This", 243, "may not open"),
        ("error: Cannot open /dev/sgx/enclave (permission denied). This", 243, "may not open"),
        ("error: Cannot open /dev/isgx (permission denied). This", 243, "may not open"),
        ("error: Cannot open /dev/sgx_enclave (Permission denied (EACCES)).", 243, "may not open"),
        ("error: Cannot open SGX driver device. Please make sure", 254, "no SGX device"),
        (
            "error: Allocating buffer to hold loader entrypoint binary of size 9 failed",
            139,
            "too small",
        ),
        (
            "[P1:T1:a] error: libos_init() failed in init_stack: Cannot allocate memory",
            1,
            "too small",
        ),
        ("error: libos_init() failed in init_threading: Cannot allocate memory", 1, "max_threads"),
        ("a: error while loading shared libraries: c.so: failed to map segment", 127, "too small"),
        (
            "error: 'sgx.preheat_enclave' manifest option makes no sense with EDMM",
            1,
            "could not start",
        ),
    ],
)
def test_refusals(line, status, remedy):
    assert remedy in refusals.diagnose(f"Gramine is starting.\n{line}\n", status)


@pytest.mark.parametrize(
    "command",
    [
        "echo occlum",
        "ls /opt/occlum",
        "echo gramine-sgx hello",
        "env A=1 echo gramine-sgx",
        "echo occlum run",
    ],
)
def test_an_argument_is_no_launcher(command):
    assert launchers.recognise(command.split()).runtime == "native"


def test_anothers_template_is_not_expanded(monkeypatch):
    Path("other.manifest.template").write_text('libos.entrypoint = "/other"\nsgx.debug = true\n')
    monkeypatch.setattr("sgxprof.manifests.template.parse", lambda *_: pytest.fail("expanded"))
    assert sources.intended("true", None) is None


def test_names_that_are_not_utf8_are_stored_as_escapes():
    storage.write(
        Path("f.json"),
        Facts(format=1, created="", runtime="native", options={"caf\udce9": "\udcff"}),
    )
    assert json.loads(Path("f.json").read_text())["options"] == {"caf\\udce9": "\\udcff"}


def test_a_stored_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(storage, "_MOST_MIB", 1)
    storage.write(Path("large.json.gz"), "x" * (2 << 20))
    with pytest.raises(SgxprofError, match="over 1 MiB"):
        storage.read(Path("large.json.gz"), str, "")


@pytest.mark.parametrize(
    "arguments",
    [
        "record --pid 99999999999999999999999 --duration 1",
        "record --pid 1 --duration 1e300",
        "record --repeat 2000000000 -- true",
        "explain deep",
        "explain run -o loop",
        "explain a\x1b[31m",
        "explain --a\x1b[31m",
    ],
)
def test_bad_input_gets_a_plain_message(cli, arguments):
    saved(small_writes(), "run")
    Path("loop").symlink_to("loop")
    Path("deep").mkdir()
    Path("deep/recording.json").write_text('{"x":' + "[" * 100_000)
    outcome = cli(*arguments.split(" "))
    assert outcome.status in (1, 2)
    assert "sgxprof" in outcome.err
    assert "\x1b" not in outcome.err


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("Enclave size not a power of two", "sgx.enclave_size must be a power of two"),
        ("'sgx.max_threads' not found in the manifest", "sgx.max_threads is missing or zero"),
        ("'sgx.max_threads' must be a positive number", "sgx.max_threads is missing or zero"),
        ("Too large 'sgx.max_threads'", "sgx.max_threads is above"),
        ("Too large 'sgx.insecure__rpc_thread_num'", "sgx.insecure__rpc_thread_num is above"),
    ],
)
def test_a_size_or_count_that_gramine_refuses_is_named(error, reason):
    log = f"error: {error}\nerror: Parsing manifest failed\n"
    assert refusals.diagnose(log, 234).startswith(reason)
