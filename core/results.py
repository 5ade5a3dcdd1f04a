"""The table results.csv, in which `sgxprof bench` writes a row for each run of a benchmark.

Users' programs read the table, so columns may be added but never renamed or removed.
"""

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
    """The speed of one benchmark in one run, and the set-up on which it was measured."""

    suite: str
    module: str  # The benchmark within the suite.
    parameters: str  # For example `file=trusted size=4K`. The suite varies the last parameter.
    runner: str  # The way in which the benchmark ran, such as natively or under gramine-sgx.
    threads: int
    ops_per_s: float
    bytes_per_op: int = 0
    cpu: str = ""
    microcode: str = ""
    kernel: str = ""
    gramine: str = ""
    record: str = ""  # A command that records the same work, if it is run in the folder `work`.


# A case of a benchmark is identified by its suite, module, parameters and number of threads.
Key = tuple[str, str, str, int]


def times(rows: Iterable[Row]) -> dict[Key, dict[str, list[float]]]:
    """Returns the seconds that one operation took in each run, by case and then by runner."""
    by_case: dict[Key, dict[str, list[float]]] = defaultdict(dict)
    for row in rows:
        by_runner = by_case[row.suite, row.module, row.parameters, row.threads]
        by_runner.setdefault(row.runner, []).append(1 / row.ops_per_s)
    return dict(by_case)


def write(folder: Path, rows: Iterable[Row]) -> None:
    """Writes the table into a folder, in place of any that is there."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(Row.__struct_fields__)
    writer.writerows(msgspec.structs.astuple(row) for row in rows)
    storage.write_whole(folder / FILE, text.getvalue().encode(errors="backslashreplace"))
