"""Finds out what filled the enclave of a program that failed for memory, and the smallest cure.

The search for mends has by now shown that a larger enclave cures the program, or has run out of
sizes. Here, copies run with their memory recorded: one as it fails, and then others from the user's
size upwards, with and without the *economies*, which are settings that make it reserve less.

A copy that works may have been lucky, since Gramine loads a program at a random address, and that
cuts the free memory into other pieces at each start. So a size is advised only if it has room
wherever the program is put, or if half of it has worked too.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...analyzers.memory import shortage, summary
from ...analyzers.result import Memory
from ...analyzers.runtimes.gramine import economies, figures
from ...analyzers.runtimes.gramine.economies import Economy
from ...collectors.runtimes.gramine.mends import SIZE, Suspect, is_small_request
from ...collectors.runtimes.gramine.refused_calls import AT_START, FOR_GRAMINE, JAVA_HEAP, LOADING
from ...core.memory import MemoryProfile
from ...core.units import format_size, manifest_size, parse_size
from ...manifests.manifest import Manifest

# A program that fails only at some starts gets this many, to fail once with its memory recorded.
_MOST_STARTS = 4
# A program is said to have no bound only if it has filled this many times its own enclave.
_MIN_GROWTH_OF_A_LEAK = 4


@dataclass(frozen=True, kw_only=True)
class MemoryTrial:
    """What a run of a copy showed. It has no profile if its memory could not be read."""

    worked: bool
    profile: MemoryProfile | None = None

    @cached_property
    def memory(self) -> Memory:
        return summary.of_profile(self.profile) if self.profile else Memory()


# Runs a copy with these keys set. It returns None if there is no time, or no leave, for that.
TryKeys = Callable[[Mapping[str, Any]], MemoryTrial | None]


def has_room(trial: MemoryTrial, manifest: Manifest, *, request_bytes: int = 0) -> bool:
    """Says whether what a copy needed fits at every start. `request_bytes` is a known mapping."""
    if not trial.profile or not trial.memory.peak_bytes:
        return False
    largest_bytes = max(shortage.largest_request_bytes(trial.profile), request_bytes)
    # What is given back at once, such as the old copy of a block that grows, needs room too.
    momentary = (process.momentary_peak_bytes or 0 for process in trial.profile.processes)
    peak_bytes = max(trial.memory.peak_bytes, *momentary)
    room_bytes = figures.room_for(peak_bytes, largest_bytes=largest_bytes)
    return room_bytes + figures.uncounted_bytes(manifest.max_threads) <= manifest.enclave_bytes


def _name(keys: Mapping[str, Any]) -> str:
    return repr(sorted(keys.items()))


class MemorySearch:
    def __init__(self, suspect: Suspect, manifest: Manifest, try_keys: TryKeys) -> None:
        """`manifest` is the user's, and `suspect` is the refusal of memory with its mend so far."""
        self._suspect = suspect
        self._manifest = manifest
        self._try_keys = try_keys
        self._trials: dict[str, MemoryTrial | None] = {}
        failing = self._watch_it_fail()
        self._at_refusal = failing.memory if failing else Memory()
        self._with_room = Memory()  # that of a copy which has worked in a larger enclave

    def _watch_it_fail(self) -> MemoryTrial | None:
        for _ in range(_MOST_STARTS):
            trial = self._try_keys({})
            if not trial or not trial.worked:
                return trial
        return None

    def _keys(self, size_bytes: int, chosen: Sequence[Economy]) -> dict[str, Any]:
        keys = economies.combined(chosen)
        if size_bytes != self._manifest.enclave_bytes:
            keys[SIZE] = manifest_size(size_bytes)
        return keys

    def _trial(self, keys: Mapping[str, Any]) -> MemoryTrial | None:
        name = _name(keys)
        if name not in self._trials:
            self._trials[name] = self._try_keys(keys)
        return self._trials[name]

    def _is_enough(self, size_bytes: int, chosen: Sequence[Economy]) -> bool:
        refused = self._at_refusal.refused
        # An economy may do away with the refused request itself.
        request_bytes = (refused.bytes or 0) if refused and not chosen else 0
        least_bytes = 0 if chosen else max(request_bytes, shortage.fixed_bytes(self._with_room))
        keys = self._keys(size_bytes, chosen)
        if not keys or size_bytes <= least_bytes:
            return False
        trial = self._trial(keys)
        if not trial or not trial.worked:
            return False
        if has_room(trial, self._manifest.changed(keys), request_bytes=request_bytes):
            return True
        in_half = self._trials.get(_name(self._keys(size_bytes // 2, chosen)))
        return bool(in_half and in_half.worked)

    def smallest_cure(self) -> Suspect:
        """Narrows down a mend with which a copy has worked."""
        found = self._suspect
        if found.set.keys() != {SIZE}:  # It takes EDMM, with which the size costs nothing.
            return self._described(found.set, [])
        working_bytes = parse_size(found.set[SIZE])
        if (roomy := self._trial(found.set)) and roomy.worked:
            self._with_room = roomy.memory
        runs = [self._at_refusal, self._with_room]
        proposed = economies.proposed(runs, self._manifest, host_variables=os.environ.keys())
        size_bytes = self._manifest.enclave_bytes
        while size_bytes <= 2 * working_bytes:
            if self._is_enough(size_bytes, []):
                return self._sized(size_bytes)
            if proposed and self._is_enough(size_bytes, proposed):
                needed = self._fewest(proposed, size_bytes)
                return self._described(self._keys(size_bytes, needed), needed)
            size_bytes *= 2
        unsure = (
            "That size was not shown to be the smallest, or to have room at every start. "
            "`sgxprof tune` tries it further."
        )
        return replace(self._described(found.set, []), remark=unsure)

    def _fewest(self, chosen: list[Economy], size_bytes: int) -> list[Economy]:
        for economy in chosen.copy():
            others = [other for other in chosen if other is not economy]
            if others and self._is_enough(size_bytes, others):
                chosen = others
        return chosen

    def _sized(self, size_bytes: int) -> Suspect:
        """A program that only ever added to its memory is cured for this input, and no further."""
        described = self._described(self._keys(size_bytes, []), [])
        refused = self._at_refusal.refused
        if not (refused and refused.bytes):
            return described
        enclave_bytes = self._manifest.enclave_bytes
        is_piecemeal = is_small_request(refused.bytes, enclave_bytes=enclave_bytes)
        grower = shortage.grower(before=self._at_refusal, after=self._with_room)
        if not (is_piecemeal and grower) or shortage.has_levelled_off(self._with_room):
            return described
        return replace(
            described,
            cause=f"{grower} kept taking memory until the enclave was full",
            remark="In a larger enclave it went on taking more almost to the end. If that is a leak, "
            "no size cures it, and this one lasts only for a run as short as this.",
        )

    def without_cure(self, *, filled_bytes: int) -> Suspect:
        """Describes a shortage that no copy got over. The largest that failed had `filled_bytes`."""
        found, own_bytes = self._suspect, self._manifest.enclave_bytes
        request_bytes = found.call.size_bytes if found.call else 0
        has_no_bound = filled_bytes >= _MIN_GROWTH_OF_A_LEAK * own_bytes and is_small_request(
            request_bytes, enclave_bytes=filled_bytes
        )
        if not has_no_bound:
            return replace(self._described(found.set, []), remark=found.remark)
        larger = self._trial({SIZE: manifest_size(_MIN_GROWTH_OF_A_LEAK * own_bytes)})
        grower = shortage.grower(before=self._at_refusal, after=larger.memory) if larger else None
        return replace(
            self._described({}, []),
            cause=f"of a leak in {grower}" if grower else "of a leak",
            remark=f"A copy filled an enclave of {format_size(filled_bytes)} too, bit by bit, so no "
            f"size is advised. Free the memory that {grower or 'the program'} takes. If it is meant "
            "to keep all that, `sgxprof record --memory` of the native program measures its need.",
        )

    def _is_only_fragmented(self) -> bool:
        """Says whether all that the program goes on to need would fit, if the gaps were one."""
        peak_bytes = self._with_room.peak_bytes
        if not peak_bytes or not shortage.is_fragmented(self._at_refusal):
            return False
        own_bytes = figures.uncounted_bytes(self._manifest.max_threads)
        return peak_bytes + own_bytes <= self._manifest.enclave_bytes

    def _described(self, keys: dict[str, Any], chosen: Sequence[Economy]) -> Suspect:
        call, refused = self._suspect.call, self._at_refusal.refused
        is_for_gramine = bool(call and call.name == FOR_GRAMINE)
        is_child = bool(refused and self._at_refusal.process != 1)
        enclave = "the enclave of a child process" if is_child else "the enclave"
        if call and call.name == JAVA_HEAP:
            cause = "the JVM's heap is full, which without -Xmx is a share of the enclave"
        elif chosen:
            owners = " and ".join(economy.owner for economy in chosen)
            cause = f"{enclave} has too little memory for {owners}"
        elif call and call.name in (AT_START, LOADING):
            cause = f"{enclave} has too little memory to start the program"
        elif is_for_gramine:
            cause = f"{enclave} has too little memory left for Gramine's own use"
        elif refused and refused.bytes and self._is_only_fragmented():
            block = format_size(refused.bytes)
            cause = f"the free memory of {enclave} is too fragmented for a block of {block}"
        elif refused and refused.name:
            cause = f"{enclave} has too little memory for {refused.name}"
        else:
            cause = f"{enclave} has too little memory (sgx.enclave_size)"
        is_only_size = keys.keys() <= {SIZE}
        prices = " ".join(economy.price for economy in chosen)
        return replace(
            self._suspect,
            cause=cause,
            set=keys,
            remark=prices if chosen or is_only_size else self._suspect.remark,
            shortage="libos" if is_for_gramine else "enclave",
        )
