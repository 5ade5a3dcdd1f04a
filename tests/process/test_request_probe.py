"""How the probe divides a connection into exchanges, under sanitizers and without a loader."""

import subprocess
from typing import NamedTuple

import pytest

from ..builders import PROGRAMS
from ..request_loads import build_request_parts
from ..rig import ROOT, SANITIZED

ORDINARY, OPENING, HANDSHAKE, UNCLEAR = range(4)


class Outcome(NamedTuple):
    tls_signs: int
    like_http2: int
    exchanges: list  # Each has its kind, and its length in µs.

    @property
    def kinds(self):
        return [kind for kind, _ in self.exchanges]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    program = build_request_parts(tmp_path_factory.mktemp("requests") / "parts", SANITIZED)

    def run(mode, steps=""):
        output = subprocess.check_output([program, mode, *steps.split()], text=True, timeout=60)
        signs, *exchanges = (tuple(map(int, line.split())) for line in output.splitlines())
        return Outcome(*signs, exchanges)

    return run


# request_parts.c explains the steps. Each case has its exchanges, with their lengths in µs.
PLAIN = {
    "two requests": ("r:9:10:12 w:3:30:35 r:9:50:55 w:3:90:95", [20, 40]),
    "in parts": ("r:4:10:10 r:-1:0:15 r:5:20:20 w:3:30:31 w:3:70:71", [60]),
    "a server that speaks first": ("w:20:5:6 r:9:900:900 w:3:930:931", [30]),
    "parts that the server reads late": ("r:4:10:10 r:5:20:9000 w:3:9010:9011", [9000]),
    "an upload that waits for room": ("r:99999:10:9000 r:5:9005:9005 w:3:9010:9011", [9000]),
    "no reply": ("r:9:10:10", []),
    "a reply that fails": ("r:9:10:10 w:-1:20:21", []),
    "a full buffer": ("r:9:10:10 w:-1:20:21 w:3:50:51 w:-1:80:81", [40]),
    "a long reply ends with its write": ("r:9:10:10 w:100000:20:510", [500]),
    "waking is the network's time": ("p:0:1:40 r:9:10:45 w:3:70:71", [30]),
    "a late waking is not": ("p:0:1:3010 r:9:10:3015 w:3:3030:3031", [2920]),
    "a wait in the socket": ("p:0:5000:5001 r:9:10:5005 w:3:5010:5011", [5000]),
    "a stall within the reply": ("r:9:10:10 w:3:20:21 w:3:90010:90011", [90000]),
    "a hold": ("r:9:10:10 h:4000:11:4020 w:3:4030:4031", [20]),
    "a hold while it waits": ("h:4000:10:4010 r:9:1010:4020 w:3:4030:4031", [20]),
}


@pytest.mark.parametrize("case", PLAIN)
def test_a_request_lasts_from_its_first_byte_in_to_its_last_byte_out(parts, case):
    steps, lengths = PLAIN[case]
    assert parts("script", steps) == Outcome(0, 0, [(ORDINARY, length) for length in lengths])


@pytest.mark.parametrize(
    ("steps", "count"),
    [
        ("r:9:10:10 w:3:30:31 r:9:10:40 w:3:60:61", 2),
        ("r:9:10:10 w:3:20:21 p:0:25:90000 w:3:90010:90011", 1),
        ("r:9:10:10 w:3:20:21 r:-1:0:25 w:3:90010:90011", 1),
        ("r:99:10:10 w:61:20:21 w:44:22:23 w:200:30:31 r:60:50:50 w:200:70:71", 2),
        ("r:24:10:10 r:7:30010:30010 w:5:30020:30021", 1),
        ("r:200:10:10 r:7:30010:30010 w:500:30020:30021", 1),
        ("r:24:10:10 r:24:610:610 r:7:1210:1210 w:5:1220:1221", 1),
    ],
    ids=[
        "pipelined",
        "pushed by an event loop",
        "pushed beside a reader",
        "HTTP/2",
        "after a message without a reply",
        "the same with the sizes of hellos",
        "after several such messages",
    ],
)
def test_what_cannot_be_told_apart_is_not_timed(parts, steps, count):
    assert parts("script", steps).kinds == [UNCLEAR] * count


HELLO = "r:517:10:10 w:1400:900:901"
HELLO_IN_PARTS = "r:5:10:10 r:512:10:11 w:1400:900:901"
FINISHED_IN_PARTS = "r:5:2000:2000 r:1:2000:2001 r:5:2000:2002 r:53:2000:2003"
# In each case, the only request takes 100 µs.
TLS = {
    "tickets, which the request overtakes": (
        f"{HELLO_IN_PARTS} {FINISHED_IN_PARTS} w:255:2050:2051 w:255:2060:2061 "
        "r:5:2010:2070 r:53:2010:2071 w:40:2110:2111"
    ),
    "no tickets, and an idle client": (
        f"{HELLO_IN_PARTS} {FINISHED_IN_PARTS} r:5:900000:900000 r:69:900000:900001 "
        "w:40:900100:900101"
    ),
    "a server that reads ahead": f"{HELLO} r:80:2000:2000 r:99:70000:70000 w:40:70100:70101",
    "TLS 1.2": f"{HELLO} r:93:2000:2000 w:258:2500:2501 r:99:3000:3000 w:40:3100:3101",
    "all in one read, and alerts": (
        f"{HELLO} r:179:2000:2000 w:40:2100:2101 r:24:5000:5000 w:24:5010:5011"
    ),
    "an alert after a timeout": (
        f"{HELLO} r:179:2000:2000 w:40:2100:2101 p:0:2110:5000000 w:24:5000010:5000011"
    ),
}


@pytest.mark.parametrize("case", TLS)
def test_the_exchanges_of_tls_itself_are_kept_apart(parts, case):
    tls_signs, like_http2, exchanges = parts("script", TLS[case])
    assert (tls_signs, like_http2) == (1, 0)
    assert exchanges[0] == (OPENING, 890)
    assert [exchange for exchange in exchanges[1:] if exchange[0] != HANDSHAKE] == [(ORDINARY, 100)]


def test_http2_is_recognised_by_the_clients_acknowledgement(parts):
    opening = f"{HELLO} r:212:2000:2000 w:271:2010:2011 w:129:2020:2021 w:48:2030:2031"
    later = "r:31:3000:3000 r:87:3100:3100 w:106:3200:3201 r:87:4000:4000 w:106:4100:4101"
    assert parts("script", f"{opening} {later}").kinds[2:] == [UNCLEAR, UNCLEAR]
    alerts = "r:31:3000:3000 w:31:3010:3011"
    assert parts("script", f"{opening} {alerts}").kinds[2:] == [HANDSHAKE]


def in_turn(sizes):
    """Returns the steps for sizes such as `r40 w243`, each of which follows the last by 10 µs."""
    return " ".join(
        f"{size[0]}:{size[1:]}:{10 * number}:{10 * number}"
        for number, size in enumerate(sizes.split(), 1)
    )


# These are the sizes that nginx, lighttpd and Go read and wrote for h2load and curl, with fewer requests.
HTTP2 = {
    "a GOAWAY": "r230 w160 w110 w111 w110 r153 w111 w110 r17",
    "a GOAWAY and an alert": "r517 w739 r64 w255 w255 r252 w182 w132 r351 w243 w243 r63",
    "the same in TLS 1.2": "r517 w598 r93 w258 r259 w194 w139 w255 r414 w255 w255 r46 r31",
    "a GOAWAY that an alert answers": "r517 w880 r190 w61 w108 r43 w54 r40 w54 r63 w24",
    "a GOAWAY each way": "r262 w1193 r185 w1072 r176 w1072 r17 w17",
    "the same, and an alert": "r517 w595 r93 w189 r145 w106 r47 w61 r46 w46 r31",
    "a last acknowledgement": "r109 w160 w110 r9",
    "unasked settings": "r517 w946 r64 w61 r453 w345 r378 w227",
    "unasked settings after tickets": "r517 w752 r64 w255 w255 w62 r135 w147 w132 r40 w248",
    "unasked settings in TLS 1.2": "r517 w690 r158 w51 w69 r167 w149 w139 r349 w250 w250",
}


@pytest.mark.parametrize("case", HTTP2)
def test_a_weak_sign_of_http2_covers_all_exchanges_of_its_connection(parts, case):
    outcome = parts("script", in_turn(HTTP2[case]))
    assert outcome.like_http2 == len(outcome.exchanges) > 0


NOT_HTTP2 = {
    "a last request of a GOAWAY's size that is answered": "r30 w5 r17 w5",
    "sizes of GOAWAYs before the end": "r17 w17 r30 w5",
    "a short ticket": "r517 w752 r80 w79 w79 r99 w40 r24",
    "TLS 1.2 with ChaCha20": "r517 w598 r85 w43 r99 w40 r23",
    "TLS 1.2 with CBC": "r517 w598 r118 w75 r99 w69",
    "an alert of TLS 1.2": "r517 w598 r93 w258 r99 w40 r31",
    "a short reply to a request that came with Finished": "r517 w752 r179 w61",
}


@pytest.mark.parametrize("case", NOT_HTTP2)
def test_like_sizes_of_other_protocols_are_no_sign_of_http2(parts, case):
    outcome = parts("script", in_turn(NOT_HTTP2[case]))
    assert outcome.like_http2 == 0
    assert UNCLEAR not in outcome.kinds


def test_real_sockets_are_followed_through_the_backlog_reuse_and_a_handover(parts):
    (_, waited_us), (_, handed_over_us) = parts("sockets").exchanges
    assert waited_us >= 99_000
    assert handed_over_us >= 199_000


def test_only_a_real_step_of_the_calendar_cuts_off_the_wait_in_the_socket(tmp_path):
    program = tmp_path / "clock"
    source = PROGRAMS / "arrival_clock.c"
    subprocess.run([*SANITIZED, f"-I{ROOT / 'probe'}", "-o", program, source], check=True)
    # The calendar is 5 s ahead. The second read loses its core for 20 ms between the two clocks, and
    # before the fourth the calendar is set forward.
    reads = ["5090:100:5100:100", "5150:200:5200:220", "5160:230:5230:230", "5170:240:9240:240"]
    arrivals_ms = subprocess.check_output([program, *reads], text=True).split()
    assert arrivals_ms == ["90", "150", "160", "240"]
