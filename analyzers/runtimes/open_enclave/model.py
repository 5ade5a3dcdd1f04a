"""Reads a recording of a program that is built with Open Enclave, or with EGo on top of it.

`RuntimeModel` says what each overridden method is for.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ....core.facts import Facts
from ....manifests.open_enclave import RUNTIME, findings, sizes
from ...advice.context import AdviceContext
from ...observations.observed import EnclaveFacts
from ...result import Advice, Runtime
from ..model import RuntimeModel
from . import config_rules


class OpenEnclaveModel(RuntimeModel):
    """The model of a program with enclaves of Open Enclave's."""

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.runtime == RUNTIME

    @property
    def name(self) -> Runtime:
        return "open-enclave"

    @cached_property
    def enclave(self) -> EnclaveFacts:
        configured_bytes = sizes.of(self.facts.settings or {}).built_bytes
        return EnclaveFacts(size_bytes=self.facts.enclave_bytes or configured_bytes or None)

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        yield from super().advise(context)
        if self.facts.settings is not None:
            yield from config_rules.check(self.facts.settings, self.threads, self.machine.epc_bytes)

    def settings(self) -> dict[str, Any] | None:
        return findings.values_in(self.facts.settings) if self.facts.settings else None
