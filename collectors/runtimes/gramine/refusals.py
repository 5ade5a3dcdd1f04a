"""Recognises from Gramine's log why it failed to start a program, and says what to do about it."""

import re

from ....manifests.install import BUILD_GUIDE

_DEBUG_BUILD = f"or use a build made with --buildtype=debugoptimized ({BUILD_GUIDE})"

_TOO_SMALL = (
    "The enclave is too small to hold Gramine and the program. Raise sgx.enclave_size, or lower "
    "sys.stack.size and sys.brk.max_size, and sign the manifest again."
)
TOO_SMALL_PATTERNS = (
    "Allocating buffer to hold loader entrypoint",
    r"pal_rtld\.c:\d+ g_entrypoint_map",
    r"(libos_init\(\) failed|PAL failed).{0,200}(Cannot allocate|Not enough|Out of) memory",
    "failed to allocate initial PAL internal memory",
    "Failed to bookkeep memory for all LOAD segments",
    "Failed to prepare mapping for segment",
    "Unable to load loader entrypoint: -16",  # the PAL's number for a lack of memory
)
# Gramine says this of a program that does not fit, and also of one that is damaged.
NOT_MAPPED = "error: Failed to map file:"

# Each entry has patterns for the log, which ignore case, and the message for the user. The first
# entry that matches wins, so the general ones come last.
_REFUSALS = (
    (
        (r"Cannot open /dev/[\w/]{1,20} \((permission denied|operation not permitted)",),
        "You may not open the SGX device. Join the group that owns it (usually `sgx`), and log "
        "in again; in a container, pass --device /dev/sgx_enclave.",
    ),
    (
        ("Cannot open /dev/i?sgx", "Cannot open SGX driver device"),
        "This machine has no SGX device. Enable SGX in the firmware and use Linux 5.11 or later; "
        "in a container, pass --device /dev/sgx_enclave. `sgxprof doctor` says what is missing. "
        "Without SGX, `sgxprof record --emulate -- gramine-sgx APP` gives exact counts and a "
        "forecast, and `sgxprof record -- PROGRAM` a forecast from the native program.",
    ),
    (
        (
            "(Allocation of EPC memory|Enclave (creation|add-pages) IOCTL) failed: Cannot allocate",
            "Cannot map (zero|enclave) pages: Cannot allocate",
        ),
        "The host ran out of memory while it built the enclave, so a larger one would not help. "
        "Lower sgx.enclave_size, turn on sgx.edmm_enable, or give the host more: check the free "
        "RAM, a container's limit and `ulimit -v`.",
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
        ("Enclave size not a power of two",),
        "sgx.enclave_size must be a power of two, such as 256M, 512M or 1G. Change it, and sign "
        "the manifest again.",
    ),
    (
        (r"'sgx\.max_threads' (not found|must be a positive number)",),
        "sgx.max_threads is missing or zero. Set it to 4 or more, and sign the manifest again.",
    ),
    (
        (r"Too large 'sgx\.max_threads'",),
        "sgx.max_threads is above Gramine's limit. Lower it, and sign the manifest again.",
    ),
    (
        (r"Too large 'sgx\.insecure__rpc_thread_num'",),
        "sgx.insecure__rpc_thread_num is above Gramine's limit. Lower it, and sign the manifest "
        "again.",
    ),
    (
        ("EDMM feature was requested",),
        "The manifest sets sgx.edmm_enable, which needs SGX2 and Linux 6.0. Remove it and sign "
        "the manifest again.",
    ),
    (
        (r"libos_init\(\) failed in init_(threading|async_worker|ipc_worker): Cannot allocate",),
        "Gramine could not start its own threads. Raise sgx.max_threads to 4 or more or, if it is "
        "that already, sgx.enclave_size, and sign the manifest again.",
    ),
    (
        TOO_SMALL_PATTERNS,
        _TOO_SMALL,
    ),
    (
        ("Unable to load loader entrypoint", "Could not map loader entrypoint binary"),
        "loader.entrypoint names no LibOS that this Gramine can load: the file is missing, damaged, "
        "or another kind of ELF file. It must be gramine.libos, and the program belongs in "
        "libos.entrypoint. Then make and sign the manifest again.",
    ),
    (
        ("failed in init_exec_handle: (Permission denied|Operation not permitted)",),
        "Gramine may not run the file that libos.entrypoint names. Add it to sgx.trusted_files, "
        "check that it is an executable file, then run gramine-manifest and gramine-sgx-sign again.",
    ),
    (
        ("failed in init_exec_handle: Exec format error",),
        "libos.entrypoint names neither an ELF program nor a script that begins with #!. Name the "
        "program or its interpreter, and sign the manifest again.",
    ),
    (
        ("failed in init_exec_handle",),
        "libos.entrypoint names no file in the enclave. Give it the program's path under one of "
        "fs.mounts, and sign the manifest again.",
    ),
    (
        ("failed in init_elf_objects: No such file",),
        "Gramine cannot find its dynamic linker. Mount gramine.runtimedir(), put that mount first "
        "in loader.env.LD_LIBRARY_PATH, and sign the manifest again.",
    ),
    (
        ("Cannot connect to AESM service",),
        "sgx.remote_attestation needs Intel's aesmd service. Start it; in a container, share "
        "/var/run/aesmd.",
    ),
    (
        ("your manifest requires CPU features",),
        "The enclave could not be created, most likely since sgx.cpu_features requires what this "
        'CPU lacks. Set that key to "unspecified", and sign the manifest again.',
    ),
    (
        (
            r"(load_enclave|libos_init)\(\) failed",
            "PAL failed",
            "(Parsing|Reading) manifest failed",
            # The loader and the PAL give up with these before there is a LibOS.
            r"error: Cannot parse '(sgx|sys|loader)\.",
            "error: Failed to (initialize (enclave|SGX|host)|copy and sanitize topology)",
            "error: (init_cpuid|init_reserved_ranges|Creating (arguments|environments)) failed",
            "error: (Enclave overlaps with|Cannot allocate shared memory)",
            "manifest option makes no sense with EDMM",
            "Linux-SGX backend requires",
            "Unexpected values in Processor Extended State",
        ),
        "Gramine could not start the program. Make the command work by itself first.",
    ),
)
# A shell and the dynamic linker exit with these when a program cannot be run.
NOT_STARTED = (126, 127)
_FROM_A_CHILD = re.compile(r"\[P(?!1:)\d+:.*")


def diagnose(log_text: str, status: int | None) -> str | None:
    """Returns why the program never ran, with the remedy, or None if it did run.

    Gramine prints statistics even after a failed start, so they are no sign that it ran.
    """
    if status == 0:
        return None
    # A child enclave that fails is the program's problem; the program itself did start.
    log_text = _FROM_A_CHILD.sub("", log_text)
    for patterns, remedy in _REFUSALS:
        if any(re.search(pattern, log_text, re.IGNORECASE) for pattern in patterns):
            return remedy
    if status in NOT_STARTED and "Gramine is starting" in log_text:
        # The linker's own message goes to the standard output, like all of the program's.
        return (
            f"A library could not be loaded (status {status}). If the linker failed to map it, the "
            "enclave is too small: raise sgx.enclave_size. If it could not open it, mount and "
            "trust that file, and check loader.env.LD_LIBRARY_PATH."
        )
    if status in NOT_STARTED:
        return (
            f"The program or one of its libraries could not be loaded (status {status}). Make "
            "the command work by itself first."
        )
    return None


def may_be_too_small(log_text: str) -> bool:
    """Says whether a larger enclave may cure a failed start, which a copy can then find out."""
    return diagnose(log_text, None) == _TOO_SMALL or NOT_MAPPED in log_text
