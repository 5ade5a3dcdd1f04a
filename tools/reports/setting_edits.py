"""Turns the settings that advice recommends into edits of the user's configuration file.

That file is the template of Gramine's manifest, unless the advice names another. A manifest is
TOML, which refuses a key that is set twice, so an edit says whether it adds or replaces a line.
"""

from dataclasses import dataclass
from typing import Any, Literal

from ...analyzers.result import Advice, Explanation
from ...core.shell_words import REDACTED
from ...manifests import other_runtimes
from ...manifests.formatting import toml_value
from ...manifests.manifest import Manifest
from ...manifests.redaction import depends_on_template


@dataclass(frozen=True, kw_only=True)
class SettingEdit:
    """A change to one line. The action is "set" where it is not known if the file has the key."""

    action: Literal["add", "replace", "remove", "set"]
    key: str
    old_line: str = ""
    new_line: str = ""


def edits_for(advice: Advice, manifest: Manifest | None) -> list[SettingEdit]:
    """Returns the edits that carry out the advice. `manifest` is the one that the program ran with."""
    if advice.file and advice.set:
        file = other_runtimes.named(advice.file)
        return [
            SettingEdit(action="set", key=key, new_line=file.format_setting(key, value))
            for key, value in advice.set.items()
        ]
    edits = [
        _manifest_edit(key, value, manifest)
        for key, value in advice.set.items()
        if key not in advice.remove and value is not None
    ]
    removed_keys = [key for key, value in advice.set.items() if value is None] + advice.remove
    return edits + [SettingEdit(action="remove", key=key) for key in dict.fromkeys(removed_keys)]


def _manifest_edit(key: str, value: Any, manifest: Manifest | None) -> SettingEdit:
    new_line = f"{key} = {toml_value(value)}"
    if manifest is None:
        return SettingEdit(action="set", key=key, new_line=new_line)
    old_value = manifest.find(key)
    if old_value is None:
        return SettingEdit(action="add", key=key, new_line=new_line)
    # A recording keeps a stand-in for a value that may be secret or is of the wrong type, and
    # keeps lists in another form than the template has them. None of those is worth quoting.
    can_be_quoted = (
        type(old_value) is type(value)
        and not isinstance(old_value, (list, dict))
        and old_value != REDACTED
        and not depends_on_template(old_value)
    )
    old_line = f"{key} = {toml_value(old_value) if can_be_quoted else '...'}"
    return SettingEdit(action="replace", key=key, old_line=old_line, new_line=new_line)


def edit_lines(advice: Advice, manifest: Manifest | None) -> list[str]:
    """Writes the edits as plain text: each new line, below a comment that says what to do with it."""
    lines = []
    for edit in edits_for(advice, manifest):
        if edit.action == "remove":
            lines.append(f"# remove {edit.key}")
        elif edit.action == "replace":
            lines += [f"# replace {edit.old_line} with:", edit.new_line]
        elif edit.action == "add":
            lines += ["# add:", edit.new_line]
        else:
            lines.append(edit.new_line)
    return lines


def where_to_edit(result: Explanation, advice_list: list[Advice]) -> str:
    """Says which file the edits are for, or returns an empty string if the advice has none."""
    with_edits = [advice for advice in advice_list if advice.set or advice.remove]
    if not with_edits:
        return ""
    # gramine-manifest fills in defaults, so a key of the manifest need not be in its template.
    rule = "(add a line only if its key has none)"
    if file_name := with_edits[0].file:
        return f"Edit {file_name} {rule}. {other_runtimes.named(file_name).after_editing}"
    return f"Edit {_template_name(result.command)} {rule}. Then make and sign it again."


def _template_name(command: list[str]) -> str:
    for position, word in enumerate(command[:-1]):
        if word.endswith("gramine-sgx"):
            return f"{command[position + 1]}.manifest.template"
    return "the manifest's template"
