"""Helpers over the experiment engine, for tests and benchmarks."""

from sgxprof.tools.workflows.engine.experiment import Arm, Measurement, rotating_rounds


def scripted_arm(name, seconds, *, log=None):
    """Each run takes the next of `seconds`, and adds the arm's name to `log`."""
    remaining = iter(seconds)

    def measure():
        if log is not None:
            log.append(name)
        return Measurement.of_wall_time(next(remaining))

    return Arm(name=name, measure=measure)


def interleave(items, rounds):
    """Lists the items in the order in which an experiment of this many rounds would run them."""
    return [item for order in rotating_rounds(items, rounds) for item in order]
