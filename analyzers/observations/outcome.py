"""Decides whether a recorded program did its job, from its status and from what its load reported.

The native run, which is the same work without an enclave, is the yardstick where there is one:
`grep` may exit with 1 both ways, and a load may ask for some pages that do not exist.
"""

from __future__ import annotations

import math
import signal
from dataclasses import dataclass
from typing import Literal

from ...core.facts import Facts, Requests, Run

Kind = Literal["status", "requests", "load", "server", "cut_short"]

# A busy server drops a connection now and then. This share of its requests changes no figure by
# more than repeats of a run differ anyway.
_TOLERATED_SHARE = 0.01
# Requests that fail at random do so in another share each time, within this many standard errors.
_STANDARD_ERRORS = 3
# From here on, a status means that a program could not be run, or that a signal ended it.
_FIRST_ABNORMAL_STATUS = 126
_SIGNALS = {128 + number: number.name for number in signal.Signals}
_SHORTAGE_MESSAGES = frozenset(
    (
        "out_of_memory",
        "refused_memory",
        "enclave_not_built",
        "full_heap",
        "no_thread_slot",
        "refused_thread",
        "no_descriptor",
    )
)
INTERRUPTED = "the recording was interrupted"


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """The sign that a run failed, and what to do if nothing more is known. Both are sentences."""

    kind: Kind
    text: str
    remedy: str
    was_stopped: bool = False  # What its threads did at the end may then say why.


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """How a run ends that does its job, where that is not simply with 0 and no failed request."""

    stated_status: int | None = None  # the user's --expect-status
    native_status: int | None = None
    native_requests: Requests | None = None

    @classmethod
    def of(cls, facts: Facts) -> Expectation:
        native = next((run for run in facts.runs if run.role == "native"), None)
        return cls(
            stated_status=facts.expected_status,
            native_status=native.status if native else facts.native_status,
            native_requests=requests_of(native) if native else None,
        )

    def allows(self, status: int) -> bool:
        if status in (0, self.stated_status):
            return True
        return status == self.native_status and 0 < status < _FIRST_ABNORMAL_STATUS


def requests_of(run: Run) -> Requests | None:
    return run.load.outcome if run.load else None


def fail_more_often(requests: Requests | None, *, than: Requests | None) -> bool:
    """Says whether a clearly larger share of one load's requests failed than of another's."""
    if not requests or not requests.sent:
        return False
    usual_share = error = 0.0
    if than and than.sent:
        usual_share = than.failed / than.sent
        variance = usual_share * (1 - usual_share) * (1 / than.sent + 1 / requests.sent)
        error = math.sqrt(max(variance, 0))
    excess = requests.failed / requests.sent - usual_share
    return excess > _TOLERATED_SHARE + _STANDARD_ERRORS * error


def of_run(run: Run, expected: Expectation) -> Symptom | None:
    """Returns the sign that a run failed. A job that had to be stopped is judged by its threads."""
    if has_unfinished_load(run):
        return _of_unfinished_load(run)
    if run.server_failure:
        return _of_server(run.server_failure.kind, run.server_failure.status)
    if run.stopped:
        return None
    if run.status is not None and not expected.allows(run.status):
        return _of_status(run.status, expected.native_status)
    requests = requests_of(run)
    return _of_requests(requests, expected.native_requests) if requests else None


def has_unfinished_load(run: Run) -> bool:
    return run.server_failure is not None and run.server_failure.kind == "unfinished"


def shows_shortage(run: Run) -> bool:
    """Says whether a run's log or output has a message of too little memory, threads or files."""
    return not _SHORTAGE_MESSAGES.isdisjoint(run.log.messages)


def own_runs(facts: Facts) -> list[Run]:
    """Returns the runs that stand for the recorded command, and not for a baseline or a tool."""
    return [run for run in facts.runs if run.role in ("timed", "emulated")] or facts.runs[:1]


def of_recording(facts: Facts) -> Symptom | None:
    """Returns why a recording that sgxprof made can give no figures, or None if it can."""
    if facts.imported:
        return None
    expected = Expectation.of(facts)
    for run in own_runs(facts):
        if symptom := of_run(run, expected):
            return symptom
    if facts.runtime == "native" and facts.trace is None and was_cut_short(facts):
        return Symptom(
            kind="cut_short",
            text="The recording was cut short before the program had been traced, and a forecast "
            "is made from that trace.",
            remedy="Record again, and let it finish. A smaller input or load is traced sooner.",
        )
    return None


def was_cut_short(facts: Facts) -> bool:
    """Says whether sgxprof was interrupted or killed before it had made all its runs."""
    return facts.is_unfinished or any(skip.reason == INTERRUPTED for skip in facts.skipped)


def tolerated_failures(facts: Facts) -> str | None:
    """Returns a sentence on requests that failed in a run which did its job nevertheless."""
    reports = [report for run in own_runs(facts) if (report := requests_of(run))]
    worst = max(reports, key=lambda report: report.failed, default=None)
    if not worst or not worst.failed:
        return None
    counts = _counts(worst, Expectation.of(facts).native_requests)
    return f"{counts} The figures include them."


def tolerated_status(facts: Facts) -> str | None:
    """Returns a sentence on a status that only the native run excuses, since both may have failed."""
    expected = Expectation.of(facts)
    status = expected.native_status
    if not status or status == expected.stated_status or not expected.allows(status):
        return None
    if not any(run.status == status for run in own_runs(facts)):
        return None
    return (
        f"The program exited with status {status}, as it does natively. If that means an error, "
        "the figures do not describe its work."
    )


def _status_words(status: int | None) -> str:
    return f"status {status} ({_SIGNALS[status]})" if status in _SIGNALS else f"status {status}"


def _of_unfinished_load(run: Run) -> Symptom:
    if run.stopped == "timeout":
        text = "The load had not ended when the time was up."
        remedy = "If the load needs longer, raise --timeout or give it less to do."
    else:
        text = "The load had not ended when the recording was stopped."
        remedy = "Record again, and let the load end. If it never does, add --timeout S."
    remedy += " See the server's own messages too. To measure for a fixed time, use --duration."
    return Symptom(kind="load", text=text, remedy=remedy, was_stopped=True)


def _of_server(kind: str, status: int | None) -> Symptom:
    if kind == "load":
        return Symptom(
            kind="load",
            text=f"--load exited with {_status_words(status)}.",
            remedy="Make it work against the server first.",
        )
    when = "before it was ready" if kind == "not_ready" else "under the load"
    return Symptom(
        kind="server",
        text=f"The server exited with {_status_words(status)} {when}.",
        remedy="See its own messages, and its log.",
    )


def _of_status(status: int, native_status: int | None) -> Symptom:
    text = f"The program exited with {_status_words(status)}"
    remedy = "See the program's own messages."
    if native_status is not None:
        text += f", and natively with {native_status}"
    elif status < _FIRST_ABNORMAL_STATUS:
        remedy += f" If that status is normal for it, record with --expect-status {status}."
    return Symptom(kind="status", text=f"{text}.", remedy=remedy)


def _counts(requests: Requests, native: Requests | None) -> str:
    text = f"{requests.failed:,} of {requests.sent:,} requests failed"
    if native:
        text += f", and natively {native.failed:,} of {native.sent:,}"
    return f"{text}."


def _of_requests(requests: Requests, native: Requests | None) -> Symptom | None:
    remedy = "Check the load's address, and the server's log."
    if requests.gave_up:
        return Symptom(kind="load", text="The load gave up before its end.", remedy=remedy)
    if requests.sent and requests.failed >= requests.sent:
        return Symptom(kind="requests", text=_counts(requests, native), remedy=remedy)
    if not fail_more_often(requests, than=native):
        return None
    if not native:
        remedy += " If as many fail without an enclave, add --native to show that."
    return Symptom(kind="requests", text=_counts(requests, native), remedy=remedy)
