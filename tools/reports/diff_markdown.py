"""Renders the result of `sgxprof diff` as Markdown, for a pull request or a CI job's summary."""

from ...analyzers.comparison.result import Comparison
from . import diff_wording
from .markup import document, escape, table


def render(result: Comparison, _to_terminal: bool) -> bytes:
    """Returns the headline, the tables of changes, and then the warnings and the gates."""
    blocks = [f"**{escape(diff_wording.headline(result))}**"]
    blocks += [table(changes.rows, changes.alignments) for changes in diff_wording.tables(result)]
    blocks.append("\n".join(f"- {escape(text)}" for text in diff_wording.remarks(result)))
    return document(blocks)
