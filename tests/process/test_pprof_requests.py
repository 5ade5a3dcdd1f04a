"""The requests for a profile that `sgxprof serve` refuses, and the enclave that it chooses."""

import os
from types import SimpleNamespace

import pytest

from sgxprof.tools.workflows.serve.http_server import HttpError
from sgxprof.tools.workflows.serve.profile_messages import ProfileOrder
from sgxprof.tools.workflows.serve.profile_requests import parse_order
from sgxprof.tools.workflows.serve.profile_target import ProfileTarget, choose_target

from .. import serving
from ..serving import PROFILE

# Each request names the test's own process, so that none can reach an enclave on the machine.
OWN = f"{PROFILE}?pid={os.getpid()}"


@pytest.fixture(scope="module")
def server():
    with serving.serve("--pprof") as running:
        yield running


def test_profiles_are_off_by_default():
    with serving.serve() as plain:
        response = plain.get(OWN)
    assert response.status == 404
    assert b"--pprof" in response.body


def test_a_process_without_an_enclave_is_refused(server):
    response = server.get(OWN)
    assert response.status == 404
    assert b"No such enclave" in response.body


@pytest.mark.parametrize(
    "query",
    [
        "seconds=0",
        "seconds=121",
        "seconds=-1",
        "seconds=nan",
        "seconds=",
        "seconds=%D9%A1",
        "seconds=" + "9" * 5000,
        "seconds=1&seconds=2",
        "pid=0",
        "program=",
        "porgram=redis",
    ],
    ids=lambda query: query[:20],
)
def test_bad_parameters(server, query):
    assert server.get(f"{OWN}&{query}").status == 400


def test_the_defaults_are_those_of_go():
    assert parse_order({}) == ProfileOrder(seconds=30)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "pages.example:9464"},
        {"Host": "localhost.pages.example"},
        {"Host": "127.0.0.1.pages.example"},
        {"Host": "0.0.0.0:9464"},
        {"Origin": "https://pages.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64)"},
    ],
    ids=str,
)
def test_a_request_from_a_web_page_is_refused(server, headers):
    assert server.get(OWN, headers).status == 403


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:9464"])
def test_a_local_name_passes_with_the_port_of_any_tunnel(server, host):
    assert server.get(f"{OWN}&seconds=0", {"Host": host}).status == 400


def target(pid, program, *, parent_pid=1, why_no_stacks=None):
    return ProfileTarget(
        process=SimpleNamespace(pid=pid),
        parent_pid=parent_pid,
        program=program,
        why_no_stacks=why_no_stacks,
    )


NGINX = [target(11, "nginx", parent_pid=10), target(10, "nginx")]
VAULT = target(20, "vault", why_no_stacks="is a production enclave")
REDIS = target(30, "redis")


def test_without_a_pid_the_only_debug_enclave_is_chosen():
    assert choose_target([VAULT, *NGINX], ProfileOrder(seconds=1)).process.pid == 10


def test_a_program_chooses_among_several():
    assert choose_target([*NGINX, REDIS], ProfileOrder(seconds=1, program="redis")) == REDIS


@pytest.mark.parametrize(
    ("program", "status", "said"),
    [
        (None, 409, r"10 \(nginx\), 30 \(redis\)"),
        ("vault", 403, "process 20 is a production enclave"),
        ("red", 404, "No such enclave"),
    ],
)
def test_nothing_is_guessed(program, status, said):
    with pytest.raises(HttpError, match=said) as refusal:
        choose_target([*NGINX, VAULT, REDIS], ProfileOrder(seconds=1, program=program))
    assert refusal.value.response.status == status
