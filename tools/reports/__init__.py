"""Output formats, a module for each. They render results and compute none.

Each module has a `render` that returns bytes. A format is imported only when it is asked for.
"""

from importlib import import_module
from typing import Any

# Format: module.
EXPLANATIONS = {"text": "text", "json": "as_json", "markdown": "markdown", "html": "html"}
COMPARISONS = {"text": "diff_text", "json": "as_json", "markdown": "diff_markdown"}
# Format: module, file ending.
GRAPHS = {
    "svg": ("svg", ".svg"),
    "folded": ("folded", ".folded"),
    "speedscope": ("speedscope", ".speedscope.json"),
    "pprof": ("pprof", ".pb.gz"),
}


def render(module: str, *arguments: Any) -> bytes:
    data: bytes = import_module(f"{__name__}.{module}").render(*arguments)
    return data
