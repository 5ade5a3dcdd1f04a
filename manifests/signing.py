"""Writes copies of a Gramine manifest, and signs them with a key that is made for the purpose.

sgxprof never edits the user's manifest or uses the user's signing key. To run a program with other
settings, it writes a copy into a temporary folder.
"""

from pathlib import Path

import tomlkit

from .install import Install
from .manifest import Manifest


def as_toml(manifest: Manifest) -> str:
    """Returns the text of a manifest file with these settings."""
    return tomlkit.dumps(manifest.data)


def write_copy(manifest: Manifest, prefix: Path) -> None:
    """Writes PREFIX.manifest, which `gramine-direct PREFIX` reads."""
    Path(f"{prefix}.manifest").write_text(as_toml(manifest), encoding="utf-8")


def sign_copy(
    manifest: Manifest, prefix: Path, install: Install, key_folder: Path | None = None
) -> None:
    """Writes PREFIX.manifest.sgx and PREFIX.sig, which `gramine-sgx PREFIX` reads.

    `install` must be the Gramine that will run the copy, since the signature covers its code.
    The key is kept in `key_folder`, or else beside the copy, and is used again if it is there.
    """
    key = (key_folder or prefix.parent) / "throwaway-key.pem"
    if not key.exists():
        install.run_tool("gramine-sgx-gen-private-key", key)
    write_copy(manifest, prefix)
    manifest_path = f"{prefix}.manifest"
    inputs = ["-m", manifest_path, "-k", str(key)]
    outputs = ["-o", f"{manifest_path}.sgx", "-s", f"{prefix}.sig"]
    install.run_tool("gramine-sgx-sign", *inputs, *outputs)
