"""The ways in which Gramine fails to start a program, and what to do about each."""

import re

from ..manifests.install import BUILD_GUIDE

_DEBUG_BUILD = f"or use a build made with --buildtype=debugoptimized ({BUILD_GUIDE})"

# The first that matches wins, so the general ones come last.
_REFUSALS = (
    (
        ("Cannot open /dev/sgx_enclave (Permission denied",),
        "You may not open /dev/sgx_enclave. Join the group that owns it (usually `sgx`), and log "
        "in again.",
    ),
    (
        ("Cannot open /dev/sgx", "Cannot open /dev/isgx"),
        "This machine has no SGX device. Enable SGX in the firmware and use Linux 5.11 or later; "
        "in a container, pass --device /dev/sgx_enclave. `sgxprof doctor` says what is missing. "
        "Without SGX, `sgxprof record --emulate -- gramine-sgx APP` gives exact counts and a "
        "forecast, and `sgxprof record -- PROGRAM` a forecast from the native program.",
    ),
    (
        ("Invalid application path specified",),
        "Gramine cannot find the manifest. Run from the manifest's folder, and name it without its "
        ".manifest.sgx ending; `gramine-sgx-sign` makes that file.",
    ),
    (
        ("is specified in non-debug mode",),
        "The manifest sets sgx.enable_stats, which a release build of Gramine refuses. Remove the "
        f"key (sgxprof sets it in its own copies), {_DEBUG_BUILD}.",
    ),
    (
        ("SGX profiling works only when Gramine is compiled",),
        "The manifest sets sgx.profile.enable, which a release build of Gramine refuses. Remove "
        f"the sgx.profile keys (sgxprof sets them in its own copies), {_DEBUG_BUILD}.",
    ),
    (
        ("Cannot use 'sgx.profile' with a production enclave", "Reading TCS.FLAGS.DBGOPTIN failed"),
        "The manifest asks for a profile or statistics without sgx.debug. Remove the sgx.profile "
        "and sgx.enable_stats keys and sign it again: sgxprof sets them in its own copies.",
    ),
    (
        ("Enclave initialization IOCTL failed",),
        "The signature does not match the enclave: the manifest was edited after signing, or was "
        "signed by another Gramine than the one that runs it. Sign it again with this Gramine's "
        "gramine-sgx-sign.",
    ),
    (
        ("Hash of entrypoint does not match",),
        "loader.entrypoint.sha256 is not the hash of the LibOS that the manifest names, as after "
        "an upgrade of Gramine. Make the manifest again with gramine-manifest, and sign it.",
    ),
    (
        ("failed in init_elf_objects: Permission denied",),
        "The program or Gramine's runtime is not among sgx.trusted_files, or has changed since "
        "signing. Check that every mount that holds code is trusted, then run gramine-manifest "
        "and gramine-sgx-sign again.",
    ),
    (
        ("argv handling wasn't configured",),
        "The manifest does not accept arguments. Set loader.argv, or "
        "loader.insecure__use_cmdline_argv = true, and sign it again.",
    ),
    (
        ("EDMM feature was requested",),
        "The manifest sets sgx.edmm_enable, which needs SGX2 and Linux 6.0. Remove it and sign "
        "the manifest again.",
    ),
    (
        ("load_enclave() failed", "PAL failed", "libos_init() failed", "Parsing manifest failed"),
        "Gramine could not start the program. Make the command work by itself first.",
    ),
)
# What a shell, and the dynamic linker, exit with when a program cannot be run.
_NOT_STARTED = (126, 127)
_FROM_A_CHILD = re.compile(r"\[P(?!1:)\d+:.*")


def diagnose(log_text: str, status: int | None) -> str | None:
    """Why the program never ran, or None if it did. Statistics in the log prove nothing."""
    if status == 0:
        return None
    # A child enclave that fails is the program's problem; the program itself did start.
    log_text = _FROM_A_CHILD.sub("", log_text)
    for marks, remedy in _REFUSALS:
        if any(mark in log_text for mark in marks):
            return remedy
    if status in _NOT_STARTED:
        return (
            f"The program or one of its libraries could not be loaded (status {status}). Make "
            "the command work by itself first."
        )
    return None
