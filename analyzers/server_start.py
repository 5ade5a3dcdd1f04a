"""Explains the time that a server takes until it is ready, which the figures of its load leave out."""

from __future__ import annotations

from ..core.costs import Costs
from . import slowdown, tables
from .priced import price
from .result import ServerStart
from .runtimes.model import RuntimeModel

# A start that takes less than this beyond the native one is not worth a reader's attention.
_LEAST_OVERHEAD_S = 0.5


def explain(model: RuntimeModel, *, costs: Costs) -> ServerStart | None:
    """Return the causes of a slow start, and advice on them. Both need the run's timeline."""
    served = tables.served(model.recording)
    ready_s = served["sgx"].ready_s if "sgx" in served else None
    native_s = served["native"].ready_s if "native" in served else None
    if model.is_forecast or not ready_s or ready_s - (native_s or 0) < _LEAST_OVERHEAD_S:
        return None
    timeline = model.timeline
    if not (timeline and timeline.stored.load and timeline.run.load and timeline.run.load.ready_s):
        return ServerStart(ready_s=ready_s, native_s=native_s)

    # The module needs numpy, which is slow to import and of no use without a timeline.
    from .time_sections import TimeSections

    load_start_s, _ = timeline.stored.load
    end_s = min(timeline.run.load.ready_s, load_start_s)
    priced = price(model.recording, costs, beyond_load=True)
    whole = slowdown.of_whole_run(priced, with_culprits=True)
    (period,) = TimeSections(priced, whole=whole, timeline=timeline).periods([0, end_s])
    causes = period.slowdown().causes
    return ServerStart(
        ready_s=ready_s,
        native_s=native_s,
        sampled_s=end_s,
        causes=causes,
        advice=period.advice(causes),
    )
