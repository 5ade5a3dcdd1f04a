"""What a server prints reaches the user whole, and is searched for shortages on its way."""

import contextlib
import os

from sgxprof.collectors.running.server_output import ServerOutput
from sgxprof.collectors.running.shortages import ShortageSearch
from sgxprof.collectors.runtimes.occlum.launcher import OcclumLauncher
from sgxprof.core.units import MIB


def test_all_output_is_shown_and_a_split_message_is_found(tmp_path, capsysbinary):
    pieces = [b"x" * (2 * MIB + 5), b"# Out Of Memory al", b"locating 23 bytes!\n", b"\xff" * MIB]
    with contextlib.closing(ServerOutput(tmp_path / "output", ShortageSearch())) as output:
        for piece in pieces:
            os.write(output.fd, piece)
            output.show()
    assert capsysbinary.readouterr().out == b"".join(pieces)
    assert output.shortages == {"refused_memory"}


def test_a_runtime_is_searched_for_the_messages_of_the_one_below_it():
    search = ShortageSearch(OcclumLauncher.messages)
    assert search.kinds_in("ecall failed: SGX_ERROR_OUT_OF_TCS\n") == ["refused_thread"]
