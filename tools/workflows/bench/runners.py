"""Reads the `--runner` options of `bench`. A runner is one way to run a program that it compares."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from ....collectors.running.command_line import require_program
from ....core.errors import SgxprofError, UsageError
from ....manifests.install import Install
from ..sdk_kernels import SdkInstall

NATIVE, SGX, DIRECT = "native", "gramine-sgx", "gramine-direct"
SDKS = {"sdk": False, "sdk-sim": True}  # says whether each is simulated
VARIANTS = ("edmm", "exitless")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")  # it also names files, and is a CSV cell


@dataclass(frozen=True, kw_only=True)
class BenchmarkRunner:
    """With nothing but a name, it runs a program natively."""

    name: str
    prefix: tuple[str, ...] = ()  # a command in front of the program, such as `taskset -c 0`
    install: Install | None = None  # the Gramine that runs the program
    variant: str = ""  # one of VARIANTS, which changes Gramine's manifest
    sdk: SdkInstall | None = None  # the SDK of Intel's with which the program is built

    @property
    def in_enclave(self) -> bool:
        return bool(self.install and self.install.launcher.name == SGX)

    @property
    def needs_sgx(self) -> bool:
        return self.in_enclave or bool(self.sdk and not self.sdk.simulated)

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
        return BenchmarkRunner(name=name, sdk=SdkInstall.find(simulated=SDKS[name]))
    if not has_command:
        if name not in (NATIVE, DIRECT, SGX, *VARIANTS):
            known = ", ".join((NATIVE, DIRECT, SGX, *VARIANTS, *SDKS))
            raise UsageError(
                f"There is no runner {name!r}. Choose from {known}, or give {name}=COMMAND."
            )
        command = {NATIVE: "", DIRECT: DIRECT}.get(name, SGX)
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"Cannot read --runner {name}: {error}. Check its quotes.") from None
    install = _install(words.pop()) if words and Path(words[-1]).name in (SGX, DIRECT) else None
    if words:
        require_program(words[0])
        words[0] = str(Path(words[0]).absolute()) if "/" in words[0] else words[0]
    variant = name if install and name in VARIANTS else ""
    return BenchmarkRunner(name=name, prefix=tuple(words), install=install, variant=variant)


def choose(texts: list[str]) -> list[BenchmarkRunner]:
    """Returns the runners with the baseline first. A single one gets the native runner beside it."""
    installed = [name for name in (DIRECT, SGX) if Install.on_path(name)]
    parsed = [_parse(text) for text in texts or [NATIVE, *installed]]
    if len(parsed) == 1 and parsed[0].name != NATIVE:
        parsed.append(BenchmarkRunner(name=NATIVE))
    runners = []
    uses: Counter[str] = Counter()
    for runner in parsed:
        uses[runner.name] += 1
        if uses[runner.name] == 1:
            runners.append(runner)
        else:
            runners.append(replace(runner, name=f"{runner.name}-{uses[runner.name]}"))
    return sorted(runners, key=lambda runner: runner.name != NATIVE)
