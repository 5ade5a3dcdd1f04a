"""Reads the keys and values of `--set`, so that a mistake in them is found before anything runs."""

from __future__ import annotations

import re
from typing import Any

import tomli

from ....core.errors import UsageError
from ....core.units import manifest_size, parse_size
from ....manifests import keys
from ....manifests.keys import KeySpec, Version

_SIZE = re.compile(r"\d{1,10}(?:\.\d{1,9})?\s*(?:[KMGT]i?)?B?", re.IGNORECASE)


def _spec_of(key: str) -> KeySpec:
    if spec := keys.lookup(key):
        return spec
    meant = keys.probably_meant(key, keys.known_keys())
    remedy = f"Did you mean {meant}?" if meant else "Write it in full, like sgx.enclave_size."
    raise UsageError(f"Gramine's manifest has no key {key}. {remedy}")


def require_read_by(key: str, *, version: Version) -> None:
    """A key that Gramine ignores would give a flat curve, which says nothing about the key."""
    spec = _spec_of(key)
    if not spec.works_in(version):
        remedy = f"Set {spec.replaced_by} in its place." if spec.replaced_by else "Leave it out."
        raise UsageError(f"Gramine {version[0]}.{version[1]} does not read {key}. {remedy}")


def typed(key: str, text: str) -> Any:
    """Returns a value as the manifest must have it. No error quotes it, since it may be a secret."""
    spec = _spec_of(key)
    if spec.type in ("string", "size") or key.startswith("loader.env."):
        is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
        return _string(key, text[1:-1] if is_quoted else text, spec=spec)
    try:
        value = tomli.loads(f"value = {text.lower() if spec.type == 'bool' else text}")["value"]
    except ValueError:
        value = text
    if spec.type == "bool" and not isinstance(value, bool):
        raise UsageError(f"--set {key} takes true or false.")
    if spec.type == "list" and not isinstance(value, list):
        raise UsageError(f"--set {key} takes a list in TOML. Write each comma in it as \\, there.")
    if spec.type == "int":
        least, most = spec.range or (0, (1 << 63) - 1)
        if type(value) is not int or not least <= value <= most:
            raise UsageError(f"--set {key} takes whole numbers from {least:,} to {most:,}.")
    return value


def _string(key: str, text: str, *, spec: KeySpec) -> str:
    if spec.values and text not in spec.values:
        raise UsageError(f"--set {key} takes {', '.join(spec.values)}.")
    if spec.type != "size":
        return text
    if not _SIZE.fullmatch(text):
        raise UsageError(f"--set {key} takes sizes, like 256M or 4G.")
    return manifest_size(parse_size(text))
