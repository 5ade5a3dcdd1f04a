"""Builds the times of a server's requests, as an explanation has them."""

import math
import random
from collections import Counter

import numpy as np

from sgxprof.analyzers.result import LatencyBucket, RequestsOfRun, RequestTimes

BUCKET_RATIO = 2 ** (1 / 16)


def drawn(*, runs=5, count=5000, median_s=50e-6, stalled=0.0, stall_s=0.02, seed=0):
    """Returns each run's times: log-normal, but for the share `stalled` that also has a stall."""
    chance = random.Random(seed)

    def time_s():
        usual_s = median_s * chance.lognormvariate(0, 0.4)
        return usual_s + stall_s if chance.random() < stalled else usual_s

    return [[time_s() for _ in range(count)] for _ in range(runs)]


def summed(runs, **fields):
    def figures(times_s):
        p50_s, p99_s = np.percentile(times_s, [50, 99]).tolist()
        return {"count": len(times_s), "p50_s": p50_s, "p99_s": p99_s}

    times_s = [time_s for run in runs for time_s in run]
    counts = Counter(math.floor(math.log(time_s, BUCKET_RATIO)) for time_s in times_s)
    return RequestTimes(
        **figures(times_s),
        max_s=max(times_s),
        histogram=[
            LatencyBucket(low_s=BUCKET_RATIO**step, high_s=BUCKET_RATIO ** (step + 1), count=count)
            for step, count in sorted(counts.items())
        ],
        runs=[RequestsOfRun(**figures(run)) for run in runs],
        **fields,
    )
