"""Reads from the output of a load generator how many of its requests failed.

Most generators exit with 0 whatever the server answered, so only their output tells. Each has a
function here, which returns None if the output is not that tool's. A load may run several tools, or
one tool several times, and the figures are then added up.
"""

import re
from collections.abc import Callable

from ...core.facts import Requests
from .numbers import DIGITS

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
# With these lines a tool gives up. Its status says so too, but a pipe or a `;` hides that.
_GAVE_UP = re.compile(
    r"^(?:apr_(?:socket_recv|socket_connect\(\)|pollset_poll): "  # ab
    r"|unable to connect to \S{1,300}:\w"  # wrk
    r"|Error from server|Error: (?:Server closed the|Connection reset)"  # redis-benchmark
    r"|FATAL: (?:`thread_\w{1,9}' function failed|Thread initialization failed)"  # sysbench
    r"|pgbench: (?:error|fatal): (?:Run was aborted|connection to ))",
    re.MULTILINE,
)


def _total(pattern: str, text: str) -> int | None:
    """Adds up the numbers that stand where a pattern has `#`. It is None if no line matches."""
    found = re.findall(pattern.replace("#", f"({DIGITS})"), text, re.MULTILINE)
    return sum(map(int, found)) if found else None


def _sum_of(readings: list[Requests]) -> Requests:
    return Requests(
        sent=sum(reading.sent for reading in readings),
        failed=sum(reading.failed for reading in readings),
        gave_up=any(reading.gave_up for reading in readings),
    )


def _ab(text: str) -> Requests | None:
    reports = re.split(r"^(?=Document Length:)", text, flags=re.MULTILINE)
    readings = [reading for report in reports if (reading := _one_run_of_ab(report))]
    return _sum_of(readings) if readings else None


def _one_run_of_ab(report: str) -> Requests | None:
    sent = _total(r"^Complete requests: +#", report)
    if sent is None:
        return None
    # ab counts each page whose length differs from the first one's as failed. Dynamic pages do.
    other_length = _total(r"^\(Connect: .{1,60}Length: #", report) or 0
    broken = (_total(r"^Failed requests: +#", report) or 0) - other_length
    refused = _total(r"^Non-2xx responses: +#", report) or 0
    # An error page may be empty too, so these two counts can be of the same requests.
    unserved = max(refused, _unanswered_by_ab(report, sent=sent, other_length=other_length))
    return Requests(sent=sent, failed=min(max(broken, 0) + unserved, sent))


def _unanswered_by_ab(report: str, *, sent: int, other_length: int) -> int:
    """ab takes a connection that is closed without an answer for an empty page. Its bytes tell."""
    if _total(r"^Total transferred: +#", report) == 0:
        return sent
    first_page_bytes = _total(r"^Document Length: +#", report)
    all_pages_bytes = _total(r"^HTML transferred: +#", report)
    if not other_length or first_page_bytes is None or all_pages_bytes is None:
        return 0
    like_the_first = sent - other_length
    if first_page_bytes == 0:
        return like_the_first
    return other_length if all_pages_bytes <= like_the_first * first_page_bytes else 0


def _wrk(text: str) -> Requests | None:
    answered = _total(r"^# requests in [\d.]{1,20}[a-z]{1,2},", text)
    if answered is None:
        return None
    # What wrk calls a timeout is an answer that came late, so it is not counted.
    broken = sum(
        _total(rf"^Socket errors:.{{0,80}} {kind} #", text) or 0
        for kind in ("connect", "read", "write")
    )
    refused = _total(r"^Non-2xx or 3xx responses: #", text) or 0
    return Requests(sent=answered + broken, failed=broken + refused, gave_up=not answered)


def _hey(text: str) -> Requests | None:
    if "Status code distribution:" not in text:
        return None
    answered = _total(r"^\[\d{3}\] +# responses", text) or 0
    refused = _total(r"^\[[45]\d\d\] +# responses", text) or 0
    lists = re.findall(r"^Error distribution:\n((?:\[.*\n)+)", text, re.MULTILINE)
    broken = _total(r"^\[#\]", "".join(lists)) or 0
    return Requests(sent=answered + broken, failed=broken + refused)


def _siege(text: str) -> Requests | None:
    """It prints text or JSON. An answer of 4xx is a transaction, but not a successful one."""
    good = _total(r'^"?[Ss]uccessful[ _]transactions"?: *#', text)
    answered = _total(r'^(?:\{ +)?"?[Tt]ransactions"?: *#(?: hits|,)', text)
    if good is None or answered is None:
        return None
    sent = answered + (_total(r'^"?[Ff]ailed[ _]transactions"?: *#', text) or 0)
    return Requests(sent=sent, failed=max(sent - good, 0))


def _h2load(text: str) -> Requests | None:
    good = _total(r"^requests: .{1,80} done, # succeeded", text)
    failed = _total(r"^requests: .{1,120} succeeded, # failed", text)
    if good is None or failed is None:
        return None
    return Requests(sent=good + failed, failed=failed)


def _memtier(text: str) -> Requests | None:
    """It prints a line for each error that the server answers with, and a running count."""
    counts = re.findall(rf"threads.{{0,80}}?: {{1,20}}({DIGITS}) ops,", text)
    failed = text.count(" handle error response: ")
    if not counts and not failed:
        return None
    return Requests(sent=max(int(counts[-1]) if counts else 0, failed), failed=failed)


def _pgbench(text: str) -> Requests | None:
    good = _total(r"^number of transactions actually processed: #", text)
    if good is None:
        return None
    failed = _total(r"^number of failed transactions: #", text) or 0
    return Requests(sent=good + failed, failed=failed)


# redis-benchmark and sysbench give up at the first error that they were not told to ignore.
_TOOLS: tuple[Callable[[str], Requests | None], ...] = (
    _ab,
    _wrk,
    _hey,
    _siege,
    _h2load,
    _memtier,
    _pgbench,
)


def parse(text: str) -> Requests | None:
    """Returns how many requests were sent and how many failed, or None if the text does not say."""
    lines = _COLOUR.sub("", text).splitlines()
    text = "".join(" ".join(line.split()) + "\n" for line in lines)
    readings = [reading for tool in _TOOLS if (reading := tool(text))]
    if _GAVE_UP.search(text):
        readings.append(Requests(sent=0, failed=0, gave_up=True))
    return _sum_of(readings) if readings else None
