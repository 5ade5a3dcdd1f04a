"""What a server prints reaches the user whole, and is searched for shortages on its way."""

import contextlib
import os

from sgxprof.collectors.running.server_output import ServerOutput
from sgxprof.core.units import MIB


def test_all_output_is_shown_and_a_split_message_is_found(tmp_path, capsysbinary):
    pieces = [b"x" * (2 * MIB + 5), b"# Out Of Memory al", b"locating 23 bytes!\n", b"\xff" * MIB]
    with contextlib.closing(ServerOutput(tmp_path / "output")) as output:
        for piece in pieces:
            os.write(output.fd, piece)
            output.show()
    assert capsysbinary.readouterr().out == b"".join(pieces)
    assert output.shortages == {"refused_memory"}
