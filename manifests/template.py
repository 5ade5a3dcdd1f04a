"""Manifests as people keep them: Jinja templates, and excerpts pasted among other text."""

import re
from typing import Any

from ..core.errors import SgxprofError
from .manifest import Manifest

UNRESOLVED = "(set by the template)"

# Valid TOML both inside quotes and outside them.
_PLACEHOLDER = "918273645"
_SECTION = r"(?:sgx|loader|libos|fs|sys)"
_MANIFEST_LINE = re.compile(
    rf"^[ \t]*(?:{_SECTION}\.[\w.]+[ \t]*=|\[+{_SECTION}[.\]])", re.MULTILINE
)
_JINJA = re.compile(r"\{[{%#]")
# Before the first key, only comments and template statements mean anything.
_PROSE = re.compile(r"^(?![ \t]*(?:#|\{[%#]|[\w.\"-]+[ \t]*=|\[)).+$", re.MULTILINE)
_OUTPUT = re.compile(
    r"^[ \t]*(?:-----|Gramine is starting|Performance counter stats|real\s+\d|% time|\S*\$ |SGX supported)",
    re.MULTILINE,
)
_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)


def looks_like_manifest(text: str) -> bool:
    return _MANIFEST_LINE.search(text) is not None


def separate(text: str) -> tuple[str, str]:
    """A manifest, and the tools' output that was pasted below it."""
    first = _MANIFEST_LINE.search(text)
    below = _OUTPUT.search(text, first.end()) if first else None
    end = below.start() if below else len(text)
    return text[:end], (text[: first.start()] if first else "") + text[end:]


def parse(text: str, origin: object) -> Manifest:
    """A value that depends on a template's variables becomes `UNRESOLVED`."""
    if _JINJA.search(text):
        text = _render(text, origin)
    first = _MANIFEST_LINE.search(text)
    if not first:
        raise SgxprofError(
            f"{origin} has no key of a Gramine manifest. Name a .manifest, .manifest.sgx or "
            ".manifest.template file, saved as UTF-8."
        )
    # Lines are emptied rather than dropped, so that errors keep their numbers.
    text = _PROSE.sub("", text[: first.start()]) + _FENCE.sub("", text[first.start() :])
    manifest = Manifest.parse(text, origin)
    unresolved = (
        key
        for key, value in manifest.items()
        if not isinstance(value, list) and _PLACEHOLDER in str(value)
    )
    return manifest.changed(dict.fromkeys(unresolved, UNRESOLVED))


def _render(text: str, origin: object) -> str:
    import jinja2
    from jinja2.sandbox import SandboxedEnvironment

    class Unknown(jinja2.ChainableUndefined):
        """gramine-manifest's helpers and -D variables, which only the user's build knows."""

        def __str__(self) -> str:
            return _PLACEHOLDER

        def _same(self, *_: Any, **__: Any) -> Any:
            return self

        __call__ = __add__ = __radd__ = __mul__ = __rmul__ = __truediv__ = __sub__ = _same

    try:
        return SandboxedEnvironment(undefined=Unknown).from_string(text).render(env={})
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        line = f" at line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise SgxprofError(
            f"Cannot expand the template {origin}{line}: {error}. Run gramine-manifest on it, "
            "and name the result."
        ) from None
