"""Reads a Gramine manifest as people keep it: as a Jinja template, or pasted among other text.

The values of a template's variables are known only to the user's build. So the template is expanded
once for each way that its conditions can go, and each result is called a branch. A setting on which
the branches agree is known. Any other gets the value `UNRESOLVED`, about which no check complains.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ..core.errors import SgxprofError
from ..core.units import printable
from . import keys, syntax
from .edits import Edit, KeyPath, RemoveKey, SetKey, apply_edits, leaves
from .line_filter import ELISION, TomlLineFilter
from .manifest import Manifest
from .redaction import UNRESOLVED, depends_on_template

__all__ = ["UNRESOLVED", "ExpandedTemplate", "parse", "read"]

_JINJA_START = re.compile(r"\{[{%#]")
# Gramine itself supplies the value of such an expression, whatever the user's build sets.
_GRAMINE_EXPRESSION = re.compile(r"\{\{ \(?gramine\.[^{}]*\}\}")
# Graphene is Gramine's former name.
_GRAPHENE_EXPRESSION = re.compile(r"(\{\{ {0,4})graphene\.")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]{0,40}[mK]")
# These tables are obsolete forms of lists. Their values keep their expressions, so that
# `lint --fix` can write them again in today's form.
_OBSOLETE_TABLES = ("fs.mount.", "sgx.protected_", "sgx.trusted_files.", "sgx.allowed_files.")
_SCALAR_TYPES = {"bool": bool, "int": int, "string": str, "size": str}


class NoManifestError(SgxprofError):
    """A text sets no key of a Gramine manifest."""


class ExpandedTemplate(NamedTuple):
    """The settings of a manifest or template, and what had to be done to read them."""

    manifest: Manifest
    # These dotted keys depend on the user's variables, wholly or in part.
    unresolved: list[str]
    # This is the text after cleaning. Each line that is not the manifest's is now a comment.
    text: str
    # Each of these is a reason why Gramine would not read the file as it is.
    notes: list[str]


class _CleanedText(NamedTuple):
    text: str
    notes: list[str]
    # This is True if a line such as "..." shows that the user left lines out.
    has_elision: bool


def parse(text: str, origin: object, version: keys.Version = keys.NEWEST) -> Manifest:
    """Returns only the settings that `read` finds."""
    return read(text, origin, version).manifest


def read(text: str, origin: object, version: keys.Version = keys.NEWEST) -> ExpandedTemplate:
    """Cleans and expands a text for that version of Gramine. `origin` is the file's name.

    A value that depends on the template's variables becomes `UNRESOLVED`. A list that may have
    further entries ends with `UNRESOLVED`. In the strings of a list, an expression stays
    `{{ as it was }}`.
    """
    if str(origin).endswith(".manifest.sgx") and syntax.SETTING.search(text):
        # A signed manifest is expanded already, so any braces in it are part of some file's name.
        manifest = Manifest.parse(text, origin)
        return ExpandedTemplate(manifest=manifest, unresolved=[], text=text, notes=[])

    cleaned = _clean(text, origin)
    is_template = _JINJA_START.search(cleaned.text) is not None
    if is_template:
        branches, has_all_branches = _expand_branches(cleaned.text, origin)
    else:
        branches = [Manifest.parse(cleaned.text, origin).data]
        has_all_branches = True
    is_complete = has_all_branches and not cleaned.has_elision
    data, conditional_paths = _merge_branches(branches, is_complete=is_complete)

    edits: list[Edit] = []
    unresolved = []
    settings = {_joined(path): (path, value) for path, value in leaves(data)}
    for name, (path, value) in settings.items():
        spec = keys.lookup(name)
        is_valid_key = spec is not None and spec.works_in(version)
        # A key that is set only under a condition may be meant for another version of Gramine.
        if depends_on_template(name) or (path in conditional_paths and not is_valid_key):
            edits.append(RemoveKey(path))
        elif is_template and depends_on_template(value) and not name.startswith(_OBSOLETE_TABLES):
            edits.append(SetKey(path, UNRESOLVED))
        if (is_template or not is_complete) and _depends_on_the_user(f"{name} {value}"):
            unresolved.append(name)
    return ExpandedTemplate(
        manifest=Manifest(apply_edits(data, edits)),
        unresolved=unresolved,
        text=cleaned.text,
        notes=cleaned.notes,
    )


def _joined(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _depends_on_the_user(text: str) -> bool:
    return UNRESOLVED in text or "{{" in _GRAMINE_EXPRESSION.sub("", text)


def _clean(text: str, origin: object) -> _CleanedText:
    """Undoes what pasting does to a manifest, and turns the lines around it into comments."""
    notes = []
    if note := syntax.describe_typographic_character(text):
        notes.append(note)
    text, colour_codes = _COLOUR_CODE.subn("", text)
    if colour_codes:
        notes.append("it has a terminal's colour codes")
    text, old_names = _GRAPHENE_EXPRESSION.subn(r"\1gramine.", text)
    if old_names:
        notes.append("its expressions say graphene for gramine")

    lines = syntax.without_typographic_characters(text).split("\n")
    line_filter = TomlLineFilter(is_open=True)
    foreign_line_numbers = []
    has_elision = False
    for index, line in enumerate(lines):
        is_elision = ELISION.fullmatch(line.strip()) is not None
        has_elision |= is_elision
        is_toml = line_filter.takes(line) and not is_elision
        if not is_toml and line.strip() and not line.lstrip().startswith("#"):
            lines[index] = _as_comment(line)
            foreign_line_numbers.append(index + 1)
    if not line_filter.has_setting:
        raise NoManifestError(
            f"{printable(str(origin))} has no key of a Gramine manifest. Name a .manifest, "
            ".manifest.sgx or .manifest.template file, saved as UTF-8."
        )
    if foreign_line_numbers:
        notes.append(f"line {foreign_line_numbers[0]} is not TOML")
    return _CleanedText(text="\n".join(lines), notes=notes, has_elision=has_elision)


def _as_comment(line: str) -> str:
    """Turns a line into a comment in which neither Jinja nor TOML finds anything to object to."""
    without_markup = _JINJA_START.sub("{ ", line)
    comment = "# " + "".join(filter(str.isprintable, without_markup))
    return comment + "\r" if line.endswith("\r") else comment


def _expand_branches(text: str, origin: object) -> tuple[list[dict[str, Any]], bool]:
    """Returns the settings of each branch, and whether they are all that the template can give."""
    # Jinja is slow to import, and most commands never meet a template.
    from . import expansion, undefined_variables

    expanded = expansion.expand(text, origin, undefined_variables.render)
    placeholder = re.compile(expansion.PLACEHOLDER_PATTERN)
    placeholder_line = re.compile(rf"^[ \t]*{expansion.PLACEHOLDER_PATTERN}[ \t]*$", re.MULTILINE)

    def expression_for(match: re.Match[str]) -> str:
        index = int(match[1])
        if index >= len(expanded.expressions):  # The user's own digits look like a placeholder.
            return match[0]
        return "{{ " + expanded.expressions[index] + " }}"

    def with_expressions(value: Any) -> Any:
        """Puts the expressions back for their placeholders, throughout nested data."""
        if isinstance(value, dict):
            return {with_expressions(key): with_expressions(child) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(with_expressions, value))
        if isinstance(value, str):
            return placeholder.sub(expression_for, value)
        return UNRESOLVED if placeholder.search(str(value)) else value

    branches = []
    errors = []
    is_complete = expanded.is_complete
    for branch_text in expanded.texts:
        # An expression that is alone on its line may insert any settings at all.
        branch_text, unknown_lines = placeholder_line.subn("", branch_text)
        if unknown_lines:
            is_complete = False
        try:
            branches.append(with_expressions(Manifest.parse(branch_text, origin).data))
        except SgxprofError as error:
            # One invalid branch is no mistake: its conditions may never be true together.
            errors.append(SgxprofError(placeholder.sub(expression_for, str(error))))
    if not branches:
        raise errors[0]
    return branches, is_complete and not errors


def _merge_branches(
    branches: list[dict[str, Any]], *, is_complete: bool
) -> tuple[dict[str, Any], set[KeyPath]]:
    """Returns the settings of all branches as one, and the keys that only some branches set.

    `is_complete` is False if the real manifest may have more than the branches show.
    """
    if len(branches) == 1 and is_complete:
        return branches[0], set()
    flat_branches = [dict(leaves(branch)) for branch in branches]
    edits = []
    conditional_paths = set()
    for path in dict.fromkeys(path for branch in flat_branches for path in branch):
        values = [branch.get(path) for branch in flat_branches]
        if None in values:
            conditional_paths.add(path)
        edits.append(SetKey(path, _merge_values(path, values, is_complete=is_complete)))
    return apply_edits({}, edits), conditional_paths


def _merge_values(path: KeyPath, values: list[Any], *, is_complete: bool) -> Any:
    """Merges the values that a key has in the branches. Those that do not set it give None."""
    all_agree = all(value == values[0] for value in values)
    if all(isinstance(value, list) for value in values) and not (all_agree and is_complete):
        # Entries may be tables, which a set cannot hold, so they are compared by their repr.
        common = set(map(repr, values[0]))
        for entries in values[1:]:
            common &= set(map(repr, entries))
        return [*(entry for entry in values[0] if repr(entry) in common), UNRESOLVED]
    given_values = [value for value in values if value is not None]
    if all_agree or _is_wrong_wherever_set(path, given_values):
        return given_values[0]
    return UNRESOLVED


def _is_wrong_wherever_set(path: KeyPath, given_values: list[Any]) -> bool:
    """Says whether the branches that set a key agree on a value of a type that it does not take."""
    name = _joined(path)
    spec = keys.lookup(name)
    value = given_values[0]
    if not spec or depends_on_template(value) or any(other != value for other in given_values):
        return False
    wanted_type = str if name == "sgx.remote_attestation" else _SCALAR_TYPES.get(spec.type)
    return wanted_type is not None and type(value) is not wanted_type
