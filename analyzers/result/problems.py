"""What went wrong: a run that failed or hung, and the warnings about a run's figures."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from ...core.memory import Shortage

CaveatKind = Literal["verdict", "failure", "disturbance", "failed_check", "other"]


class Verdict(Struct, frozen=True, kw_only=True):
    """The state of a program that did not run to its end."""

    state: Literal[
        "building",
        "working",
        "paging",
        "spinning",
        "deadlocked",
        "waiting_for_input",
        "sleeping",
        "out_of_threads",
        "out_of_memory",
        "out_of_descriptors",
        "stopped",
        "failed",
    ]
    text: str


class Failed(Struct, frozen=True, kw_only=True):
    """Why a run did not do its job, and what mends that. Such a run has no times and no budget."""

    # What showed it: the exit status, failed requests, a load that failed as a whole, a server that
    # ended, or a recording that was cut short.
    kind: Literal["status", "requests", "load", "server", "cut_short"]
    reason: str
    remedy: str
    # New values for keys of Gramine's manifest, and new entries for its lists.
    set: dict[str, Any]
    add: dict[str, list[Any]]
    # With that change, a copy of the program did its job.
    confirmed: bool
    # The memory that ran out, if that is the cause: the enclave's, the LibOS's own or the host's.
    shortage: Shortage | None = None


class Stuck(Struct, frozen=True, kw_only=True):
    """Where threads were when the run had to be stopped."""

    state: Literal["running", "blocked"]
    threads: int
    where: str
    stack: list[str]


class Caveat(Struct, frozen=True, kw_only=True):
    """A warning. Its kind tells a report where to show it."""

    kind: CaveatKind
    text: str


class CaveatList(list[str]):
    """The sentences of the warnings, as the JSON has them. Reports select among them by kind."""

    def __init__(self, caveats: Iterable[Caveat] = ()) -> None:
        self._caveats = tuple(dict.fromkeys(caveats))
        super().__init__(caveat.text for caveat in self._caveats)

    def of_kind(self, kind: CaveatKind) -> list[str]:
        return [caveat.text for caveat in self._caveats if caveat.kind == kind]
