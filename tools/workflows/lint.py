"""The advice rules, run on a recording that has only a manifest, or another runtime's settings."""

from pathlib import Path

from ...analyzers import explain
from ...analyzers.result import Lint
from ...core.errors import SgxprofError, UsageError
from ...core.facts import FORMAT, Facts, Gramine, Machine
from ...core.recording import Recording
from ...core.units import printable
from ...manifests import other_runtimes, template
from ...manifests.check.start import is_whole
from ...manifests.install import Install
from ...manifests.keys import version_tuple
from ...manifests.manifest import read_source
from .progress import say


def lint(
    path: Path, threads: int | None, epc_bytes: int | None, version: str | None, fix: bool = False
) -> tuple[Lint, str | None]:
    """The findings and, with `fix`, the mended text."""
    text, name = read_source(path, keep_newlines=fix), printable(str(path))
    if other := other_runtimes.read(text, path):
        if fix:
            raise UsageError(f"--fix mends only Gramine's manifests. Lint {name} without it.")
        facts = Facts(
            format=FORMAT,
            created="",
            runtime=other.runtime,
            imported=True,
            settings=other.settings,
            threads=threads,
        )
        facts.machine.epc_bytes = epc_bytes
        result = explain(Recording(facts))
        return Lint(1, "", result.advice, [], result.runtime), None
    if not version and (install := Install.on_path()):
        version = install.version
    number = version_tuple(version)
    reading = template.read(text, path, number)
    if reading.notes:
        say(
            f"Gramine would not read {name} as it is: {', and '.join(reading.notes)}. --fix mends that."
        )
    facts = Facts(
        format=FORMAT,
        created="",
        runtime="gramine-sgx",
        imported=True,
        machine=Machine(epc_bytes=epc_bytes),
        gramine=Gramine(version="{}.{}".format(*number)),
        manifest=reading.manifest.data,  # it is never stored, and advice shows no secret
        threads=threads,
    )
    advice = explain(Recording(facts)).advice
    found = Lint(
        1,
        facts.gramine.version or "",
        advice,
        reading.unresolved,
        excerpt=not is_whole(reading.manifest),
    )
    if not fix:
        return found, None
    if "\ufffd" in text:
        raise SgxprofError(
            f"{name} is not UTF-8, so --fix would lose characters. Save it as UTF-8."
        )
    from ...manifests.fixing import fixed

    return found, fixed(text, path, number)
