"""The work of `sgxprof lint`: gives advice on an enclave's configuration file without running it.

The file is a Gramine manifest, or the settings file of another runtime. It is put into a
recording that has no runs and is never stored, so that the advice rules of `explain` apply to it.
"""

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
from ...manifests.settings_file import EXCERPT
from .progress import say


def lint(
    path: Path, threads: int | None, epc_bytes: int | None, version: str | None, fix: bool = False
) -> tuple[Lint, str | None]:
    """Returns the advice on a file and, with `fix`, its text with the mistakes mended.

    `threads` is the program's number of threads, `epc_bytes` the machine's memory for enclaves, and
    `version` that of Gramine. Each is None if the user did not state it.
    """
    name = printable(str(path))
    text = read_source(path, keep_newlines=fix)
    facts = Facts(
        format=FORMAT,
        created="",
        runtime="gramine-sgx",
        imported=True,
        machine=Machine(epc_bytes=epc_bytes),
        threads=threads,
    )
    if other_configuration := other_runtimes.read(text, path):
        if fix:
            raise UsageError(f"--fix mends only Gramine's manifests. Lint {name} without it.")
        facts.runtime = other_configuration.file.runtime
        facts.settings = other_configuration.settings
        explanation = explain(Recording(facts))
        result = Lint(
            schema=1,
            gramine="",
            advice=explanation.advice,
            unresolved=[],
            excerpt=EXCERPT in other_configuration.settings,
            runtime=explanation.runtime,
            checked_for=other_configuration.file.checked_for,
        )
        return result, None

    if not version and (install := Install.on_path()):
        version = install.version
    version_numbers = version_tuple(version)
    try:
        parsed = template.read(text, path, version_numbers)
    except template.NoManifestError:
        problem = "has no setting that `lint` knows" if text.strip() else "is empty"
        other_files = ", ".join(file.name for file in other_runtimes.SETTINGS_FILES)
        raise SgxprofError(
            f"{name} {problem}. Name a Gramine manifest (.manifest, .manifest.sgx or "
            f".manifest.template) or one of {other_files}, saved as UTF-8."
        ) from None
    if parsed.notes:
        problems = ", and ".join(parsed.notes)
        say(f"Gramine would not read {name} as it is: {problems}. --fix mends that.")
    short_version = f"{version_numbers[0]}.{version_numbers[1]}"
    facts.gramine = Gramine(version=short_version)
    # The manifest keeps its secrets here, since it is never stored and advice shows none of them.
    facts.manifest = parsed.manifest.data
    result = Lint(
        schema=1,
        gramine=short_version,
        advice=explain(Recording(facts)).advice,
        unresolved=parsed.unresolved,
        excerpt=not is_whole(parsed.manifest),
    )
    if not fix:
        return result, None
    if "\ufffd" in text:  # Reading puts this character in place of bytes that are not UTF-8.
        raise SgxprofError(
            f"{name} is not UTF-8, so --fix would lose characters. Save it as UTF-8."
        )
    from ...manifests.fixing import fixed

    return result, fixed(text, path, version_numbers)
