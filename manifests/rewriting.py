"""Makes edits in the text of a manifest or template, and keeps every other byte of it.

A template is no TOML, and may set a key in several branches, so it is taken apart by statements.
tomlkit edits within one value.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from . import syntax
from .edits import Add, Drop, Edit, MoveKey, Place, SetKey, find
from .manifest import MAX_KEY_CHARACTERS

_NAME = rf"""[\w."' \t-]{{1,{MAX_KEY_CHARACTERS}}}"""
_HEADER = re.compile(rf"(\[\[?)({_NAME})\]\]?\s*(?:#.*)?$")
_KEY = re.compile(rf"({_NAME})=[ \t]*")
_PART = re.compile(r""""([^"]*)"|'([^']*)'|([\w-]+)""")
_OPENS, _CLOSES = re.compile(r"\{%-?\s*(?:if|for)\b"), re.compile(r"\{%-?\s*end(?:if|for)\b")
_STAND_IN = "7364519028"
# The caller reads the whole text again for each.
_MOST_PLACES = 16


class _Statement(NamedTuple):
    number: int
    table: Place
    place: Place  # for a header, its table
    is_plain: bool  # outside Jinja's blocks
    before: str = ""  # all that is in front of the value
    value: str | None = None  # a header has none
    after: str = ""


def _place(name: str) -> Place:
    return tuple("".join(parts) for parts in _PART.findall(name))


def _scan(pieces: list[str]) -> Iterator[_Statement]:
    table: Place = ()
    depth, lengths = 0, dict[Place, int]()
    for number, piece in enumerate(pieces):
        depth += len(_OPENS.findall(piece)) - len(_CLOSES.findall(piece))
        if header := _HEADER.match(piece.strip()):
            table = _place(header[2])
            if header[1] == "[[":
                lengths[table] = lengths.get(table, 0) + 1
                table = (*table, lengths[table] - 1)
            yield _Statement(number, table, table, not depth)
        elif key := _KEY.match(piece, len(piece) - len(piece.lstrip())):
            ends = (
                t.start()
                for t in syntax.TOKEN.finditer(piece)
                if t.lastgroup == "comment" and t.end() >= len(piece.rstrip())
            )
            end = max(len(piece[: next(ends, len(piece))].rstrip()), key.end())
            parts = piece[: key.end()], piece[key.end() : end], piece[end:]
            yield _Statement(number, table, (*table, *_place(key[1])), not depth, *parts)


def _is_under(place: Place, other: Place) -> bool:
    return place[: len(other)] == other


def _comments(piece: str, newline: str) -> str:
    """What stays of a statement that goes."""
    found = (t[0] for t in syntax.TOKEN.finditer(piece) if t.lastgroup == "comment")
    return "".join(comment + newline for comment in found)


def _within(value: str, edit: Edit, inner: Place) -> str | None:
    """The text of a list or an inline table, with an edit at that place in it."""
    hidden: list[str] = []

    def hide(jinja: re.Match[str]) -> str:
        hidden.append(jinja[0])
        mark = f"{_STAND_IN}{len(hidden) - 1:06}"
        return mark if jinja[0].startswith("{{") else f"#{mark}\n"

    def item(new: Any) -> Any:
        return tomlkit.value(re.sub(syntax.JINJA, hide, syntax.written(new)))

    try:
        document = tomlkit.parse("v = " + re.sub(syntax.JINJA, hide, value, flags=re.MULTILINE))
        *parents, name = ("v", *inner)
        table: Any = document
        for part in parents:
            table = table[part]
        if isinstance(edit, Add):
            for index, entry in enumerate(edit.entries):
                table[name].insert(index if edit.in_front else len(table[name]), item(entry))
        elif isinstance(edit, SetKey):
            table[name] = item(edit.value)
        elif isinstance(edit, Drop):
            del table[name]
        else:  # tomlkit cannot rename, and the key's own text is all that changes
            old = table.as_string()
            new = re.sub(rf"\b{re.escape(str(name))}(?=\s*=)", str(edit.to[-1]), old, count=1)
            return _restored(document.as_string().replace(old, new, 1), hidden)
    except (TOMLKitError, LookupError, TypeError, AttributeError):
        return None
    return _restored(document.as_string(), hidden)


def _restored(text: str, hidden: list[str]) -> str:
    marks = rf"#{_STAND_IN}(\d{{6}})\n|{_STAND_IN}(\d{{6}})"
    return re.sub(marks, lambda mark: hidden[int(mark[1] or mark[2])], text.removeprefix("v = "))


def _inserted(
    pieces: list[str], place: Place, value: str, newline: str, near: int | None = None
) -> Iterator[list[str]]:
    """With a new statement, the tidiest place first. `value` has its comment and its line's end."""

    def shared(other: Place) -> int:
        return sum(part == its for part, its in zip(place, other, strict=False))

    spots = (
        (one.number == near, shared(one.place), one.number + 1, one.table)
        for one in _scan(pieces)
        if one.is_plain and _is_under(place[:-1], one.table)
    )
    for *_, index, table in [*heapq.nlargest(_MOST_PLACES, spots), (False, 0, 0, ())]:
        above = [one if one.endswith("\n") or not one else one + newline for one in pieces[:index]]
        yield [*above, f"{syntax.dotted(place[len(table) :])} = {value}", *pieces[index:]]


def _as_list(entries: list[Any], newline: str) -> str:
    return f"[{newline}{''.join(f'  {syntax.written(one)},{newline}' for one in entries)}]"


def attempts(pieces: list[str], edit: Edit, data: dict[str, Any]) -> Iterator[list[str]]:
    """Ways to make an edit in `syntax.statements`, for the caller to verify. Those that stay are
    the same objects."""
    newline = "\r\n" if any(one.endswith("\r\n") for one in pieces) else "\n"
    found, edited = list(_scan(pieces)), list(pieces)
    own = [one for one in found if one.place == edit.place and one.value is not None]
    for one in found:
        is_around = one.value and one.place != edit.place and _is_under(edit.place, one.place)
        if one.value and (is_around or (one in own and isinstance(edit, Add))):
            value = _within(one.value, edit, edit.place[len(one.place) :]) or one.value
            edited[one.number] = one.before + value + one.after
        elif isinstance(edit, SetKey) and one in own:
            line = one.before + syntax.written(edit.value) + one.after
            edited[one.number] = (
                pieces[one.number] if str.__eq__(line, pieces[one.number]) else line
            )
        elif isinstance(edit, MoveKey) and one in own and _is_under(edit.to[:-1], one.table):
            indent = one.before[: len(one.before) - len(one.before.lstrip())]
            name = syntax.dotted(edit.to[len(one.table) :])
            edited[one.number] = f"{indent}{name} = {one.value}{one.after}"
        elif _is_under(one.place, edit.place) and not isinstance(edit, Add):
            edited[one.number] = _comments(pieces[one.number], newline)
    yield edited
    if isinstance(edit, MoveKey):
        text = f"{own[0].value}" if own else syntax.written(find(data, edit.place))
        for one in own:
            edited[one.number] = _comments(one.after, newline)
        yield from _inserted(edited, edit.to, text + newline, newline)
    elif isinstance(edit, SetKey):
        is_list = isinstance(edit.value, list)
        text = _as_list(edit.value, newline) if is_list else syntax.written(edit.value)
        yield from _inserted(edited, edit.place, text + newline, newline)
    elif isinstance(edit, Add):
        yield from _inserted(pieces, edit.place, _as_list(edit.entries, newline) + newline, newline)
        yield _as_tables(pieces, found, edit, newline)


def _as_tables(pieces: list[str], found: list[_Statement], edit: Add, newline: str) -> list[str]:
    """For a list that is written as [[tables]]."""
    first = next((one.number for one in found if _is_under(one.table, edit.place)), len(pieces))
    lines = [newline]
    for entry in edit.entries:
        fields = entry if isinstance(entry, dict) else {"uri": entry}
        lines.append(f"[[{syntax.dotted(edit.place)}]]{newline}")
        lines += (f"{name} = {syntax.written(value)}{newline}" for name, value in fields.items())
    index = first if edit.in_front else len(pieces)
    return [*pieces[:index], *lines, *pieces[index:]]
