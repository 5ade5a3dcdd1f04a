"""Renders the report of a run that did not do its job: the reason first, and then what mends it.

It takes the place of the usual text, Markdown and HTML reports, since such a run has no figures.
"""

from ...analyzers.result import Advice, Explanation, Failed
from ...core.units import printable
from ...manifests.formatting import toml_value
from ...manifests.manifest import Manifest
from . import headline_wording, memory_markdown, memory_text, refusal_wording, setting_edits
from .html_memory import MemorySection
from .markup import code_block, document, escape
from .templating import load_template
from .terminal import capture

_WITHHELD = "Such a run says nothing about speed, so it gets no budget."


def edit_lines(failed: Failed, manifest: Manifest | None) -> list[str]:
    """Writes the lines for the manifest's template, each below a comment on where it goes."""
    settings = Advice(id="mend", cause="startup", text="", set=failed.set)
    lines = setting_edits.edit_lines(settings, manifest)
    for key, entries in failed.add.items():
        # TOML refuses a key that is set twice, so a list that is there gets only the entries.
        if manifest and not manifest.find(key):
            lines += ["# add:", f"{key} = {toml_value(entries)}"]
        else:
            lines.append(f"# add to {key}:")
            lines += [f"{toml_value(entry)}," for entry in entries]
    return lines


def _steps(result: Explanation, manifest: Manifest | None) -> list[tuple[str, list[str]]]:
    """Returns each thing to do, with its lines for the manifest."""
    failed = result.failed
    assert failed
    steps = [(failed.remedy, edit_lines(failed, manifest))] if failed.remedy else []
    inferred = [
        (advice.text, setting_edits.edit_lines(advice, manifest))
        for advice in result.advice
        if advice.id != "mend" and not advice.set.keys() & failed.set.keys()
    ]
    # Where no refusal was found, the remedy only says why, and what is inferred comes first.
    return steps + inferred if failed.set or failed.add else inferred + steps


def _notes(result: Explanation) -> list[str]:
    withheld = [] if result.failed and result.failed.kind == "cut_short" else [_WITHHELD]
    title = headline_wording.stopped_threads_title(result)
    places = [f"{title}: {place}." for place in headline_wording.stopped_threads(result)]
    return places + withheld + headline_wording.notes(result)


def _step_lines(remedy: str, edits: list[str]) -> list[str]:
    return ["", *(f"    {line}" for line in edits), *([""] if edits else []), remedy]


def _unwrapped(lines: list[str]) -> bytes:
    """The lines are not wrapped, so that the first one is the whole reason."""
    return ("\n".join(map(printable, lines)).rstrip() + "\n").encode()


def reason_and_mend(failed: Failed) -> bytes:
    """Returns the opening of another command's report."""
    return _unwrapped([failed.reason, *_step_lines(failed.remedy, edit_lines(failed, None))])


def text(result: Explanation, manifest: Manifest | None) -> bytes:
    lines = [result.failure or ""]
    for remedy, edits in _steps(result, manifest):
        lines += _step_lines(remedy, edits)
    if refusal := refusal_wording.sentences(result):
        lines += ["", *refusal]
    if memory := memory_text.section(result.memory):
        lines += ["", *capture(memory, to_terminal=False).decode().splitlines()]
    lines += ["", *(f"Note: {note}" for note in _notes(result))]
    return _unwrapped(lines)


def markdown(result: Explanation, manifest: Manifest | None) -> bytes:
    blocks = [f"**{escape(result.failure or '')}**"]
    for remedy, edits in _steps(result, manifest):
        if edits:
            blocks.append("\n".join(code_block(edits, language="toml")))
        blocks.append(escape(remedy))
    blocks += map(escape, refusal_wording.sentences(result))
    blocks += memory_markdown.blocks(result.memory)
    blocks.append("\n".join(f"- **Note:** {escape(note)}" for note in _notes(result)))
    return document(blocks)


def html(result: Explanation, manifest: Manifest | None) -> bytes:
    page = load_template("failure.html").render(
        reason=result.failure,
        steps=_steps(result, manifest),
        refusal=refusal_wording.sentences(result),
        notes=_notes(result),
        memory=MemorySection.of(result.memory),
    )
    return page.encode(errors="backslashreplace")
