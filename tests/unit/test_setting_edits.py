"""Advice says whether each of its lines is added to the manifest's template or replaces one."""

import pytest

from sgxprof.analyzers.result import Advice
from sgxprof.manifests.manifest import Manifest
from sgxprof.tools.reports.setting_edits import edit_lines

from ..goldens import FORMAT_2

NEW_LINE = 'sgx.enclave_size = "64M"'


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"enclave_size": "1G"}, ['# replace sgx.enclave_size = "1G" with:', NEW_LINE]),
        ({"enclave_size": "(redacted)"}, ["# replace sgx.enclave_size = ... with:", NEW_LINE]),
        ({"enclave_size": 0}, ["# replace sgx.enclave_size = ... with:", NEW_LINE]),
        ({}, ["# add:", NEW_LINE]),
        (None, [NEW_LINE]),
    ],
    ids=["known", "secret", "wrong type", "absent", "no manifest"],
)
def test_an_edit_follows_the_recorded_manifest(stored, expected):
    advice = Advice(id="size", cause="startup", text="", set={"sgx.enclave_size": "64M"})
    manifest = None if stored is None else Manifest({"sgx": stored})
    assert edit_lines(advice, manifest) == expected


@pytest.mark.parametrize("report_format", ["text", "markdown"])
def test_reports_quote_the_line_of_the_template(cli, report_format):
    report = cli("explain", FORMAT_2 / "probe_c", "--format", report_format).out
    assert '# replace sgx.enclave_size = "256M" with:' in report
