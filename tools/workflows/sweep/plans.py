"""Makes the plan of each point of a sweep, so that the points share their signed copies.

A point whose manifest is the user's runs the user's own enclave. One with `--set` or `--env` runs
only copies, which are signed with a throwaway key and write to throwaway files.
"""

from __future__ import annotations

from dataclasses import replace

from ....collectors.runtimes.gramine.command import GramineCommand, command_of
from ....collectors.runtimes.gramine.copies import WrittenCopies
from ....collectors.runtimes.gramine.throwaway_files import ThrowawayFiles
from ....core.errors import UsageError
from ....manifests import mounts
from ....manifests.keys import version_tuple
from ..engine.parameters import Parameters
from ..plan import Plan, choose_passes, make_plan
from . import manifest_values
from .grid import GridPoint


class PointPlanner:
    def __init__(self) -> None:
        self._copies = WrittenCopies()
        self._files: dict[str, ThrowawayFiles] = {}  # by all that decides which are copied
        # The throwaway files that the workspace holds now, and the --prepare that made them.
        self._in_workspace: tuple[ThrowawayFiles | None, str | None] = (None, None)

    def plan(self, point: GridPoint) -> Plan:
        plan = make_plan(point.options)
        if isinstance(plan.target, GramineCommand):
            plan = self._for_gramine(plan, point)
        elif point.manifest_keys:
            raise UsageError(
                "--set changes a manifest, and needs: sgxprof sweep --set ... -- gramine-sgx APP"
            )
        elif point.environment:
            plan = Parameters(environment=point.environment).applied_to(plan)
        plan.may_repeat_effects = True  # A sweep is a request for several runs, even with --once.
        choose_passes(plan)
        return plan

    def turn_to(self, plan: Plan) -> None:
        """Is called before a point's runs. The workspace holds one snapshot of files at a time."""
        if not isinstance(plan.target, GramineCommand) or not plan.target.files:
            return
        wanted = plan.target.files, plan.options.prepare
        if wanted != self._in_workspace:
            plan.target.files.forget()
        self._in_workspace = wanted

    def _for_gramine(self, plan: Plan, point: GridPoint) -> Plan:
        for key in point.manifest_keys:
            version = version_tuple(command_of(plan).install.version)
            manifest_values.require_read_by(key, version=version)
        variables = {f"loader.env.{name}": value for name, value in point.environment.items()}
        # The host's loader must not get the variables, but the --native command needs them.
        native = Parameters(environment=point.environment).applied_to(plan).native
        changes = point.manifest_keys | variables
        plan = Parameters(manifest_keys=changes).applied_to(plan)
        command = replace(
            command_of(plan),
            copies=self._copies,
            files=self._shared_files(plan),
            direct_runs_copies=bool(changes),
        )
        return replace(plan, target=command, native=native)

    def _shared_files(self, plan: Plan) -> ThrowawayFiles:
        """A changed key can make more paths writable, so this goes by the changed manifest."""
        command = command_of(plan)
        manifest = command.manifest
        paths = mounts.writable_paths(manifest), mounts.sealed_paths(manifest)
        key = repr((paths, manifest.trusted_files, manifest.find("fs"), command.install))
        if key not in self._files:
            self._files[key] = ThrowawayFiles(
                manifest, install=command.install, limit_bytes=plan.options.copy_limit_bytes
            )
        return self._files[key]
