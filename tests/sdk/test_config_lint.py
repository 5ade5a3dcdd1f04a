"""The real sgx_sign accepts and refuses the configurations that the tests of `lint` say it does."""

import subprocess

import pytest

from .. import sdk_rig
from ..enclave_configs import ACCEPTED, REFUSED, config


@pytest.fixture(scope="module")
def enclave(tmp_path_factory):
    return sdk_rig.example(tmp_path_factory.mktemp("sdk") / "tally") / "enclave.so"


@pytest.mark.parametrize("body", [*ACCEPTED, *REFUSED])
def test_sgx_sign_agrees(enclave, tmp_path, body):
    (tmp_path / "config.xml").write_text(config(body))
    command = [
        sdk_rig.SIGNER,
        "gendata",
        "-enclave",
        enclave,
        "-config",
        "config.xml",
        "-out",
        "data",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert bool(done.returncode) == (body in REFUSED), done.stderr
