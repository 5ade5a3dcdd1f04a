"""Servers and loads for the tests and the benchmark of requests."""

import functools
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

from .builders import PROGRAMS
from .enclaves import DELAYS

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
