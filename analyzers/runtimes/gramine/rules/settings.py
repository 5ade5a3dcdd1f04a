"""Gives advice on mistakes in a Gramine manifest, and on settings that slow down any program.

Most rules advise if their setting was measured to cost time. Where the enclave's time was not
sampled, as for `sgxprof lint`, the setting alone is reason enough. In a piece of advice, `set` has
the manifest keys to change, and `price` is what the user gives up by that. An OCALL is a call from
the enclave to the host, and an AEX is an exit from the enclave at an interrupt or a fault.
"""

from collections.abc import Iterator

from .....manifests import check
from ....causes import debug_build, libos, memory_encryption, startup, transitions
from ....observations import evidence
from ....result import Advice
from .context import GramineAdviceContext

# From about this many trusted files, parsing the manifest takes seconds in every process. The figure
# is used only where time was not sampled. Otherwise the measured time of parsing decides.
_MANY_TRUSTED_FILES = 20_000
# These kinds of mistake are inferred from what a manifest lacks. A run of it disproves them.
_DISPROVED_BY_A_RUN = ("missing_key", "untrusted_file")
_COSTLY_LOG_LEVELS = ("debug", "trace", "all")
# This maps a feature's name in a manifest to its flag in /proc/cpuinfo.
_CPU_FLAG_BY_FEATURE = {"avx": "avx", "avx512": "avx512f"}


def mistakes(context: GramineAdviceContext) -> Iterator[Advice]:
    """Reports what Gramine refuses or silently ignores in the manifest."""
    for mistake in check.mistakes(context.manifest, context.version):
        if mistake.id in _DISPROVED_BY_A_RUN and evidence.manifest_has_run(context.facts):
            continue
        yield Advice(
            id=mistake.id,
            cause="",
            text=mistake.text,
            set=mistake.keys_to_set,
            remove=list(mistake.keys_to_remove),
            price=mistake.price,
            error=mistake.refused,
        )


def exinfo(context: GramineAdviceContext) -> Iterator[Advice]:
    """Warns that adding pages at run time (EDMM) may need sgx.use_exinfo, unless a run succeeded.

    The advice sets no key, since only the user can weigh the risk of that setting.
    """
    if not check.may_need_exinfo(context.manifest, context.version):
        return
    emulated_runs = [run for run in context.facts.runs if run.role == "emulated"]
    for run in context.observations.runs.sgx + emulated_runs:
        # Of a run that sgxprof did not watch there may be no status, but a time shows that it ended.
        if run.status == 0 or (run.wall_s and not evidence.runs_were_watched(context.facts)):
            return
    yield Advice(
        id="edmm_exinfo",
        cause="",
        text="With EDMM, a page that is added on first use (MAP_NORESERVE, MADV_DONTNEED) ends "
        "the run with `Host injected malicious signal`. Only if that happens, set "
        "sgx.use_exinfo = true.",
        evidence="sgx.edmm_enable is set without sgx.use_exinfo",
        price="faults then reach the program, whose handler may print stacks and registers and so "
        "leak data. It also changes the seal keys: sealed files become unreadable.",
    )


def log_level(context: GramineAdviceContext) -> Iterator[Advice]:
    seconds = context.seconds(debug_build.LOGGING)
    is_verbose = (
        context.manifest.log_level in _COSTLY_LOG_LEVELS
        or context.logged("trace")
        or context.logged("debug")
    )
    if seconds or (is_verbose and not context.has_time_samples):
        yield Advice(
            id="log_level",
            cause="debug_build",
            text="Turn logging down: each line is an OCALL, and may leak data.",
            set={"loader.log_level": "error"},
            saving_s=seconds or None,
            evidence=context.evidence(debug_build.LOGGING) or "the log level is above warning",
            price="only errors are logged.",
        )


def profiler(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises turning off Gramine's own profiler, if the manifest has it on."""
    is_enabled = context.manifest.get("sgx.profile.enable", "none") in ("main", "all")
    if is_enabled and context.manifest.get("sgx.debug", False):
        yield Advice(
            id="profiling_off",
            cause="debug_build",
            text="Take the profiler out of the manifest: sgxprof sets it in its own copies.",
            set={"sgx.profile.enable": "none"},
            evidence="sgx.profile.enable is set, which slows every AEX or OCALL",
        )


def release_build(context: GramineAdviceContext) -> Iterator[Advice]:
    seconds = context.seconds(debug_build.DEBUG_OCALLS)
    if seconds and context.facts.gramine.build == "debug":
        yield Advice(
            id="release_build",
            cause="debug_build",
            text="Run on a release build of Gramine, as its packages are.",
            saving_s=seconds,
            evidence=context.evidence(debug_build.DEBUG_OCALLS),
        )


def cpu_features(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises allowing the AVX instructions, and disabling AMX, whose registers are slow to save."""
    if context.version < (1, 6):  # Earlier versions have no sgx.cpu_features.
        return
    cpu_flags = context.observations.machine.cpu_flags
    # Whatever slows the program's own code in the enclave is booked as memory encryption.
    is_own_code_slower = context.seconds(memory_encryption.ID) > 0
    for feature, flag in _CPU_FLAG_BY_FEATURE.items():
        key = f"sgx.cpu_features.{feature}"
        may_matter = (flag in cpu_flags and is_own_code_slower) or not context.has_time_samples
        if context.manifest.find(key) == "disabled" and may_matter:
            yield Advice(
                id="cpu_features",
                cause="memory_encryption",
                text=f"Let the enclave use {feature.upper()}: without it, libraries pick slower "
                "code.",
                set={key: "unspecified"},
                evidence=f"{key} is disabled",
                price="each OCALL saves more registers.",
            )
    amx_setting = context.manifest.get("sgx.cpu_features.amx", "unspecified")
    if "amx_tile" in cpu_flags and amx_setting == "unspecified" and context.seconds(transitions.ID):
        yield Advice(
            id="cpu_features",
            cause="transitions",
            text="If the program does not use AMX, disable it: every OCALL saves its 8 KiB of "
            "state.",
            set={"sgx.cpu_features.amx": "disabled"},
            evidence="this CPU has AMX, and the manifest leaves it on",
            price="AMX instructions become illegal.",
        )


def huge_manifest(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises a shorter list of trusted files, the files whose hashes the manifest holds."""
    file_count = len(context.manifest.trusted_files)
    seconds = context.seconds(startup.MANIFEST)
    if seconds or (file_count >= _MANY_TRUSTED_FILES and not context.has_time_samples):
        yield Advice(
            id="huge_manifest",
            cause="startup",
            text=f"Trust files rather than whole folders: the {file_count:,} trusted files are "
            "parsed twice in each process, and searched one by one.",
            saving_s=seconds or None,
            evidence=context.evidence(startup.MANIFEST) or f"{file_count:,} trusted files",
            price="the list must follow what the program opens.",
        )


def pointer_checks(context: GramineAdviceContext) -> Iterator[Advice]:
    if seconds := context.seconds(libos.POINTER_CHECKS):
        yield Advice(
            id="check_invalid_pointers",
            cause="libos",
            text="Skip the check of each system call's pointers, which takes a global lock.",
            set={"libos.check_invalid_pointers": False},
            saving_s=seconds,
            evidence=context.evidence(libos.POINTER_CHECKS),
            price="a bad pointer crashes the program instead of returning EFAULT.",
        )
