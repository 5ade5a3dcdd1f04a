"""Says so wherever a fix lowers a limit or weakens security, whichever check made it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...core.units import KIB, format_size
from ..edits import Drop, MoveKey, find
from ..manifest import Manifest
from ..syntax import dotted
from .mistake import Mistake

_INSECURE = ("insecure", "sgx.debug", "sgx.allowed_files", "sgx.file_check_policy")
_DEFAULT_STACK_BYTES, _DEFAULT_DESCRIPTORS = 256 * KIB, 900


def _limits(data: dict[str, Any]) -> dict[str, int]:
    manifest = Manifest(data)
    return {
        "sgx.max_threads": manifest.max_threads,
        "sys.fds.limit": manifest.get("sys.fds.limit", _DEFAULT_DESCRIPTORS),
        "sgx.insecure__rpc_thread_num": manifest.rpc_threads,
        "sgx.enclave_size": manifest.enclave_bytes,
        "sys.stack.size": manifest.size("sys.stack.size") or _DEFAULT_STACK_BYTES,
        "sys.brk.max_size": manifest.size("sys.brk.max_size") or _DEFAULT_STACK_BYTES,
    }


def _losses(mistake: Mistake, before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for (name, old), new in zip(_limits(before).items(), _limits(after).values(), strict=True):
        if new < old:
            show = format_size if name.endswith("size") else str
            yield f"it lowers {name} from {show(old)} to {show(new)}."
    for edit in mistake.edits:
        place = edit.to if isinstance(edit, MoveKey) else edit.place
        is_on = not isinstance(edit, Drop) and find(after, place) not in (False, "strict", None)
        if is_on and any(mark in dotted(place) for mark in _INSECURE):
            yield f"it puts {dotted(place)} into effect, which is insecure."


def added(mistake: Mistake, before: dict[str, Any], after: dict[str, Any]) -> Mistake:
    first, *more = [*filter(None, [mistake.price]), *_losses(mistake, before, after)] or [""]
    return replace(mistake, price=" ".join([first, *(one[0].upper() + one[1:] for one in more)]))
