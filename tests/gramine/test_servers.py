"""Servers, release builds and bad endings, against the unmodified Gramine."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from sgxprof.analyzers import explain
from sgxprof.core import Recording

from .. import rig
from ..commands import wait_for
from ..enclaves import DELAYS, folded, newest, under
from ..rig import SGXPROF

REDIS = ("--port", "16379", "--native", 'redis-server --bind 127.0.0.1 --port 16379 --save ""')
REDIS_LOAD = "redis-benchmark -p 16379 -q -t set,get -n {}"
SERVING = ("--repeat", "1", "--passes", "probe,native,stacks")


@contextlib.contextmanager
def started(machine, argv, folder, knobs=None, **env):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(
        argv, cwd=folder, env=machine.environment(knobs) | env, **quiet
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def redis_answers():
    return (
        subprocess.run(["redis-cli", "-p", "16379", "ping"], capture_output=True).stdout
        == b"PONG\n"
    )


def redis_ledger(machine, folder, requests):
    path = folder / f"ledger{requests}"
    with started(machine, ["gramine-sgx", "redis"], folder, DELAYS | {"LEDGER": path}) as server:
        wait_for(redis_answers)
        subprocess.run(REDIS_LOAD.format(requests).split(), check=True, capture_output=True)
        server.terminate()
        server.wait(30)
    return rig.read_ledger(path)["ocalls"]


@pytest.mark.packages("redis-server")
def test_redis(release, example_ports):
    folder = release.example("redis")
    truth = (redis_ledger(release, folder, 11_000) - redis_ledger(release, folder, 1000)) / 20_000
    release.record(
        folder,
        *SERVING,
        *REDIS,
        "--load",
        REDIS_LOAD.format(10_000),
        "--",
        "gramine-sgx",
        "redis",
        knobs=DELAYS,
    )
    result = release.explain(folder)
    print("OCALLs a request:", result["per_request"]["ocalls"], "ledger:", truth)
    assert result["per_request"]["ocalls"] == pytest.approx(truth, rel=0.05)
    assert result["causes"][0]["id"] == "transitions"
    paths = folded(release, folder, "--view", "ocalls")
    # Each request has a read and a write. Their stacks are sampled, so these counts are estimates.
    assert min(under(paths, "readQueryFromClient"), under(paths, ";writeToClient;")) >= 19_000


@pytest.mark.packages("lighttpd", "apache2-utils")
def test_lighttpd_rehashes_what_it_serves(release, example_ports):
    folder = release.example("lighttpd")
    # The calls have to cost well over a quarter of a second, or no advice mentions them.
    load = ("--port", "18080", "--load", "ab -q -k -n 16000 -c 4 http://127.0.0.1:18080/page.txt")
    release.record(
        folder,
        *SERVING,
        *load,
        "--native",
        "/usr/sbin/lighttpd -D -f lighttpd.conf",
        "--",
        "gramine-sgx",
        "lighttpd",
        knobs=DELAYS,
    )
    result = release.explain(folder)
    assert result["load"]["sgx"]["requests"] == 16000
    assert "crypto" in [cause["id"] for cause in result["causes"]]
    # Only a change to lighttpd's source would keep the file in memory.
    assert [piece["id"] for piece in result["advice"]] == ["no_setting"]


@pytest.mark.packages("memcached")
def test_memcached_with_four_threads(release, example_ports):
    folder = release.example("memcached")
    load = ("--port", "11311", "--load", "python3 load.py 11311 8000", "--requests", "8000")
    native = "memcached -u nobody -l 127.0.0.1 -p 11311 -t 4 -c 256"
    release.record(
        folder, *SERVING, *load, "--native", native, "--", "gramine-sgx", "memcached", knobs=DELAYS
    )
    result = release.explain(folder)
    assert result["unexplained_s"] is not None
    assert "transitions" in [cause["id"] for cause in result["causes"]]
    assert result["per_request"]["ocalls"] >= 2


PREFORK = """#include <netinet/in.h>
#include <unistd.h>
int main(void) {
    int server = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    struct sockaddr_in at = {AF_INET, htons(18081), {htonl(INADDR_LOOPBACK)}, {0}};
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(server, (void *)&at, sizeof(at)) || listen(server, 64)) return 1;
    if (fork() && fork()) pause();
    for (char request[256];;) {
        int client = accept(server, 0, 0);
        if (read(client, request, sizeof(request)) > 0 && write(client, "HTTP/1.0 200 OK\\r\\n\\r\\n", 19) < 0) return 1;
        close(client);
    }
}
"""


@pytest.mark.packages("apache2-utils")
def test_a_prefork_server_that_swallows_sigterm(release, example_ports):
    folder = release.example("prefork", source=PREFORK)
    load = ("--port", "18081", "--load", "ab -q -n 500 -c 4 http://127.0.0.1:18081/")
    release.record(folder, "--repeat", "1", *load, "--", "gramine-sgx", "prefork")
    result = release.explain(folder)
    assert len(result["processes"]) == 3
    assert sum(row["ocalls"] for row in result["processes"]) == result["counts"]["ocalls"] >= 2000
    assert "fork" not in [cause["id"] for cause in result["causes"]]
    assert loaders(folder) == []


@pytest.mark.packages("redis-server")
def test_observing_a_production_enclave(release, example_ports):
    folder = release.example("redis")
    with started(release, ["gramine-sgx", "redis"], folder, DELAYS) as server:
        wait_for(redis_answers)
        with started(release, REDIS_LOAD.format(300_000).split(), folder):
            top = json.loads(
                release.run(
                    [SGXPROF, "top", "--once", "--format", "json"], folder, check=True
                ).stdout
            )
            release.run(
                [SGXPROF, "record", "--pid", server.pid, "--duration", "1"], folder, check=True
            )
        assert redis_answers()
    (row,) = (row for row in top["enclaves"] if row["pid"] == server.pid)
    assert (row["command"], row["size_bytes"]) == ("gramine-sgx redis", 512 << 20)
    assert row["cpu"] > 0
    result = release.explain(folder)
    assert (result["window"], result["causes"][0]["id"]) == ("load", "transitions")
    assert result["requests"]["p99_s"] is None
    assert "sgxprof record --load" in result["requests"]["not_timed"]


@pytest.mark.parametrize(
    ("example", "arguments", "cause"),
    [
        ("small_writes", "100000", "transitions"),
        ("raw_syscalls", "60000", "emulation"),
        ("forking", "8", "fork"),
    ],
)
def test_a_release_build_alone_agrees_with_the_debug_tier(release, example, arguments, cause):
    folder, knobs = release.example(example), DELAYS | {"TIMER_HZ": 0, "PAGE_ADD_NS": 2000}
    command = (
        "--repeat",
        "1",
        "--native",
        f"./{example} {arguments}",
        "--",
        "gramine-sgx",
        example,
        arguments,
    )
    results = []
    for passes in ("timing,native,ocall_outer", "timing,native,syscalls"):
        release.record(folder, "--passes", passes, *command, knobs=knobs)
        results.append(release.explain(folder))
    exact, from_host = (result["counts"]["ocalls"] for result in results)
    # An OCALL for CPUID makes no system call, so the host cannot see it.
    exact -= next(row["count"] for row in results[0]["ocalls_by_kind"] if row["kind"] == "cpuid")
    print(example, exact, from_host)
    assert [result["causes"][0]["id"] for result in results] == [cause, cause]
    assert from_host == pytest.approx(exact, rel=0.1)


# Its OCALLs must be over before the timeout, so they are of a kind that keeps the core.
HANGS = """#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int ready;
__attribute__((noinline)) static void *take_lock(void *unused) { pthread_mutex_lock(&lock); return unused; }
__attribute__((noinline)) static void await_ready(void) { while (!ready); }
int main(void) {
    pthread_t thread;
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof(cpus), &cpus);
    for (int i = 0; i < 3000; i++) sched_setaffinity(0, sizeof(cpus), &cpus);
    pthread_mutex_lock(&lock);
    pthread_create(&thread, 0, take_lock, 0);
    await_ready();
}
"""


def loaders(folder):
    found = psutil.process_iter(["name", "cwd", "status"])
    return [
        p
        for p in found
        if p.info["cwd"] == str(folder) and p.info["status"] != psutil.STATUS_ZOMBIE
    ]


@pytest.mark.parametrize("passes", ["probe,stacks", "timing,ocall_outer,syscalls,aex,ocall_inner"])
def test_a_hang(release, passes):
    folder, options = release.example("hangs", source=HANGS), ("--timeout=2.5", "--passes", passes)
    done = release.record(folder, *options, "--", "gramine-sgx", "hangs", check=False)
    result = release.explain(folder)
    assert done.returncode == 124
    if "stacks" in passes:
        stuck = {
            (thread["state"], thread["where"].split(" (")[0].split()[-1])
            for thread in result["stuck"]
        }
        assert stuck == {("running", "await_ready"), ("blocked", "take_lock")}
    # Both were still in the memory of processes that had to be killed.
    kind = "sched_setaffinity"
    assert {"kind": kind, "count": pytest.approx(3000, abs=5)} in result["ocalls_by_kind"]
    straced = [run.syscalls[kind] >= 3000 for run in newest(folder).runs_of("syscalls")]
    assert straced == ([True] if "syscalls" in passes else [])
    assert (loaders(folder), list(folder.glob("sgx-perf*"))) == ([], [])


def test_stack_copies_are_rescued_once_each(debug):
    folder = debug.example("hangs", source=HANGS.replace("3000", "9000"))  # two flushes, and a rest
    debug.run(
        [
            SGXPROF,
            "record",
            "--timeout",
            "4",
            "--passes",
            "ocall_inner",
            "--",
            "gramine-sgx",
            "hangs",
        ],
        folder,
    )
    paths = folded(debug, folder, "--view", "ocalls")
    assert under(paths, "libos_syscall_sched_setaffinity") == 9000


def test_a_crash(release):
    source = "#include <sched.h>\nint main(void) { for (int i = 0; i < 3000; i++) sched_yield(); __builtin_trap(); }"
    folder = release.example("crashes", source=source)
    options = ("--repeat", "1", "--native", "true")
    done = release.record(folder, *options, "--", "gramine-sgx", "crashes", check=False)
    assert "succeeds outside the enclave, but exits with 132 in it" in done.stderr
    assert done.returncode == 128 + signal.SIGILL
    assert under(folded(release, folder, "--view", "ocalls"), "main;") >= 3000


@pytest.mark.optional
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="mounts a small tmpfs")
def test_a_full_disk(debug):
    folder = debug.example("hot_clock")
    (small := folder.with_name("small")).mkdir()
    script = (
        f"mount -t tmpfs -o size=1m none {small} && cp hot_clock* {small} && cd {small} && "
        f"TMPDIR={small} {SGXPROF} record -o {folder}/full --repeat 1 --passes timing,ocall_outer -- gramine-sgx hot_clock 300000 clock; ls -a"
    )
    done = debug.run(["unshare", "--mount", "sh", "-c", script], folder, knobs={"TRAP_RDTSC": 1})
    assert "sgx-perf" not in done.stdout
    assert "Traceback" not in done.stderr
    assert [skip.pass_name for skip in Recording.load(folder / "full").facts.skipped] == [
        "ocall_outer"
    ]


def test_two_recordings_in_one_folder(debug):
    folder = debug.example("raw_syscalls")
    with contextlib.ExitStack() as stack:
        both = {
            count: stack.enter_context(
                started(
                    debug,
                    [
                        SGXPROF,
                        "record",
                        "-o",
                        f"run{count}",
                        "--passes",
                        "ocall_outer",
                        "--",
                        "gramine-sgx",
                        "raw_syscalls",
                        str(count),
                    ],
                    folder,
                )
            )
            for count in (40_000, 60_000)
        }
        assert [process.wait(120) for process in both.values()] == [0, 0]
    for count in both:
        assert debug.explain(folder, f"run{count}")["ocalls_by_kind"][0]["count"] == count


def test_interruptions_at_random_moments(debug, tmp_path):
    """SGXPROF_INTERRUPTIONS=50 gives the long run."""
    folder, pick = debug.example("forking"), random.Random(1)
    command = [
        SGXPROF,
        "record",
        "--repeat",
        "1",
        "--native",
        "./forking 1",
        "--",
        "gramine-sgx",
        "forking",
        "1",
    ]
    before, began = set(folder.iterdir()) | {folder / "sgxprof-runs"}, time.monotonic()
    debug.run(command, folder, check=True)
    whole_s = time.monotonic() - began
    (tmp_path / "tmp").mkdir()
    for number in range(int(os.environ.get("SGXPROF_INTERRUPTIONS", "6"))):
        with started(debug, command, folder, TMPDIR=str(tmp_path / "tmp")) as process:
            time.sleep(pick.uniform(0, whole_s))
            process.send_signal((signal.SIGINT, signal.SIGKILL, signal.SIGTERM)[number % 3])
            process.wait(60)
        wait_for(lambda: not loaders(folder) and not any((tmp_path / "tmp").iterdir()))
        assert set(folder.iterdir()) == before, number
    for path in (folder / "sgxprof-runs").iterdir():
        assert explain(Recording.load(path)).schema == 1
