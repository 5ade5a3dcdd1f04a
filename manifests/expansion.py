"""Expands a Jinja template of a manifest in a child process with limited CPU time and memory.

A template is a program, and may come from a stranger's bug report. Jinja's sandbox stops it from
reaching the system, but only the kernel's limits can stop an endless loop or a huge string.
"""

from __future__ import annotations

import multiprocessing
import resource
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from ..core.errors import SgxprofError
from ..core.units import MIB, format_size, printable
from .manifest import MAX_BYTES

# An expression whose value is unknown is rendered as a placeholder that holds the expression's
# index. The placeholder is all digits, which is valid TOML both inside quotes and outside them.
PLACEHOLDER_FORMAT = "918273645{:04}"
PLACEHOLDER_PATTERN = r"918273645(\d{4})"
MAX_EXPRESSIONS = 10_000  # A placeholder has four digits for the index.
MAX_CONDITIONS = 200  # The template is rendered once more for each.
# Gramine's example templates need milliseconds. This is CPU time, so a busy machine does not
# bring a template closer to the limit.
MAX_CPU_S = 3
MAX_MEMORY_BYTES = 512 * MIB
_MAX_PROBLEM_CHARACTERS = 200


class Expansion(NamedTuple):
    """All that a template can expand to, when the values of its variables are unknown."""

    # There is one text for each way that the template's conditions can go.
    texts: list[str]
    # The texts have placeholders for these expressions, whose values only the user's build knows.
    expressions: list[str]
    # This is False if rendering failed for some way that the conditions can go.
    is_complete: bool


def expand(text: str, origin: object, render: Callable[[str], Expansion]) -> Expansion:
    """Returns `render(text)`, computed in a child process. `origin` names the file in errors."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run_child, args=(render, text, sender))
    with receiver:
        with sender:
            child.start()
        try:
            result: Expansion | str = receiver.recv()
        except EOFError:  # The kernel killed the child at its limit.
            result = f": it needs over {MAX_CPU_S} s of CPU time"
        finally:
            child.kill()
            child.join()
    if isinstance(result, str):
        raise SgxprofError(
            f"Cannot expand the template {printable(f'{origin}{result}')}. Run gramine-manifest "
            "on it, and name the result."
        )
    return result


def _run_child(render: Callable[[str], Expansion], text: str, sender: Connection) -> None:
    """Sends the parent the expansion, or else the words that follow the file's name in an error."""
    from jinja2 import TemplateSyntaxError

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    in_use_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    _lower_limit(resource.RLIMIT_CPU, MAX_CPU_S)
    _lower_limit(resource.RLIMIT_AS, in_use_bytes + MAX_MEMORY_BYTES)
    try:
        expansion = render(text)
        if sum(map(len, expansion.texts)) <= MAX_BYTES:
            sender.send(expansion)
            return
        problem = f": it is over {format_size(MAX_BYTES)}"
    except TemplateSyntaxError as error:
        problem = f" at line {error.lineno}: {error}"
    except MemoryError:
        problem = f": it needs over {format_size(MAX_MEMORY_BYTES)} of memory"
    except RecursionError:
        problem = ": it is nested too deeply, or a macro calls itself without end"
    except Exception as error:  # A template can call any method of a string, list or dict.
        problem = f": {type(error).__name__}: {error}"
    sender.send(problem[:_MAX_PROBLEM_CHARACTERS])


def _lower_limit(resource_id: int, limit: int) -> None:
    """Sets a resource limit of this process, unless the present one is lower."""
    present_limit, _ = resource.getrlimit(resource_id)
    if present_limit != resource.RLIM_INFINITY:
        limit = min(limit, present_limit)
    # With equal soft and hard limits, running out of CPU time leaves no core file.
    resource.setrlimit(resource_id, (limit, limit))
