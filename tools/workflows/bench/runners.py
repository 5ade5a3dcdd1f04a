"""The ways of running a program that `bench` compares."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from ....collectors.running.command_line import require_program
from ....core.errors import SgxprofError, UsageError
from ....manifests.install import Install
from ..sdk_kernels import SdkInstall

NATIVE, SGX, DIRECT = "native", "gramine-sgx", "gramine-direct"
SDKS = {"sdk": False, "sdk-sim": True}  # whether it is simulated
VARIANTS = ("edmm", "exitless")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")  # it also names files, and is a CSV cell


@dataclass(frozen=True)
class BenchmarkRunner:
    """A runner, as the user calls it."""

    name: str
    prefix: tuple[str, ...] = ()
    install: Install | None = None
    variant: str = ""
    sdk: SdkInstall | None = None

    @property
    def in_enclave(self) -> bool:
        return bool(self.install and self.install.launcher.name == SGX)

    def varied(self, variant: str) -> BenchmarkRunner:
        name = variant if self.name == SGX else f"{self.name}-{variant}"
        return replace(self, name=name, variant=variant)


def _install(launcher: str) -> Install:
    if not (install := Install.on_path(launcher)):
        raise SgxprofError(
            f"{launcher} is not installed, or is not Gramine's launcher. Put Gramine on PATH, or "
            "leave --runner out."
        )
    return install


def _parse(text: str) -> BenchmarkRunner:
    name, has_command, command = text.partition("=")
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a runner. Use up to 40 letters, digits and ._-")
    if not has_command and name in SDKS:
        return BenchmarkRunner(name, sdk=SdkInstall.find(SDKS[name]))
    if not has_command:
        if name not in (NATIVE, DIRECT, SGX, *VARIANTS):
            known = ", ".join((NATIVE, DIRECT, SGX, *VARIANTS, *SDKS))
            raise UsageError(
                f"There is no runner {name!r}. Choose from {known}, or give {name}=COMMAND."
            )
        command = "" if name == NATIVE else DIRECT if name == DIRECT else SGX
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"Cannot read --runner {name}: {error}. Check its quotes.") from None
    install = _install(words.pop()) if words and Path(words[-1]).name in (SGX, DIRECT) else None
    if words:
        require_program(words[0])
        words[0] = str(Path(words[0]).absolute()) if "/" in words[0] else words[0]
    return BenchmarkRunner(
        name, tuple(words), install, name if install and name in VARIANTS else ""
    )


def choose(texts: list[str]) -> list[BenchmarkRunner]:
    """The baseline is first: native if it is named, and also if there is nothing else."""
    installed = [name for name in (DIRECT, SGX) if Install.on_path(name)]
    ways = [_parse(text) for text in texts or [NATIVE, *installed]]
    if len(ways) == 1 and ways[0].name != NATIVE:
        ways.append(BenchmarkRunner(NATIVE))
    names = [way.name for way in ways]
    numbered = [
        replace(way, name=f"{way.name}-{earlier + 1}")
        if (earlier := names[:at].count(way.name))
        else way
        for at, way in enumerate(ways)
    ]
    return sorted(numbered, key=lambda way: way.name != NATIVE)
