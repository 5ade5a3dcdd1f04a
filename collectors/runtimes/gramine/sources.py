"""Finds, in the current folder, the Gramine manifests and templates that belong to a program."""

import contextlib
import re
from pathlib import Path

from ....core.errors import SgxprofError
from ....manifests import template
from ....manifests.manifest import Manifest, read_source


def intended(program: str, named: Path | None) -> tuple[Path, Manifest] | None:
    """Returns the manifest that a native program is meant to run under, for its forecast.

    That is the file that the user named, or else this folder's only one for the program.
    """
    if named:
        return named, template.parse(read_source(named), named)
    for suffix in (".manifest", ".manifest.template"):
        if candidates := _manifests_for(program, suffix):
            return candidates[0] if len(candidates) == 1 else None
    return None


def edited(app: str, manifest: Manifest) -> Path | None:
    """Returns the file that the user edits: the template, or else the manifest before signing."""
    program = Path(manifest.get("libos.entrypoint", "")).name
    candidates = [Path(f"{app}.manifest.template")]
    templates = [path for path, _ in _manifests_for(program, ".manifest.template")]
    if len(templates) == 1:
        candidates += templates
    candidates.append(Path(f"{app}.manifest"))
    return next(filter(Path.is_file, candidates), None)


def _manifests_for(program: str, suffix: str) -> list[tuple[Path, Manifest]]:
    """Returns the files with that suffix whose `libos.entrypoint` is the program."""
    manifests = []
    mention = re.compile(rf"""[/"']{re.escape(program)}["']""")
    for path in filter(Path.is_file, Path().glob(f"*{suffix}")):
        with contextlib.suppress(SgxprofError):
            text = read_source(path)
            if not mention.search(text):  # The templates of other programs are never expanded.
                continue
            manifest = template.parse(text, path)
            if Path(manifest.get("libos.entrypoint", "")).name == program:
                manifests.append((path, manifest))
    return manifests
