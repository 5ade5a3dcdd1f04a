"""Words single slow requests of a server, for the HTML report, the timeline and its trace."""

from ...analyzers.result import SlowRequest
from ...analyzers.timeline.picture import Picture
from ...core.stacks import short_name
from ...core.units import format_latency

TITLE = "slow requests"
_MAX_NAME_CHARACTERS = 200


def what_it_did(request: SlowRequest) -> str:
    """Says what took most of a request's time, as in `fsync OCALLs, in checkpoint`, if that is known."""
    function = short_name(request.function or "")[:_MAX_NAME_CHARACTERS]
    if request.activity and function:
        return f"{request.activity}, in {function}"
    return request.activity or function


def thread_name(request: SlowRequest, picture: Picture | None) -> str:
    """Returns the timeline's name for the thread that served a request, if that is known."""
    if not picture or request.pid is None or request.thread is None:
        return ""
    return picture.thread_names.get((request.pid, request.thread), "")


def line(request: SlowRequest) -> str:
    """Gives a request's length and its start, and what it did."""
    text = f"{format_latency(request.duration_s)} at {request.start_s:.2f} s"
    if doing := what_it_did(request):
        return f"{text}: {doing}"
    return text


def rows(requests: list[SlowRequest], picture: Picture | None) -> list[list[str]]:
    """Returns a table whose first row has the titles. A column that would be empty is left out."""
    columns = {
        "Took": [format_latency(request.duration_s) for request in requests],
        "At": [f"{request.start_s:.2f} s" for request in requests],
        "Most of its time": [what_it_did(request) for request in requests],
        "Thread": [thread_name(request, picture) for request in requests],
    }
    filled = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(row) for row in zip(*filled, strict=True)]
