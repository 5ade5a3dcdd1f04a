"""Servers and loads for the tests and the benchmark of requests."""

import functools
import shlex
import subprocess
from dataclasses import dataclass

from sgxprof.analyzers import explain

from .builders import PROGRAMS
from .commands import free_port
from .enclaves import DELAYS, newest
from .rig import ROOT, SGXPROF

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


@functools.cache
def client_program(folder, name):
    """Builds one of the clients in tests/programs, once for each folder."""
    program = folder / name
    flags = ["-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "-o", program, PROGRAMS / f"{name}.c"], check=True)
    return program


def _build_stalling_server(machine):
    def template(text):
        return text + 'sgx.allowed_files = ["file:out/"]\nsys.enable_sigterm_injection = true\n'

    folder = machine.folder / "examples/stalling_server"
    if not (folder / "stalling_server.manifest.sgx").exists():
        source = (PROGRAMS / "stalling_server.c").read_text()
        machine.example("stalling_server", source=source, template=template)
    (folder / "out").mkdir(exist_ok=True)


def record_stalls(machine, stall, *, requests, passes, connections, model="poll"):
    """Records stalling_server.c under a load, and returns the explanation of its requests."""
    _build_stalling_server(machine)
    port = free_port()
    server = Server("stalling_server", port, "get\n", "ok\n", (port, stall, model))
    load = server.load(machine, requests, connections=connections)
    return server.record(machine, load, "--requests", requests, passes=passes)[0]


def build_request_parts(program, compiler):
    names = ("requests", "connections", "exchanges", "sizes", "http2", "slices", "holds")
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

    def load(self, machine, requests, *, connections):
        """Returns a shell command, which prints the median and the 99th percentile of its requests."""
        program = client_program(machine.folder, "timed_client")
        words = [program, self.port, requests, connections, self.request, self.ending]
        return shlex.join(map(str, words))

    def record(self, machine, load, *options, passes="probe", sgxprof=(SGXPROF,)):
        """Returns the explanation of the server's requests, and what the load has printed."""
        folder = machine.example(self.example)
        output = machine.folder / "load-output"
        recording = ["record", "--repeat=1", "--passes", passes, *options]
        serving = ["--port", self.port, "--load", f"{load} > {shlex.quote(str(output))}"]
        server = ["gramine-sgx", self.example, *self.arguments]
        argv = [*sgxprof, *recording, *serving, "--", *server]
        machine.run(argv, folder, knobs=DELAYS, check=True, timeout=120)
        return explain(newest(folder)).requests, output.read_text()


GET = "GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n"
SERVERS = {
    "Redis": Server("redis", 16379, "SET key value\r\n", "+OK\r\n"),
    "lighttpd": Server("lighttpd", 18080, GET.format("/page.txt"), "0160\n"),
    "Go": Server("go_quotes", 18081, GET.format("/"), "\n", ("18081",)),
}
