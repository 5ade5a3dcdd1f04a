"""Changes a copy's manifest so that its program preloads the helper that samples malloc's callers."""

import contextlib
import hashlib
import os
from pathlib import Path

from .....manifests.manifest import Manifest
from .....manifests.mounts import host_path
from ....running import preloading
from ....stacks import heap_samples

# The host's path may have a space or a colon, which LD_PRELOAD cannot name, and this one has none.
_PATH_IN_ENCLAVE = f"/.sgxprof/{heap_samples.LIBRARY}.so"
_VARIABLE = "LD_PRELOAD"


def _own_preloads(manifest: Manifest) -> str:
    """Returns what the program preloads anyway, which a value in `loader.env` would override."""
    if (written := manifest.env(_VARIABLE)) is not None:
        return written
    if manifest.find(f"loader.env.{_VARIABLE}.passthrough") or manifest.find(
        "loader.insecure__use_host_env"
    ):
        return os.environ.get(_VARIABLE, "")
    if source := manifest.find("loader.env_src_file"):
        # If the file cannot be read, Gramine says so itself.
        with contextlib.suppress(OSError):
            for entry in os.fsdecode(Path(host_path(source)).read_bytes()).split("\0"):
                name, _, value = entry.partition("=")
                if name == _VARIABLE:
                    return value
    return ""


def with_heap_helper(manifest: Manifest) -> Manifest:
    """Returns a copy that preloads the helper, ahead of any allocator that the program preloads."""
    library = preloading.library(heap_samples.LIBRARY)
    uri = f"file:{library}"
    mounts = manifest.get("fs.mounts", list[object]())
    trusted_files = manifest.get("sgx.trusted_files", list[object]())
    if uri not in manifest.trusted_files:
        digest = hashlib.sha256(library.read_bytes()).hexdigest()
        trusted_files = [*trusted_files, {"uri": uri, "sha256": digest}]
    preloads = filter(None, [_PATH_IN_ENCLAVE, _own_preloads(manifest)])
    return manifest.changed(
        {
            f"loader.env.{_VARIABLE}": ":".join(preloads),
            "fs.mounts": [*mounts, {"path": _PATH_IN_ENCLAVE, "uri": uri}],
            "sgx.trusted_files": trusted_files,
        }
    )
