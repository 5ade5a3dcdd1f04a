"""Sums up what the probe saw of a host program's enclaves, over several files or several runs.

A TCS (thread control structure) is the slot that one thread needs to run in an enclave.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ....core.facts import Run
from ....core.probed import CountedEnclave, StackPeak
from ....core.statistics import mean
from ....core.units import counted
from ...observations.observed import EnclaveFacts
from ..span import creating_time_s
from .terms import RuntimeTerms


def total(enclaves: Sequence[CountedEnclave], sgx_runs: Sequence[Run]) -> EnclaveFacts:
    """Returns the size of all the enclaves together, and the time that these runs built them in."""
    counts_by_size = Counter[int]()
    for enclave in enclaves:
        if enclave.created:
            counts_by_size[enclave.built_bytes or 0] += enclave.created
    if 0 in counts_by_size:  # One unknown size makes the sum unknown.
        counts_by_size.clear()
    building_times_s = [creating_time_s(run) for run in sgx_runs if run.enclaves]
    return EnclaveFacts(
        size_bytes=sum(size * count for size, count in counts_by_size.items()) or None,
        counts_by_size=counts_by_size,
        building=mean(building_times_s).clipped() if building_times_s else None,
    )


def with_failures_of(runs: Sequence[Run], enclave: CountedEnclave) -> CountedEnclave:
    """Returns the enclave with the most ECALLs that failed in each way in any one of the runs."""
    out_of_tcs = 0
    failed_ecalls = Counter[int]()
    for run in runs:
        for seen in run.enclaves:
            if seen.name == enclave.name:
                out_of_tcs = max(out_of_tcs, seen.out_of_tcs)
                failed_ecalls |= Counter(seen.failed_ecalls)
    return replace(enclave, out_of_tcs=out_of_tcs, failed_ecalls=dict(failed_ecalls))


def describe_failures(enclave: CountedEnclave, terms: RuntimeTerms) -> Iterator[str]:
    """Yields a clause for each error that the enclave's ECALLs failed with."""
    counts_by_error = {terms.out_of_tcs_error: enclave.out_of_tcs}
    for code, count in enclave.failed_ecalls.items():
        counts_by_error[terms.error_names.get(code, f"error {code:#x}")] = count
    for error, count in counts_by_error.items():
        if count:
            yield describe_failure(enclave, error=error, count=count)


def describe_failure(enclave: CountedEnclave, *, error: str, count: int) -> str:
    return f"{counted(count, 'ECALL')} to {enclave.name} failed with {error}"


def by_settings(enclaves: Sequence[CountedEnclave]) -> list[list[CountedEnclave]]:
    """Groups the enclaves that have the same sizes, and so may be signed with one settings file."""
    groups = defaultdict(list)
    for enclave in enclaves:
        sizes = (enclave.heap_bytes, enclave.most_heap_bytes, enclave.stack_bytes, enclave.slots)
        groups[sizes].append(enclave)
    return list(groups.values())


def merged(group: Sequence[CountedEnclave]) -> CountedEnclave:
    """Returns one enclave that needs as much as any in a group with the same settings.

    A peak is unknown if it is unknown for any of them.
    """
    heap_peaks = [each.peak_heap_bytes for each in group if each.peak_heap_bytes is not None]
    stack_peaks: list[StackPeak | None] = []
    if any(enclave.stack_peaks for enclave in group):
        for enclave in group:
            stack_peaks += enclave.stack_peaks or [None]
    return replace(
        group[0],
        name=" and ".join(dict.fromkeys(enclave.name for enclave in group)),
        created=sum(enclave.created for enclave in group),
        peak_heap_bytes=max(heap_peaks) if len(heap_peaks) == len(group) else None,
        stack_peaks=stack_peaks,
        uses_edmm=any(enclave.uses_edmm for enclave in group),
        least_heap_bytes=max(enclave.least_heap_bytes or 0 for enclave in group),
    )
