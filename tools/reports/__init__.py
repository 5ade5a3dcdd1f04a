"""The output formats, with a module for each. They present results, and compute none.

Each format's module has a `render` function that returns bytes. The modules named `*_wording` hold
sentences that several formats share. A format is imported only when it is asked for, because some
need libraries that are slow to load.
"""

from importlib import import_module
from typing import Any

# These map each value of `--format` to the module that renders it.
EXPLANATIONS = {"text": "text", "json": "as_json", "markdown": "markdown", "html": "html"}
COMPARISONS = {"text": "diff_text", "json": "as_json", "markdown": "diff_markdown"}
# This maps each format of a flame graph to its module and to the ending of its file's name.
GRAPHS = {
    "svg": ("svg", ".svg"),
    "folded": ("folded", ".folded"),
    "speedscope": ("speedscope", ".speedscope.json"),
    "pprof": ("pprof", ".pb.gz"),
}


def render(module: str, *arguments: Any, **options: Any) -> bytes:
    """Imports the named module of this package, and passes the other arguments to its `render`."""
    data: bytes = import_module(f"{__name__}.{module}").render(*arguments, **options)
    return data
