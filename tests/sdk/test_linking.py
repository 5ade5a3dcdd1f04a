"""The marks by which a runtime that is linked statically is told are in the SDK's real code."""

import subprocess

import pytest

from sgxprof.collectors.runtimes.sdk import linking

from .. import sdk_rig


@pytest.mark.parametrize(
    ("library", "is_simulated"),
    [
        ("libsgx_urts_sim.so", True),
        pytest.param("libsgx_urts.so.2", False, marks=sdk_rig.needs_hardware_mode),
    ],
)
def test_a_stripped_runtime_shows_its_mode(tmp_path, library, is_simulated):
    copy = tmp_path / "stripped"
    subprocess.run(["strip", "-o", copy, sdk_rig.PREFIX / "lib64" / library], check=True)
    assert linking.built_into(str(copy)).is_simulated is is_simulated


def test_the_signer_is_no_host():
    assert linking.of_program(str(sdk_rig.SIGNER)) is None
