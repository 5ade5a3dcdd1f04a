"""Removes what terminals, web pages and log collectors add to the lines that a tool printed."""

import re
import unicodedata

# Unicode normalisation leaves these in: colour codes, window titles and characters of no width.
_INVISIBLE = re.compile(
    r"\x1b(?:\[[0-?]{0,40}[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)"
    r"|[\u00ad\u200b-\u200f\u2060\ufeff]"
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATE = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_HOST_AND_UNIT = r"[\w.-]{1,64} (?P<unit>[\w.@/-]{1,64})(?:\[\d{1,10}\])?:"
_PREFIX = re.compile(
    r"[ \t]{0,16}(?:"
    r">"  # A quotation in a mail or in Markdown.
    r"|(?P<service>[A-Za-z][\w.-]{0,127}) {1,64}\|"  # Docker Compose.
    r"|\[(?P<pod>pod/[^\]\s]{1,255})\]"  # Kubernetes.
    rf"|(?:[A-Z][a-z]{{2}} [ \d]?\d {_CLOCK}|{_DATE}(?<!Z)) {_HOST_AND_UNIT}"  # A system's journal.
    rf"|(?:[^\t]{{1,100}}\t[^\t]{{1,100}}\t)?\[?{_DATE}\]?(?: std(?:out|err) [FP])?"  # CI or Docker.
    rf"|\[{_CLOCK}\]|\d\d:\d\d:\d\d"  # A bare time of day.
    r"|#\d{1,4} \d{1,6}\.\d{1,3}"  # The output of `docker build`.
    r")(?: |$|(?<=>))"
)
# A line can have several prefixes, as in a quotation of a CI log of Docker Compose.
_MOST_PREFIXES = 6


def normalised(text: str) -> str:
    """Replaces look-alike characters, such as no-break spaces, and removes invisible ones."""
    text = unicodedata.normalize("NFKC", text)
    return text if text.isascii() and "\x1b" not in text else _INVISIBLE.sub("", text)


def split_prefix(line: str) -> tuple[str, str]:
    """Returns the service that a line's prefixes name, or "", and the line without them."""
    service = ""
    for _ in range(_MOST_PREFIXES):
        if not (prefix := _PREFIX.match(line)):
            break
        service = service or prefix["service"] or prefix["pod"] or prefix["unit"] or ""
        line = line[prefix.end() :]
    return service, line
