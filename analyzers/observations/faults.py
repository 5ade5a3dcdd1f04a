"""How many page faults happened inside the enclaves of some runs."""

from ...core.facts import Run
from ...core.statistics import Estimate, average
from ...core.units import PAGE_BYTES

# Ordinary pages that each process's launcher and loader fault in. Gramine 1.9 had 870 when it
# opened the SGX device, and on emulated hardware 1,450 (release) and 2,150 (debug) in all. A child
# needs no launcher, and a large manifest needs more.
HOST_FAULTS = Estimate(400, 1500, 4000)


def _is_perfs(run: Run) -> bool:
    """Only perf gives the other two, which is all that the first recordings have to show."""
    return run.by_perf or run.busy_s is not None or run.context_switches is not None


def is_known(run: Run) -> bool:
    """Whether the faults of building the enclave are known to be left out."""
    return run.faults_inside is not None or (run.faults is not None and _is_perfs(run))


def _of_run(run: Run, enclaves_built: int, built_bytes: int | None) -> Estimate | None:
    if run.faults_inside:
        return run.faults_inside
    if run.faults is None:
        return None
    rest = (Estimate.exact(run.faults) - HOST_FAULTS * enclaves_built).clipped()
    if _is_perfs(run) or not enclaves_built:
        return rest
    if built_bytes is None:
        return None
    # The kernel's total has a fault for each page that was added, unless the pages were huge.
    fewest = (rest - Estimate.exact(built_bytes / PAGE_BYTES)).clipped()
    small_pages = run.faults >= built_bytes / PAGE_BYTES
    return Estimate(fewest.low, fewest.value if small_pages else rest.value, rest.high)


def inside(runs: list[Run], enclaves_built: int, built_bytes: int | None) -> Estimate | None:
    """`enclaves_built` enclaves were built during each run, the first one with so many bytes."""
    found = [count for run in runs if (count := _of_run(run, enclaves_built, built_bytes))]
    if not found:
        return None
    return Estimate(*map(average, zip(*((c.low, c.value, c.high) for c in found), strict=True)))
