"""Only what is known to be safe gets into a recording."""

import json
import shlex
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxprof.collectors.host import perf_stat, strace, vtune_report
from sgxprof.collectors.imports.safe_text import keep
from sgxprof.collectors.runtimes.gramine import gramine_log, refusals
from sgxprof.core.facts import Run
from sgxprof.core.secrets import public_command, public_title
from sgxprof.manifests.manifest import Manifest

from ..builders import SAMPLES

SECRET = "hunter2"
TEXTS = [
    path
    for kind in ("logs", "perf-stat", "refusals", "strace")
    for path in sorted((SAMPLES / kind).iterdir())
]
OTHER_TOOLS = """\
real\t1m2.500s
40.00user 2.25system 1:02.50elapsed 67%CPU (0avgtext+0avgdata 2000maxresident)k
0inputs+8outputs (0major+93minor)pagefaults 0swaps
\tCommand being timed: "gramine-sgx app"
\tElapsed (wall clock) time (h:mm:ss or m:ss): 0:01:02.50
\tMinor (reclaiming a frame) page faults: 707887
 Performance counter stats for 'gramine-sgx app' (5 runs):
     3.600,45 msec task-clock:u   #    1,113 CPUs utilized   ( +-  0,31% )
     0.053855015;53.61;msec;task-clock;53608171;100.00;1.072;CPUs utilized
    3.25 +- 0.01 seconds time elapsed  ( +-  0.31% )
    60.63%  loader  [kernel.kallsyms]  [k] sgx_ioc_enclave_add_pages
   - 70.89% libos_syscall_entry
SGX2 (EAUG, EACCEPT, EMODPR, ...): false
EPC size: 0x5d80000
Function,CPU Time,Module
"hash(int, int)",3.0,app
"""


def stored(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def figures(text):
    run, log = Run(pass_name="timing"), gramine_log.parse(text)
    perf_stat.read(text, run)
    strace.read(text, run)
    return run, log.counters, log.load_times_s, log.profile_files, refusals.diagnose(text, None)


@pytest.mark.parametrize("path", TEXTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_is_kept_has_all_the_figures(path):
    kept = keep(path.read_text())
    assert figures(kept) == figures(path.read_text())
    assert keep(kept) == kept


def test_the_tools_own_lines_stay_whole():
    assert keep(OTHER_TOOLS) == OTHER_TOOLS
    assert keep("") == ""


@pytest.mark.parametrize("shape", ["{} " + SECRET, "{}," + SECRET, SECRET + " {}", "{}\n" + SECRET])
def test_nothing_gets_in_beside_a_known_line(shape):
    for text in (OTHER_TOOLS, *(path.read_text() for path in TEXTS)):
        # After a function's name, a comma may belong to it, and so does a cell's first word.
        lines = [line for line in text.splitlines() if "[k]" not in line and ",app" not in line]
        assert SECRET not in keep("\n".join(map(shape.format, lines)))


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (f"[P1:T1:{SECRET}] warning: Unsupported system call {SECRET}", "[P1:T1:] warning: Unsupported system call"),
        (f"Profile data written to {SECRET}", "Profile data written to"),
        (f"error: load_enclave() failed with error: {SECRET}", "error: load_enclave() failed with error"),
        (f"5 page-faults # 1.0 {SECRET}", "5 page-faults"),
        (f"T={SECRET} ./app  4.00s user 2.25s system 67% cpu 9.50 total", "4.00s user 2.25s system 67% cpu 9.50 total"),
        (f"Performance counter stats for 'env T=a {SECRET} ./app':", "Performance counter stats for 'env T=(redacted) ./app':"),
        (f"1.00%  app  libc.so  [.] memset {SECRET}", "1.00%  app  libc.so  [.] memset"),
        (f"2.52 0.000012 4 3 {SECRET}", "2.52 0.000012 4 3 unknown"),
    ],
)  # fmt: skip
def test_a_line_is_cut_down_to_what_is_known(line, kept):
    assert keep(line) == f"{kept}\n[sgxprof left out 0 lines, and parts of 1]\n"


def test_what_is_left_out_is_counted():
    text = f"-----BEGIN KEY-----\n{SECRET}\n4111 1111 1111 1111\n7 {SECRET}\nerror: {SECRET}\n"
    assert keep(text + "  # of AEXs: 5\n") == "  # of AEXs: 5\n[sgxprof left out 5 lines]\n"
    reader = gramine_log.LogReader()
    reader.read_lines(["Out-of-memory in library OS\n"] * 1200 + [f"{SECRET}\n"])
    assert keep(reader.text).endswith("OS\n[sgxprof left out 202 lines]\n")


def test_vtune_keeps_its_names_and_numbers():
    text = f"Function;Note;Ticks;Module\nf;{SECRET};3;app\ng;x;1;app\n\n{SECRET}\n{SECRET};a;1;b\n"
    assert keep(text).startswith("Function;;;Module\nf;;3;app\ng;;1;app\n\n[sgxprof left out 2")
    assert SECRET not in keep(text)
    assert vtune_report.parse("Function,CPU Time\nf,1 234\ng,1e999\n") is None


def test_no_parsed_field_has_the_programs_data():
    text = (
        f"[P1:T1:app] trace: ---- {SECRET}(1)\nUnsupported system call {SECRET}\n"
        f"Profile data written to {SECRET}\nUnsupported system call 451\n"
    )
    log = gramine_log.parse(text)
    assert SECRET not in msgspec.json.encode(log).decode()
    assert log.unsupported_syscalls == {"unknown": 1, "451": 1}
    titles = "% time seconds usecs/call calls errors syscall\n"
    assert strace.parse(f"{titles}the key for 5 {SECRET}\n1.0 0.1 1 2 {SECRET}\n") == {"unknown": 2}


@given(st.lists(st.sampled_from([SECRET, *" \n\t'\"\\;&|()$`=#{}"]), max_size=8).map("".join))
def test_no_value_gets_through_any_quoting(value):
    line = f"T={shlex.quote(value)} ./app"
    for words in (
        ["env", f"T={value}", "./app"],
        ["sh", "-c", line],
        ["sh", "-c", shlex.join(["env", f"T={value}", "./app"])],
        ["sh", "-c", shlex.join(["sh", "-c", f"cd x; {line}"])],
    ):
        assert SECRET not in "".join(public_command(words))
        assert SECRET not in public_title(" ".join(words))


@pytest.mark.parametrize(
    "line",
    [
        'loader.evn.TOKEN = "{}"',
        'fs.insecure_keys.disk = "{}"',
        'loader.log_fil = "{}"',
        'anything = ["{}"]',
        'sgx.debug = "{}"',
        'sgx.enclave_size = "{}"',
        'sgx.ra_client_spid = "{}"',
        'loader.env.OMP_X.token = "{}"',
        'loader.argv = ["env", "T={}", "app"]',
        'fs.mounts = [{{ path = "/d", key = "{}" }}]',
        'sgx.trusted_files = [{{ uri = "file:pin", sha256 = "{}" }}]',
        'sgx.allowed_files = ["{}"]',
    ],
)
def test_a_manifest_keeps_only_known_values(line):
    assert SECRET not in json.dumps(Manifest.parse(line.format(SECRET), "test").redacted())


def test_import_stores_nothing_of_the_programs(cli):
    Path("session").write_text(
        f"$ time env TOKEN={SECRET} gramine-sgx app\nGramine is starting\nTOKEN is {SECRET}\n"
        f"  # of EEXITs: 99 {SECRET}\n40% time in {SECRET}\nreal 0m9.0s\n"
    )
    Path("other").write_text(
        f" Performance counter stats for 'env A=b {SECRET} ./app':\n 1.0 seconds time elapsed\n"
    )
    Path("manifest").write_text(f'libos.entrypoint = "/app"\nloader.evn.X = "{SECRET}"\n')
    assert cli("import", "-o", "both", "session", "other", "manifest").status == 0
    assert cli("import", "-o", "one", "other").status == 0
    assert SECRET.encode() not in stored("both") + stored("one")
    result = cli("explain", "both", "--format", "json").json
    assert result["command"] == ["env", "TOKEN=(redacted)", "gramine-sgx", "app"]
    assert (result["counts"]["ocalls"], result["wall_s"]["native"]) == (99, 1)
    assert b"`env A=(redacted) ./app` was taken" in stored("one")
