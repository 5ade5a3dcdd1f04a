"""Filters for the HTML report's sentences."""

import re

from markupsafe import Markup, escape

from ...core.units import printable
from .guide import guide, terms_in

# The names of the user's functions are in these.
_NOT_PROSE = re.compile(r"<(svg|script|pre)\b.*?</\1>|<[^>]*>", re.DOTALL)


def prose(text: str) -> Markup:
    """Messages quote commands in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


class Explainer:
    """Ends each part of a page with the terms that first appear in it."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def __call__(self, part: str) -> Markup:
        new = [name for name in terms_in(_NOT_PROSE.sub(" ", part)) if name not in self._known]
        self._known.update(new)
        items = (
            Markup("<span><dfn>{}</dfn>: {}</span>").format(
                name, prose(guide().terms[name].definition)
            )
            for name in new
        )
        note = Markup('<p class="terms quiet">{}</p>').format(Markup(" ").join(items))
        return Markup(part) + note * bool(new)
