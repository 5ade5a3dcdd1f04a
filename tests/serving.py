"""Starts `sgxprof serve` on a free port of the loopback interface, and talks to it."""

import contextlib
import http.client
import socket
import subprocess
from dataclasses import dataclass
from urllib.parse import urlsplit

from . import rig

TIMEOUT_S = 60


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
            process.kill()
