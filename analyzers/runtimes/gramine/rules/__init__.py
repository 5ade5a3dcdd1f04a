"""Advice that knows Gramine, or sets a key of its manifest."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from .....manifests import mounts
from ....advice import fewer_calls, hardware
from ....result import Advice
from . import calls, files, instructions, languages, memory, settings, threads
from .context import GramineAdviceContext

RULES: tuple[Callable[[GramineAdviceContext], Iterable[Advice]], ...] = (
    settings.mistakes,
    settings.logging,
    settings.release_build,
    settings.cpu_features,
    settings.huge_manifest,
    settings.pointer_checks,
    memory.enclave_size,
    memory.edmm_on,
    memory.edmm_off,
    memory.preheating,
    hardware.working_set,
    memory.large_allocations,
    hardware.slower_code,
    memory.numa,
    threads.arenas,
    threads.thread_slots,
    threads.descriptors,
    threads.openmp_threads,
    threads.churn,
    threads.forks,
    fewer_calls.ocalls,
    fewer_calls.system_calls,
    calls.time_queries,
    calls.exitless_on,
    calls.exitless_off,
    hardware.cpuid,
    instructions.rdtsc,
    instructions.raw_syscalls,
    files.trusted_files,
    files.encryption,
    files.large_at_start,
    files.python_bytecode,
    languages.python_imports,
    languages.blas_threads,
    languages.jvm_reservations,
    languages.jvm_threads,
    languages.v8_heap,
    languages.go_reservations,
)


def _gathered(pieces: list[Advice]) -> Iterator[Advice]:
    """A function that reads its file only once no longer opens it, nor hashes it, again."""
    reopening = {
        one.function: one for one in pieces if one.function and one.id == "keep_files_open"
    }
    hashing = {one.function: one for one in pieces if one.id == "cache_trusted_file"}
    both = reopening.keys() & hashing.keys()
    for one in pieces:
        if one.function in both and one.id == "cache_trusted_file":
            other = reopening[one.function or ""]
            saving_s = (one.saving_s or 0) + (other.saving_s or 0)
            because = f"{other.evidence}; {one.evidence}"
            text = f"{other.text} Each read hashes it again."
            yield replace(one, text=text, saving_s=saving_s, evidence=because)
        elif not (one.function in both and one.id == "keep_files_open"):
            yield one


def apply(case: GramineAdviceContext) -> Iterator[Advice]:
    bound = ", ".join(mounts.bound_to_measurement(case.manifest))
    for advice in _gathered([advice for rule in RULES for advice in rule(case)]):
        in_force = all(case.manifest.find(key) == value for key, value in advice.set.items())
        if advice.set and in_force and not (advice.remove or advice.error):  # 1 equals true
            continue
        if (advice.set or advice.remove) and bound:
            warning = (
                f"any edit of the manifest makes the files in {bound} unreadable (_sgx_mrenclave)."
            )
            price = f"{warning} {advice.price[:1].upper()}{advice.price[1:]}"
            advice = replace(advice, price=price.strip())
        yield advice
