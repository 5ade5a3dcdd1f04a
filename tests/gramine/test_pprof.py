"""Profiles of running enclaves, from `sgxprof serve --pprof`."""

import contextlib
import gzip
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from .. import serving
from ..serving import PROFILE, parse_profile, share_of

SECRET = "hunter2-4711"


@pytest.fixture(scope="module")
def folder(release):
    changes = {"sgx.debug": True, "sgx.enclave_size": "64M", "loader.env.TOKEN": SECRET}
    return release.example(serving.PROGRAM, source=serving.SOURCE, changes=changes)


@pytest.fixture
def enclave(release, folder):
    with serving.enclave(release, folder, SECRET) as running:
        yield running


@pytest.fixture(scope="module")
def server():
    with serving.serve("--pprof") as running:
        yield running
        running.process.terminate()
        assert running.process.communicate()[1] == ""


def wait_until(condition):
    deadline = time.monotonic() + serving.TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def helpers_of(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def wait_for_stacks(server):
    """The profiler starts a child of its own when it first pauses a thread."""
    wait_until(lambda: len(helpers_of(server)) == 2)


def have_ended(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@pytest.mark.optional
@pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
def test_go_tool_pprof_names_the_hot_function(server, enclave, tmp_path):
    def top(pid):
        return subprocess.run(
            ["go", "tool", "pprof", "-top", "-seconds=1", f"{server.url}{PROFILE}?pid={pid}"],
            env=os.environ | {"PPROF_TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=5 * serving.TIMEOUT_S,
        )

    enclave.work()
    shown = top(enclave.pid)
    assert "Type: cpu" in shown.stdout, shown.stderr
    assert shown.stdout.partition("cum%\n")[2].split()[5] == "hot_function"
    assert "No such enclave is running" in top(os.getpid()).stderr


def test_a_request_like_parcas_gets_a_cpu_profile_without_secrets(server, enclave):
    enclave.work()
    before_ns = time.time_ns()
    response = server.get(f"{PROFILE}?program={serving.PROGRAM}&seconds=1&seconds=1")
    assert response.status == 200, response.body
    profile = parse_profile(response.body)
    texts = profile.string_table
    types = [(texts[value.type], texts[value.unit]) for value in profile.sample_type]
    assert types == [("samples", "count"), ("cpu", "nanoseconds")]
    assert profile.period_type == profile.sample_type[1]
    assert before_ns < profile.time_nanos < time.time_ns() - profile.duration_nanos
    assert profile.duration_nanos >= 1e9
    cpu_ns = sum(sample.value[1] for sample in profile.sample)
    assert 0 < cpu_ns <= 1e9 * sum(psutil.Process(enclave.pid).cpu_times()[:2]) + 1e6
    assert share_of(profile, "hot_function") > 0.5
    assert SECRET.encode() not in gzip.decompress(response.body)


def test_an_idle_enclave_gives_an_empty_profile(server, enclave):
    response = server.get(f"{PROFILE}?pid={enclave.pid}&seconds=1")
    assert response.status == 200, response.body
    assert share_of(parse_profile(response.body), "hot_function") == 0


def test_a_production_enclave_is_refused(release, server):
    folder = release.example(serving.PROGRAM, source=serving.SOURCE)
    with serving.enclave(release, folder) as production:
        response = server.get(f"{PROFILE}?pid={production.pid}")
    assert response.status == 403
    assert b"is a production enclave" in response.body


def test_unreadable_stacks_do_not_pass_for_an_idle_enclave(release, folder, server):
    debugger = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=reboot", "--output=/dev/null"]
    with serving.enclave(release, folder, wrapper=debugger) as traced:
        traced.work()
        response = server.get(f"{PROFILE}?program={serving.PROGRAM}&seconds=2")
    assert response.status == 503
    assert b"A debugger may be attached" in response.body


def test_an_enclave_that_ends_gives_what_it_did_until_then(release, folder, server):
    with ThreadPoolExecutor() as pool:
        with serving.enclave(release, folder) as brief:
            brief.work()
            asked = pool.submit(server.get, f"{PROFILE}?pid={brief.pid}&seconds=120")
            wait_for_stacks(server)
            time.sleep(0.7)
        response = asked.result()
    assert response.status == 200, response.body
    assert share_of(parse_profile(response.body), "hot_function") > 0


def test_one_profile_at_a_time_until_its_client_leaves(server, enclave):
    enclave.work()
    with server.connect() as client:
        client.sendall(serving.request_for(f"{PROFILE}?pid={enclave.pid}&seconds=120"))
        wait_for_stacks(server)
        assert server.get(f"{PROFILE}?pid={enclave.pid}").status == 429
        assert server.get("/metrics").status == 200
    wait_until(lambda: server.get(f"{PROFILE}?pid={os.getpid()}").status == 404)
    assert helpers_of(server) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_the_enclave_outlives_a_server_that_ends_in_mid_profile(enclave, number):
    enclave.work()
    with serving.serve("--pprof") as server, server.connect() as client:
        client.sendall(serving.request_for(f"{PROFILE}?pid={enclave.pid}&seconds=120"))
        wait_for_stacks(server)
        helpers = helpers_of(server)
        server.process.send_signal(number)
        assert server.process.communicate(timeout=serving.TIMEOUT_S)[1] == ""
        assert server.process.returncode == (0 if number == signal.SIGTERM else -number)
    wait_until(lambda: have_ended(helpers))
    enclave.work()
