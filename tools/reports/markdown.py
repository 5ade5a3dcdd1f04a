"""Renders the result of `sgxprof explain` as Markdown, to be pasted into a bug report."""

from ...analyzers.result import Advice, Explanation
from ...core.units import format_time
from ...manifests.manifest import Manifest
from . import (
    advice_wording,
    budget_wording,
    detail_wording,
    failure_report,
    headline_wording,
    memory_markdown,
    proof_wording,
    setting_edits,
)
from .markup import code_block, document, escape, table

_MAX_PROCESSES = 10
_MAX_ITEMS = 6  # Lists and tables are cut to this length.


def render(result: Explanation, _to_terminal: bool, manifest: Manifest | None = None) -> bytes:
    """Returns the report. With the program's manifest, advice quotes the lines that it replaces."""
    if result.failed:
        return failure_report.markdown(result, manifest)
    blocks = [f"> {escape(text)}" for text in headline_wording.alarms(result)]
    blocks.append(f"**{escape(headline_wording.headline(result))}**")
    blocks.append(_budget_table(result))
    if result.platforms:
        blocks.append(table(budget_wording.platform_rows(result)))
    blocks += memory_markdown.blocks(result.memory)
    if result.experiments:
        blocks.append(f"### {proof_wording.TITLE}")
        blocks.append(table(proof_wording.rows(result), alignments=proof_wording.ALIGNMENTS))
        blocks += map(escape, proof_wording.notes(result))

    advice_items = [
        _advice_item(number, advice, manifest) for number, advice in enumerate(result.advice, 1)
    ]
    blocks += [
        "### What to do",
        "\n".join(advice_items),
        escape(setting_edits.where_to_edit(result, result.advice)),
        escape(advice_wording.closing_words(result)),
        "### Details",
    ]
    if len(result.processes) > 1:
        blocks.append(table(detail_wording.process_rows(result, max_rows=_MAX_PROCESSES)))
    blocks.append(_detail_list(result))
    return document(blocks)


def _budget_table(result: Explanation) -> str:
    """Returns a table of the causes of the overhead, or an empty string if there are none."""
    total_s = budget_wording.total_s(result) or 1
    rows = [
        [
            cause.id,
            format_time(cause.seconds),
            f"{cause.seconds / total_s:.0%}",
            budget_wording.format_range(cause.low_s, cause.high_s),
            "; ".join(cause.evidence + budget_wording.main_culprits(cause)),
        ]
        for cause in result.causes
    ]
    if result.unexplained_s is not None:
        share = f"{result.unexplained_s / total_s:.0%}"
        reasons = ". ".join(budget_wording.unexplained_reasons(result))
        rows.append(["unexplained", format_time(result.unexplained_s), share, "", reasons])
    if not rows:
        return ""
    return table([["Cause", "Time", "Share", "Range", "Evidence"], *rows], alignments="<>><<")


def _advice_item(number: int, advice: Advice, manifest: Manifest | None) -> str:
    gain = advice_wording.gain(advice)
    title = escape(f"{advice.text} ({gain})" if gain else advice.text)
    lines = [f"**Insecure.** {title}" if advice.insecure else title]
    if edits := setting_edits.edit_lines(advice, manifest):
        lines += code_block(edits, language="toml")
    if advice.price:
        lines.append(escape(f"Price: {advice.price}"))
    marker = f"{number}. "
    return marker + ("\n" + " " * len(marker)).join(lines)


def _detail_list(result: Explanation) -> str:
    machine = ", ".join(f"{name} {value}" for name, value in detail_wording.machine(result).items())
    sections = {"Stuck": headline_wording.stopped_threads(result)}
    sections |= detail_wording.details(result, max_items=_MAX_ITEMS)
    sections["Machine"] = [machine]
    return "\n".join(
        f"- **{title}:** {escape(line)}"
        for title, lines in sections.items()
        for line in lines
        if line
    )
