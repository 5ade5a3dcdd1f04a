"""Builds tests/programs/effects.c, and reads what a run of it has left behind."""

import contextlib
import shutil
import socket

from .rig import ROOT

SOURCE = ROOT / "tests/programs/effects.c"
KEY = "00112233445566778899aabbccddeeff"


def fresh_data(folder):
    for name in ("data", "vault", "sgxprof-runs"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "vault").mkdir()
    (folder / "data").mkdir()
    (folder / "data/input").write_text("an order\n")
    (folder / "data/ledger").write_text("earlier\n")
    return folder


def data_in(folder):
    return {path.name: path.read_bytes() for path in (folder / "data").iterdir()}


@contextlib.contextmanager
def listener():
    """Yields a port, and a function that returns what each connection to it has sent."""
    with socket.create_server(("127.0.0.1", 0), backlog=64) as server:
        server.setblocking(False)

        def received():
            messages = []
            with contextlib.suppress(BlockingIOError):
                while True:
                    with server.accept()[0] as connection:
                        messages.append(connection.recv(64))
            return messages

        yield str(server.getsockname()[1]), received


def in_gramine(machine, *, changes=None):
    """Returns the folder of the signed program, which may write `data` and an encrypted `vault`."""

    def template(text):
        vault = '[\n  { type = "encrypted", path = "/vault", uri = "file:vault" },'
        settings = f'fs.insecure__keys.default = "{KEY}"\nsgx.allowed_files = ["file:data/"]\n'
        return settings + text.replace("[", vault, 1).replace("256M", "64M")

    source = SOURCE.read_text()
    return fresh_data(machine.example("effects", source=source, template=template, changes=changes))
