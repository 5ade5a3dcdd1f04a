"""The decisions of `sgxprof tune`, and the types of its result. Nothing here runs a program.

A *candidate* is a change to a Gramine manifest, or to the CPUs on which it runs, that may make the
program faster. A *trial* is the outcome of timing it against the best manifest so far. A change's
*price* is its drawback, such as lower security.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from ....core.compare import compare_times
from ....core.units import manifest_size, printable
from ....manifests import check, mounts
from ....manifests.keys import Version
from ....manifests.manifest import Manifest, as_lines
from ....manifests.preloading import Preload
from ...result import Explanation, Failed
from . import economies

SIZE, EXINFO = "sgx.enclave_size", "sgx.use_exinfo"
EXITLESS = "sgx.insecure__rpc_thread_num"
EXINFO_PRICE = (
    f"{EXINFO} changes the seal keys, and passes page faults to the program, whose handler may "
    "print stacks and registers"
)
NO_GAIN = "no significant gain of 5% or more"
INCONCLUSIVE = "the runs vary too much to be sure whether it gains 5%"
# Each round is another look at the same question, so the confidence is higher than elsewhere.
_CONFIDENCE = 0.99
FEWEST_ROUNDS, MOST_ROUNDS = 3, 12
SMALLEST_GAIN = 0.05  # as a share of the run's time
# A change with a smaller price is as good as another if it gains this share of what that one does.
_ALIKE = 0.8
# Without --allow-insecure, a harmless key may get any value, and the others only their safer one.
_HARMLESS = re.compile(
    r"sgx\.(enclave_size|max_threads|preheat_enclave|cpu_features\.(avx|avx512|amx))"
    r"|libos\.check_invalid_pointers|loader\.env\.(MALLOC|OMP|OPENBLAS)_\w+"
    r"|sys\.(stack\.size|brk\.max_size)"
)
_SAFER = {
    "sgx.edmm_enable": True,  # without EDMM, every page is writable and executable
    EXITLESS: 0,
    "sgx.profile.enable": "none",
    "loader.log_level": "error",
}

Outcome = Literal["kept", "rejected", "skipped"]


class Trial(Struct, kw_only=True):
    """Gains are in seconds, against the best manifest until then. A null value removes its key."""

    id: str
    set: dict[str, Any]
    outcome: Outcome
    reason: str
    predicted_s: float | None = None
    measured_s: float | None = None
    low_s: float | None = None  # the 95% interval of the measured gain
    high_s: float | None = None
    runs: int = 0
    inconclusive: bool = False  # it was rejected for want of proof, and may yet be faster
    preload: str | None = None  # the host's path of a library that the program was given
    cpus: list[int] = []  # the command was pinned to these

    @property
    def lines(self) -> list[str]:
        """The change in words. Two trials of the same change have the same lines."""
        lines = as_lines(self.set)
        if self.preload:
            lines.append(f"preload {self.preload}")
        if self.cpus:
            lines.append(pinning_command(self.cpus))
        return lines

    @property
    def label(self) -> str:
        return "inconclusive" if self.inconclusive else self.outcome


class Tuning(Struct, kw_only=True):
    """What `sgxprof tune --format json` prints. Public: fields may only be added."""

    schema: Literal[1]
    command: list[str]
    before_s: float | None = None  # null if the program hung or failed
    after_s: float | None = None
    complete: bool = False  # every candidate had its turn
    set: dict[str, Any] = {}
    trials: list[Trial] = []
    manifest: str | None = None
    patch: str | None = None
    warnings: list[str] = []
    inconclusive: bool = False  # a change that was not kept may yet be faster
    busy: str | None = None  # how a busy or throttled machine stretched the runs
    failed: Failed | UnsetType = UNSET  # why the unchanged program did not do its job
    add: dict[str, list[Any]] = {}  # the kept entries for the manifest's lists, beside `set`
    cpus: list[int] = []  # `after_s` holds with the command pinned to these, if there are any


@dataclass(frozen=True, kw_only=True)
class Candidate:
    id: str
    changes: dict[str, Any]  # the new values by their dotted keys, with None to remove a key
    preload: Preload | None = None
    cpus: tuple[int, ...] = ()  # the command is to be pinned to these, if there are any
    predicted_s: float | None = None  # the saving that the advice promised
    cause: str = ""  # Changes that cure the same cause of slowness are alternatives.
    is_second_trial: bool = False

    def as_trial(self, *, outcome: Outcome, reason: str) -> Trial:
        return Trial(
            id=self.id,
            set=self.changes,
            outcome=outcome,
            reason=reason,
            predicted_s=self.predicted_s,
            preload=printable(str(self.preload.path)) if self.preload else None,
            cpus=list(self.cpus),
        )

    @property
    def lines(self) -> list[str]:
        return self.as_trial(outcome="skipped", reason="").lines


def pinning_command(cpus: Sequence[int]) -> str:
    """Returns the words that, in front of a command, keep it on these CPUs."""
    return f"taskset -c {','.join(map(str, cpus))}"


def advised(result: Explanation) -> Iterator[Candidate]:
    """Yields each piece of advice that changes the manifest."""
    for advice in result.advice:
        if changes := advice.set | dict.fromkeys(advice.remove):
            # A fork is slow for the same reason as the start: it builds an enclave.
            cause = "startup" if advice.cause == "fork" else advice.cause
            yield Candidate(id=advice.id, changes=changes, predicted_s=advice.saving_s, cause=cause)


def rescues(manifest: Manifest, version: Version) -> Iterator[Candidate]:
    """Yields the changes that may cure a program which hangs or fails, mostly for want of memory."""
    yield Candidate(id="malloc_arena_max", changes={"loader.env.MALLOC_ARENA_MAX": "1"})
    for factor in () if manifest.edmm else (2, 4, 8):
        yield Candidate(
            id="enclave_size", changes={SIZE: manifest_size(factor * manifest.enclave_bytes)}
        )
    if check.may_need_exinfo(manifest, version):
        yield Candidate(id="edmm_exinfo", changes={EXINFO: True})


def general_suggestions(manifest: Manifest) -> Iterator[Candidate]:
    """Yields what Gramine's guide suggests to everyone, and a recording may not show."""
    if not manifest.edmm:
        is_on = manifest.get("sgx.preheat_enclave", False)
        yield Candidate(
            id="preheat_off" if is_on else "preheat_on", changes={"sgx.preheat_enclave": not is_on}
        )


def resized(result: Explanation, manifest: Manifest, size_bytes: int) -> Candidate:
    """Proposes another size of enclave. Building and preheating take a time in proportion to it."""
    building_s = sum(
        cause.parts.get("building", 0) + cause.parts.get("preheating", 0)
        for cause in result.causes
        if cause.id in ("startup", "fork")
    )
    saving_s = building_s * (1 - size_bytes / manifest.enclave_bytes)
    return Candidate(
        id="enclave_size",
        changes={SIZE: manifest_size(size_bytes)},
        predicted_s=saving_s or None,
        cause="startup",
    )


def _new_values(candidate: Candidate, manifest: Manifest) -> dict[str, Any]:
    """Removals are left out, since advice removes only keys that have no effect."""
    return {
        key: value
        for key, value in candidate.changes.items()
        if value not in (None, manifest.find(key))
    }


def _risky_keys(changes: dict[str, Any]) -> list[str]:
    return [
        key
        for key, value in changes.items()
        if not (_HARMLESS.fullmatch(key) or economies.only_sizes_the_jvm(key, value))
        and _SAFER.get(key) != value
    ]


def price(candidate: Candidate, manifest: Manifest) -> int:
    """Ranks a change's drawback: 2 for lower security, 1 for a new need, else 0.

    The need may be for a newer CPU, for another library to trust, or for certain CPUs.
    """
    changes = _new_values(candidate, manifest)
    if _risky_keys(changes):
        return 2
    return 1 if "sgx.edmm_enable" in changes or candidate.preload or candidate.cpus else 0


def cheaper_rival(
    candidate: Candidate,
    trial: Trial,
    inconclusive: Sequence[tuple[Candidate, Trial]],
    manifest: Manifest,
) -> Candidate | None:
    """Finds an alternative with a smaller price, whose gain was not proven but measured about as large."""
    if not candidate.cause or trial.measured_s is None or trial.low_s is None:
        return None
    alike_s = min(trial.low_s, _ALIKE * trial.measured_s)
    rivals = (
        other
        for other, its_trial in inconclusive
        if other.cause == candidate.cause
        and price(other, manifest) < price(candidate, manifest)
        and (its_trial.measured_s or 0) >= alike_s
    )
    return next(rivals, None)


def new_mistake(candidate: Candidate, manifest: Manifest, version: Version) -> str | None:
    """Says what `lint` finds in the changed manifest, and did not find before."""
    earlier = {mistake.text for mistake in check.mistakes(manifest, version)}
    for mistake in check.mistakes(manifest.changed(candidate.changes), version):
        if mistake.text not in earlier:
            return f"lint rejects it: {mistake.text}"
    return None


def objection(candidate: Candidate, manifest: Manifest, *, allow_insecure: bool) -> str | None:
    """Says why a candidate may not be tried."""
    risky = _risky_keys(_new_values(candidate, manifest))
    if EXINFO in risky and (mounts.sealed_paths(manifest) or manifest.attests):
        return f"{EXINFO} would change the seal keys"
    if risky and not allow_insecure:
        sets_exinfo = EXINFO in risky and candidate.changes[EXINFO]
        why = EXINFO_PRICE if sets_exinfo else f"{risky[0]} can lower security"
        return f"{why}; --allow-insecure tries it"
    return None


def decide(*, before: Sequence[float], after: Sequence[float]) -> tuple[Outcome, str] | None:
    """Judges a trial by its times so far. Returns None while more rounds could settle it."""
    ratio = compare_times(before=before, after=after, confidence=_CONFIDENCE).ratio
    if not ratio or min(len(before), len(after)) < FEWEST_ROUNDS:
        return None
    if ratio.high < 1 and ratio.value <= 1 - SMALLEST_GAIN:
        return "kept", "faster"
    if ratio.low <= 1 - SMALLEST_GAIN and len(after) < MOST_ROUNDS:
        return None
    # The reason must agree with the interval that the user is shown, which has the usual confidence.
    shown = compare_times(before=before, after=after).ratio or ratio
    if shown.low <= 1 - SMALLEST_GAIN:
        return "rejected", INCONCLUSIVE
    if shown.low > 1:
        return "rejected", "slower"
    return "rejected", NO_GAIN


def unsettled(trials: Sequence[Trial]) -> list[Trial]:
    """Lists the changes whose last measurement was inconclusive."""
    latest = {tuple(trial.lines): trial for trial in trials if trial.outcome != "skipped"}
    return [trial for trial in latest.values() if trial.inconclusive]
