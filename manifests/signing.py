"""Manifest copies in a temporary folder, signed with a throwaway key."""

from pathlib import Path

import tomli_w

from .install import Install
from .manifest import Manifest


def write_copy(manifest: Manifest, prefix: Path) -> None:
    """Write what `gramine-direct PREFIX` reads."""
    Path(f"{prefix}.manifest").write_text(tomli_w.dumps(manifest.data), encoding="utf-8")


def sign_copy(
    manifest: Manifest, prefix: Path, install: Install, key_folder: Path | None = None
) -> None:
    """Write what `gramine-sgx PREFIX` reads. The signer must be that of the install that runs it."""
    key = (key_folder or prefix.parent) / "throwaway-key.pem"
    if not key.exists():
        install.run_tool("gramine-sgx-gen-private-key", key)
    write_copy(manifest, prefix)
    install.run_tool(
        "gramine-sgx-sign",
        *("-m", f"{prefix}.manifest", "-o", f"{prefix}.manifest.sgx"),
        *("-s", f"{prefix}.sig", "-k", key),
    )
