"""A comparison, for a pull request or a job's summary."""

from ...analyzers.comparison.result import Comparison
from . import diff_wording as wording
from .markup import document, escape, table


def render(result: Comparison, _to_terminal: bool) -> bytes:
    return document(
        f"**{escape(wording.verdict(result))}**",
        *(table(*one) for one in wording.tables(result)),
        "\n".join(f"- {escape(text)}" for text in wording.remarks(result)),
    )
