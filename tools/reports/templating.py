"""Loads the Jinja templates of the HTML report and the SVG, set up so that users' text stays text."""

from collections.abc import Callable
from pathlib import Path

import jinja2

from ...core.units import printable


def load_template(name: str, **filters: Callable[[str], str]) -> jinja2.Template:
    """Returns a template from the folder `templates`, which may use the given filters."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_without_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name)


def script_json(value: object) -> str:
    """Returns compact JSON that is safe inside a script element."""
    return jinja2.utils.htmlsafe_json_dumps(value, separators=(",", ":"))


def _without_control_characters(value: object) -> object:
    """Makes control characters visible, which Jinja's own escaping does not do.

    Finished markup is a subclass of `str`, and is left alone.
    """
    return printable(value) if type(value) is str else value
