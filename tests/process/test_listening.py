"""Whether a running process is a server."""

import socket
import subprocess

import pytest

from sgxprof.collectors.running import listening


def holder_is_server(held):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[held.fileno()]) as holder:
        return listening.is_server([holder.pid])


def test_only_the_holder_of_a_listening_socket_is_a_server():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        assert (holder_is_server(server), holder_is_server(client)) == (True, False)


def test_a_process_that_has_ended_is_none():
    with subprocess.Popen(["true"]) as ended:
        pass
    assert not listening.is_server([ended.pid])


@pytest.mark.parametrize(
    ("family", "kind", "expected"),
    [
        (socket.AF_UNIX, socket.SOCK_STREAM, False),
        (socket.AF_INET, socket.SOCK_STREAM, True),
        (socket.AF_INET, socket.SOCK_DGRAM, True),
    ],
)
def test_a_unix_socket_cannot_have_a_port(family, kind, expected):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        socket.socket(family, kind) as held,
        subprocess.Popen(["cat"], pass_fds=[held.fileno()], **pipes) as holder,
    ):
        assert listening.may_have_port(holder.pid) == expected
