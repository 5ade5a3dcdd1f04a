"""Warns where the correction of a manifest's mistake would lower a limit or weaken security.

Reports show such drawbacks after the word "Price:". They are found here by comparing the manifest's
data before and after the correction, so no check can forget to mention them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.units import KIB, format_size
from ..edits import MoveKey, RemoveKey, value_at
from ..formatting import dotted_name
from ..manifest import Manifest
from .mistake import Mistake

# A key weakens security if its name contains one of these.
_INSECURE_NAMES = ("insecure", "sgx.debug", "sgx.allowed_files", "sgx.file_check_policy")
_HARMLESS_VALUES = (False, "strict", None)
# These defaults are from Gramine's documentation of the manifest's syntax.
_DEFAULT_STACK_BYTES = 256 * KIB
_DEFAULT_BRK_BYTES = 256 * KIB
_DEFAULT_FILE_DESCRIPTORS = 900


def full_price(mistake: Mistake, *, before: dict[str, Any], after: dict[str, Any]) -> str:
    """Returns the price that the check gave, followed by those found here, or "" if none."""
    sentences = [mistake.price] if mistake.price else []
    sentences += _lowered_limits(before=Manifest(before), after=Manifest(after))
    sentences += _insecure_keys(mistake, after)
    # The first sentence follows "Price:", and so stays in lower case.
    capitalised = [sentence[0].upper() + sentence[1:] for sentence in sentences[1:]]
    return " ".join(sentences[:1] + capitalised)


def _limits(manifest: Manifest) -> dict[str, int]:
    return {
        "sgx.max_threads": manifest.max_threads,
        "sys.fds.limit": manifest.get("sys.fds.limit", _DEFAULT_FILE_DESCRIPTORS),
        "sgx.insecure__rpc_thread_num": manifest.rpc_threads,
        "sgx.enclave_size": manifest.enclave_bytes,
        "sys.stack.size": manifest.size("sys.stack.size") or _DEFAULT_STACK_BYTES,
        "sys.brk.max_size": manifest.size("sys.brk.max_size") or _DEFAULT_BRK_BYTES,
    }


def _lowered_limits(*, before: Manifest, after: Manifest) -> Iterator[str]:
    new_limits = _limits(after)
    for key, old_limit in _limits(before).items():
        if new_limits[key] < old_limit:
            as_text = format_size if key.endswith("size") else str
            yield f"it lowers {key} from {as_text(old_limit)} to {as_text(new_limits[key])}."


def _insecure_keys(mistake: Mistake, after: dict[str, Any]) -> Iterator[str]:
    for edit in mistake.edits:
        if isinstance(edit, RemoveKey):
            continue
        path = edit.destination if isinstance(edit, MoveKey) else edit.path
        key = dotted_name(path)
        is_insecure_key = any(name in key for name in _INSECURE_NAMES)
        if is_insecure_key and value_at(after, path) not in _HARMLESS_VALUES:
            yield f"it puts {key} into effect, which is insecure."
