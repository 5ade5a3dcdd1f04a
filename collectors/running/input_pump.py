"""A process that passes piped input on to one run, and saves it for the later ones.

It is no thread of sgxprof, since the program would then wait for its input while sgxprof is stopped,
and would take the input for complete when sgxprof is killed. It imports only the standard library.

usage: input_pump.py SPOOL CHANNEL

It copies the file SPOOL and then its standard input to its standard output, and appends what it
reads to SPOOL. CHANNEL is the descriptor of a socket. On that it sends an empty line when it is
ready, and a JSON object with the errors `unsaved` and `unread` when it ends. It ends with its input,
when the program no longer reads, or when a byte arrives on CHANNEL.
"""

import contextlib
import json
import os
import select
import sys
from collections.abc import Iterator
from pathlib import Path

_CHUNK_BYTES = 1 << 16
_INPUT, _OUTPUT = 0, 1


def _new_chunks(channel: int) -> Iterator[bytes]:
    poller = select.poll()
    poller.register(_INPUT, select.POLLIN)
    poller.register(channel, select.POLLIN)
    poller.register(_OUTPUT, select.POLLERR)
    while True:
        ready = dict(poller.poll())
        if _OUTPUT in ready:
            return
        if channel in ready:
            with contextlib.suppress(ConnectionError):
                if os.read(channel, 1):
                    return
            poller.unregister(channel)  # sgxprof is gone, and the program is not.
        elif chunk := os.read(_INPUT, _CHUNK_BYTES):
            yield chunk
        else:
            return


def _pump(spool: Path, channel: int, errors: dict[str, str | None]) -> None:
    """The run that is under way gets all of its input, even if no later one can."""
    with os.fdopen(_OUTPUT, "wb") as output:
        if spool.exists():
            with spool.open("rb") as saved:
                while chunk := saved.read(_CHUNK_BYTES):
                    output.write(chunk)
                    output.flush()
        for chunk in _new_chunks(channel):
            if "unsaved" not in errors:
                try:
                    with spool.open("ab") as saved:
                        saved.write(chunk)
                except OSError as error:
                    errors["unsaved"] = error.strerror
                    spool.unlink(missing_ok=True)
            output.write(chunk)
            output.flush()


def main(spool: Path, channel: int) -> None:
    errors: dict[str, str | None] = {}
    with contextlib.suppress(ConnectionError):
        os.write(channel, b"\n")
        try:
            _pump(spool, channel, errors)
        except BrokenPipeError:
            pass
        except OSError as error:
            errors["unread"] = error.strerror
        os.write(channel, f"{json.dumps(errors)}\n".encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
