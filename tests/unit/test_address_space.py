"""The tracer's model of an address space, and its bounded points over time."""

import random

from sgxprof.collectors.host.address_space import AddressSpace, Piece, Request
from sgxprof.collectors.host.traced_points import Points
from sgxprof.core.memory import MOST_POINTS


def test_each_address_keeps_the_request_that_first_reserved_it():
    chance = random.Random(1)
    space, expected = AddressSpace(), {}
    for _ in range(2000):
        start = chance.randrange(100)
        end = start + chance.randrange(20)
        if chance.random() < 0.5:
            request = Request(kind="mapping", scale=chance.randrange(3))
            space.fill(Piece(start, end, request))
            expected = dict.fromkeys(range(start, end), request) | expected
        else:
            space.remove(start, end)
            expected = {at: request for at, request in expected.items() if not start <= at < end}
        found = [(at, piece.request) for piece in space.pieces for at in range(*piece[:2])]
        assert found == sorted(expected.items())
        assert space.enclave_bytes == sum(request.scale for request in expected.values())


def test_a_long_run_has_few_points_and_keeps_its_peak():
    kept = Points()
    for second in range(20_000):
        kept.add(second, 999 if second == 7777 else 1)
    assert MOST_POINTS / 4 < len(kept.points) <= MOST_POINTS
    (peak,) = (point for point in kept.points if point.total_bytes == 999)
    assert 7777 <= peak.at_s < 7900
    assert kept.points[-1].at_s == 19_999
