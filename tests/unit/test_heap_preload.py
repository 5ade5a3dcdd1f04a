"""The copy preloads the heap's helper, and also whatever its program would have preloaded."""

import pytest

from sgxprof.collectors.runtimes.gramine.memory.heap_preload import with_heap_helper
from sgxprof.manifests import mounts
from sgxprof.manifests.manifest import Manifest


@pytest.mark.parametrize(
    ("changes", "own"),
    [
        ({}, []),
        ({"loader.env.LD_PRELOAD": "/written.so"}, ["/written.so"]),
        ({"loader.env.LD_PRELOAD.value": "/written.so"}, ["/written.so"]),
        ({"loader.env.LD_PRELOAD.passthrough": True}, ["/host.so"]),
        ({"loader.insecure__use_host_env": True}, ["/host.so"]),
        ({"loader.insecure__use_host_env": True, "loader.env.LD_PRELOAD": ""}, []),
        ({"loader.env_src_file": "file:variables"}, ["/file.so"]),
    ],
)
def test_the_helper_comes_before_the_programs_own(changes, own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_PRELOAD", "/host.so")
    (tmp_path / "variables").write_bytes(b"HOME=/\0LD_PRELOAD=/file.so\0")
    manifest = with_heap_helper(Manifest({}).changed(changes))
    helper, *others = manifest.env("LD_PRELOAD").split(":")
    assert others == own
    assert manifest.trusted_files == [f"file:{mounts.on_host(manifest, helper)}"]
