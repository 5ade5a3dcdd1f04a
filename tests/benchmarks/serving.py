"""How `sgxprof serve` copes with bad clients, and what a profile costs. Run with `make serving`."""

import contextlib
import statistics
import tempfile
import time

import psutil

from .. import rig, serving

REPEATS = 101
PROFILES = 5
PROFILE_S = 3
IDLE_CONNECTIONS = 900
BAD_REQUESTS = {
    "malformed": b"hello\r\n\r\n",
    "oversized": b"GET /" + b"a" * 20_000,
    "followed by a body": b"GET / HTTP/1.0\r\nContent-Length: 1000000000\r\n\r\n",
}


def median_ms(action, repeats=REPEATS):
    times_ms = []
    for _ in range(repeats):
        started_s = time.perf_counter()
        action()
        times_ms.append(1000 * (time.perf_counter() - started_s))
    return statistics.median(times_ms)


def refuse(server, request):
    with server.connect() as connection:
        connection.sendall(request)
        assert connection.recv(100).startswith(b"HTTP/1.1 4")


def scrape(server):
    assert server.get("/metrics").status == 200


def measure_refusals(server):
    for name, request in BAD_REQUESTS.items():
        taken_ms = median_ms(lambda request=request: refuse(server, request))
        print(f"A request that is {name} is refused in {taken_ms:.2f} ms.")
    print(f"An unfinished one, in {median_ms(lambda: refuse(server, b'GET'), 3):.0f} ms.")


def measure_idle_connections(server):
    process = psutil.Process(server.process.pid)

    def report(when):
        print(
            f"{when}: a scrape takes {median_ms(lambda: scrape(server), 21):.1f} ms, with "
            f"{process.memory_info().rss / 2**20:.1f} MiB and {process.num_threads()} threads."
        )

    report("Alone")
    for count in range(1, 61):
        with contextlib.ExitStack() as connections:
            for _ in range(IDLE_CONNECTIONS):
                connections.enter_context(server.connect()).sendall(b"GET /" + b"a" * 15_000)
            if count in (1, 30, 60):
                report(f"After {count * IDLE_CONNECTIONS:,} unfinished requests")


def measure_profiles(server, enclave):
    enclave.work()
    late_s, hot_shares, cpu_ratios = [], [], []
    for _ in range(PROFILES):
        started_s = time.perf_counter()
        response = server.get(f"{serving.PROFILE}?pid={enclave.pid}&seconds={PROFILE_S}")
        late_s.append(time.perf_counter() - started_s - PROFILE_S)
        profile = serving.parse_profile(response.body)
        hot_shares.append(serving.share_of(profile, "hot_function"))
        cpu_ratios.append(
            sum(sample.value[1] for sample in profile.sample) / profile.duration_nanos
        )
    print(f"A profile comes {statistics.median(late_s):.2f} s after its seconds.")
    print(f"The only busy function has {statistics.median(hot_shares):.1%} of its samples.")
    print(f"Its thread ran for {statistics.median(cpu_ratios):.1%} of the profile's time.")


def main():
    with tempfile.TemporaryDirectory() as scratch, serving.serve("--pprof") as server:
        measure_refusals(server)
        measure_idle_connections(server)
        release = rig.Rig("release", scratch)
        folder = release.example(
            serving.PROGRAM, source=serving.SOURCE, changes={"sgx.debug": True}
        )
        with serving.enclave(release, folder) as enclave:
            measure_profiles(server, enclave)


if __name__ == "__main__":
    main()
