"""Any result as JSON."""

import msgspec


def render(result: object, _to_terminal: bool = False) -> bytes:
    return msgspec.json.format(msgspec.json.encode(result), indent=2) + b"\n"
