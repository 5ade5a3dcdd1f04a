"""Estimates how many of a run's page faults happened inside its enclaves.

A process's total also has the faults of the ordinary code that starts the enclave, and may have one
for each page with which the enclave was built. perf's count leaves the latter out.
"""

from ...core.facts import Run
from ...core.statistics import Estimate, average
from ...core.units import PAGE_BYTES

# The faults of each process's launcher and loader, outside the enclave. This is used only where the
# run has no count of its own (`Run.faults_inside`). It was measured on one virtual machine: Gramine
# 1.9 had 870 when it opened the SGX device, and on emulated hardware 1,450 (release) and 2,150
# (debug) in all. The range is wider, since a child needs no launcher and a large manifest needs more.
HOST_FAULTS = Estimate(400, 1500, 4000)


def _was_counted_by_perf(run: Run) -> bool:
    # Early recordings lack `by_perf`, but only perf gives the other two figures.
    return run.by_perf or run.busy_s is not None or run.context_switches is not None


def excludes_building(run: Run) -> bool:
    """Tell whether the run has a count that certainly leaves out the faults of building an enclave."""
    return run.faults_inside is not None or (run.faults is not None and _was_counted_by_perf(run))


def _inside_one_run(run: Run, *, enclaves_built: int, built_bytes: int | None) -> Estimate | None:
    if run.faults_inside:
        return run.faults_inside
    if run.faults is None:
        return None
    without_host = (Estimate.exact(run.faults) - HOST_FAULTS * enclaves_built).clipped()
    if _was_counted_by_perf(run) or not enclaves_built:
        return without_host
    if built_bytes is None:
        return None
    # The kernel's total has a fault for each page that was added, unless the pages were huge.
    built_pages = built_bytes / PAGE_BYTES
    without_building = (without_host - Estimate.exact(built_pages)).clipped()
    had_huge_pages = run.faults < built_pages
    likely = without_host.value if had_huge_pages else without_building.value
    return Estimate(without_building.low, likely, without_host.high)


def inside(runs: list[Run], *, enclaves_built: int, built_bytes: int | None) -> Estimate | None:
    """Return the mean number of faults inside the enclaves, or None if no run can tell.

    `enclaves_built` enclaves were built during each run, and the first of them had `built_bytes`.
    """
    counts = []
    for run in runs:
        if count := _inside_one_run(run, enclaves_built=enclaves_built, built_bytes=built_bytes):
            counts.append(count)
    if not counts:
        return None
    return Estimate(
        low=average([count.low for count in counts]),
        value=average([count.value for count in counts]),
        high=average([count.high for count in counts]),
    )
