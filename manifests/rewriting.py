"""Proposes ways to make an edit in the text of a Gramine manifest, keeping every other byte.

The text may be a Jinja template, which is not valid TOML and may set one key in several branches.
So it is not parsed as a whole, but handled as a list of statements: lines, or groups of lines that
hold one value (see `syntax.statements`). tomlkit makes the edits inside one list or inline table.
A proposal may be wrong. The module `patch` parses each one, and takes the first that is right.
"""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from . import syntax
from .edits import AddEntries, Edit, KeyPath, MoveKey, RemoveKey, SetKey, value_at
from .formatting import dotted_name, toml_value
from .manifest import MAX_KEY_CHARACTERS

_KEY_PATTERN = rf"""[\w."' \t-]{{1,{MAX_KEY_CHARACTERS}}}"""
_TABLE_HEADER = re.compile(rf"(?P<brackets>\[\[?)(?P<key>{_KEY_PATTERN})\]\]?\s*(?:#.*)?$")
_ASSIGNMENT_START = re.compile(rf"(?P<key>{_KEY_PATTERN})=[ \t]*")
_KEY_PART = re.compile(r""""([^"]*)"|'([^']*)'|([\w-]+)""")
_JINJA_BLOCK_START = re.compile(r"\{%-?\s*(?:if|for)\b")
_JINJA_BLOCK_END = re.compile(r"\{%-?\s*end(?:if|for)\b")
# While tomlkit has a value, each piece of Jinja's markup in it is replaced by these digits and an
# index of six more. Digits are valid TOML inside a string and outside one.
_PLACEHOLDER_PREFIX = "7364519028"
_PLACEHOLDER = re.compile(rf"#{_PLACEHOLDER_PREFIX}(\d{{6}})\n|{_PLACEHOLDER_PREFIX}(\d{{6}})")
# tomlkit parses documents, so a lone value is given to it as the value of this key.
_WRAPPER_KEY = "v"
# The caller parses the whole text for each position that is proposed for a new statement.
_MAX_POSITIONS = 16


@dataclass(frozen=True, kw_only=True)
class _ScannedStatement:
    """A statement that is a table's header, or an assignment to a key."""

    # This is its position in the list of all statements.
    index: int
    # This is the table that it lies in, or that it opens.
    table: KeyPath
    # This is the full path of the key that it sets, or of the table that it opens.
    path: KeyPath
    is_in_jinja_block: bool
    # The text of an assignment is these three parts. A header has None for its value.
    before_value: str = ""
    value: str | None = None
    after_value: str = ""


def proposals(statements: list[str], edit: Edit, data: dict[str, Any]) -> Iterator[list[str]]:
    """Yields versions of the statements in which the edit may have been made, the tidiest first.

    `data` holds the settings before the edit. A statement that stays is the same object in each
    version, and one that is deleted may remain as an empty string.
    """
    newline = "\r\n" if any(text.endswith("\r\n") for text in statements) else "\n"
    scanned = list(_scan(statements))
    edited = list(statements)
    for statement in scanned:
        text = statements[statement.index]
        edited[statement.index] = _edit_statement(statement, text, edit, newline=newline)
    yield edited

    # If editing the statements that are there was not enough, a new one is needed.
    if isinstance(edit, MoveKey):
        assignments = [statement for statement in scanned if _assigns(statement, edit.path)]
        for statement in assignments:
            edited[statement.index] = _comments_in(statement.after_value, newline)
        value = str(assignments[0].value) if assignments else toml_value(value_at(data, edit.path))
        yield from _with_new_assignment(edited, path=edit.destination, value=value, newline=newline)
    elif isinstance(edit, SetKey):
        if isinstance(edit.value, list):
            value = _multiline_list(edit.value, newline)
        else:
            value = toml_value(edit.value)
        yield from _with_new_assignment(edited, path=edit.path, value=value, newline=newline)
    elif isinstance(edit, AddEntries):
        value = _multiline_list(edit.entries, newline)
        yield from _with_new_assignment(statements, path=edit.path, value=value, newline=newline)
        yield _with_new_table_entries(statements, scanned, edit, newline=newline)


def _parse_key(text: str) -> KeyPath:
    """Splits a dotted key, whose parts may be in quotes, into its parts."""
    return tuple("".join(groups) for groups in _KEY_PART.findall(text))


def _scan(statements: list[str]) -> Iterator[_ScannedStatement]:
    """Finds the headers and the assignments, and works out the full path of each."""
    table: KeyPath = ()
    jinja_depth = 0
    entries_so_far = Counter[KeyPath]()
    for index, text in enumerate(statements):
        jinja_depth += len(_JINJA_BLOCK_START.findall(text)) - len(_JINJA_BLOCK_END.findall(text))
        indent = len(text) - len(text.lstrip())
        if header := _TABLE_HEADER.match(text.strip()):
            table = _parse_key(header["key"])
            if header["brackets"] == "[[":  # Each such header starts the next entry of a list.
                entries_so_far[table] += 1
                table = (*table, entries_so_far[table] - 1)
            yield _ScannedStatement(
                index=index, table=table, path=table, is_in_jinja_block=jinja_depth != 0
            )
        elif assignment := _ASSIGNMENT_START.match(text, indent):
            value_start = assignment.end()
            value_end = max(_end_of_value(text), value_start)
            yield _ScannedStatement(
                index=index,
                table=table,
                path=table + _parse_key(assignment["key"]),
                is_in_jinja_block=jinja_depth != 0,
                before_value=text[:value_start],
                value=text[value_start:value_end],
                after_value=text[value_end:],
            )


def _end_of_value(assignment: str) -> int:
    """Returns the length of an assignment without its final comment and white space."""
    end = len(assignment.rstrip())
    for token in syntax.TOKEN.finditer(assignment):
        if token.lastgroup == "comment" and token.end() >= end:
            return len(assignment[: token.start()].rstrip())
    return end


def _starts_with(path: KeyPath, prefix: KeyPath) -> bool:
    return path[: len(prefix)] == prefix


def _assigns(statement: _ScannedStatement, path: KeyPath) -> bool:
    return statement.path == path and statement.value is not None


def _comments_in(text: str, newline: str) -> str:
    """Returns the comments of a text, each on its own line. They outlive a deleted statement."""
    tokens = syntax.TOKEN.finditer(text)
    return "".join(token[0] + newline for token in tokens if token.lastgroup == "comment")


def _edit_statement(statement: _ScannedStatement, text: str, edit: Edit, *, newline: str) -> str:
    """Returns a statement's text after an edit, or `text` itself if the edit is elsewhere."""
    is_target = _assigns(statement, edit.path)
    contains_target = statement.path != edit.path and _starts_with(edit.path, statement.path)
    if statement.value and (contains_target or (is_target and isinstance(edit, AddEntries))):
        inner_path = edit.path[len(statement.path) :]
        value = _edit_inside_value(statement.value, edit, inner_path) or statement.value
        return statement.before_value + value + statement.after_value
    if is_target and isinstance(edit, SetKey):
        new_text = statement.before_value + toml_value(edit.value) + statement.after_value
        # `text` may be of a subclass that compares by identity, so str's own comparison is used.
        return text if str.__eq__(new_text, text) else new_text
    if (
        is_target
        and isinstance(edit, MoveKey)
        and _starts_with(edit.destination[:-1], statement.table)
    ):
        indent = text[: len(text) - len(text.lstrip())]
        key = dotted_name(edit.destination[len(statement.table) :])
        return f"{indent}{key} = {statement.value}{statement.after_value}"
    if _starts_with(statement.path, edit.path) and not isinstance(edit, AddEntries):
        return _comments_in(text, newline)
    return text


class _JinjaMask:
    """Replaces Jinja's markup by placeholders that are valid TOML, and later puts it back."""

    def __init__(self) -> None:
        self._markup: list[str] = []

    def hide(self, text: str) -> str:
        return re.sub(syntax.JINJA_PATTERN, self._placeholder_for, text, flags=re.MULTILINE)

    def restore(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self._markup[int(match[1] or match[2])], text)

    def _placeholder_for(self, markup: re.Match[str]) -> str:
        """An expression becomes a number. Other markup has no value, so it becomes a comment."""
        number = f"{_PLACEHOLDER_PREFIX}{len(self._markup):06}"
        self._markup.append(markup[0])
        return number if markup[0].startswith("{{") else f"#{number}\n"


def _edit_inside_value(value: str, edit: Edit, inner_path: KeyPath) -> str | None:
    """Makes an edit at `inner_path` in the text of a list or inline table, or returns None."""
    mask = _JinjaMask()

    def tomlkit_item(new_value: Any) -> Any:
        return tomlkit.value(mask.hide(toml_value(new_value)))

    try:
        document = tomlkit.parse(f"{_WRAPPER_KEY} = {mask.hide(value)}")
        *parent_names, name = (_WRAPPER_KEY, *inner_path)
        parent: Any = document
        for part in parent_names:
            parent = parent[part]
        if isinstance(edit, AddEntries):
            for offset, entry in enumerate(edit.entries):
                position = offset if edit.in_front else len(parent[name])
                parent[name].insert(position, tomlkit_item(entry))
        elif isinstance(edit, SetKey):
            parent[name] = tomlkit_item(edit.value)
        elif isinstance(edit, RemoveKey):
            del parent[name]
        text = document.as_string()
        if isinstance(edit, MoveKey):
            # tomlkit cannot rename a key, so the name is replaced in the text of its table.
            old_table = parent.as_string()
            old_key = rf"\b{re.escape(str(name))}(?=\s*=)"
            new_table = re.sub(old_key, str(edit.destination[-1]), old_table, count=1)
            text = text.replace(old_table, new_table, 1)
    except (TOMLKitError, LookupError, TypeError, AttributeError):
        return None
    return mask.restore(text.removeprefix(f"{_WRAPPER_KEY} = "))


def _with_new_assignment(
    statements: list[str], *, path: KeyPath, value: str, newline: str
) -> Iterator[list[str]]:
    """Yields the statements with an assignment inserted, at one position after another.

    The best position is below the last of the keys that are most like the new one. The top of the
    file is tried last.
    """

    def likeness(statement: _ScannedStatement) -> tuple[int, int]:
        pairs = zip(path, statement.path, strict=False)
        return sum(new_part == old_part for new_part, old_part in pairs), statement.index

    def inserted(index: int, table: KeyPath) -> list[str]:
        # The last line of a file may lack its line end.
        above = [
            text + newline if text and not text.endswith("\n") else text
            for text in statements[:index]
        ]
        assignment = f"{dotted_name(path[len(table) :])} = {value}{newline}"
        return [*above, assignment, *statements[index:]]

    neighbours = (
        statement
        for statement in _scan(statements)
        if not statement.is_in_jinja_block and _starts_with(path[:-1], statement.table)
    )
    for neighbour in heapq.nlargest(_MAX_POSITIONS, neighbours, key=likeness):
        yield inserted(neighbour.index + 1, neighbour.table)
    yield inserted(0, ())


def _multiline_list(entries: list[Any], newline: str) -> str:
    lines = ["[", *(f"  {toml_value(entry)}," for entry in entries), "]"]
    return newline.join(lines)


def _with_new_table_entries(
    statements: list[str], scanned: list[_ScannedStatement], edit: AddEntries, *, newline: str
) -> list[str]:
    """Adds entries to a list that is written with a [[header]] above each entry."""
    lines = [newline]
    for entry in edit.entries:
        fields = entry if isinstance(entry, dict) else {"uri": entry}
        lines.append(f"[[{dotted_name(edit.path)}]]{newline}")
        lines += (f"{name} = {toml_value(value)}{newline}" for name, value in fields.items())
    index = len(statements)
    if edit.in_front:
        in_list = (statement for statement in scanned if _starts_with(statement.table, edit.path))
        index = min((statement.index for statement in in_list), default=index)
    return [*statements[:index], *lines, *statements[index:]]
