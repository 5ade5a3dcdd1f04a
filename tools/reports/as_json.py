"""Renders the result of any command as indented JSON."""

import msgspec

from ...core import storage


def render(result: object, _to_terminal: bool = False) -> bytes:
    """Returns the JSON. It is the same for a terminal as for a file."""
    return msgspec.json.format(storage.encode(result), indent=2) + b"\n"
