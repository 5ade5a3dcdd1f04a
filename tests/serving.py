"""Starts `sgxprof serve` on a free port of the loopback interface, and talks to it."""

import contextlib
import gzip
import http.client
import os
import socket
import subprocess
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil

from sgxprof.tools.reports import pprof

from . import rig

TIMEOUT_S = 60
PROFILE = "/debug/pprof/profile"
# No other enclave on the machine has this name, not even that of another run of the tests.
PROGRAM = f"profiled{os.getpid()}"
# It answers each byte of its input, and computes from the first byte until the input ends.
SOURCE = """#include <poll.h>
#include <unistd.h>
__attribute__((noinline)) void hot_function(void) { for (volatile int i = 0; i < 5000000; i++); }
int main(void) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    char byte;
    for (int is_working = 0; write(1, "\\n", 1) == 1; is_working = 1) {
        while (is_working && poll(&input, 1, 0) == 0) hot_function();
        if (read(0, &byte, 1) != 1) return 0;
    }
    return 1;
}
"""


@dataclass
class Server:
    process: subprocess.Popen
    url: str

    @property
    def address(self):
        parts = urlsplit(self.url)
        return parts.hostname, parts.port

    def connect(self):
        return socket.create_connection(self.address, timeout=TIMEOUT_S)

    def get(self, path, headers=None):
        """Return the response, with its bytes as `body`."""
        client = http.client.HTTPConnection(*self.address, timeout=TIMEOUT_S)
        with contextlib.closing(client):
            client.request("GET", path, headers=headers or {})
            response = client.getresponse()
            response.body = response.read()
        return response


@contextlib.contextmanager
def serve(*options, listen="127.0.0.1:0", wrapper=()):
    command = [*wrapper, rig.SGXPROF, "serve", "--listen", listen, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            for line in process.stderr:
                said.append(line)
                if line.startswith("Serving "):
                    break
            else:
                raise AssertionError("".join(said))
            yield Server(process, said[-1].split()[1].removesuffix("/metrics"))
        finally:
            # Behind a wrapper, the server is a child of the process.
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children() if wrapper else []:
                    child.kill()
            process.kill()


def request_for(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


class Enclave(subprocess.Popen):
    def work(self):
        """Make the program of SOURCE compute, and check that it still answers."""
        self.stdin.write(b"w")
        assert self.stdout.readline() == b"\n"


@contextlib.contextmanager
def enclave(gramine, folder, *arguments, wrapper=()):
    """Run the program of SOURCE, and check that it comes to its normal end."""
    command = [*wrapper, "gramine-sgx", PROGRAM, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with Enclave(command, cwd=folder, env=gramine.environment(), **pipes) as running:
        try:
            assert running.stdout.readline() == b"\n"
            yield running
            running.communicate(timeout=TIMEOUT_S)
            assert running.returncode == 0
        finally:
            running.kill()


def parse_profile(data):
    profile = pprof._new_profile()
    profile.ParseFromString(gzip.decompress(data))
    return profile


def share_of(profile, function):
    """Return the share of a profile's samples whose innermost frame is in the function."""
    names = {entry.id: profile.string_table[entry.name] for entry in profile.function}
    inside = [sample for sample in profile.sample if names[sample.location_id[0]] == function]
    total = sum(sample.value[0] for sample in profile.sample)
    return sum(sample.value[0] for sample in inside) / max(total, 1)
