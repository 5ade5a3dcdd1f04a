"""Phases, waits and verdicts of real enclaves, on a release build."""

import subprocess
import time

import pytest

from ..enclaves import DELAYS, folded, under
from ..rig import SGXPROF


@pytest.mark.alone
def test_phases_a_stall_and_a_wait(release):
    folder = release.example("phases")
    release.record(folder, "--repeat=1", "--", "gramine-sgx", "phases", knobs=DELAYS)
    result = release.explain(folder)
    names = ["building the enclave", "loading", "load_index", "warm_cache", "serve_request"]
    assert [phase["name"] for phase in result["phases"]] == names
    assert {stall["function"]: stall["count"] for stall in result["stalls"]} == {
        "checkpoint": 5,
        "renew_lease": 2,
    }
    (wait,) = (wait for wait in result["waits"] if wait["kind"] == "sleep")
    assert (wait["culprits"][0]["function"], wait["seconds"] >= 0.19) == ("renew_lease", True)
    assert under(folded(release, folder, "--view", "waits"), "renew_lease") >= 190_000
    futex = next(call for call in result["calls"] if call["name"] == "futex")
    assert futex["p50_s"] <= futex["p99_s"] >= 0.08


# On a busy machine each thread that is woken waits for a core, and long turns make that rare. The
# barrier keeps all the threads at the lock until the end, however slowly they were started.
LONG_TURNS = r"""
#include <pthread.h>
enum { THREADS = 8, ROUNDS = 4 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t round_begins;
static volatile unsigned long stats;
__attribute__((noinline)) void update_stats(void)
{
    pthread_mutex_lock(&lock);
    unsigned long hash = stats;
    for (long i = 0; i < 25000000; i++)
        hash = (hash ^ hash >> 13) * 6364136223846793005ul + i;
    stats = hash;
    pthread_mutex_unlock(&lock);
}
static void *worker(void *unused)
{
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&round_begins);
        update_stats();
    }
    return unused;
}
int main(void)
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&round_begins, 0, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], 0, worker, 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], 0);
}
"""


def test_a_lock_that_serialises_threads_comes_first(release):
    folder = release.example("long_turns", source=LONG_TURNS)
    release.record(folder, "--repeat=1", "--", "gramine-sgx", "long_turns", knobs=DELAYS)
    result = release.explain(folder)
    assert (result["advice"][0]["id"], result["advice"][0]["function"]) == (
        "contended_lock",
        "update_stats",
    )
    (wait,) = (wait for wait in result["waits"] if wait["kind"] == "lock")
    assert wait["culprits"][0]["function"] == "update_stats"
    assert sum("(worker)" in thread["name"] for thread in result["threads"]) >= 4


HANGS = {
    "deadlock": ("deadlocked", ["debit", "credit"]),
    "spin": ("spinning", ["wait_for_config"]),
    "slots": ("out_of_threads", ["sgx.max_threads"]),
    "read": ("waiting_for_input", []),
}


def check(result, mode, with_names):
    state, words = HANGS[mode]
    assert result["verdict"]["state"] == state
    assert all(word in result["verdict"]["text"] for word in words if with_names)
    assert {piece["id"] for piece in result["advice"]} <= {"max_threads"}


@pytest.mark.parametrize("passes", ["probe", "stacks"])
@pytest.mark.parametrize("mode", HANGS)
def test_a_hang(release, mode, passes):
    folder, options = release.example("hang"), ("--timeout=2.5", "--passes", passes)
    done = release.record(folder, *options, "--", "gramine-sgx", "hang", mode, check=False)
    assert done.returncode == 124
    check(release.explain(folder), mode, passes == "stacks")


def observed(machine, folder, command, after_s):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, cwd=folder, env=machine.environment(SLOW_PAGES), **quiet
    ) as enclave:
        try:
            time.sleep(after_s)
            machine.run(
                [SGXPROF, "record", "--pid", enclave.pid, "--duration=1"], folder, check=True
            )
        finally:
            enclave.kill()
    return machine.explain(folder)


SLOW_PAGES = {"PAGE_ADD_NS": 2000}


@pytest.mark.parametrize("mode", HANGS)
def test_a_hang_through_pid(release, mode):
    folder = release.example("hang", changes={"sgx.debug": True})
    check(observed(release, folder, ["gramine-sgx", "hang", mode], 2), mode, True)


def test_a_large_enclave_is_only_slow_to_build(release):
    folder = release.example("healthy", changes={"sgx.enclave_size": "16G"})
    command = ["gramine-sgx", "healthy", "10"]
    release.record(folder, "--once", "--timeout=1", "--", *command, check=False, knobs=SLOW_PAGES)
    for result in (release.explain(folder), observed(release, folder, command, 0.5)):
        assert (result["verdict"]["state"], result["advice"]) == ("building", [])
