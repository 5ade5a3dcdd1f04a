"""The `servers` suite of `bench`: lighttpd, memcached and Redis, as Debian ships them.

Each listens on 127.0.0.1, and is timed under a bounded load from this machine.
"""

from __future__ import annotations

import re
import shlex
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ....collectors.running.execution import RunResult
from ....collectors.running.server import Serving
from ....core.units import KIB, MIB, manifest_size
from .. import kernel_programs
from .folder import (
    BenchmarkCase,
    BenchmarkFolder,
    BenchmarkGroup,
    CaseResult,
    MissingRequirement,
    Program,
    Settings,
    failure,
    find_program,
)
from .runners import BenchmarkRunner

_REQUESTS, _MOST_BYTES = 10_000, 50 * MIB
_WARM_UP_DIVISOR = 10  # A tenth of the load comes first, untimed.
_STOPPABLE = {"sys.enable_sigterm_injection": True}
_LIGHTTPD_CONFIGURATION = """\
server.document-root = var.CWD + "/www"
server.upload-dirs = (var.CWD + "/tmpfs")
server.bind = "127.0.0.1"
server.port = {port}
server.event-handler = "poll"
server.max-fds = 256
server.max-connections = 64
server.max-keep-alive-requests = 60000
server.compat-module-load = "disable"
server.modules = ("mod_staticfile")
"""


@dataclass(frozen=True)
class _Server:
    program: Program
    arguments: list[str]
    port: int
    load: Callable[[BenchmarkCase, int], list[str]]  # the command for so many requests
    rate: Callable[[BenchmarkCase, RunResult], float | None]  # None if the answers were not right


class _Served(BenchmarkGroup):
    def __init__(
        self, cases: list[BenchmarkCase], server: _Server, work: BenchmarkFolder, *variants: str
    ) -> None:
        super().__init__("servers", cases, variants)
        self._server, self._work = server, work

    def measure(self, runner: BenchmarkRunner, cases: list[BenchmarkCase]) -> Iterator[CaseResult]:
        server = self._server
        for case in cases:
            requests = min(_REQUESTS, _MOST_BYTES // max(case.bytes_per_op, 1))
            load, warm_up = (
                shlex.join(server.load(case, count))
                for count in (requests, requests // _WARM_UP_DIVISOR)
            )
            serving = Serving(load=load, port=server.port, warm_up=warm_up)
            result, output = self._work.run(runner, server.program, server.arguments, serving)
            problem = failure(result, output)
            if problem or not (rate := server.rate(case, result)):
                yield CaseResult(
                    case=case, failure=problem or "the server's answers were not right"
                )
                continue
            options = ("--port", str(server.port), "--load", load)
            yield CaseResult(
                case=case,
                ops_per_s=rate,
                record_command=self._work.record_command(
                    runner, server.program, server.arguments, *options
                ),
            )


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def lighttpd(settings: Settings, work: BenchmarkFolder) -> Iterator[BenchmarkGroup]:
    path, ab = find_program("lighttpd", "lighttpd"), find_program("ab", "apache2-utils")
    port, sizes = _free_port(), settings.sweep or (100, 10 * KIB, MIB)
    if max(sizes) > _MOST_BYTES:
        raise MissingRequirement("lighttpd's files have at most 50M. Give --sweep smaller sizes.")
    (work.folder / "www").mkdir()
    (work.folder / "lighttpd.conf").write_text(_LIGHTTPD_CONFIGURATION.format(port=port))
    for size in sizes:
        (work.folder / "www" / str(size)).write_bytes(b"x" * size)
    cases = [
        BenchmarkCase(
            module="lighttpd",
            parameters=f"clients={clients} size={manifest_size(size)}",
            bytes_per_op=size,
            argument=str(clients),
        )
        for clients in (1, 8, 32)
        for size in sizes
    ]

    def load(case: BenchmarkCase, requests: int) -> list[str]:
        count = str(max(requests, int(case.argument)))
        url = f"http://127.0.0.1:{port}/{case.bytes_per_op}"
        return [str(ab), "-q", "-k", "-n", count, "-c", case.argument, url]

    def rate(case: BenchmarkCase, result: RunResult) -> float | None:
        whole = rf"Document Length:\s+{case.bytes_per_op} bytes.*Failed requests:\s+0\n(?!Non-2xx)"
        found = re.search(rf"{whole}.*Requests per second:\s+([\d.]+)", result.load_text, re.DOTALL)
        return float(found[1]) if found else None

    trusted = ["lighttpd.conf", *(f"www/{size}" for size in sizes)]
    program = Program(
        name="lighttpd",
        path=path,
        enclave_bytes=256 * MIB,
        threads=1,
        trusted=trusted,
        keys=_STOPPABLE,
    )
    yield _Served(cases, _Server(program, ["-D", "-f", "lighttpd.conf"], port, load, rate), work)


def memcached(settings: Settings, work: BenchmarkFolder) -> Iterator[BenchmarkGroup]:
    path, client, port = find_program("memcached", "memcached"), work.build("client"), _free_port()

    def load(case: BenchmarkCase, requests: int) -> list[str]:
        return [str(client), f"-b{requests}", f"-t{case.argument}", f"memcached_get:{port}"]

    def rate(case: BenchmarkCase, result: RunResult) -> float | None:
        for timings in kernel_programs.parse(result.load_text).values():
            return 1 / timings[0].operation_s
        return None

    # As root it would look for a user to become, and the enclave has no /etc/passwd.
    keys = _STOPPABLE | {"loader.uid": 1000, "loader.gid": 1000, "loader.env.MALLOC_ARENA_MAX": "1"}
    for threads in settings.threads or [4]:
        arguments = [
            "-l",
            "127.0.0.1",
            "-p",
            str(port),
            "-t",
            str(threads),
            "-c",
            "256",
            "-u",
            "nobody",
        ]
        program = Program(
            name=f"memcached-t{threads}",
            path=path,
            enclave_bytes=256 * MIB,
            threads=threads + 6,
            keys=keys,
        )
        cases = [
            BenchmarkCase(
                module="memcached",
                parameters=f"clients={clients}",
                threads=threads,
                argument=str(clients),
            )
            for clients in (1, 4, 16)
        ]
        yield _Served(cases, _Server(program, arguments, port, load, rate), work)


def redis(settings: Settings, work: BenchmarkFolder) -> Iterator[BenchmarkGroup]:
    path, port = find_program("redis-server", "redis-server"), _free_port()
    benchmark = find_program("redis-benchmark", "redis-tools")

    def load(case: BenchmarkCase, requests: int) -> list[str]:
        target = ["-h", "127.0.0.1", "-p", str(port)]
        return [
            str(benchmark),
            *target,
            "-n",
            str(requests),
            "-c",
            "50",
            "-t",
            case.argument,
            "--csv",
        ]

    def rate(case: BenchmarkCase, result: RunResult) -> float | None:
        """An error from the server ends redis-benchmark."""
        found = re.search(rf'^"{case.argument.upper()}","([\d.]+)"', result.load_text, re.MULTILINE)
        return float(found[1]) if found else None

    arguments = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    program = Program(
        name="redis",
        path=path,
        enclave_bytes=512 * MIB,
        threads=5,
        keys=_STOPPABLE | {"sgx.max_threads": 10},
    )
    cases = [BenchmarkCase(module="redis", parameters="command=set", argument="set")]
    yield _Served(cases, _Server(program, arguments, port, load, rate), work, "exitless")
