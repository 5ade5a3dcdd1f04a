"""Finds the source line of an offset in a CPython code object's bytecode.

Each function reads the table of lines of some versions of Python, starting from the code object's
first line. CPython describes the tables in Objects/lnotab_notes.txt and Objects/locations.md.
"""

from collections.abc import Iterator

_NO_LINE = -128  # In 3.10 this marks bytecode that belongs to no line.

# Since 3.11 the first byte of an entry says which form it has.
_ONE_LINE_FORMS = (10, 11, 12)  # The line advances by 0, 1 or 2.
_VARINT_FORMS = (13, 14)  # The change of line follows as a signed number.


def _sizes_and_line_changes(table: bytes) -> Iterator[tuple[int, int]]:
    return zip(table[::2], memoryview(table).cast("b")[1::2], strict=False)


def in_3_9(table: bytes, line: int, offset: int) -> int:
    for size, line_change in _sizes_and_line_changes(table):
        offset -= size
        if offset < 0:
            break
        line += line_change
    return line


def in_3_10(table: bytes, line: int, offset: int) -> int:
    for size, line_change in _sizes_and_line_changes(table):
        if line_change != _NO_LINE:
            line += line_change
        offset -= size
        if offset < 0:
            break
    return line


def _signed_varint(table: bytes, start: int) -> int:
    """Reads a number that has six bits in each byte, and its sign in the lowest bit."""
    value = 0
    for index, byte in enumerate(table[start : start + 6]):
        value |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1


def since_3_11(table: bytes, line: int, offset: int) -> int:
    for index, byte in enumerate(table):
        if byte < 128:  # Only the first byte of an entry has its top bit set.
            continue
        form = byte >> 3 & 15
        if form in _VARINT_FORMS:
            line += _signed_varint(table, index + 1)
        elif form in _ONE_LINE_FORMS:
            line += form - _ONE_LINE_FORMS[0]
        instructions = (byte & 7) + 1
        offset -= 2 * instructions
        if offset < 0:
            break
    return line
