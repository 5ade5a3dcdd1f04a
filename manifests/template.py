"""Manifests as people keep them: Jinja templates, and excerpts pasted among other text."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ..core.errors import SgxprofError
from ..core.units import printable
from . import keys, syntax
from .edits import Drop, Place, SetKey, applied, leaves
from .manifest import Manifest
from .redaction import UNRESOLVED, is_unknown

__all__ = ["UNRESOLVED", "ExpandedTemplate", "parse", "read"]

_JINJA = re.compile(r"\{[{%#]")
# What these stand for is Gramine's own, whatever the user's build sets.
_OWN_EXPRESSION = re.compile(r"\{\{ \(?gramine\.[^{}]*\}\}")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,40}[mK]")
_OLD_NAME = re.compile(r"(\{\{ {0,4})graphene\.")
# Their values are kept with the expressions in them, to be written again in another form.
_OLD_PATHS = ("fs.mount.", "sgx.protected_", "sgx.trusted_files.", "sgx.allowed_files.")


class ExpandedTemplate(NamedTuple):
    manifest: Manifest
    unresolved: list[str]  # keys that depend on a template's variables, wholly or in part
    text: str  # with each line that is not the manifest's as a comment
    notes: list[str]  # on why Gramine would not read the file as it is


def parse(text: str, origin: object, version: keys.Version = keys.NEWEST) -> Manifest:
    return read(text, origin, version).manifest


def read(text: str, origin: object, version: keys.Version = keys.NEWEST) -> ExpandedTemplate:
    """A value that depends on a template's variables becomes `UNRESOLVED`, as does an entry that
    a list may or may not have. In a list's strings, an expression stays `{{ as it was }}`."""
    if str(origin).endswith(".manifest.sgx") and syntax.SETTING.search(text):
        return ExpandedTemplate(
            Manifest.parse(text, origin), [], text, []
        )  # braces are part of some name
    notes = list(filter(None, [syntax.odd_character(text)]))
    text, coloured = _COLOUR.subn("", text)
    if coloured:
        notes.append("it has a terminal's colour codes")
    text, renamed = _OLD_NAME.subn(r"\1gramine.", text)
    notes += ["its expressions say graphene for gramine"] * bool(renamed)
    text, left_out, is_complete = _own_lines(syntax.without_odd_characters(text), origin)
    notes += [f"line {left_out} is not TOML"] * bool(left_out)
    branches: list[dict[str, Any]] = []
    if _JINJA.search(text):
        branches, has_all = _branches(text, origin)
        is_complete &= has_all
    data, conditional = _merged(branches or [Manifest.parse(text, origin).data], is_complete)
    found = {".".join(map(str, place)): (place, value) for place, value in leaves(data)}
    edits: list[SetKey | Drop] = []
    for name, (place, value) in found.items():
        key = keys.lookup(name)
        if is_unknown(name) or (place in conditional and not (key and key.works_in(version))):
            edits.append(Drop(place))
        elif branches and is_unknown(value) and not name.startswith(_OLD_PATHS):
            edits.append(SetKey(place, UNRESOLVED))
    unresolved = [
        name
        for name, (_, value) in found.items()
        if (branches or not is_complete) and _depends_on_the_user(f"{name} {value}")
    ]
    return ExpandedTemplate(Manifest(applied(data, edits)), unresolved, text, notes)


def _depends_on_the_user(text: str) -> bool:
    return UNRESOLVED in text or "{{" in _OWN_EXPRESSION.sub("", text)


def _own_lines(text: str, origin: object) -> tuple[str, int | None, bool]:
    """The text with all other lines as comments, the first of those, and whether none is `...`."""
    picker, lines, first, is_complete = syntax.TomlLineFilter(), text.split("\n"), None, True
    picker.is_open = True
    for index, line in enumerate(lines):
        is_elision = bool(syntax.ELISION.fullmatch(line.strip()))
        is_complete &= not is_elision
        is_own = picker.takes(line) and not is_elision
        if not is_own and line.strip() and not line.lstrip().startswith("#"):
            words = "".join(c for c in _JINJA.sub("{ ", line) if c.isprintable())
            lines[index], first = f"# {words}" + "\r" * line.endswith("\r"), first or index + 1
    if not picker.has_setting:
        raise SgxprofError(
            f"{printable(str(origin))} has no key of a Gramine manifest. Name a .manifest, "
            ".manifest.sgx or .manifest.template file, saved as UTF-8."
        )
    return "\n".join(lines), first, is_complete


def _branches(text: str, origin: object) -> tuple[list[dict[str, Any]], bool]:
    """The data of each, and whether that is all that the template can give."""
    from . import expansion, unknowns

    texts, expressions, is_complete = expansion.expand(text, origin, unknowns.render)
    stand_in = re.compile(expansion.STAND_IN_PATTERN)
    whole_line = re.compile(rf"^[ \t]*{expansion.STAND_IN_PATTERN}[ \t]*$", re.MULTILINE)

    def spelt(match: re.Match[str]) -> str:
        number = int(match[1])
        return f"{{{{ {expressions[number]} }}}}" if number < len(expressions) else match[0]

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {restored(name): restored(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(restored, value))
        if isinstance(value, str):
            return stand_in.sub(spelt, value)
        return UNRESOLVED if stand_in.search(str(value)) else value

    branches, failures = [], []
    for one in texts:
        one, inserted = whole_line.subn("", one)
        is_complete &= not inserted
        try:
            branches.append(restored(Manifest.parse(one, origin).data))
        except SgxprofError as error:  # the conditions that led there may exclude each other
            failures.append(SgxprofError(stand_in.sub(spelt, str(error))))
    if not branches:
        raise failures[0]
    return branches, is_complete and not failures


def _is_never_right(place: Place, values: list[Any]) -> bool:
    """The branches that set the key agree on a literal of a type that it does not take."""
    given = [one for one in values if one is not None]
    name, value = ".".join(map(str, place)), given[0]
    if any(one != value for one in given) or is_unknown(value) or not (key := keys.lookup(name)):
        return False
    wanted = {"bool": bool, "int": int, "string": str, "size": str}.get(key.type)
    wanted = str if name == "sgx.remote_attestation" else wanted
    return wanted is not None and type(value) is not wanted


def _merged(branches: list[dict[str, Any]], is_complete: bool) -> tuple[dict[str, Any], set[Place]]:
    """What all have in common, and the keys that only some have."""
    if len(branches) == 1 and is_complete:
        return branches[0], set()
    flat = [dict(leaves(branch)) for branch in branches]
    puts, conditional = [], set()
    for place in dict.fromkeys(place for one in flat for place in one):
        values = [one.get(place) for one in flat]
        value, is_same = values[0], all(other == values[0] for other in values)
        if None in values:
            conditional.add(place)
        if all(isinstance(one, list) for one in values) and not (is_same and is_complete):
            common = set.intersection(*({repr(entry) for entry in one or ()} for one in values))
            value = [*(entry for entry in value or () if repr(entry) in common), UNRESOLVED]
        elif _is_never_right(place, values):
            value = next(one for one in values if one is not None)
        elif not is_same:
            value = UNRESOLVED
        puts.append(SetKey(place, value))
    return applied({}, puts), conditional
