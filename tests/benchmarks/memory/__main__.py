"""Runs the parts of the memory benchmark. Each module of this package lists its own in `PARTS`.

usage: python -m tests.benchmarks.memory [PART]...
"""

import importlib
import pkgutil
from pathlib import Path

from ..targets import main


def parts():
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name != "__main__":
            yield from getattr(importlib.import_module(f".{module.name}", __package__), "PARTS", ())


if __name__ == "__main__":
    main("release", *parts())
