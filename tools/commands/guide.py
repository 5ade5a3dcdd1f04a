"""say what a cause or a term means, and what helps"""

# This module is the command `sgxprof guide`. The docstring above is its line in `sgxprof --help`.

import argparse
import textwrap

from ...core.errors import UsageError
from ...core.units import printable

_COLUMNS = 100


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="CAUSE | TERM", help="default: every term")


def run(options: argparse.Namespace) -> int:
    """Prints the entry for each word or, without words, every term and the names of the causes."""
    from ..reports.guide import guide

    for word in options.words:
        _print_entry(word)
    if not options.words:
        for name, term in guide().terms.items():
            _print_wrapped(f"{name}: {term.definition}")
        print()
        _print_wrapped(f"Causes, for `sgxprof guide CAUSE`: {', '.join(guide().causes)}")
    return 0


def _print_entry(word: str) -> None:
    """Prints the cause of overhead that the word names or, failing that, the term."""
    from ..reports.guide import definitions, guide

    cause = word.lower().replace(" ", "_")
    if cause in guide().causes:
        print(cause)
        for title, text in guide().causes[cause].paragraphs().items():
            _print_wrapped(f"{title}: {text}")
        return
    names = {name.lower(): name for name in guide().terms}
    if name := names.get(word.lower()) or names.get(word.lower().removesuffix("s")):
        _print_wrapped(f"{name}: {guide().terms[name].definition}")
    elif matches := definitions(word):
        _print_wrapped(matches[0])
    else:
        raise UsageError(
            f"The guide has nothing on {printable(word)}. It has {', '.join(guide().causes)}, and "
            "the terms that `sgxprof guide` lists."
        )


def _print_wrapped(text: str) -> None:
    print(textwrap.fill(text, _COLUMNS, initial_indent="  ", subsequent_indent="    "))
