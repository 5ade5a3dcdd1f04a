"""Advice on how Gramine is built and configured."""

from collections.abc import Iterator

from .....manifests import check
from ....causes import (
    debug_build,
    libos,
    memory_encryption,
    startup,
    transitions,
)
from ....observations import evidence
from ....result import Advice
from .context import VERBOSE_LEVELS, GramineAdviceContext

# Parsing takes seconds from about here, in every process.
_MANY_TRUSTED_FILES = 20_000
_FATAL = ("missing_key", "untrusted_file")
_CPU_FLAGS = {"avx": "avx", "avx512": "avx512f"}


def mistakes(case: GramineAdviceContext) -> Iterator[Advice]:
    for found in check.mistakes(case.manifest, case.version):
        if found.id in _FATAL and evidence.manifest_has_run(case.facts):
            continue  # it ran
        yield Advice(
            *(found.id, "", found.text, found.keys_to_set),
            price=found.price,
            remove=list(found.keys_to_remove),
            error=found.refused,
        )
    yield from _exinfo(case)


def _exinfo(case: GramineAdviceContext) -> Iterator[Advice]:
    """It sets nothing, since the price is the user's to weigh. A run that worked settles it."""
    facts = case.facts
    runs = case.observations.runs.sgx + [run for run in facts.runs if run.role == "emulated"]
    has_worked = any(
        run.status == 0 or (not evidence.runs_were_watched(facts) and run.wall_s) for run in runs
    )
    if check.may_need_exinfo(case.manifest, case.version) and not has_worked:
        yield Advice(
            "edmm_exinfo",
            "",
            "With EDMM, a page that is added on first use (MAP_NORESERVE, MADV_DONTNEED) ends the "
            "run with `Host injected malicious signal`. Only if that happens, set "
            "sgx.use_exinfo = true.",
            evidence="sgx.edmm_enable is set without sgx.use_exinfo",
            price="faults then reach the program, whose handler may print stacks and registers "
            "and so leak data. It also changes the seal keys: sealed files become unreadable.",
        )


def logging(case: GramineAdviceContext) -> Iterator[Advice]:
    level = case.manifest.log_level
    seconds = case.seconds(debug_build.LOGGING)
    suspect = level in VERBOSE_LEVELS[1:] or case.logged("trace") or case.logged("debug")
    if seconds or (suspect and not case.profiled):
        yield Advice(
            "log_level",
            "debug_build",
            "Turn logging down: each line is an OCALL, and may leak data.",
            {"loader.log_level": "error"},
            seconds or None,
            evidence=case.because(debug_build.LOGGING) or "the log level is above warning",
            price="only errors are logged.",
        )
    profiled = case.manifest.get("sgx.profile.enable", "none") in ("main", "all")
    if profiled and case.manifest.get("sgx.debug", False):
        yield Advice(
            "profiling_off",
            "debug_build",
            "Take the profiler out of the manifest: sgxprof sets it in its own copies.",
            {"sgx.profile.enable": "none"},
            evidence="sgx.profile.enable is set, which slows every AEX or OCALL",
        )


def release_build(case: GramineAdviceContext) -> Iterator[Advice]:
    if case.facts.gramine.build == "debug" and (seconds := case.seconds(debug_build.DEBUG_OCALLS)):
        yield Advice(
            "release_build",
            "debug_build",
            "Run on a release build of Gramine, as its packages are.",
            saving_s=seconds,
            evidence=case.because(debug_build.DEBUG_OCALLS),
        )


def cpu_features(case: GramineAdviceContext) -> Iterator[Advice]:
    flags, manifest = case.observations.machine.cpu_flags, case.manifest
    if case.version < (1, 6):
        return
    for feature, flag in _CPU_FLAGS.items():
        key = f"sgx.cpu_features.{feature}"
        suspect = (flag in flags and case.seconds(memory_encryption.ID)) or not case.profiled
        if manifest.find(key) == "disabled" and suspect:
            yield Advice(
                "cpu_features",
                "memory_encryption",
                f"Let the enclave use {feature.upper()}: without it, libraries pick slower code.",
                {key: "unspecified"},
                evidence=f"{key} is disabled",
                price="each OCALL saves more registers.",
            )
    amx = manifest.get("sgx.cpu_features.amx", "unspecified")
    if "amx_tile" in flags and amx == "unspecified" and case.seconds(transitions.ID):
        yield Advice(
            "cpu_features",
            "transitions",
            "If the program does not use AMX, disable it: every OCALL saves its 8 KiB of state.",
            {"sgx.cpu_features.amx": "disabled"},
            evidence="this CPU has AMX, and the manifest leaves it on",
            price="AMX instructions become illegal.",
        )


def huge_manifest(case: GramineAdviceContext) -> Iterator[Advice]:
    entries, seconds = len(case.manifest.trusted_files), case.seconds(startup.MANIFEST)
    if seconds or (entries >= _MANY_TRUSTED_FILES and not case.profiled):
        yield Advice(
            "huge_manifest",
            "startup",
            f"Trust files rather than whole folders: the {entries:,} trusted files are parsed "
            "twice in each process, and searched one by one.",
            saving_s=seconds or None,
            evidence=case.because(startup.MANIFEST) or f"{entries:,} trusted files",
            price="the list must follow what the program opens.",
        )


def pointer_checks(case: GramineAdviceContext) -> Iterator[Advice]:
    if seconds := case.seconds(libos.POINTER_CHECKS):
        yield Advice(
            "check_invalid_pointers",
            "libos",
            "Skip the check of each system call's pointers, which takes a global lock.",
            {"libos.check_invalid_pointers": False},
            seconds,
            evidence=case.because(libos.POINTER_CHECKS),
            price="a bad pointer crashes the program instead of returning EFAULT.",
        )
