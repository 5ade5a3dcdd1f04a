"""The peaks of an enclave's heap and stacks, in the SDK's simulation mode, with planted sizes."""

import os
import shutil
import subprocess

import pytest

from sgxprof.core.units import KIB, MIB

from .. import rig, sdk_rig


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return sdk_rig.deep(tmp_path_factory.mktemp("sdk") / "deep")


@pytest.fixture
def explain(cli, tmp_path):
    def run(folder, *arguments):
        record = [rig.SGXPROF, "record", "--memory", "-o", tmp_path / "run", "--", "./app"]
        environment = os.environ | sdk_rig.ENVIRONMENT
        subprocess.run([*record, *arguments], cwd=folder, env=environment, check=True, timeout=200)
        return cli("explain", "run", "--format=json").json

    return run


def owner(result, kind):
    (found,) = (owner for owner in result["memory"]["owners"] if owner["kind"] == kind)
    return found


def settings(result):
    return {key: value for piece in result["advice"] for key, value in piece["set"].items()}


def test_each_thread_has_its_peak_and_the_advised_stack_is_enough(explain, deep, cli, tmp_path):
    arguments = ["5120", "300", "1200"]
    result = explain(deep, *arguments)
    heap, stacks = owner(result, "heap"), owner(result, "stack")
    assert (heap["bytes"], heap["flag"]) == (16 * MIB, "HeapMaxSize")
    assert heap["touched_bytes"] == pytest.approx(5 * MIB, rel=0.02)
    assert (stacks["bytes"], stacks["flag"]) == (3 * 8 * MIB, "StackMaxSize")
    idle, filled, skipped = sorted(part["touched_bytes"] for part in stacks["parts"])
    assert idle < 16 * KIB
    # Both threads also have the frames of the SDK's own ECALL and OCALL.
    assert 300 * KIB < filled < 308 * KIB
    assert skipped - filled == pytest.approx(900 * KIB, abs=128)
    text = cli("explain", "run").out
    assert "StackMaxSize" in text and "TCS " in text and "sys.stack.size" not in text

    assert settings(result)["StackMaxSize"] == hex(2 * MIB)
    smaller = shutil.copytree(deep, tmp_path / "smaller")
    config = smaller / "Enclave.config.xml"
    config.write_text(config.read_text().replace("0x800000", hex(2 * MIB)))
    sdk_rig.make(smaller)
    subprocess.run(["./app", *arguments], cwd=smaller, env=sdk_rig.ENVIRONMENT, check=True)


def test_what_is_nearly_full_is_to_be_enlarged(explain, deep):
    advised = settings(explain(deep, "15500", "7800", "1"))
    assert (advised["HeapMaxSize"], advised["StackMaxSize"]) == (hex(32 * MIB), hex(16 * MIB))


def test_an_enclave_that_ends_unannounced_gives_lower_bounds_and_no_smaller_stack(explain, deep):
    result = explain(deep, "1", "300", "100", "killed")
    assert max(part["touched_bytes"] for part in owner(result, "stack")["parts"]) > 300 * KIB
    assert any("may have been deeper" in warning for warning in result["warnings"])
    assert "StackMaxSize" not in settings(result)
