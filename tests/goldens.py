"""Holds text to the files in tests/golden/."""

import hashlib
import json
import os

from . import rig

GOLDEN, FORMAT_1 = rig.ROOT / "tests/golden", rig.ROOT / "tests/formats/1"
FORMAT_2 = FORMAT_1.with_name("2")


def check(name, text):
    path = GOLDEN / name
    if os.environ.get("SGXPROF_GOLDEN") == "update":
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def rounded(outcome):
    """To five digits, beyond which versions of scipy may differ. A top-level key has a line, and
    so has each item of a list."""
    data = json.loads(outcome.data, parse_float=lambda text: float(f"{float(text):.5g}"))

    def line(value):
        return json.dumps(value, ensure_ascii=False)

    def entry(value):
        tall = isinstance(value, list) and len(line(value)) > 80
        return "[\n  " + ",\n  ".join(map(line, value)) + "\n ]" if tall else line(value)

    return "{\n" + ",\n".join(f" {line(k)}: {entry(v)}" for k, v in data.items()) + "\n}\n"


def flame_summary(cli, name, views):
    """Return the heaviest stacks of each view for a reader, and a digest for the rest."""
    text = ""
    for view in views:
        for weight in ("samples", "time"):
            outcome = cli("flame", name, "--format=folded", "--view", view, "--weight", weight)
            rows = sorted((line.rpartition(" ") for line in outcome.out.splitlines()), key=_weight)
            digest = hashlib.sha256(outcome.data).hexdigest()[:16]
            whole = -sum(map(_weight, rows))
            text += f"== {view} by {weight}: {len(rows)} stacks, {whole} in all, {digest}\n"
            text += outcome.err + "".join(f"{''.join(row)}\n" for row in rows[:2])
    return text


def _weight(row):
    return -int(row[2])
