"""One manifest under trial: running it, and knowing whether it still does the same."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ....collectors.host.passes import TIMING
from ....collectors.running import outputs
from ....collectors.running.execution import Job, RunResult, execute
from ....collectors.runtimes.gramine.command import command_of
from ....core.facts import Run
from ....core.units import format_time
from ..plan import Plan
from ..runner import Runner, require_carrying_on


class OutOfTime(Exception):
    """The time budget ended before a run did."""


@dataclass
class Rules:
    """What all variants share."""

    plan: Plan
    runner: Runner
    check: str | None
    deadline: float
    timeout_s: float
    requests: int | None = None  # of a server's first load, to which the others are scaled
    # The digests that the accepted manifests gave, by output. Several mean that it varies.
    seen: dict[str, set[str | None]] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)  # of all variants

    def learn(self, digests: dict[str, str]) -> None:
        earlier: set[str | None] = {None} if self.seen else set()  # of a file that is new
        for name in digests.keys() | self.seen.keys():
            self.seen[name] = self.seen.get(name, earlier) | {digests.get(name)}

    def difference(self, digests: dict[str, str]) -> str | None:
        """Names an output that has always been the same, or always been absent, and now is not."""
        # A program whose outputs come and go makes up their names, as for temporary files.
        has_steady_names = bool(self.seen) and not any(
            None in known for known in self.seen.values()
        )
        if has_steady_names and (new := sorted(digests.keys() - self.seen.keys())):
            return new[0]
        steady = (name for name, known in sorted(self.seen.items()) if len(known) == 1)
        return next((name for name in steady if digests.get(name) not in self.seen[name]), None)

    @property
    def varying(self) -> list[str]:
        return sorted(name for name, known in self.seen.items() if len(known) > 1)


@dataclass(frozen=True)
class Attempt:
    wall_s: float  # what is compared: for a server, the time of its load
    whole_s: float
    failure: str | None = None
    hung: bool = False
    digests: dict[str, str] = field(default_factory=dict)
    log_text: str = ""


class Variant:
    """The user's manifest with some changes, always as a signed copy."""

    def __init__(self, rules: Rules, changes: dict[str, Any]) -> None:
        original = command_of(rules.plan)
        self.changes, self.manifest = changes, original.manifest.changed(changes)
        self.plan = replace(rules.plan, target=replace(original, manifest=self.manifest))
        self._rules = rules

    def run(self, timeout_s: float) -> Attempt:
        rules, started = self._rules, time.monotonic()
        left_s = rules.deadline - started
        if left_s <= 0:
            raise OutOfTime
        stdout = rules.runner.workspace.folder / "stdout"
        with stdout.open("wb") as sink:
            result = rules.runner.run_pass(
                self.plan, TIMING.name, False, min(timeout_s, left_s), sink.fileno()
            )
        if result.was_suspended and result.run.stopped != "interrupted":
            return self.run(timeout_s)
        run, failure = result.run, _failure(result, timeout_s)
        rules.runs.append(run)
        if run.stopped == "timeout" and left_s < timeout_s:
            raise OutOfTime
        wall_s = run.wall_s or timeout_s
        whole_s = wall_s + ((run.load.ready_s or 0) if run.load else 0)
        if failure:
            return Attempt(wall_s, whole_s, failure, bool(run.stopped), log_text=result.log_text)
        if run.load and run.load.requests:
            rules.requests = rules.requests or run.load.requests
            wall_s *= rules.requests / run.load.requests
        files = command_of(self.plan).files
        assert files
        digests = outputs.of_files(files.tree.changes())
        if not rules.check:
            return Attempt(
                wall_s, whole_s, digests={outputs.STDOUT: outputs.digest(stdout)} | digests
            )
        with stdout.open("rb") as text:
            job = Job(
                "check",
                ["sh", "-c", rules.check],
                stdin=text.fileno(),
                cwd=files.tree.inside(Path.cwd()),
                timeout_s=rules.timeout_s,
            )
            checked = _failure(execute(job, rules.runner.workspace), rules.timeout_s)
        # By an absolute path, --check finds the user's own file and not what this run wrote.
        absolute = [Path(path).resolve() for path in files.writable if path.startswith("/")]
        out_of_reach = {
            name: digest
            for name, digest in digests.items()
            if any(map(Path.cwd().joinpath(name).is_relative_to, absolute))
        }
        return Attempt(wall_s, whole_s, checked and f"--check {checked}", digests=out_of_reach)


def _failure(result: RunResult, timeout_s: float) -> str | None:
    run = result.run
    require_carrying_on(result)
    if run.stopped:
        return f"was cut off after {format_time(timeout_s)}"
    if result.problem:
        return f"failed: {result.problem[0]}"
    return f"exited with status {run.status}" if run.status else None
