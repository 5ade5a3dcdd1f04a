"""Finds out which of Gramine's refusals made a program fail, by mending them in copies of it.

A *suspect* is a refusal with the change of the manifest that would mend it. A healthy run has
suspects too, so the log alone proves nothing. The cause is the fewest suspects with whose mends a
copy does its job. One mend often lets the program go on to the next refusal, so it takes rounds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...collectors.runtimes.gramine.mends import LACKS_CALL, MEMORY, Suspect
from ...core.facts import Diagnosis

# A program that fails for a refusal ends within this many calls of it, which is room for Python's
# traceback. A server goes on, but meets the refusal again and again.
_CALLS_TO_THE_END = 500
_MANY_TIMES = 10
_MOST_ROUNDS = 12
_MOST_NAMED = 3
_EDIT = "Put this into the manifest's template, and make and sign the manifest again."


@dataclass(frozen=True, kw_only=True)
class MendTrial:
    """What a run of a copy showed."""

    worked: bool
    # Runs that failed in the same way have equal endings.
    ending: object
    suspects: list[Suspect]


# Runs a copy with these mends. It returns None if there is no time, or no leave, for another run.
TryMends = Callable[[Sequence[Suspect]], MendTrial | None]


@dataclass(frozen=True, kw_only=True)
class MemoryFinding:
    """The refusal of memory that is to blame, before its mend is narrowed down."""

    suspect: Suspect
    others: list[Suspect]  # the further mends that the program needs to get as far
    is_confirmed: bool
    # The last mend of memory that was tried, if the copy was then refused memory once more.
    outgrown: Suspect | None = None


def diagnose(
    unmended: MendTrial,
    try_mends: TryMends,
    refine: Callable[[MemoryFinding], Suspect] = lambda finding: finding.suspect,
) -> Diagnosis:
    """Returns the cause of the failure that the unmended copy showed, as far as it can be found."""
    if unmended.worked:
        return Diagnosis(remedy="A copy that ran with Gramine's log on did not fail.")
    mended: dict[str, Suspect] = {}
    latest = unmended
    for _ in range(_MOST_ROUNDS):
        fresh = [
            suspect
            for suspect in latest.suspects
            if suspect.can_be_tried and _is_new(suspect, mended.get(suspect.subject))
        ]
        likely = [suspect for suspect in fresh if not suspect.is_usually_harmless] or fresh
        proposed = mended | {suspect.subject: suspect for suspect in likely}
        trial = try_mends(list(proposed.values())) if likely else None
        if not trial:
            break
        mended, latest = proposed, trial
        if trial.worked:
            fewest, all_are_needed = _fewest(list(mended.values()), try_mends)
            for index, needed in enumerate(fewest):
                if needed.subject == MEMORY:
                    finding = MemoryFinding(
                        suspect=needed, others=_without_memory(fewest), is_confirmed=True
                    )
                    fewest[index] = refine(finding)
            return _described(fewest, is_confirmed=True, all_are_needed=all_are_needed)

    # A program that outgrew every size may end in another way each time.
    outgrows = any(each.subject == MEMORY and _is_plausible(each) for each in latest.suspects)
    # A mend that changed nothing clears its suspect. One that changed the ending does not.
    remaining = (
        latest.suspects if latest.ending == unmended.ending or outgrows else unmended.suspects
    )
    if suspect := next(filter(_is_plausible, remaining), None):
        if suspect.subject == MEMORY:
            finding = MemoryFinding(
                suspect=suspect,
                others=_without_memory(mended.values()),
                is_confirmed=False,
                outgrown=mended.get(MEMORY) if outgrows else None,
            )
            suspect = refine(finding)
        return _described([suspect], is_confirmed=False)
    return Diagnosis(remedy="In a copy with Gramine's log on, no refusal explained the failure.")


def _without_memory(suspects: Iterable[Suspect]) -> list[Suspect]:
    return [suspect for suspect in suspects if suspect.subject != MEMORY]


def _is_new(suspect: Suspect, earlier: Suspect | None) -> bool:
    """A limit that was raised, and is reached again, is raised further."""
    return earlier is None or (suspect.set != earlier.set and not suspect.is_usually_harmless)


def _is_plausible(suspect: Suspect) -> bool:
    call = suspect.call
    if suspect.is_usually_harmless:
        return False
    return not call or call.calls_after <= _CALLS_TO_THE_END or call.count >= _MANY_TIMES


def _fewest(mended: list[Suspect], try_mends: TryMends) -> tuple[list[Suspect], bool]:
    """Leaves out each mend that the program works without. Most often, one is enough.

    It also returns whether there was time to show that each of the remaining mends is needed.
    """
    if len(mended) > 2 and (trial := try_mends(mended[:1])) and trial.worked:
        return mended[:1], True
    for suspect in reversed(mended.copy()):
        others = [other for other in mended if other is not suspect]
        if not others:
            break
        trial = try_mends(others)
        if not trial:
            return mended, False
        if trial.worked:
            mended = others
    return mended, True


def _joined_causes(suspects: list[Suspect], *, conjunction: str) -> str:
    calls = [suspect.subject for suspect in suspects if suspect.cause.startswith(LACKS_CALL)]
    if len(calls) == len(suspects) > 1:
        return f"{LACKS_CALL}s {', '.join(calls[:-1])} {conjunction} {calls[-1]}"
    causes = [suspect.cause for suspect in suspects[:_MOST_NAMED]]
    if len(suspects) > _MOST_NAMED:
        causes.append(f"of {len(suspects) - _MOST_NAMED} more refusals")
    return f", {conjunction} ".join(causes)


def _described(
    suspects: list[Suspect], *, is_confirmed: bool, all_are_needed: bool = True
) -> Diagnosis:
    settings: dict[str, Any] = {}
    entries: dict[str, list[Any]] = {}
    for suspect in suspects:
        settings |= suspect.set
        for key, added in suspect.add.items():
            entries.setdefault(key, []).extend(added)
    sentences = [_EDIT] if settings or entries else []
    sentences += dict.fromkeys(suspect.remark for suspect in suspects if suspect.remark)
    if is_confirmed:
        sentences.append("With that change, a copy of the program worked.")
    if not all_are_needed:
        sentences.append("There was no time to find out whether it needs every part of the change.")
    return Diagnosis(
        cause=_joined_causes(suspects, conjunction="and" if all_are_needed else "or"),
        remedy=" ".join(sentences),
        set=settings,
        add=entries,
        is_confirmed=is_confirmed,
        shortage=next((suspect.shortage for suspect in suspects if suspect.shortage), None),
    )
