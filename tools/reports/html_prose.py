"""Provides the Jinja filters that mark up the sentences of the HTML report."""

import re

from markupsafe import Markup, escape

from ...core.units import printable
from .guide import guide, terms_in

# This matches tags, and the elements that hold the names of the user's functions instead of prose.
_NOT_PROSE = re.compile(r"<(svg|script|pre)\b.*?</\1>|<[^>]*>", re.DOTALL)


def prose(text: str) -> Markup:
    """Escapes a message, and sets what it quotes in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


class TermExplainer:
    """A filter that ends each section of a page with the definitions of the terms that are new in it."""

    def __init__(self) -> None:
        self._explained: set[str] = set()

    def __call__(self, section_html: str) -> Markup:
        terms = terms_in(_NOT_PROSE.sub(" ", section_html))
        new_terms = [name for name in terms if name not in self._explained]
        if not new_terms:
            return Markup(section_html)
        self._explained.update(new_terms)
        item = Markup("<span><dfn>{}</dfn>: {}</span>")
        items = [item.format(name, prose(guide().terms[name].definition)) for name in new_terms]
        paragraph = Markup('<p class="terms quiet">{}</p>').format(Markup(" ").join(items))
        return Markup(section_html) + paragraph
