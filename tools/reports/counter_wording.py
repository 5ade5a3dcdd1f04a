"""Words the counts of the CPU's own counters: cycles, instructions, and cache and TLB misses.

The counters stop while a thread is in an enclave, unless that is a debug enclave which opts in. The
counts of such a run are only the host's, so they are never compared with the native ones.
"""

from ...analyzers.result import CpuCounters, Explanation

_TITLES = {
    "cycles": "cycles",
    "instructions": "instructions",
    "cache_misses": "cache misses",
    "tlb_misses": "TLB misses",
}
# These causes work through the caches and the pipeline, so the counters are evidence for them.
_CAUSES_THAT_SHOW = ("memory_encryption", "store_bypass", "transitions", "epc_paging")


def rows(counters: CpuCounters) -> list[list[str]]:
    """Returns a table with a column for each way of running. The first row has the titles."""
    sgx_title = "Under SGX" if counters.counted_inside else "Under SGX, host only"
    sides = {"Native": counters.native, sgx_title: counters.sgx}
    columns = {title: counts for title, counts in sides.items() if counts}
    table = [["Event", *columns]]
    for name, title in _TITLES.items():
        values = [getattr(counts, name) for counts in columns.values()]
        table.append([title, *("not counted" if n is None else f"{n:,}" for n in values)])
    return table


def caveat(counters: CpuCounters) -> str:
    """Says what the counts under SGX leave out, if anything."""
    if not counters.sgx or counters.counted_inside:
        return ""
    return (
        "The counters stop inside this enclave, although cycles may go on. Under Gramine they run "
        "in a debug enclave with sgx.vtune_profile = true."
    )


def comparison(result: Explanation) -> str:
    """Compares the counts with the native ones, where they can be and that bears on a cause."""
    counters = result.cpu_counters
    if not counters or not (counters.counted_inside and counters.sgx and counters.native):
        return ""
    if not any(cause.id in _CAUSES_THAT_SHOW for cause in result.causes):
        return ""
    ratios = []
    for name, title in _TITLES.items():
        under_sgx = getattr(counters.sgx, name)
        natively = getattr(counters.native, name)
        if under_sgx and natively:
            ratios.append(f"{under_sgx / natively:,.1f}x the {title}")
    if not ratios:
        return ""
    scope = ", start-up included" if result.window == "whole" else ""
    return f"{', '.join(ratios)} of the native run{scope}"
