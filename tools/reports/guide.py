"""The guide to causes and terms, for reports, the terminal and the manual."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import tomli

from ...core.costs import SDK

_UNDER = {"gramine": "With Gramine", SDK: "With Intel's SDK"}


class CauseEntry(msgspec.Struct):
    what: str
    shows: str
    helps: str
    price: str
    under: dict[str, str] = {}  # what holds for one runtime alone

    def parts(self, runtime: str | None = None) -> dict[str, str]:
        return {
            "What it is": self.what,
            "How it shows": self.shows,
            "What helps": self.helps,
            "What that costs": self.price,
            **{_UNDER[name]: text for name, text in self.under.items() if runtime in (None, name)},
        }


class Term(msgspec.Struct):
    found: str
    means: str


class Guide(msgspec.Struct):
    causes: dict[str, CauseEntry]
    terms: dict[str, Term]


@functools.cache
def guide() -> Guide:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomli.loads(text), Guide)


def terms_in(text: str) -> list[str]:
    """In the order in which they appear."""
    found = ((re.search(rf"\b(?:{t.found})\b", text), name) for name, t in guide().terms.items())
    return [name for _, name in sorted((match.start(), name) for match, name in found if match)]


def definitions(text: str) -> Iterator[str]:
    return (f"{name}: {guide().terms[name].means}" for name in terms_in(text))


def _in_markdown(text: str) -> str:
    keys = r'\b(?:sgx|loader)\.[\w.]*\w(?: = "\w+")?|\blibos_\.\.\.'
    return re.sub(keys, r"`\g<0>`", text)


def causes_page() -> str:
    blocks = [
        "# The causes",
        "`sgxprof explain` divides the overhead among these. `sgxprof guide CAUSE` prints one, and the "
        "HTML report has those that it found. See also [the glossary](glossary.md) and "
        "[how each is sized](method.md#causes).",
    ]
    for name, cause in guide().causes.items():
        (_, what), *others = cause.parts().items()
        items = (f"- **{title}:** {_in_markdown(text)}" for title, text in others)
        blocks += [f"## {name}", _in_markdown(what), "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def glossary_page() -> str:
    rows = "".join(f"| {name} | {term.means} |\n" for name, term in guide().terms.items())
    return f"# Glossary\n\n| Term | Meaning |\n|---|---|\n{rows}"
