"""The HTTP server of `sgxprof serve`, with good clients and with broken ones."""

import asyncio
import contextlib
import itertools
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client import CollectorRegistry, Gauge

from sgxprof.tools.main import build_parser
from sgxprof.tools.workflows.serve import http_server, listening
from sgxprof.tools.workflows.serve.http_server import MOST_CONNECTIONS, HttpServer
from sgxprof.tools.workflows.serve.scrapes import ScrapeHandler

from .. import serving

GET = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def server():
    with serving.serve() as running:
        yield running
        running.process.terminate()
        assert running.process.communicate()[1] == ""


def answer_to(server, request):
    with server.connect() as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def test_it_listens_on_the_loopback_interface_by_default():
    assert build_parser().parse_args(["serve"]).listen == "127.0.0.1:9464"


def test_a_scrape(server):
    response = server.get("/metrics?x=1")
    assert response.status == 200
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert b"\nprocess_resident_memory_bytes " in response.body


def test_head_has_no_body(server):
    answer = answer_to(server, b"HEAD /metrics HTTP/1.0\r\n\r\n")
    assert answer.startswith(b"HTTP/1.1 200")
    assert answer.endswith(b"\r\n\r\n")


@pytest.mark.skipif(not has_ipv6(), reason="needs IPv6")
def test_ipv6():
    with serving.serve(listen="[::1]:0") as running:
        assert running.url.startswith("http://[::1]:")
        assert running.get("/").status == 200


REFUSED = {
    "words": (b"hello\r\n\r\n", 400),
    "tls": (b"\x16\x03\x01\x02\x00\x01", 400),
    "no host": (b"GET /metrics HTTP/1.1\r\n\r\n", 400),
    "two hosts": (GET + b"Host: other\r\n\r\n", 400),
    "bad url": (b"GET http://[/metrics HTTP/1.0\r\n\r\n", 400),
    "bad length": (GET + b"Content-Length: -1\r\n\r\n", 400),
    "other page": (b"GET /../README.md HTTP/1.0\r\n\r\n", 404),
    "post": (b"POST /metrics HTTP/1.0\r\n\r\n", 405),
    "unfinished": (GET, 408),
    "body": (GET + b"Content-Length: 1000000000\r\n\r\n", 413),
    "chunks": (GET + b"Transfer-Encoding: chunked\r\n\r\n", 413),
    "long url": (b"GET /" + b"a" * 20_000, 431),
    "many headers": (GET + b"A: b\r\n" * 4000 + b"\r\n", 431),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_request_is_refused(server, name):
    request, status = REFUSED[name]
    assert answer_to(server, request).startswith(b"HTTP/1.1 %d " % status)
    assert server.get("/").status == 200


def test_sending_a_little_at_a_time_does_not_extend_the_deadline(server):
    with server.connect() as connection:
        connection.sendall(GET)
        connection.settimeout(0.2)
        for _ in range(200):
            connection.sendall(b"A: b\r\n")
            with contextlib.suppress(TimeoutError):
                assert connection.recv(100).startswith(b"HTTP/1.1 408 ")
                return
    pytest.fail("The request was never refused.")


def test_idle_connections_neither_block_a_scrape_nor_pile_up(server):
    assert server.get("/metrics").status == 200
    process = psutil.Process(server.process.pid)
    threads, descriptors = process.num_threads(), process.num_fds()
    with contextlib.ExitStack() as connections:
        for _ in range(4 * MOST_CONNECTIONS):
            connections.enter_context(server.connect()).sendall(GET)
        assert server.get("/metrics").status == 200
        assert process.num_threads() == threads
        assert process.num_fds() < descriptors + 2 * MOST_CONNECTIONS


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_ends_it_cleanly(number):
    wrapper = ["env", "--default-signal=INT"]
    with serving.serve(wrapper=wrapper) as running, running.connect() as unfinished:
        unfinished.sendall(GET)
        assert running.get("/").status == 200
        running.process.send_signal(number)
        assert running.process.communicate(timeout=serving.TIMEOUT_S)[1] == ""
        assert running.process.returncode == 0


def test_a_port_in_use(cli, server):
    result = cli("serve", "--listen", server.url.removeprefix("http://"))
    assert result.status == 1
    assert "Another program has that port" in result.err


@pytest.mark.parametrize(
    "address",
    ["", "9464", "::1:9464", "127.0.0.1", "127.0.0.1:65536", "http://localhost:1", "a..b:1"],
)
def test_a_bad_address(cli, address):
    result = cli("serve", "--listen", address)
    assert result.status == 2
    assert "like 127.0.0.1:9464" in result.err


def test_a_missing_host_does_not_mean_every_network(cli):
    assert "names no host" in cli("serve", "--listen", ":9464").err


def scrape_in_process(read_gauge, scenario):
    """Run `scenario(get)` against a server whose only metric comes from `read_gauge`."""
    registry = CollectorRegistry()
    Gauge("reading", "A number.", registry=registry).set_function(read_gauge)

    async def get():
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        with contextlib.closing(writer):
            writer.write(GET + b"\r\n")
            return await reader.read()

    async def run():
        routes = {"/metrics": ScrapeHandler(registry, executor=executor)}
        task = asyncio.create_task(HttpServer(routes).run(listener))
        try:
            return await asyncio.wait_for(scenario(get), serving.TIMEOUT_S)
        finally:
            task.cancel()

    with listening.listen("127.0.0.1:0") as listener, ThreadPoolExecutor(1) as executor:
        return asyncio.run(run())


def test_a_crowd_of_scrapes_shares_a_few_slow_collections():
    readings = itertools.count(1)

    def read_gauge():
        time.sleep(0.2)
        return next(readings)

    async def scenario(get):
        return await asyncio.gather(*(get() for _ in range(2 * MOST_CONNECTIONS)))

    answers = scrape_in_process(read_gauge, scenario)
    assert {answer[:12] for answer in answers} == {b"HTTP/1.1 200"}
    assert 1 < len({answer.split()[-1] for answer in answers}) < MOST_CONNECTIONS


def test_a_failed_collection_is_logged_but_not_sent(capsys):
    readings = iter(["s3cret", "7"])

    async def scenario(get):
        return await get(), await get()

    failed, later = scrape_in_process(lambda: float(next(readings)), scenario)
    assert failed.startswith(b"HTTP/1.1 500 ")
    assert b"s3cret" not in failed
    assert "s3cret" in capsys.readouterr().err
    assert later.endswith(b"reading 7.0\n")


def test_a_dropped_connection_that_misses_its_cancellation_is_still_closed(monkeypatch):
    numbers = itertools.count()

    async def receive_as_wait_for_may(*_):
        if next(numbers) == 0:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def read_from_oldest(listener):
        running = asyncio.create_task(HttpServer({}).run(listener))
        address = listener.getsockname()
        with socket.create_connection(address) as oldest, socket.create_connection(address):
            oldest.setblocking(False)
            data = await asyncio.wait_for(asyncio.get_running_loop().sock_recv(oldest, 1), 20)
        running.cancel()
        return data

    monkeypatch.setattr(http_server, "MOST_CONNECTIONS", 1)
    monkeypatch.setattr(http_server, "_receive", receive_as_wait_for_may)
    with listening.listen("127.0.0.1:0") as listener:
        assert asyncio.run(read_from_oldest(listener)) == b""
