"""Terminal sessions, bug reports and logs as people paste them."""

import shutil
from pathlib import Path

import pytest
import tomli

from sgxprof.core import Recording
from sgxprof.core.units import format_time

from ..builders import SAMPLES
from ..commands import stored_bytes

CASES = sorted((SAMPLES / "pastes").iterdir())


def times(seconds):
    return f"\nreal\t0m{seconds:.3f}s\nuser\t0m{seconds / 2:.3f}s\nsys\t0m0.100s\n"


def stats(ocalls):
    return (
        f"Gramine is starting\n----- Total SGX stats for process 7 -----\n  # of EEXITs: {ocalls}\n"
    )


def table(calls):
    return f"% time seconds usecs/call calls errors syscall\n99.00 1.000000 1 {calls} pwrite64\n"


@pytest.fixture
def pasted(cli):
    def run(text, *options):
        shutil.rmtree("out", ignore_errors=True)
        Path("paste").write_text(text, encoding="utf-8")
        run.said = (done := cli("import", "-o", "out", *options, "paste")).err
        assert done.status == 0, done.err
        run.text = " ".join(cli("explain", "out").out.split())
        return cli("explain", "out", "--format=json").json

    return run


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_each_kind_of_fault(cli, folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    case = tomli.loads((folder / "case.toml").read_text(encoding="utf-8"))
    *_, done = (cli(*arguments) for arguments in case["commands"])
    parsed = done.json if done.out.startswith("{") else None
    assert eval(case["check"], {"out": done.out + done.err, "code": done.status, "j": parsed})


@pytest.mark.parametrize(
    "prompt",
    [
        "$ ",
        "# ",
        "% ",
        "",
        "+ ",
        "\u276f ",
        "bash-5.1$ ",
        "sh-4.4# ",
        "box% ",
        "~/app $ ",
        "[root@box app]# ",
        "(venv) me@box:~/a b$ ",
        "me@box ~/app> ",
        "me@box app % ",
        "\u279c  app git:(main) \u2717 ",
        "\x1b[01;32mme@box\x1b[00m:\x1b[01;34m~\x1b[00m$ ",
    ],
)
@pytest.mark.parametrize("timer", ["time", "sudo /usr/bin/time -p", "cd app && time"])
def test_prompts(pasted, prompt, timer):
    if timer.startswith("cd") and prompt in ("# ", "% ", "", "+ ", "box% "):
        timer = "OMP_NUM_THREADS=2 time"  # `# cd` may be a comment
    result = pasted(f"{prompt}{timer} ./a 5{times(10)}{prompt}{timer} gramine-sgx a 5{times(11)}")
    assert (result["wall_s"]["native"], result["wall_s"]["sgx"]) == (10, 11)


@pytest.mark.parametrize(
    "prefix",
    [
        "app-1  | ",
        "app_1 | 2024-05-01T10:00:00.123456789Z ",
        "> > ",
        "10:00:01 ",
        "#12 0.345 ",
        "2024-05-01T10:00:00.1234567Z ",
        "May 01 10:00:00 box run.sh[812]: ",
        "[pod/a-7f/app] ",
        "2024-05-01T10:00:00+0200 box app[8]: ",
        "test\tRun it\t2024-05-01T10:00:00.1Z ",
        "\u00a0\u00a0\u200b",
    ],
)
def test_prefixes(pasted, prefix):
    text = f'sgx.enclave_size = "8G"\n$ time gramine-sgx a\n{stats(900)}{times(9)}'
    clean = pasted(text)
    marked = pasted("".join(prefix + line for line in text.splitlines(keepends=True)))
    assert marked | {"created": ""} == clean | {"created": ""}
    assert (clean["counts"]["ocalls"], clean["wall_s"]["sgx"]) == (900, 9)


FISH = "____\nExecuted in {} fish external\n usr time 1,20 secs 0,00 micros 1,20 secs\n sys time 9,00 millis\n"
HYPERFINE = (
    "Benchmark {}\n  Time (mean \u00b1 \u03c3): {} \u00b1 5.1 ms [User: 1.200 s, System: 9.0 ms]\n"
)


@pytest.mark.parametrize(
    "text",
    [
        f"$ time ./a\n{FISH.format('250,00 millis')}$ time gramine-sgx a\n{FISH.format('1,50 mins')}",
        "$ hyperfine ./a 'gramine-sgx a'\n"
        + HYPERFINE.format("1: ./a", "250.0 ms")
        + HYPERFINE.format("2: gramine-sgx a", "90.000 s"),
        "./a  0.20s user 0.01s system 99% cpu 0.250 total\n% time gramine-sgx a | tee log\n"
        "gramine-sgx a  1.20s user 0.009s system 9% cpu 1:30.00 total\n"
        "tee log  0.00s user 0.00s system 0% cpu 1:30.01 total\n",
        f"Without SGX:\n```{times(0.25)}```\n**With SGX**\n```\nreal 1m30s\nuser 1.2\nsys 0.009\n```",
    ],
    ids=["fish", "hyperfine", "zsh", "headings"],
)
def test_other_timers(pasted, text):
    assert pasted(text)["wall_s"] == {"native": 0.25, "direct": None, "sgx": 90}
    assert Recording.load("out").runs_of("timing")[0].cpu_s == pytest.approx(1.209)


MARKDOWN = (
    "| Command | Mean [ms] | Min [ms] | Max [ms] | Relative |\n|:---|---:|---:|---:|---:|\n"
    "| `./a \\| cat` | 250.0 \u00b1 0.7 | 248.6 | 251.0 | 1.00 |\n"
    "| `KEY=hunter2 gramine-sgx a \\| cat` | 1500.0 \u00b1 4.6 | 1492.3 | 1511.3 | 6.00 \u00b1 0.04 |\n"
)
COPIED = (
    "Command\tMean [s]\tMin [s]\tMax [s]\tRelative\n"
    "sgx\t1.500\t1.500\t1.500\t6.00\nnative\t0.250\t0.250\t0.250\t1.00\n"
)
PRINTED = HYPERFINE.format("1: ./a | cat", "250.0 ms") + HYPERFINE.format(
    "2: KEY=hunter2 gramine-sgx a | cat", "1.500 s"
)


@pytest.mark.parametrize(
    "text",
    [
        MARKDOWN,
        COPIED,
        COPIED.replace("sgx", "gramine-sgx a | cat").replace("native", "./a | cat"),
        MARKDOWN.replace("gramine-sgx a", "gramine-sgx\ta"),
        PRINTED + MARKDOWN,
        "> " + MARKDOWN.replace("\n", "\r\n>   "),
        MARKDOWN + "\nAnd our prices:\n| `gramine-sgx b` | 9.0 | 8.0 | 10.0 | 1.00 |\n",
        "output\n" * 200_000 + MARKDOWN + "output\n" * 50_000,
    ],
    ids=["markdown", "copied", "copied pipe", "tab", "twice", "quoted", "another table", "buried"],
)
def test_hyperfines_table(pasted, text):
    assert pasted(text)["wall_s"] == {"native": 0.25, "direct": None, "sgx": 1.5}
    assert b"hunter2" not in stored_bytes("out")
    assert "single runs" not in pasted.text


@pytest.mark.parametrize(
    ("titles", "row"),
    [
        ("Children Self Command Shared Object Symbol", "90.00% 61.20% a app [.] blend"),
        ("Overhead sys usr Command Shared Object Symbol", "61.20% 1.00% 60.20% a app [.] blend"),
        (
            "Overhead Period Pid:Command Shared Object Symbol IPC",
            "61.20% 9 7:a b app [.] blend  -  -",
        ),
        ("", "61.20% a /usr/bin/app 0x11d9 B [.] blend"),
    ],
)
def test_perf_reports_columns(pasted, titles, row):
    spot = pasted(f"# {titles}\n  {row}\n")["hotspots"][0]
    assert (spot["function"], spot["share"], Path(spot["module"]).name) == ("blend", 0.612, "app")


@pytest.mark.parametrize(
    ("text", "question"),
    [
        (times(10.8) + times(12.9), "do not say which"),
        (f"$ time ./a{times(1)}$ time ./b{times(1.1)}", "Which of `./a` and `./b`"),
        (f"$ time gramine-sgx a 1{times(5)}$ time gramine-sgx a 2{times(5.1)}", "different runs"),
        (f"$ time gramine-sgx a{times(5)}$ make\n$ time gramine-sgx a{times(4.5)}", "changed"),
        (f"$ time gramine-sgx a{times(5)}After EDMM:\n$ time gramine-sgx a{times(4.5)}", "changed"),
        (table(10) + table(20), "Which is the SGX run's"),
    ],
)
def test_unlike_runs_are_asked_about(cli, text, question):
    Path("paste").write_text(text)
    done = cli("import", "-o", "out", "paste")
    assert (done.status, Path("out").exists()) == (1, False)
    assert question in done.err


def test_it_says_what_each_part_was_taken_for(pasted):
    result = pasted(
        f"$ time make SGX=1{times(40)}$ time ./a small{times(1)}$ time ./a data/big{times(2)}"
        f"$ for i in 1 2; do time gramine-sgx a /big; done{times(8)}{times(9)}"
    )
    assert result["wall_s"] == {"native": 2, "direct": None, "sgx": 8.5}
    assert pasted.said.splitlines()[:3] == [
        "paste, lines 1-4: time of `make (redacted)` -> left out: it does not run the program",
        "paste, lines 5-8: time of `./a (redacted)` -> left out: it may have done other work than the SGX run",
        "paste, lines 9-12: time of `./a (redacted)` -> the native run",
    ]


@pytest.mark.parametrize(
    "native", ["./a < small", "./a < big\nbash: ./a: No such file or directory", "./a < big\n^C"]
)
def test_what_is_no_baseline(pasted, native):
    result = pasted(f"$ time {native}{times(0.002)}$ time gramine-sgx a < big{times(9)}")
    assert result["wall_s"] == {"native": None, "direct": None, "sgx": 9}


def test_other_settings_are_pointed_out(pasted):
    pasted(
        f"$ OMP_NUM_THREADS=16 time ./a{times(1)}$ OMP_NUM_THREADS=1 time gramine-sgx a{times(9)}"
    )
    assert "differ in OMP_NUM_THREADS=1 and OMP_NUM_THREADS=16" in pasted.text


def test_three_headings(pasted):
    titles = ("Outside of the enclave:", "## With Gramine (no SGX)", "## With Gramine-SGX")
    result = pasted("".join(title + times(n) for n, title in enumerate(titles, 2)))
    assert result["wall_s"] == {"native": 2, "direct": 3, "sgx": 4}


def test_a_restart_is_not_added(pasted):
    assert pasted(stats(900) + stats(800))["counts"]["ocalls"] == 900


def test_compose_is_not_the_native_run(pasted):
    logged = "".join(f"app-1 | {line}\n" for line in stats(900).splitlines())
    result = pasted(f"$ time docker compose up\n{logged}{times(9)}")
    assert (result["wall_s"]["native"], result["wall_s"]["sgx"]) == (None, 9)
    assert all(run.cpu_s is None for run in Recording.load("out").facts.runs)


@pytest.mark.parametrize(
    ("ending", "state", "changes"),
    [
        ("^C", "stopped", None),
        ("Killed", "stopped", None),
        ("Command terminated by signal 9", "stopped", None),
        ("app-1 exited with code 137", "stopped", None),
        ("^Z", "stopped", None),
        ("fish: Job 1, 'x' terminated by signal SIGKILL (Forced quit)", "stopped", None),
        ("Segmentation fault (core dumped)", "stopped", None),
        ("RuntimeError: can't start new thread", "out_of_threads", {}),
        ("OutOfMemoryError: Java heap space", "out_of_memory", None),
        (
            "_ArrayMemoryError: Unable to allocate 3 GiB",
            "out_of_memory",
            {"sgx.enclave_size": "2G"},
        ),
        ("MemoryError", "out_of_memory", {"sgx.enclave_size": "2G"}),
        ("error: Out-of-memory in library OS\nKilled", "out_of_memory", {"sgx.enclave_size": "2G"}),
        ("OSError: [Errno 24] Too many open files", "out_of_descriptors", {"sys.fds.limit": 3600}),
        ("[P1:T1:a] trace: ---- dup(1) = -24", "out_of_descriptors", {"sys.fds.limit": 3600}),
        ("error: There are no available TCS pages left", "out_of_threads", {}),
    ],
)
def test_a_bad_end_is_said_first(pasted, ending, state, changes):
    result = pasted(f'sgx.enclave_size = "1G"\n$ time gramine-sgx a\n{ending}{times(50)}')
    assert result["verdict"]["state"] == state
    assert pasted.text.startswith(result["verdict"]["text"])
    assert "ran for 50.00 s" in pasted.text and "--native-seconds" in pasted.text
    expected = [] if changes is None else [changes]
    assert [piece["set"] for piece in result["advice"] if piece["error"]] == expected


def test_a_guess_in_prose_is_no_evidence(pasted):
    text = f"Is it out of memory? It gets Killed sometimes.\n$ time gramine-sgx a\nstd::bad_alloc: ok{times(5)}"
    assert pasted(text)["verdict"] is None


BUILDING = """debug: Enclave created:
debug:     size:           0x0000001000000000
debug: Adding pages to SGX enclave, this may take some time...
debug: Adding pages to enclave: 0xffff00000-0x1000000000 [REG:R--] (manifest) measured
"""


def test_still_building(pasted):
    result = pasted(BUILDING, "--epc=2G", "--ram=32G")
    assert result["verdict"]["state"] == "building"
    assert f"about {format_time(result['causes'][0]['seconds'])}" in result["verdict"]["text"]
    assert "64 GiB exceeds the EPC (2 GiB) and exceeds the RAM (32 GiB). Pages" in pasted.text


def test_an_enclave_with_edmm_is_not_priced_by_its_size(pasted):
    result = pasted(f"{BUILDING}debug: Added all pages to SGX enclave\n")
    assert (result["verdict"], result["causes"]) == (None, [])


@pytest.mark.parametrize(
    "memory", ["MemTotal:  16777216 kB", "$ free -g\nMem:  16  2  14", "Mem:  16Gi  2,1Gi"]
)
def test_size_times_processes(pasted, memory):
    loads = "----- SGX enclave loading time = 900000 microseconds -----\n" * 3
    pasted(f'sgx.enclave_size = "4G"\n{loads}{memory}\n', "--epc=8G")
    assert (
        "come to 12 GiB, which exceeds the EPC (8 GiB) and fits in the RAM (16 GiB)" in pasted.text
    )


def test_the_end_of_a_trace_has_each_threads_call(pasted):
    calls = [
        (1, "futex(0x7b, FUTEX_WAIT, 2) ..."),
        (2, "read(3, 0x7a, 9) ..."),
        (3, "futex(0x7b, FUTEX_WAIT, 2) ..."),
        (4, "accept(3, 0, 0) ..."),
        (2, "return from read(...) = 0x9"),
    ]
    result = pasted("".join(f"[P1:T{n}:a] trace: ---- {call}\n" for n, call in calls))
    assert [thread["where"] for thread in result["stuck"]] == [
        "futex (P1:T1, P1:T3)",
        "accept (P1:T4)",
    ]
    assert (result["causes"], result["counts"]["ocalls"]) == ([], None)


def test_a_time_that_the_user_gave_may_lack_the_start(pasted):
    options = ('sgx.enclave_size = "4G"', "--sgx-seconds=8", "--native-seconds=1")
    (cause,) = pasted(*options)["causes"]
    assert cause["low_s"] == 0 and "--after-start" in cause["evidence"][0]
    assert pasted(*options, "--after-start")["causes"] == []


@pytest.mark.parametrize(
    "line", ["[P1:T1:a] trace: ---- getpid() = 0x1\n", "GET /hunter2 user=me 200 5%\n"]
)
def test_a_long_log_reads_like_a_short_one(pasted, line):
    filler = line * (1_200_000 // len(line))
    result = pasted(
        f"$ time ./a\n{filler.replace('[P1:T1:a] trace: ----', 'called')}{times(2)}$ time gramine-sgx a\n{filler}{stats(900)}{filler}"
        f'{times(9)}{filler}sgx.enclave_size = "8G"\n{filler}'
    )
    assert (result["wall_s"]["native"], result["wall_s"]["sgx"]) == (2, 9)
    assert result["counts"]["ocalls"] == 900
    facts = Recording.load("out").facts
    assert facts.manifest == {"sgx": {"enclave_size": "8G"}}
    assert facts.runs[-1].log.app_syscalls.get("getpid", 0) == 4 * filler.count("getpid")
    assert b"hunter2" not in stored_bytes("out")


@pytest.mark.parametrize(
    "path",
    [
        path
        for kind in ("logs", "perf-stat", "strace")
        for path in sorted(SAMPLES.glob(f"{kind}/*"))
    ],
    ids=lambda path: path.name,
)
def test_each_sample_from_a_web_page(pasted, path):
    text = path.read_text()
    copied = "```\r\n" + text.replace(" ", "\u00a0").replace("\n", "\r\n") + "```\r\n"
    assert pasted(copied) | {"created": ""} == pasted(text) | {"created": ""}


@pytest.mark.parametrize("row", ['"41837","","page-faults"', "41837, , page-faults, 3"])
def test_perfs_cells_from_a_spreadsheet(pasted, row):
    pasted(row)
    assert Recording.load("out").facts.runs[0].faults == 41837
