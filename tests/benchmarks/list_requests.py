"""Runs sgxprof, and also writes down each single request that the probe has timed.

usage: python list_requests.py FILE record ...
A line of FILE has a request's start and its end, in nanoseconds on the calendar's clock.
"""

import sys
import time
from pathlib import Path

from sgxprof.collectors.runtimes.gramine.probing.requests import RequestCollector
from sgxprof.tools.main import main

LISTING = Path(sys.argv.pop(1))
usual_totals = RequestCollector.totals


def listing_totals(collector):
    # The offset comes out too low by the time between the two clocks.
    offset_ns = max(time.time_ns() - time.monotonic_ns() for _ in range(100))
    with LISTING.open("w") as listing:
        for request in [*collector._newly_listed(may_wait=False), *collector._uncounted()]:
            print(request.start_ns + offset_ns, request.end_ns + offset_ns, file=listing)
    return usual_totals(collector)


# Without updates, the bound for slow requests stays at zero, and the probe lists every one.
RequestCollector.update = lambda collector: None
RequestCollector.totals = listing_totals
sys.exit(main())
