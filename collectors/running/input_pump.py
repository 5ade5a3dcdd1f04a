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
import ctypes
import fcntl
import json
import os
import select
import sys
import termios
import time
from collections.abc import Collection
from pathlib import Path

_CHUNK_BYTES = 1 << 16
_INPUT, _OUTPUT = 0, 1
# Nothing signals that a pipe has been emptied. It is looked at so often that the program waits for
# no more than this share of its time.
_PAUSE_SHARE, _LONGEST_PAUSE_MS = 0.01, 50

_Errors = dict[str, str | None]


class _Waiter:
    """Waits, and notices when the run is over."""

    def __init__(self, channel: int) -> None:
        self.is_over = False
        self._channel, self._poller = channel, select.poll()
        self._poller.register(channel, select.POLLIN)
        self._poller.register(_OUTPUT, select.POLLERR)

    def pause(self, timeout_ms: float | None) -> Collection[int]:
        """Returns the descriptors that are ready."""
        ready = dict(self._poller.poll(timeout_ms))
        self.is_over |= _OUTPUT in ready
        if self._channel in ready:
            with contextlib.suppress(ConnectionError):
                self.is_over |= bool(os.read(self._channel, 1))
            self._poller.unregister(self._channel)  # Without a byte, it is sgxprof that is gone.
        return ready

    def await_input(self) -> bool:
        """Returns False if the run is over first."""
        self._poller.register(_INPUT, select.POLLIN)
        while not self.is_over and _INPUT not in self.pause(None):
            pass
        self._poller.unregister(_INPUT)
        return not self.is_over


def _unread_output_bytes() -> int:
    return int.from_bytes(fcntl.ioctl(_OUTPUT, termios.FIONREAD, bytes(4)), sys.byteorder)


def _lend_first_chunk(waiter: _Waiter) -> bytes:
    """Passes input on without taking it, and then takes and returns what the program has read.

    What the program leaves is then still there for the next command of a shell's `while read` loop.
    """
    if not waiter.await_input():
        return b""
    lent_bytes = ctypes.CDLL(None).tee(_INPUT, _OUTPUT, ctypes.c_size_t(_CHUNK_BYTES), 0)
    if lent_bytes <= 0:  # The input has ended, or is a socket.
        return b""
    started = time.monotonic()
    while _unread_output_bytes() and not waiter.is_over:
        waited_ms = (time.monotonic() - started) * 1000
        waiter.pause(min(_PAUSE_SHARE * waited_ms + 1, _LONGEST_PAUSE_MS))
    # Saved input from an earlier run can be among the unread bytes.
    return os.read(_INPUT, max(lent_bytes - _unread_output_bytes(), 0))


def _save(chunk: bytes, *, spool: Path, errors: _Errors) -> None:
    """The run that is under way gets all of its input, even if no later one can."""
    if "unsaved" in errors:
        return
    try:
        with spool.open("ab") as saved:
            saved.write(chunk)
    except OSError as error:
        errors["unsaved"] = error.strerror
        spool.unlink(missing_ok=True)


def _pump(spool: Path, channel: int, errors: _Errors) -> None:
    waiter = _Waiter(channel)
    with os.fdopen(_OUTPUT, "wb") as output:
        if spool.exists():
            with spool.open("rb") as saved:
                while chunk := saved.read(_CHUNK_BYTES):
                    output.write(chunk)
                    output.flush()
        if chunk := _lend_first_chunk(waiter):
            _save(chunk, spool=spool, errors=errors)
        while waiter.await_input() and (chunk := os.read(_INPUT, _CHUNK_BYTES)):
            _save(chunk, spool=spool, errors=errors)
            output.write(chunk)
            output.flush()


def main(spool: Path, channel: int) -> None:
    errors: _Errors = {}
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
