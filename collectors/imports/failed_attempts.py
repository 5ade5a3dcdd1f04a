"""Deals with the pasted runs that did not start or ran short, by what the other runs show.

People often paste a failed attempt, its cure, and then the run that they want explained.
"""

from ...core.errors import SgxprofError
from .pasted_runs import PastedRun


def _is_repeat(later: PastedRun, *, of: PastedRun) -> bool:
    if not (later.command and of.command):
        return False
    return later.command.words == of.command.words


def leave_out_failed_starts(runs: list[PastedRun]) -> None:
    """Raises if a run that may be the SGX run did not start, and no other takes its place."""
    usable = [pasted for pasted in runs if not pasted.left_out_reason]
    started = [pasted for pasted in usable if not pasted.start_failure]
    has_sgx_run = any(pasted.side == "sgx" or pasted.shows_other_runtime for pasted in started)
    for failed in reversed(usable):
        if not failed.start_failure:
            continue
        failed.left_out_reason = "the program did not start"
        is_baseline = failed.side in ("native", "direct")
        if is_baseline or has_sgx_run or any(_is_repeat(other, of=failed) for other in started):
            continue
        raise SgxprofError(f"{failed.location}: the program did not start. {failed.start_failure}")


def leave_out_cured_shortages(sgx_runs: list[PastedRun]) -> list[str]:
    """Leaves out a run that ran short if its command later ran to its end, and returns warnings."""
    for index, pasted in enumerate(sgx_runs):
        if pasted.shortage_kinds and any(
            later.has_finished and _is_repeat(later, of=pasted) for later in sgx_runs[index + 1 :]
        ):
            pasted.left_out_reason = "it ran short, and a later run did not"
    if any(pasted.outlived_shortage and not pasted.left_out_reason for pasted in sgx_runs):
        return [
            "The program reported too little memory, threads or file descriptors, but then "
            "finished. It may have been slower for that, or have done less."
        ]
    return []
