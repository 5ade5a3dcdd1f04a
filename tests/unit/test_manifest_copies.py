"""The copies of a manifest that sgxprof runs must hold exactly the settings that it gives them."""

import tomli

from sgxprof.manifests import signing
from sgxprof.manifests.manifest import Manifest


def test_a_copy_reads_back_as_the_same_settings(tmp_path):
    data = {
        "loader": {
            "env": {
                "FROM_HOST": {"passthrough": True},
                "A.B": "after a table",
                "PROMPT": '\x1b[1m\x7f"\\\n{{ é }}',
            },
            "argv": [],
        },
        "sgx": {
            "trusted_files": ["file:a", {"uri": "file:b", "sha256": "0" * 64}],
            "profile": {},
            "debug": True,
        },
        "sys": {"ioctl_structs": {"request": [{"ptr": [{"size": 8}], "array_len": 2}]}},
    }
    signing.write_copy(Manifest(data), tmp_path / "app")
    text = (tmp_path / "app.manifest").read_text(encoding="utf-8")
    assert tomli.loads(text) == data
    # TOML 1.1 has this escape, but Gramine's parser does not.
    assert "\\e" not in text
