"""The ways in which one arm of an experiment can differ from the command that the user gave."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ....collectors.running.passes import Plan
from ....collectors.runtimes.gramine.command import GramineCommand, command_of


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """Changes to a command. With none of them set, the command stays as it is."""

    extra_arguments: Sequence[str] = ()  # are put after the command's own
    # These variables are set on the host. Gramine's own are manifest keys, under `loader.env`.
    environment: Mapping[str, str] = field(default_factory=dict)
    # These are dotted keys of a Gramine manifest, and a value of None removes its key.
    manifest_keys: Mapping[str, Any] = field(default_factory=dict)
    cpus: Collection[int] = ()  # the command is pinned to these, if there are any

    def applied_to(self, plan: Plan) -> Plan:
        """Returns a plan for the changed command. Its --native command is changed alike."""
        prefix = self._prefix()
        target = replace(
            plan.target,
            command=[*prefix, *plan.target.command, *self.extra_arguments],
            wrapper=[*prefix, *plan.target.wrapper],
        )
        if isinstance(target, GramineCommand):
            target = replace(target, arguments=[*target.arguments, *self.extra_arguments])
        native = [*prefix, *plan.native, *self.extra_arguments] if plan.native else []
        changed = replace(plan, target=target, native=native)
        if not self.manifest_keys:
            return changed
        # The user's signed enclave has the old manifest, so only copies can run the new one.
        command = command_of(changed)
        return replace(
            changed,
            options=replace(plan.options, only_copies=True),
            target=replace(command, manifest=command.manifest.changed(dict(self.manifest_keys))),
        )

    def _prefix(self) -> list[str]:
        words = []
        if self.cpus:
            words += ["taskset", "-c", ",".join(map(str, sorted(self.cpus)))]
        if self.environment:
            words += ["env", *(f"{name}={value}" for name, value in self.environment.items())]
        return words
