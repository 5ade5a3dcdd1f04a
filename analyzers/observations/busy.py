"""Tells whether a busy or throttled machine made the measured runs take longer.

It works from the scheduler's figures that are stored with each run, as `Run.contention`.
"""

from dataclasses import dataclass

from ...core.facts import Run

# Even an idle machine takes a few percent from a run, so only a larger share is reported.
_SMALLEST_REPORTED_SHARE = 0.1
# The kernel counts its CPUs' time in hundredths of a second, so a smaller loss may be rounding.
_SMALLEST_REPORTED_LOSS_S = 0.05


@dataclass(frozen=True, kw_only=True)
class LostTime:
    """The seconds, summed over all threads, in which the program could have run and did not."""

    to_other_programs_s: float = 0
    to_hypervisor_s: float = 0
    to_cpu_quota_s: float = 0

    @property
    def total_s(self) -> float:
        return self.to_other_programs_s + self.to_hypervisor_s + self.to_cpu_quota_s


def _program_cpu_s(run: Run) -> float:
    """Return the larger of two measurements of the program's CPU time, since each can miss some."""
    by_scheduler_s = run.contention.running_s if run.contention else 0
    return max(run.cpu_s or 0, by_scheduler_s)


def _lost_time(run: Run) -> LostTime:
    contention = run.contention
    if not contention:
        return LostTime()
    program_s = _program_cpu_s(run)
    # The kernel's threads that write the program's files or evict its pages are no other programs.
    on_its_behalf_s = contention.disk_work_s + (run.ksgxd_cpu_s or 0)
    others_s = max(contention.machine_s - program_s - on_its_behalf_s, 0)
    # The hypervisor steals from the whole machine, and the program bears its share of that.
    stolen_s = contention.stolen_s * program_s / (program_s + others_s) if program_s else 0
    return LostTime(
        # With more threads than cores the program queues behind itself, which is not a loss.
        to_other_programs_s=min(contention.queued_s, others_s),
        to_hypervisor_s=stolen_s,
        to_cpu_quota_s=contention.throttled_s,
    )


def _length_s(run: Run) -> float:
    """Return the time that a loss is compared with. With several threads it exceeds the wall time."""
    return max(run.wall_s or 0, _program_cpu_s(run) + _lost_time(run).total_s)


def lost_share(runs: list[Run]) -> float:
    """Return the share of the runs' time that was lost, or 0 if none has the scheduler's figures."""
    measured = [run for run in runs if run.contention]
    length_s = sum(_length_s(run) for run in measured)
    if not length_s:
        return 0
    return sum(_lost_time(run).total_s for run in measured) / length_s


def warning(runs: list[Run]) -> str | None:
    """Return a warning that names the largest loss, or None if the runs lost too little to matter."""
    losses = [_lost_time(run) for run in runs]
    share = lost_share(runs)
    lost_s = sum(loss.total_s for loss in losses)
    if share < _SMALLEST_REPORTED_SHARE or lost_s < _SMALLEST_REPORTED_LOSS_S:
        return None

    others_s = sum(loss.to_other_programs_s for loss in losses)
    hypervisor_s = sum(loss.to_hypervisor_s for loss in losses)
    quota_s = sum(loss.to_cpu_quota_s for loss in losses)
    state = "busy"
    if quota_s > max(others_s, hypervisor_s):
        state = "throttled"
        lost_to = "its cgroup's CPU quota"
        remedy = "Raise the quota (in Docker, --cpus)"
    elif hypervisor_s > others_s:
        lost_to = "other guests of its hypervisor"
        remedy = "Use a machine with cores of its own"
    elif any(run.load for run in runs):
        lost_to = "other programs, such as the load"
        remedy = "Give the server cores of its own"
    else:
        lost_to = "other programs"
        remedy = "Stop them, or use another machine"
    return (
        f"The machine was {state}: {share:.0%} of the measured time was lost to {lost_to}, so the "
        f"times are too long. {remedy}, and measure again."
    )
