"""Reads the guide in guide.toml, which describes each cause of overhead and defines each term.

`sgxprof guide` prints from it, the reports explain their terms with it, and two pages of the
manual are generated from it.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

import msgspec
import tomli

from ...core.runtimes import RUNTIMES

_RUNTIME_TITLES = {"gramine": "Gramine"} | {name: known.title for name, known in RUNTIMES.items()}
_MANIFEST_KEY_OR_FUNCTION = re.compile(r'\b(?:sgx|loader)\.[\w.]*\w(?: = "\w+")?|\blibos_\.\.\.')


class CauseEntry(msgspec.Struct, kw_only=True):
    """The guide's description of one cause of overhead."""

    description: str
    symptoms: str
    remedy: str
    price: str
    by_runtime: dict[str, str] = {}  # These remarks each hold for one runtime alone.

    def paragraphs(self, runtime: str | None = None) -> dict[str, str]:
        """Returns the texts by their title, with the remarks for one runtime or for all."""
        paragraphs = {
            "What it is": self.description,
            "How it shows": self.symptoms,
            "What helps": self.remedy,
            "What that costs": self.price,
        }
        for name, text in self.by_runtime.items():
            if runtime in (None, name):
                paragraphs[f"With {_RUNTIME_TITLES[name]}"] = text
        return paragraphs


class Term(msgspec.Struct, kw_only=True):
    """A term's definition, and a regular expression that finds the term in a text."""

    pattern: str
    definition: str


class Guide(msgspec.Struct, kw_only=True):
    causes: dict[str, CauseEntry]
    terms: dict[str, Term]


@functools.cache
def guide() -> Guide:
    """Returns the guide, which is read only once."""
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomli.loads(text), Guide)


def terms_in(text: str) -> list[str]:
    """Returns the names of the guide's terms that a text uses, in order of first appearance."""
    appearances = []
    for name, term in guide().terms.items():
        if match := re.search(rf"\b(?:{term.pattern})\b", text):
            appearances.append((match.start(), name))
    return [name for _, name in sorted(appearances)]


def definitions(text: str) -> list[str]:
    """Returns a line of the form `term: definition` for each term that a text uses."""
    return [f"{name}: {guide().terms[name].definition}" for name in terms_in(text)]


def _with_code_spans(text: str) -> str:
    return _MANIFEST_KEY_OR_FUNCTION.sub(r"`\g<0>`", text)


def causes_page() -> str:
    """Returns the text of docs/causes.md."""
    blocks = [
        "# The causes",
        "`sgxprof explain` divides the overhead among these. `sgxprof guide CAUSE` prints one, and the "
        "HTML report has those that it found. See also [the glossary](glossary.md) and "
        "[how each is sized](method.md#causes).",
    ]
    for name, cause in guide().causes.items():
        (_, description), *others = cause.paragraphs().items()
        items = [f"- **{title}:** {_with_code_spans(text)}" for title, text in others]
        blocks += [f"## {name}", _with_code_spans(description), "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def glossary_page() -> str:
    """Returns the text of docs/glossary.md."""
    rows = "".join(f"| {name} | {term.definition} |\n" for name, term in guide().terms.items())
    return f"# Glossary\n\n| Term | Meaning |\n|---|---|\n{rows}"
