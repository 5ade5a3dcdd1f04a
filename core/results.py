"""`bench`'s results.csv: a row for each run. Public: columns may only be added."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from . import storage

FILE = "results.csv"


class Row(msgspec.Struct, kw_only=True):
    suite: str
    module: str
    parameters: str  # such as `file=trusted size=4K`; the last one is swept
    runner: str
    threads: int
    ops_per_s: float
    bytes_per_op: int = 0
    cpu: str = ""
    microcode: str = ""
    kernel: str = ""
    gramine: str = ""
    record: str = ""  # a command that records the same work, from the folder `work`


Key = tuple[str, str, str, int]  # suite, module, parameters and threads


def times(rows: Iterable[Row]) -> dict[Key, dict[str, list[float]]]:
    """The seconds of an operation in each run, by case and runner."""
    found: dict[Key, dict[str, list[float]]] = defaultdict(dict)
    for row in rows:
        by_runner = found[row.suite, row.module, row.parameters, row.threads]
        by_runner.setdefault(row.runner, []).append(1 / row.ops_per_s)
    return dict(found)


def write(folder: Path, rows: Iterable[Row]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([Row.__struct_fields__, *map(msgspec.structs.astuple, rows)])
    storage.write_whole(folder / FILE, text.getvalue().encode(errors="backslashreplace"))
