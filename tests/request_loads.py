"""Servers and loads for the tests and the benchmark of requests."""

import functools
import shlex
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sgxprof.analyzers import explain

from .builders import PROGRAMS
from .enclaves import DELAYS, newest
from .rig import ROOT

# Each planted stall of stalling_server.c has this cause and this function.
STALLS = {
    "sleep": ("sleep", "renew_lease"),
    "compute": ("application", "collect_garbage"),
    "writes": ("transitions", "flush_log"),
    "touch": ("first_touch", "rehash"),
    "lock": ("lock", "compact"),
    "fsync": ("io", "checkpoint"),
    "fork": ("fork", "snapshot"),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@functools.cache
def _client(folder):
    program = Path(tempfile.mkdtemp(dir=folder)) / "timed_client"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "-o", program, PROGRAMS / "timed_client.c"], check=True)
    return program


def load(machine, port, requests, *, connections=1, request="get\n", ending="ok\n"):
    """Returns the shell command of a load, which prints its median and its 99th percentile."""
    words = [_client(machine.folder), port, requests, connections, request, ending]
    return shlex.join(map(str, words))


def stalling_server(machine, changes=None):
    def template(text):
        return text + 'sgx.allowed_files = ["file:out/"]\nsys.enable_sigterm_injection = true\n'

    folder = machine.folder / "examples/stalling_server"
    if changes or not (folder / "stalling_server.manifest.sgx").exists():
        source = (PROGRAMS / "stalling_server.c").read_text()
        folder = machine.example(
            "stalling_server", source=source, template=template, changes=changes
        )
    (folder / "out").mkdir(exist_ok=True)
    return folder


def record_stalls(machine, stall, *, requests, passes, connections=1, model="poll", changes=None):
    """Records the stalling server under a load, and returns the folder that it ran in."""
    folder = stalling_server(machine, changes)
    port = free_port()
    client = load(machine, port, requests, connections=connections)
    options = ["--repeat", "1", "--passes", passes, "--port", port, "--requests", requests]
    server = ["gramine-sgx", "stalling_server", port, stall, model]
    machine.record(folder, *options, "--load", client, "--", *server, knobs=DELAYS, timeout=120)
    return folder


def build_request_parts(program, compiler):
    names = ("requests", "connections", "exchanges", "sizes", "slices", "holds")
    sources = [PROGRAMS / "request_parts.c", *(ROOT / f"probe/gramine/{name}.c" for name in names)]
    subprocess.run([*compiler, f"-I{ROOT / 'probe'}", "-o", program, *sources], check=True)
    return program


@dataclass(frozen=True)
class Server:
    """One of the examples, and the request that it is sent."""

    example: str
    port: int
    request: str
    ending: str
    arguments: tuple = ()

    def record(self, machine, requests, *, passes="probe", connections=1):
        """Returns the explanation of its requests, and the client's median and 99th percentile."""
        folder = machine.example(self.example)
        words = {"connections": connections, "request": self.request, "ending": self.ending}
        output = machine.folder / "client-times"
        client = f"{load(machine, self.port, requests, **words)} > {output}"
        options = ["--repeat", "1", "--passes", passes, "--port", self.port, "--load", client]
        server = ["gramine-sgx", self.example, *self.arguments]
        machine.record(folder, *options, "--", *server, knobs=DELAYS, timeout=120)
        return explain(newest(folder)).requests, list(map(float, output.read_text().split()))


GET = "GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n"
SERVERS = {
    "Redis": Server("redis", 16379, "SET key value\r\n", "+OK\r\n"),
    "lighttpd": Server("lighttpd", 18080, GET.format("/page.txt"), "0160\n"),
    "Go": Server("go_quotes", 18081, GET.format("/"), "\n", ("18081",)),
}
