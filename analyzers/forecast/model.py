"""What a forecast knows of Gramine, from gramine.toml."""

import functools
from pathlib import Path

import msgspec
import tomli


class Runtime(msgspec.Struct):
    file_kib: int
    mapped_kib: int


class Model(msgspec.Struct):
    supported: set[str]
    optional: set[str]
    runtime_files: set[str]
    pseudo_folders: set[str]
    uncached_leaves: set[int]
    ocalls: dict[str, int]
    runtime: dict[str, Runtime]


@functools.cache
def model() -> Model:
    table = tomli.loads(Path(__file__).with_name("gramine.toml").read_text(encoding="utf-8"))
    lists = {key: value.split() for key, value in table.items() if isinstance(value, str)}
    return msgspec.convert(table | lists, Model)
