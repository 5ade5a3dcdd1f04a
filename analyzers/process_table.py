"""Makes the table of processes: each one's command, counts, peak of memory and part of the overhead.

An OCALL is a call from the enclave to the host. Rows are kept by the pid that their process has in
the stacks, in the order in which the processes started.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..core.facts import EvidenceKind, Run
from ..core.runtimes import names_calls
from ..core.stacks import Profile
from .causes import fork, startup, teardown
from .observations.observed import sum_of
from .observations.processes import in_start_order, pair
from .priced import PricedRecording
from .result import Cause, ProcessRow
from .runtimes.gramine.forecast.model import TraceForecastModel
from .runtimes.model import RuntimeModel
from .runtimes.span import Span

# The kinds of profile that count OCALLs, with the more exact one first.
_OCALL_PROFILES: tuple[EvidenceKind, ...] = ("call_kinds", "calls")


def processes(priced: PricedRecording, causes: Sequence[Cause]) -> list[ProcessRow]:
    """Return a row for each process, with its part of these causes."""
    model = priced.model
    stacks_run = model.span.run_of("time") or model.span.run_of("calls")
    if isinstance(model, TraceForecastModel):
        rows = _traced_rows(model)
    elif stacks_run and stacks_run.probe and len(stacks_run.log.counters) > 1:
        rows = _rows_of_one_run(model, stacks_run)
    else:
        return list(_paired_rows(model).values())
    seconds = _seconds_by_process(priced, causes, pids=list(rows))
    return [
        replace(row, overhead_s=sum(seconds[pid].values()), causes=seconds[pid])
        for pid, row in rows.items()
    ]


def _seconds_by_process(
    priced: PricedRecording, causes: Sequence[Cause], *, pids: list[int]
) -> dict[int, dict[str, float]]:
    """Share out each cause among the processes. What no stack places is in no process's part.

    A fork is charged to the child, although its parent does the work, since it goes away with the
    child. All children get an equal part, as their enclaves are of one size.
    """
    forks = priced.observations.program.children
    owners_by_cause = {
        startup.ID: pids[:1],
        fork.ID: pids[1:][-forks:] if forks else [],
        teardown.ID: pids,
    }
    # If a server forks for each request, only some of its children may have a row.
    least_owners = {fork.ID: forks}
    budget = priced.budget
    seconds: dict[int, dict[str, float]] = defaultdict(dict)
    for cause in causes:
        weights: dict[int, float] = defaultdict(float)
        if cause.id in owners_by_cause:
            weights.update(dict.fromkeys(owners_by_cause[cause.id], 1))
            whole = float(max(len(weights), least_owners.get(cause.id, 0)))
        else:
            charges = [charge for charge in budget.charges if charge.account.cause == cause.id]
            for row, row_s in budget.by_stack(charges):
                weights[row.stack.pid] += row_s
            whole = sum(budget.wall(charge).value for charge in charges)
        for pid, weight in weights.items():
            if weight > 0 and whole > 0:
                seconds[pid][cause.id] = cause.seconds * weight / whole
    return seconds


def _traced_rows(model: TraceForecastModel) -> dict[int, ProcessRow]:
    """Return the rows of a forecast. The OCALLs are those of each process's own system calls."""
    ocalls: dict[int, float] = defaultdict(float)
    for use in model.uses():
        if use.cost == "ocall" and use.account != fork.COPYING:
            for row, count in use.rows:
                ocalls[row.stack.pid] += count
    all_pids = (process.pid for process in model.trace.processes)
    needs = dict(zip(all_pids, model.needs, strict=True))
    return {
        process.pid: ProcessRow(
            number=number,
            ocalls=round(ocalls[process.pid]),
            aex=None,
            traps=None,
            cpu_share=None,
            peak_bytes=needs[process.pid],
            command=process.command or None,
        )
        for number, process in enumerate(model.traced_processes, 1)
    }


def _rows_of_one_run(model: RuntimeModel, run: Run) -> dict[int, ProcessRow]:
    """Take all columns from one run, since a server's workers share the work anew in each."""
    cpu_samples = _samples_by_pid(model.span.profile("time"))
    peaks = run.peak_bytes | run.needed_bytes
    pids = in_start_order(block.pid for block in run.log.counters)
    ocalls = _parts_of(
        model.counts().ocalls, counts={pid: _counter(run, pid, "eexit") for pid in pids}
    )
    return {
        pid: ProcessRow(
            number=number,
            ocalls=ocalls[pid],
            aex=_counter(run, pid, "aex"),
            traps=_counter(run, pid, "sync_signals"),
            cpu_share=cpu_samples[pid] / cpu_samples.total() if cpu_samples.total() else None,
            peak_bytes=peaks.get(pid),
            command=run.commands.get(pid),
        )
        for number, pid in enumerate(pids, 1)
    }


def _parts_of(total: int | None, *, counts: dict[int, int | None]) -> dict[int, int | None]:
    """Divide the timed runs' count in the proportions of another run's, so that the rows add up."""
    known = {pid: count for pid, count in counts.items() if count is not None}
    counted = sum(known.values())
    if not total or not counted or len(known) < len(counts):
        return counts
    parts: dict[int, int | None] = {}
    counted_so_far = given_so_far = 0
    for pid, count in known.items():
        counted_so_far += count
        given = round(total * counted_so_far / counted)
        parts[pid] = given - given_so_far
        given_so_far = given
    return parts


def _paired_rows(model: RuntimeModel) -> dict[int, ProcessRow]:
    """Take the columns from different runs, whose processes are paired by their numbers of OCALLs.

    A column stays empty if its run had other processes, or shared the work out in another way.
    """
    span = model.span
    counted_run = model.tally.run or span.counting_run
    ocall_kind = _ocall_profile_of(span, counted_run)
    if ocall_kind:
        pids = in_start_order(_samples_by_pid(span.whole_profile(ocall_kind)))
        profiled_ocalls = _samples_by_pid(span.profile(ocall_kind))
    else:
        pids = in_start_order(
            block.pid for block in (counted_run.log.counters if counted_run else ())
        )
        profiled_ocalls = Counter()
    ocalls = {
        pid: profiled_ocalls[pid] if profiled_ocalls else _counter(counted_run, pid, "eexit")
        for pid in pids
    }
    uncounted = _uncounted_calls_by_pid(model, ocall_kind) if ocall_kind else Counter()

    def counterparts(other_run: Run | None, other_pids: Iterable[int]) -> dict[int, int]:
        return pair(ocalls, {pid: _counter(other_run, pid, "eexit") for pid in other_pids})

    cpu_samples = _samples_by_pid(span.profile("time"))
    sampled_pids = {}
    if cpu_samples:
        sampled_pids = counterparts(
            span.run_of("time"), _samples_by_pid(span.whole_profile("time"))
        )

    largest_run = max(span.runs, key=lambda run: sum(run.peak_bytes.values()), default=None)
    peaks = largest_run.peak_bytes | largest_run.needed_bytes if largest_run else {}
    peak_pids = counterparts(largest_run, peaks)

    rows = {}
    for number, pid in enumerate(pids, 1):
        made = ocalls[pid]
        rows[pid] = ProcessRow(
            number=number,
            ocalls=None if made is None else made - uncounted[pid],
            aex=_counter(counted_run, pid, "aex"),
            traps=_counter(counted_run, pid, "sync_signals"),
            cpu_share=cpu_samples[sampled_pids[pid]] / cpu_samples.total()
            if sampled_pids
            else None,
            peak_bytes=peaks[peak_pids[pid]] if peak_pids else None,
            command=largest_run.commands.get(peak_pids[pid]) if largest_run and peak_pids else None,
        )
    return rows


def _ocall_profile_of(span: Span, run: Run | None) -> EvidenceKind | None:
    """Return the kind of the profile that has this run's OCALLs, if there is one."""
    for kind in _OCALL_PROFILES:
        if span.whole_profile(kind) and run in (None, span.run_of(kind)):
            return kind
    return None


def _uncounted_calls_by_pid(model: RuntimeModel, kind: EvidenceKind) -> Counter[int]:
    """Count the calls in a profile that are no OCALLs of the timed program.

    A profiled debug build of Gramine makes OCALLs that the timed release build does not. A profile
    of named calls also has the calls into the enclave, and those that cross no boundary.
    """
    is_release = model.facts.gramine.build == "release"
    counts: Counter[int] = Counter()
    if not is_release and not names_calls(model.name):
        return counts
    for row in model.span.rows(kind, model.symbols):
        # A profile of the host's side has only the function that serves each OCALL.
        name = row.ocall or row.leaf.function.removeprefix("sgx_ocall_")
        is_debug_only = is_release and model.symbols.is_debug_only(name)
        if is_debug_only or row.leaf.function.startswith(("ecall ", "switchless ")):
            counts[row.stack.pid] += row.count
    return counts


def _samples_by_pid(profile: Profile | None) -> Counter[int]:
    counts: Counter[int] = Counter()
    for stack in profile.stacks if profile else ():
        counts[stack.pid] += stack.samples
    return counts


def _counter(run: Run | None, pid: int, name: str) -> int | None:
    """Return one of the statistics that the runtime reported for a process."""
    if not run:
        return None
    return sum_of([block for block in run.log.counters if block.pid == pid], name)
