"""Keys that exclude each other, and sizes that do not fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.units import KIB, MIB, PAGE_BYTES, manifest_size, power_of_two_above
from ..edits import Drop, Edit, SetKey, at
from ..keys import Version
from ..manifest import HELPER_THREADS, Manifest
from ..redaction import is_unknown
from .mistake import Mistake

_MOST_EXITLESS_THREADS = 1024
# Lower bounds: a thread slot's two stacks, and the PAL, the LibOS and the C library.
_SLOT_BYTES, _PAL_BYTES = (256 + 64) * KIB, 4 * MIB
_LEAST_EDMM_BYTES = 8 * PAGE_BYTES * PAGE_BYTES  # its map of pages, a bit each, must fill a page
_DEFAULT_STACK = "256K"
# Of each group only one may be set. Its insecure one is last.
_EXCLUSIVE = (
    ("loader.argv", "loader.argv_src_file", "loader.insecure__use_cmdline_argv"),
    ("loader.env_src_file", "loader.insecure__use_host_env"),
)
_FEATURES = ("avx", "avx512", "amx", "mpx", "pkru")


def _invalid(text: str, *edits: Edit, price: str = "") -> Mistake:
    return Mistake("invalid_combination", text, edits, price)


def _put(key: str, value: Any) -> SetKey:
    return SetKey(at(key), value)


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    yield from _exclusions(manifest, version)
    yield from _debugging(manifest)
    yield from _threads(manifest, version)
    yield from _sizes(manifest, version)


def _exclusions(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    for group in _EXCLUSIVE:
        used = [n for n in group if manifest.find(n) and not is_unknown(manifest.find(n))]
        if len(used) > 1:
            text = f"Gramine refuses {' beside '.join(used)}. Keep one of them."
            is_clear = used[1:] == [group[-1]]
            price = f"only {used[0]} then counts, and nothing comes from the host."
            yield _invalid(text, Drop(at(used[1])), price=price) if is_clear else _invalid(text)
    if manifest.edmm and manifest.get("sgx.preheat_enclave", False):
        yield _invalid(
            "Gramine refuses to preheat an enclave with EDMM.", _put("sgx.preheat_enclave", False)
        )
    if not (1, 6) <= version <= (1, 7):
        return
    if None not in (manifest.find("sgx.use_exinfo"), manifest.find("sgx.require_exinfo")):
        text = "sgx.require_exinfo cannot stand beside sgx.use_exinfo."
        yield _invalid(text, Drop(at("sgx.require_exinfo")))
    old = {one: manifest.find(f"sgx.require_{one}") for one in _FEATURES}
    if manifest.find("sgx.cpu_features") and (used := [n for n in old if old[n] is not None]):
        unset = [n for n in used if old[n] and manifest.find(f"sgx.cpu_features.{n}") is None]
        yield _invalid(
            f"sgx.require_{used[0]} cannot stand beside sgx.cpu_features.",
            *(_put(f"sgx.cpu_features.{name}", "required") for name in unset),
            *(Drop(at(f"sgx.require_{name}")) for name in used),
        )


def _debugging(manifest: Manifest) -> Iterator[Mistake]:
    profiled = manifest.get("sgx.profile.enable", "none") in ("main", "all")
    used = ["sgx.profile.enable"] * profiled
    used += ["sgx.enable_stats"] * manifest.get("sgx.enable_stats", False)
    if used and manifest.find("sgx.debug") in (None, False):
        yield _invalid(
            f"{' and '.join(used)} need{'s' * (len(used) == 1)} sgx.debug. `sgxprof record` sets "
            "what it needs in its own copies.",
            *(Drop(at(name)) for name in used),
        )
    elif (
        profiled
        and manifest.find("sgx.profile.mode") == "ocall_outer"
        and manifest.get("sgx.profile.with_stack", False)
    ):
        yield _invalid(
            "The ocall_outer mode cannot record stacks.", _put("sgx.profile.with_stack", False)
        )


def _threads(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    may_add = manifest.adds_threads(version) or is_unknown(manifest.find("sgx.edmm_enable"))
    if 0 < manifest.max_threads < HELPER_THREADS and not may_add:
        yield _invalid(
            "Gramine cannot start with so few threads: it has helpers of its own.",
            _put("sgx.max_threads", HELPER_THREADS + 1),
        )
    if manifest.rpc_threads and manifest.max_threads > _MOST_EXITLESS_THREADS:
        yield _invalid(
            f"Exitless allows at most {_MOST_EXITLESS_THREADS} threads.",
            Drop(at("sgx.insecure__rpc_thread_num")),
            price="OCALLs then leave the enclave.",
        )


def _sizes(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    if (stack_bytes := manifest.size("sys.stack.size")) and stack_bytes <= PAGE_BYTES:
        text = "No program starts with a stack of one page. Has sys.stack.size lost its unit?"
        yield Mistake("invalid_value", text, (_put("sys.stack.size", _DEFAULT_STACK),))
    if (brk_bytes := manifest.size("sys.brk.max_size") or 0) % PAGE_BYTES:
        whole = _put("sys.brk.max_size", f"{-(-brk_bytes // PAGE_BYTES) * PAGE_BYTES // KIB}K")
        yield Mistake("invalid_value", "sys.brk.max_size must be a multiple of 4K.", (whole,))
    name, size_bytes = "sgx.enclave_size", manifest.size("sgx.enclave_size")
    if size_bytes is None and (manifest.find(name) or manifest.find("sgx.edmm_enable")):
        return
    size_bytes = manifest.enclave_bytes if size_bytes is None else size_bytes
    heaps = (manifest.size(key) or 0 for key in ("sys.stack.size", "sys.brk.max_size"))
    least_bytes = _PAL_BYTES + manifest.max_threads * _SLOT_BYTES + sum(heaps)
    if manifest.edmm and version >= (1, 9) and size_bytes < _LEAST_EDMM_BYTES:
        yield _invalid(
            "With EDMM, Gramine 1.9 crashes in an enclave of under 128 MiB.",
            _put(name, manifest_size(max(_LEAST_EDMM_BYTES, power_of_two_above(2 * least_bytes)))),
        )
    elif size_bytes <= least_bytes:
        yield _invalid(
            "Gramine, its thread slots, the stack and the brk area do not fit into the enclave.",
            _put(name, manifest_size(power_of_two_above(2 * least_bytes + 16 * PAGE_BYTES))),
            price="a larger enclave takes longer to build.",
        )
    elif size_bytes.bit_count() != 1:
        rounded = _put(name, manifest_size(power_of_two_above(size_bytes)))
        yield Mistake("invalid_value", f"{name} must be a power of two.", (rounded,))
