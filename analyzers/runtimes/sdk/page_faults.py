"""Divides the page faults inside the enclaves of Intel's SDK among their causes.

A fault adds a page to a growing enclave (EDMM), or is the first touch of a page, or reloads one that
the kernel had evicted from the EPC, the limited memory that holds enclaves. The probe has already left
out the faults of the host's own code. A first touch may still be that of the host's memory by the
enclave's code, which costs the same.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property

from ....core.facts import Run
from ....core.probed import CountedEnclave
from ....core.statistics import Estimate
from ....core.units import PAGE_BYTES, counted, format_time
from ...causes import edmm, epc_paging, first_touch
from ...causes.cause import CauseDefinition
from ...observations import paging
from ...observations.observed import EnclaveFacts, Observations
from ...observations.runs import mean_of
from ...observations.uses import Charge, Use, by_count
from ...result import Unjudged
from . import growth
from .growth import EnclaveGrowth

# Faults that may be growth are worth a word if, as growth, they would take this share of the run.
# It is the share from which a report lists a cause.
_NOTABLE_SHARE = 0.02
_FOR_THE_PEAK = (
    "record the whole run of a debug enclave that exports g_peak_heap_used, or compare with "
    "HeapMinSize and ReservedMemMinSize at their maximum"
)


def _blame_no_function(charges: list[Charge], observations: Observations) -> list[Charge]:
    """The time of first touches is among all samples, which do not show where they happened."""
    return [
        dataclasses.replace(charge, rows=()) if charge.account == first_touch.FAULTS else charge
        for charge in charges
    ]


FIRST_TOUCH_CAUSE = CauseDefinition(id=first_touch.ID, adjust=_blame_no_function)


def _bytes_with_heap(enclave: CountedEnclave, heap_bytes: int) -> int:
    return (enclave.built_bytes or 0) - (enclave.heap_bytes or 0) + heap_bytes


def _most_bytes(enclave: CountedEnclave) -> int:
    """Return the size that an enclave can reach, with its heap and its reserved memory."""
    if not enclave.uses_edmm:
        return enclave.built_bytes or 0
    growing_bytes = (enclave.most_heap_bytes or 0) + (enclave.reserved_growth_bytes or 0)
    return _bytes_with_heap(enclave, growing_bytes)


def _used_bytes(enclave: CountedEnclave) -> int:
    """Return the most memory that an enclave used, or else the most that it can use."""
    if enclave.peak_heap_bytes is None:
        return _most_bytes(enclave)
    return _bytes_with_heap(enclave, enclave.peak_heap_bytes)


def _built_and_used_bytes(enclave: CountedEnclave) -> int:
    """Return how much of the used memory is first touched, as opposed to being added."""
    if not enclave.uses_edmm:
        return _used_bytes(enclave)
    return min(_used_bytes(enclave), _bytes_with_heap(enclave, enclave.least_heap_bytes or 0))


class PageFaults:
    """The faults of enclaves whose events were counted."""

    def __init__(self, observations: Observations, enclaves: Sequence[CountedEnclave]) -> None:
        self._observations = observations
        self._enclaves = enclaves

    @cached_property
    def _growths(self) -> list[EnclaveGrowth]:
        epc_bytes = self._observations.machine.epc_bytes
        may_page = not epc_bytes or sum(map(_used_bytes, self._enclaves)) > epc_bytes
        in_load = self._observations.program.in_load
        return [
            growth.find(enclave, enclave.events, in_load=in_load, may_page=may_page)
            for enclave in self._enclaves
            if enclave.events
        ]

    @cached_property
    def _other_faults(self) -> Estimate:
        """The faults that are not known to be growth."""
        inside = sum(grown.other_faults for grown in self._growths)
        unplaced = sum(grown.events.unplaced_faults for grown in self._growths)
        return Estimate(inside, inside, inside + unplaced)

    @cached_property
    def _without_growth(self) -> Observations:
        """The observations of an enclave of a fixed size that has just the other faults.

        The rules that tell reloads from first touches in any runtime can then be applied.
        """
        observations = self._observations
        enclaves = self._enclaves
        doubtful_bytes = round(PAGE_BYTES * sum(grown.doubtful_pages for grown in self._growths))
        facts = EnclaveFacts(size_bytes=sum(_most_bytes(each) * each.created for each in enclaves))
        if all(enclave.peak_heap_bytes is not None for enclave in enclaves):
            touched_bytes = sum(_built_and_used_bytes(each) * each.created for each in enclaves)
            facts = dataclasses.replace(
                facts,
                peaks=[touched_bytes + doubtful_bytes],
                needs=[sum(map(_used_bytes, enclaves))],
            )
        run = Run(pass_name="", faults_inside=self._other_faults)
        rows = [
            row
            for row in observations.stacks.time
            if not (row.crossing or growth.is_resizing_heap(row))
        ]
        return dataclasses.replace(
            observations,
            enclave=facts,
            runs=dataclasses.replace(observations.runs, faulting=[run]),
            stacks=dataclasses.replace(observations.stacks, time=rows),
        )

    @cached_property
    def _can_see_eviction(self) -> bool:
        """Without any of these, many faults may as well be on the host's memory."""
        runs = self._observations.runs
        has_kernels_figures = mean_of(runs.all, "reloads") or mean_of(runs.sgx, "ksgxd_cpu_s")
        return bool(self._observations.machine.epc_bytes or has_kernels_figures)

    @cached_property
    def _reloads(self) -> list[Use]:
        return list(epc_paging.uses(self._without_growth, {})) if self._can_see_eviction else []

    @cached_property
    def _not_reloaded(self) -> float:
        """The other faults that were first touches, or doubtful growth."""
        judged = paging.judge(self._without_growth)
        # Where pages are reloaded, the faults beyond the first touches are the driver's retries.
        return judged.touches.value if judged and self._reloads else self._other_faults.value

    @cached_property
    def _doubtful_pages(self) -> float:
        return min(sum(grown.doubtful_pages for grown in self._growths), self._not_reloaded)

    def uses(self) -> Iterator[Use]:
        """Yield the growth, the reloads and the first touches as events to price."""
        for grown in self._growths:
            yield from growth.uses(grown, self._observations)
        yield from self._reloads
        touches = self._not_reloaded - self._doubtful_pages
        unplaced = self._other_faults.high - self._other_faults.value
        if touches:
            yield Use(
                account=first_touch.FAULTS,
                cost="first_touch",
                count=Estimate(touches, touches, self._not_reloaded + unplaced),
                rows=by_count(self._without_growth.stacks.time),
                text="{count} x {cost}, of its own pages or of the host's",
                was_sampled=True,
            )

    def verdicts(self) -> dict[str, Unjudged | None]:
        """Return, by a cause's id, what would size it, or None if nothing more is needed."""
        verdicts = {
            edmm.ID: self._growth_verdict(edmm.ID),
            first_touch.ID: self._growth_verdict(first_touch.ID),
            epc_paging.ID: self._paging_verdict(),
        }
        if self._observations.program.unfinished:
            # A thread's faults are counted when it comes out, which some may never have done.
            found = {use.account.cause for use in self.uses()}
            for cause in verdicts.keys() - found:
                command = "record a run that ends by itself"
                verdicts[cause] = verdicts[cause] or Unjudged(id=cause, command=command)
        return verdicts

    def _growth_verdict(self, cause: str) -> Unjudged | None:
        wall = self._observations.wall
        seconds = self._doubtful_pages * self._observations.costs["edmm_page"].seconds.value
        if not wall or seconds < _NOTABLE_SHARE * wall.value:
            return None
        hint = None
        if cause == edmm.ID:
            faults = counted(self._doubtful_pages, "page fault")
            hint = f"{faults} inside may have added pages, in about {format_time(seconds)}"
        return Unjudged(id=cause, command=_FOR_THE_PEAK, hint=hint)

    def _paging_verdict(self) -> Unjudged | None:
        observations = self._without_growth
        judged = paging.judge(observations)
        if judged and judged.reloads and judged.reloads.value and not self._can_see_eviction:
            hint = f"{counted(self._other_faults.value, 'page fault')} inside"
            return observations.unjudged(epc_paging.ID, hint=hint, options={"--epc": "SIZE"})
        return epc_paging.unjudged(observations)
