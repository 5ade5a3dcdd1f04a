"""Runs all the rules that give advice on a program under Gramine.

A rule is a function that looks at the measured overhead and at the manifest, and yields `Advice`.
In a piece of advice, `set` and `remove` are the manifest keys to change, `saving_s` is the wall
time that this should save, and `price` is what the user gives up in return.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from .....manifests import mounts
from .....manifests.manifest import Manifest
from ....advice import batching, fewer_calls, hardware, own_settings, python_threads
from ....result import Advice
from . import (
    calls,
    files,
    instructions,
    languages,
    memory,
    processes,
    settings,
    threads,
    unused_memory,
)
from .context import GramineAdviceContext

# Advice is later sorted by its saving. Where that is equal, it keeps the order of this list.
RULES: tuple[Callable[[GramineAdviceContext], Iterable[Advice]], ...] = (
    settings.mistakes,
    settings.exinfo,
    settings.log_level,
    settings.profiler,
    settings.release_build,
    settings.cpu_features,
    settings.huge_manifest,
    settings.pointer_checks,
    memory.enclave_size,
    memory.edmm_on,
    memory.edmm_off,
    memory.preheat_on,
    memory.preheat_off,
    hardware.working_set,
    memory.large_allocations,
    batching.loads_before_stores,
    hardware.memory_locality,
    memory.numa,
    hardware.fewer_interrupts,
    python_threads.pools,
    threads.fewer_arenas,
    threads.more_arenas,
    threads.thread_slots,
    threads.descriptors,
    threads.openmp_threads,
    threads.thread_churn,
    processes.forks,
    fewer_calls.ocalls,
    fewer_calls.system_calls,
    calls.time_queries,
    calls.exitless_on,
    calls.exitless_off,
    hardware.cpuid,
    instructions.rdtsc,
    instructions.raw_syscalls,
    files.reread_trusted_files,
    files.large_trusted_files,
    files.encrypted_files,
    files.pipes,
    files.large_at_start,
    files.python_bytecode,
    languages.python_imports,
    languages.blas_threads,
    languages.jvm_reservations,
    languages.jvm_threads,
    languages.v8_heap,
    languages.go_reservations,
)


def apply(context: GramineAdviceContext) -> Iterator[Advice]:
    """Yields the advice of all rules, except for advice that the manifest already follows."""
    unreadable_after_edit = ", ".join(mounts.bound_to_measurement(context.manifest))
    entrypoint = context.manifest.get("libos.entrypoint", "")
    candidates = own_settings.in_place_of_edits(context, rules=RULES, entrypoint=entrypoint)
    candidates = unused_memory.merged_with(candidates, context)
    for advice in _merge_advice_on_rereading(candidates):
        if _is_followed_already(advice, context.manifest):
            continue
        if unreadable_after_edit and (advice.set or advice.remove):
            # The key of these files derives from the enclave's hash, which covers the manifest.
            price = (
                f"any edit of the manifest makes the files in {unreadable_after_edit} unreadable "
                "(_sgx_mrenclave)."
            )
            if advice.price:
                price += f" {advice.price[0].upper()}{advice.price[1:]}"
            advice = replace(advice, price=price)
        yield advice


def _is_followed_already(advice: Advice, manifest: Manifest) -> bool:
    # The correction of an error may replace 1 by true, which to Python are equal.
    if not advice.set or advice.remove or advice.error:
        return False
    return all(manifest.find(key) == value for key, value in advice.set.items())


def _merge_advice_on_rereading(candidates: list[Advice]) -> Iterator[Advice]:
    """Joins a function's advice against reopening a file with that against hashing it again.

    One change, to read the file only once, brings both savings.
    """
    reopening_by_function = {
        advice.function: advice
        for advice in candidates
        if advice.function and advice.id == "keep_files_open"
    }
    hashing_functions = {
        advice.function
        for advice in candidates
        if advice.function and advice.id == "cache_trusted_file"
    }
    for advice in candidates:
        if advice.id == "keep_files_open" and advice.function in hashing_functions:
            continue
        reopening = reopening_by_function.get(advice.function or "")
        if advice.id == "cache_trusted_file" and reopening:
            advice = replace(
                advice,
                text=f"{reopening.text} Each read hashes it again.",
                saving_s=(advice.saving_s or 0) + (reopening.saving_s or 0),
                evidence=f"{reopening.evidence}; {advice.evidence}",
            )
        yield advice
