"""The commands of docs/walkthrough.md, as they stand there."""

import re
import sys
from pathlib import Path

from .. import rig


def test_from_slow_to_a_measured_fix(tmp_path):
    stock = rig.Rig("release", tmp_path)
    stock.env["PATH"] = f"{Path(rig.SGXPROF).parent}:{stock.env['PATH']}"
    stock.env["PIP"] = f"{sys.executable} -m pip"
    page = (rig.ROOT / "docs/walkthrough.md").read_text()
    build, *steps = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    stock.run(["bash", "-ec", build], tmp_path, emulated=False, check=True)
    folder, knobs = tmp_path / "examples/python_scoring", {"ROUND_TRIP_NS": 8000}
    printed = [stock.run(["bash", "-ec", step], folder, knobs=knobs, check=True) for step in steps]
    before, flame, after = (" ".join(done.stdout.split()) for done in printed)
    assert "reopened 10,001 times in audit_log (score.py:30)" in before
    assert "audit_log" in (folder / "ocalls.svg").read_text() + flame
    assert re.search(r"ocalls shrank -[78]\d", after)
    assert stock.explain(folder, "after")["counts"]["ocalls"] < 25_000
