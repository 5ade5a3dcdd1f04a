"""Checks a Gramine manifest for keys that exclude each other, and for sizes that do not fit.

Three of Gramine's terms recur. EDMM adds pages to an enclave while it runs. Exitless mode has host
threads serve the enclave's calls (OCALLs), so that it need not be left. A thread slot is the part
of an enclave that one thread needs in order to run in it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.units import KIB, MIB, PAGE_BYTES, manifest_size, power_of_two_above
from ..edits import Edit, RemoveKey, SetKey, key_path
from ..keys import Version
from ..manifest import HELPER_THREADS, Manifest
from ..redaction import depends_on_template
from .mistake import Mistake

# Gramine's queue of exitless calls has this many entries, and each thread needs one.
_MAX_THREADS_WITH_EXITLESS = 1024
# Each thread slot has at least a stack and a signal stack, of these sizes in Gramine's source.
_MIN_THREAD_SLOT_BYTES = (256 + 64) * KIB
# Gramine's own code and the C library take at least this much of an enclave.
_MIN_RUNTIME_BYTES = 4 * MIB
# With EDMM, Gramine 1.9 keeps a bit for each page of the enclave, and those must fill a whole page.
_MIN_EDMM_ENCLAVE_BYTES = 8 * PAGE_BYTES * PAGE_BYTES
_DEFAULT_STACK_SIZE = "256K"
# Only one key of each group may be set. The last of each is the insecure one.
_EXCLUSIVE_GROUPS = (
    ("loader.argv", "loader.argv_src_file", "loader.insecure__use_cmdline_argv"),
    ("loader.env_src_file", "loader.insecure__use_host_env"),
)
_CPU_FEATURES = ("avx", "avx512", "amx", "mpx", "pkru")


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    yield from _exclusive_keys(manifest)
    if (1, 6) <= version <= (1, 7):
        yield from _old_keys_beside_new(manifest)
    yield from _debugging_keys(manifest)
    yield from _thread_counts(manifest, version)
    yield from _stack_and_brk_sizes(manifest)
    yield from _enclave_size(manifest, version)


def _invalid_combination(text: str, *edits: Edit, price: str = "") -> Mistake:
    return Mistake(id="invalid_combination", text=text, edits=edits, price=price)


def _invalid_value(text: str, edit: Edit) -> Mistake:
    return Mistake(id="invalid_value", text=text, edits=(edit,))


def _set(dotted_key: str, value: Any) -> SetKey:
    return SetKey(key_path(dotted_key), value)


def _remove(dotted_key: str) -> RemoveKey:
    return RemoveKey(key_path(dotted_key))


def _exclusive_keys(manifest: Manifest) -> Iterator[Mistake]:
    for group in _EXCLUSIVE_GROUPS:
        used_keys = [
            key
            for key in group
            if manifest.find(key) and not depends_on_template(manifest.find(key))
        ]
        if len(used_keys) < 2:
            continue
        text = f"Gramine refuses {' beside '.join(used_keys)}. Keep one of them."
        insecure_key = group[-1]
        if used_keys[1:] == [insecure_key]:
            price = f"only {used_keys[0]} then counts, and nothing comes from the host."
            yield _invalid_combination(text, _remove(insecure_key), price=price)
        else:  # Only the user can choose between two secure keys.
            yield _invalid_combination(text)
    if manifest.edmm and manifest.get("sgx.preheat_enclave", False):
        yield _invalid_combination(
            "Gramine refuses to preheat an enclave with EDMM.", _set("sgx.preheat_enclave", False)
        )


def _old_keys_beside_new(manifest: Manifest) -> Iterator[Mistake]:
    """Gramine 1.6 and 1.7 read both the sgx.require_* keys and their successors, but not at once."""
    if None not in (manifest.find("sgx.use_exinfo"), manifest.find("sgx.require_exinfo")):
        text = "sgx.require_exinfo cannot stand beside sgx.use_exinfo."
        yield _invalid_combination(text, _remove("sgx.require_exinfo"))
    features = [name for name in _CPU_FEATURES if manifest.find(f"sgx.require_{name}") is not None]
    if not features or not manifest.find("sgx.cpu_features"):
        return
    edits: list[Edit] = []
    for name in features:
        new_key = f"sgx.cpu_features.{name}"
        if manifest.find(f"sgx.require_{name}") and manifest.find(new_key) is None:
            edits.append(_set(new_key, "required"))
    edits += (_remove(f"sgx.require_{name}") for name in features)
    text = f"sgx.require_{features[0]} cannot stand beside sgx.cpu_features."
    yield _invalid_combination(text, *edits)


def _debugging_keys(manifest: Manifest) -> Iterator[Mistake]:
    is_profiled = manifest.get("sgx.profile.enable", "none") in ("main", "all")
    debug_only_keys = []
    if is_profiled:
        debug_only_keys.append("sgx.profile.enable")
    if manifest.get("sgx.enable_stats", False):
        debug_only_keys.append("sgx.enable_stats")
    if debug_only_keys and manifest.find("sgx.debug") in (None, False):
        verb = "needs" if len(debug_only_keys) == 1 else "need"
        text = (
            f"{' and '.join(debug_only_keys)} {verb} sgx.debug. `sgxprof record` sets what it "
            "needs in its own copies."
        )
        yield _invalid_combination(text, *map(_remove, debug_only_keys))
    elif (
        is_profiled
        and manifest.find("sgx.profile.mode") == "ocall_outer"
        and manifest.get("sgx.profile.with_stack", False)
    ):
        yield _invalid_combination(
            "The ocall_outer mode cannot record stacks.", _set("sgx.profile.with_stack", False)
        )


def _thread_counts(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    may_have_edmm = depends_on_template(manifest.find("sgx.edmm_enable"))
    may_add_slots = manifest.adds_threads(version) or may_have_edmm
    if 0 < manifest.max_threads < HELPER_THREADS and not may_add_slots:
        yield _invalid_combination(
            "Gramine cannot start with so few threads: it has helpers of its own.",
            _set("sgx.max_threads", HELPER_THREADS + 1),
        )
    if manifest.rpc_threads and manifest.max_threads > _MAX_THREADS_WITH_EXITLESS:
        yield _invalid_combination(
            f"Exitless allows at most {_MAX_THREADS_WITH_EXITLESS} threads.",
            _remove("sgx.insecure__rpc_thread_num"),
            price="OCALLs then leave the enclave.",
        )


def _stack_and_brk_sizes(manifest: Manifest) -> Iterator[Mistake]:
    stack_bytes = manifest.size("sys.stack.size")
    if stack_bytes and stack_bytes <= PAGE_BYTES:
        yield _invalid_value(
            "No program starts with a stack of one page. Has sys.stack.size lost its unit?",
            _set("sys.stack.size", _DEFAULT_STACK_SIZE),
        )
    brk_bytes = manifest.size("sys.brk.max_size") or 0
    if brk_bytes % PAGE_BYTES:
        rounded_bytes = (brk_bytes // PAGE_BYTES + 1) * PAGE_BYTES
        yield _invalid_value(
            "sys.brk.max_size must be a multiple of 4K.",
            _set("sys.brk.max_size", f"{rounded_bytes // KIB}K"),
        )


def _enclave_size(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    key = "sgx.enclave_size"
    size_bytes = manifest.size(key)
    if size_bytes is None:
        # A template decides the size, or EDMM may make the default large enough for anything.
        if manifest.find(key) or manifest.find("sgx.edmm_enable"):
            return
        size_bytes = manifest.enclave_bytes
    needed_bytes = (
        _MIN_RUNTIME_BYTES
        + manifest.max_threads * _MIN_THREAD_SLOT_BYTES
        + (manifest.size("sys.stack.size") or 0)
        + (manifest.size("sys.brk.max_size") or 0)
    )
    # That is only a lower bound, so a corrected size leaves as much again for the program.
    if manifest.edmm and version >= (1, 9) and size_bytes < _MIN_EDMM_ENCLAVE_BYTES:
        new_bytes = max(_MIN_EDMM_ENCLAVE_BYTES, power_of_two_above(2 * needed_bytes))
        yield _invalid_combination(
            "With EDMM, Gramine 1.9 crashes in an enclave of under 128 MiB.",
            _set(key, manifest_size(new_bytes)),
        )
    elif size_bytes <= needed_bytes:
        new_bytes = power_of_two_above(2 * needed_bytes + 16 * PAGE_BYTES)
        yield _invalid_combination(
            "Gramine, its thread slots, the stack and the brk area do not fit into the enclave.",
            _set(key, manifest_size(new_bytes)),
            price="a larger enclave takes longer to build.",
        )
    elif size_bytes.bit_count() != 1:
        new_bytes = power_of_two_above(size_bytes)
        yield _invalid_value(f"{key} must be a power of two.", _set(key, manifest_size(new_bytes)))
