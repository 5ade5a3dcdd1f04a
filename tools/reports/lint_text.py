"""Renders the result of `sgxprof lint`, which checks an enclave's settings without running it."""

from rich.console import RenderableType

from ...analyzers.result import Lint
from .terminal import capture, plain
from .text import advice_table


def render(result: Lint, to_terminal: bool) -> bytes:
    """Returns the advice as text for a terminal, and says what could not be checked."""
    runtime = result.checked_for or f"Gramine {result.gramine}"
    items: list[RenderableType] = [plain(f"Checked for {runtime}.", "bold")]
    if result.advice:
        items.append(advice_table(result.advice, with_evidence=True))
    else:
        items.append(plain("Nothing to advise without a run."))
    if result.unresolved:
        items.append(plain(f"Set by the template, so not checked: {', '.join(result.unresolved)}"))
    if result.excerpt:
        items.append(plain("This looks like an excerpt, so what it lacks was not checked."))
    if result.fixed:
        items.append(plain("--fix mended the mistakes in keys and values, and did no tuning."))
    return capture(items, to_terminal)
