"""The child process that takes one profile for `sgxprof serve --pprof`.

Its argument is a ProfileOrder, and it prints a ProfileAnswer.
"""

import contextlib
import sys
from http import HTTPStatus

import msgspec
import psutil

from .reports import pprof
from .workflows.serve.http_server import HttpError
from .workflows.serve.profile_messages import ProfileAnswer, ProfileOrder
from .workflows.serve.profiling import take_profile


def main() -> None:
    order = msgspec.json.decode(sys.argv[1], type=ProfileOrder)
    try:
        answer = ProfileAnswer(profile=pprof.render(take_profile(order)))
    except HttpError as error:
        answer = ProfileAnswer(status=error.response.status, reason=str(error))
    except psutil.NoSuchProcess:
        answer = ProfileAnswer(status=HTTPStatus.NOT_FOUND, reason="The enclave has just ended.")
    # Nobody reads the answer if the server has been killed meanwhile.
    with contextlib.suppress(BrokenPipeError), sys.stdout.buffer as output:
        output.write(msgspec.msgpack.encode(answer))


if __name__ == "__main__":
    main()
