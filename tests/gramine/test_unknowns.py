"""Reports of real enclaves say no more than their evidence shows, and lose none of it."""

import shlex
import sys

import pytest

from ..commands import free_port
from ..enclaves import DELAYS

SHARED_HELPER = """#include <pthread.h>
static pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
#define OWN __attribute__((noipa))
OWN int lock_pair(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both);
    return pthread_mutex_lock(second) + 1;
}
OWN void *debit(void *unused) { return lock_pair(&a, &b) ? unused : &a; }
OWN void *credit(void *unused) { return lock_pair(&b, &a) ? unused : &b; }
int main(void) {
    pthread_t threads[2];
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&threads[0], 0, debit, 0);
    pthread_create(&threads[1], 0, credit, 0);
    return pthread_join(threads[0], 0);
}
"""

# It prints nothing, so its requests are unknown.
FOR_TWO_SECONDS = """import socket, sys, time
client, end = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), time.monotonic() + 2
while time.monotonic() < end:
    client.send(b"PING\\r\\n")
    client.recv(16)
"""


def test_both_sides_of_a_deadlock_in_one_helper_are_shown(release):
    folder = release.example("shared_helper", source=SHARED_HELPER)
    options = ("--timeout=4", "--passes=stacks")
    release.record(folder, *options, "--", "gramine-sgx", "shared_helper", check=False)
    rows = [row["where"] for row in release.explain(folder)["stuck"] if "lock_pair" in row["where"]]
    callers = [where.partition("called by ")[2].split()[0] for where in rows]
    assert sorted(callers) == ["credit", "debit"]


@pytest.mark.packages("redis-server")
def test_a_load_of_fixed_length_has_an_unknown_slowdown(release, tmp_path):
    port, client = str(free_port()), tmp_path / "client.py"
    client.write_text(FOR_TWO_SECONDS)
    server = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    folder = release.example("redis", changes={"loader.argv": server})
    load = shlex.join([sys.executable, str(client), port])
    options = ("--repeat=1", "--port", port, "--load", load, "--native", shlex.join(server))
    release.record(folder, *options, "--", "gramine-sgx", "redis", knobs=DELAYS)
    result = release.explain(folder)
    assert [check["passed"] for check in result["checks"] if check["id"] == "same_work"] == [False]
    assert result["overhead_s"] is None
