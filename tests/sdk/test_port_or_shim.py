"""The two builds of the study of a port against a shim do the same work."""

import os
import shutil
import subprocess

from .. import sdk_rig
from ..rig import ROOT


def test_the_port_and_the_whole_program_agree_however_the_work_is_divided(tmp_path):
    built = shutil.ignore_patterns("app", "port_or_shim", "*.so", "*_[tu].[ch]", "results*")
    folder = shutil.copytree(ROOT / "examples/port_or_shim", tmp_path / "study", ignore=built)
    sdk_rig.make(folder, "-f", ROOT / "examples/sdk_tally/Makefile", "all", "port_or_shim")

    def calls_and_checksum(*command):
        environment = os.environ | sdk_rig.ENVIRONMENT
        words = subprocess.check_output(command, cwd=folder, env=environment, timeout=30).split()
        return int(words[0]), words[-1]

    calls, checksum = calls_and_checksum("./port_or_shim", "1000", "10000", "1")
    assert calls == 10
    assert calls_and_checksum("./app", "3", "10000", "1") == (3334, checksum)
    assert calls_and_checksum("./app", "3", "10001", "1")[1] != checksum
