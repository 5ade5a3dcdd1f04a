"""Describes an enclave that some process is running, as far as that shows from outside."""

from dataclasses import dataclass, field
from typing import Any

from ...core.facts import Gramine


@dataclass(frozen=True)
class RunningEnclave:
    pid: int
    command: list[str]
    size_bytes: int | None
    runtime: str = "sgx"
    is_simulated: bool = False  # It is in its runtime's simulation mode, which needs no SGX.
    settings: dict[str, Any] | None = None  # the keys of its manifest, without secrets
    install: Gramine = field(default_factory=Gramine)
