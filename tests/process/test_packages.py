"""A test whose package is missing is skipped with the reason, but not in CI."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .. import packages, rig


@pytest.mark.parametrize(
    ("options", "status", "outcome"), [([], 0, "1 skipped"), (["--require-packages"], 1, "1 error")]
)
def test_a_missing_package(tmp_path, options, status, outcome):
    Path("test_it.py").write_text(
        'import pytest\n@pytest.mark.packages("bowtie2")\ndef test(): assert False'
    )
    variables = {"PATH": str(tmp_path), "PYTHONPATH": str(rig.ROOT), "PYTEST_ADDOPTS": ""}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.packages", "-rs", *options],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, outcome in done.stdout) == (status, True)
    assert "needs bowtie2, which .ci/run installs" in done.stdout


def test_ci_installs_each_package_and_insists_on_it():
    script = (rig.ROOT / ".ci/run").read_text().replace("\\\n", " ")
    installed = re.search(r"^\.ci/packages (.*)", script, re.MULTILINE)[1].split()
    assert set(installed) == packages.IS_INSTALLED.keys()
    assert "--require-packages" in script
