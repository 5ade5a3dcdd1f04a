"""The requests of real servers in production enclaves, and planted stalls."""

import subprocess

import pytest

from sgxprof.analyzers import explain

from ..commands import free_port
from ..enclaves import DELAYS, newest
from ..request_loads import SERVERS, STALLS, record_stalls


@pytest.mark.packages("lighttpd")
def test_the_count_is_exact_and_no_request_outlasts_its_client(release, example_ports):
    server = SERVERS["lighttpd"]
    requests, output = server.record(release, server.load(release, 600, connections=4))
    client_p50_s, client_p99_s = map(float, output.split())
    assert requests.count == sum(bucket.count for bucket in requests.histogram) == 600
    # A bin of the histogram is up to 6% wide.
    assert 0 < requests.p50_s < 1.07 * client_p50_s
    assert requests.p50_s <= requests.p99_s < 1.07 * client_p99_s


@pytest.mark.parametrize("stall", ["sleep", "none"])
def test_a_stall_is_named_also_for_the_requests_that_waited_behind_it(release, stall):
    requests = record_stalls(release, stall, requests=2200, passes="stacks", connections=4)
    assert (requests.count, requests.unit, requests.slowest.count) == (2200, "request", 22)
    named = [culprit.function for culprit in requests.slowest.culprits]
    if stall == "none":
        assert named == []
    else:
        assert named == [STALLS[stall][1]]
        # Four requests sleep, and up to twelve others wait meanwhile.
        assert sum(slow.function in named for slow in requests.slow) > 4


@pytest.mark.parametrize("model", ["thread", "child"])
def test_a_connection_is_followed_into_a_thread_or_a_child(release, model):
    requests = record_stalls(
        release, "none", requests=200, passes="probe", connections=2, model=model
    )
    assert requests.count == 200


@pytest.mark.packages("lighttpd", "nghttp2-client")
def test_streams_of_http2_are_not_timed_even_without_a_count(release, example_ports):
    server = SERVERS["lighttpd"]
    streams = f"h2load -n 200 -m 8 http://127.0.0.1:{server.port}/page.txt"
    # By the time that a further request is answered, the server has read h2load's last bytes.
    load = f"({streams} && {server.load(release, 1, connections=1)})"
    # The load's output goes to a file, so sgxprof does not learn its count.
    requests, output = server.record(release, load)
    assert "200 succeeded" in output
    assert requests.count is None
    assert "HTTP/2" in requests.not_timed


@pytest.mark.packages("redis-server")
def test_batches_without_a_count_are_not_called_requests(release, example_ports):
    server = SERVERS["Redis"]
    load = f"redis-benchmark -p {server.port} -q -t get -c 1 -n 1600 -P 8"
    requests, _ = server.record(release, load)
    # redis-benchmark first asks for the server's configuration.
    assert (requests.count, requests.unit) == (201, "round trip")


@pytest.mark.packages("redis-server")
def test_tls_is_left_out_and_pipelining_is_not_timed(release):
    port = str(free_port())
    keys = release.folder / "keys"
    keys.mkdir()
    certificate = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run(certificate.split(), cwd=keys, check=True, capture_output=True)
    arguments = (
        f"redis-server --bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no "
        "--tls-cert-file keys/cert --tls-key-file keys/key"
    )
    changes = {
        "loader.argv": [*arguments.split(), "--save", ""],
        "sgx.allowed_files": ["file:keys/"],
    }
    folder = release.example("redis", changes=changes)
    keys.rename(folder / "keys")

    def requests_under(options):
        load = f"redis-benchmark -p {port} --tls --insecure -q -t get -c 20 {options}"
        recording = ["--repeat=1", "--passes=probe", "--port", port, "--load", load]
        release.record(folder, *recording, "--", "gramine-sgx", "redis", knobs=DELAYS, timeout=120)
        return explain(newest(folder)).requests

    requests = requests_under("-n 400")
    # redis-benchmark first asks for the server's configuration.
    assert requests.count == 401
    assert "look like TLS" in requests.notes[0]
    requests = requests_under("-n 1600 -P 8")
    assert requests.p50_s is None
    assert "pipelining" in requests.not_timed
