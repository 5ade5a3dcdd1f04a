"""`lint`'s advice, for a terminal."""

from rich.console import RenderableType

from ...analyzers.result import Lint
from .terminal import capture, plain
from .text import advice_table


def render(result: Lint, to_terminal: bool) -> bytes:
    items: list[RenderableType] = [plain(f"Checked for Gramine {result.gramine}.", "bold")]
    if result.advice:
        items.append(advice_table(result.advice, with_evidence=True))
    else:
        items.append(plain("Nothing to advise without a run."))
    if result.unresolved:
        items.append(plain(f"Set by the template, so not checked: {', '.join(result.unresolved)}"))
    return capture(items, to_terminal)
