"""Says what in a Gramine manifest made a system call fail, and which change would mend that.

A *suspect* is such a refusal with its mend. Every healthy program provokes some: it looks for
locales, for the linker's cache, and for system calls that it can do without. Those are left out, or
marked as usually harmless. The words of a suspect go into the recording, so they name only files
that exist, libraries, and Linux's system calls.
"""

from __future__ import annotations

import errno
import hashlib
import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from ....core.memory import Shortage
from ....core.units import GIB, MIB, format_size, manifest_size, power_of_two_above
from ....manifests import mounts
from ....manifests.manifest import Manifest
from ...host import syscall_names
from .refused_calls import ARENA, AT_START, JAVA_HEAP, LOADING, RefusedCall, is_library

TRUSTED, ALLOWED, MOUNTS = "sgx.trusted_files", "sgx.allowed_files", "fs.mounts"
SIZE, EDMM = "sgx.enclave_size", "sgx.edmm_enable"
MEMORY = "memory"  # the subject of every refusal of memory
LACKS_CALL = "Gramine lacks the system call"
_MOCKS = "sys.debug__mock_syscalls"
_DEFAULT_DESCRIPTORS = 900  # Gramine's sys.fds.limit
_ROOMY_START_BYTES = 256 * MIB  # Gramine's default size
_MOST_EDMM_BYTES = 1024 * GIB  # Gramine's default size with EDMM
_SMALL_REQUEST_SHARE = 1 / 32  # of the enclave
_PRICE_OF_EDMM = (
    "Without EDMM, an enclave of that size would not fit this machine. EDMM needs SGX2 and Linux "
    "6.0, and sgx.use_exinfo changes the seal keys."
)

# Gramine answers for the first three itself, and the C library does without the others.
_NEVER_NEEDED = re.compile(
    r"/(?:dev|proc|sys)/.*|/etc/ld\.so\.(?:cache|preload)|.*/glibc-hwcaps/.*"
    r"|/usr/(?:lib|share)/locale/.*|.*/gconv/gconv-modules.*|.*/__pycache__/.*"
)
# Many programs read these if they can. A few cannot start without them.
_SELDOM_NEEDED = re.compile(
    r"/etc/(?:localtime|timezone|nsswitch\.conf|passwd|group|hosts|host\.conf|resolv\.conf"
    r"|gai\.conf|services|protocols|inputrc|selinux/.*)|.*/openssl\.cnf|.*/(?:zoneinfo|terminfo)/.*"
    r"|.*/libnss_\w+\.so.*|.*/\.\w+(?:rc|_history)"
)
# The C library and common runtimes try these, and have another way if they fail.
_CALLS_WITH_A_FALLBACK = frozenset(
    {
        *("rseq", "clone3", "faccessat2", "mremap", "statx", "membarrier", "close_range"),
        *("copy_file_range", "splice", "renameat2", "openat2", "epoll_pwait2", "pidfd_open"),
        *("io_uring_setup", "get_mempolicy", "set_mempolicy", "sched_getattr", "arch_prctl"),
        *("getxattr", "lgetxattr", "fgetxattr", "listxattr", "llistxattr", "flistxattr"),
        *("ioctl", "madvise", "getrusage", "times"),
    }
)
# These return nothing but success, and do nothing that matters to an enclave, so Gramine can be
# told to pretend. Programs seldom check the result of the second group.
_CALLS_TO_MOCK = ("setresuid", "setresgid", "setreuid", "setregid", "capset")
_UNCHECKED_CALLS_TO_MOCK = ("prctl", "personality", "ioprio_set", "readahead", "utimensat")
_LIBRARY_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/local/lib", "/usr/lib")
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
_ON_THE_HOST = (
    "The host can read and change an allowed file: for secret data, use an encrypted mount."
)


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A refusal that may have made the program fail."""

    subject: str  # Two suspects with the same subject are one refusal, seen in two runs.
    cause: str  # words that follow "because"
    set: dict[str, Any] = field(default_factory=dict)  # new values of keys
    add: dict[str, list[Any]] = field(default_factory=dict)  # new entries of lists
    remark: str = ""  # the mend's price, or what to do where no line mends it
    rehash: str = ""  # the host path of a trusted file that has changed
    is_usually_harmless: bool = False
    # A copy must never be allowed to write to more of the user's files, so such a mend is not tried.
    can_be_tried: bool = True
    call: RefusedCall | None = None
    shortage: Shortage | None = None  # the memory that ran out, for a refusal of memory


@dataclass(frozen=True, kw_only=True)
class SizeLimits:
    """How large an enclave may be tried."""

    free_bytes: int  # The host has this much memory left.
    # A program that fills this much in small requests is taken to have no bound.
    piecemeal_bytes: int | None = None
    has_edmm: bool = False  # The user's own manifest has it.
    has_enclave: bool = True  # Under gramine-direct, the size limits nothing.
    sizes_java_heap: bool = True  # A JVM's heap is a share of the enclave, unless a flag sizes it.


_FULL_JAVA_HEAP = Suspect(
    subject=JAVA_HEAP,
    cause="the JVM's heap is full",
    remark="Raise -Xmx. The JVM reserves all of it, so sgx.enclave_size may have to grow too.",
    can_be_tried=False,
)


def has_java_heap_flag(manifest: Manifest, arguments: Iterable[str]) -> bool:
    """Says whether the command or the manifest gives a JVM's heap a size."""
    settings = [manifest.find("loader.argv"), manifest.find("loader.env"), list(arguments)]
    return re.search(r"-Xmx\d|-XX:MaxHeapSize=", str(settings)) is not None


def suspects(
    calls: Iterable[RefusedCall], manifest: Manifest, *, limits: SizeLimits, copies_root: str = ""
) -> list[Suspect]:
    """Returns the suspects among the failed calls, in their order, but the harmless ones last.

    `copies_root` is the folder of the throwaway files, if the calls are those of a copy.
    """
    by_subject: dict[str, Suspect] = {}
    for call in calls:
        if call.kind in ("absent", "denied"):
            suspect = _file(call, manifest)
        elif call.kind == "changed":
            suspect = _changed_file(call.name.removeprefix(copies_root))
        elif call.kind == "call":
            suspect = _system_call(syscall_names.public(call.name))
        elif call.kind == "connection":  # It was sgxprof that refused it.
            continue
        elif call.name == JAVA_HEAP and not limits.sizes_java_heap:
            suspect = _FULL_JAVA_HEAP
        elif call.kind == "memory":
            suspect = _memory(call, manifest, limits) if limits.has_enclave else _host_memory(call)
        else:
            suspect = _limit(call, manifest)
        if not suspect:
            continue
        later = by_subject.get(suspect.subject)
        if not later or (later.is_usually_harmless and not suspect.is_usually_harmless):
            by_subject[suspect.subject] = replace(suspect, call=call)
    return sorted(by_subject.values(), key=lambda suspect: suspect.is_usually_harmless)


def changes(manifest: Manifest, mended: Iterable[Suspect]) -> dict[str, Any]:
    """Returns the keys to set in a finished manifest, whose trusted files need their hashes."""
    keys: dict[str, Any] = {}

    def entries(key: str) -> list[Any]:
        found: list[Any] = keys.setdefault(key, list(manifest.get(key, list[Any]())))
        return found

    for suspect in mended:
        keys |= suspect.set
        for key, added in suspect.add.items():
            entries(key).extend(map(_hashed, added) if key == TRUSTED else added)
        if suspect.rehash:
            keys[TRUSTED] = [
                _hashed(entry["uri"]) if _names(entry, suspect.rehash) else entry
                for entry in entries(TRUSTED)
            ]
    return keys


def without_connections(manifest: Manifest) -> Manifest:
    """Returns a manifest under which `connect` fails. It takes Gramine 1.8 or later."""
    mocks = [*manifest.get(_MOCKS, list[Any]()), {"name": "connect", "return": -errno.EACCES}]
    return manifest.changed({_MOCKS: mocks})


def _names(entry: object, path: str) -> bool:
    return isinstance(entry, dict) and os.path.normpath(mounts.host_path(entry["uri"])) == path


def _hashed(uri: str) -> dict[str, str]:
    with Path(mounts.host_path(uri)).open("rb") as file:
        return {"uri": uri, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _is_readable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113  of any length


def _is_folder(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  of any length


def _on_host(manifest: Manifest, path: str) -> str | None:
    """Returns the host path as the manifest must spell it, or None if the mount is not a plain one."""
    # Without fs.root, the enclave's root is the folder in which Gramine was started.
    by_mount_point: dict[str, dict[str, Any]] = {"/": {"uri": "file:."}}
    for mount in mounts.mounts(manifest):
        by_mount_point[posixpath.normpath(str(mount.get("path", "/")))] = mount
    inside = PurePosixPath(path)
    point = next(point for point in (inside, *inside.parents) if str(point) in by_mount_point)
    mount = by_mount_point[str(point)]
    if mount.get("type", "chroot") != "chroot" or not str(mount.get("uri")).startswith("file:"):
        return None
    return os.path.normpath(Path(mounts.host_path(mount["uri"]), inside.relative_to(point)))


def _is_listed(path: str, uris: Iterable[object]) -> bool:
    folders = (os.path.normpath(mounts.host_path(uri)) for uri in uris)
    return any(mounts.relative_path(path, folder=folder) is not None for folder in folders)


def _file(call: RefusedCall, manifest: Manifest) -> Suspect | None:
    host_path = _on_host(manifest, call.name)
    if not host_path or _NEVER_NEEDED.fullmatch(call.name):
        return None
    if _is_listed(host_path, manifest.get(ALLOWED, list[Any]())):
        return None
    if call.writes:
        suspect = _written_file(call, host_path, manifest)
    else:
        suspect = _read_file(call.name, host_path, manifest)
    if suspect and _SELDOM_NEEDED.fullmatch(call.name):
        return replace(suspect, is_usually_harmless=True)
    return suspect


def _read_file(path: str, host_path: str, manifest: Manifest) -> Suspect | None:
    name = posixpath.basename(path)
    noun = "the library " if is_library(name) else ""
    subject = name if noun else path
    if _is_readable(host_path):
        if _is_listed(host_path, manifest.trusted_files):
            return None
        return Suspect(
            subject=subject,
            cause=f"{noun}{host_path} is not among the manifest's trusted files",
            add={TRUSTED: [f"file:{host_path}"]},
        )
    places = [path, *(f"{folder}/{name}" for folder in _LIBRARY_FOLDERS if noun)]
    source = next(filter(_is_readable, places), None)
    if not source:
        return None
    # The linker looks in the folders of LD_LIBRARY_PATH first, and then in many that do not exist.
    searched = (manifest.env("LD_LIBRARY_PATH") or "").split(":")
    if source != path and posixpath.dirname(path) not in searched:
        return None
    add: dict[str, list[Any]] = {MOUNTS: [{"path": path, "uri": f"file:{source}"}]}
    if not _is_listed(source, manifest.trusted_files):
        add[TRUSTED] = [f"file:{source}"]
    return Suspect(subject=subject, cause=f"the manifest does not mount {noun}{source}", add=add)


def _written_file(call: RefusedCall, host_path: str, manifest: Manifest) -> Suspect | None:
    folder = posixpath.dirname(call.name)
    if folder in _TEMPORARY_FOLDERS:
        return Suspect(
            subject=folder,
            cause=f"the manifest gives the program no {folder} to write to",
            add={MOUNTS: [{"type": "tmpfs", "path": folder}]},
            remark="The files of a tmpfs take the enclave's memory, and end with their process.",
        )
    add: dict[str, list[Any]] = {}
    if call.kind == "absent":
        if _is_folder(posixpath.dirname(host_path) or ".") or not _is_folder(folder):
            return None  # The host has no such file either.
        add[MOUNTS], host_path = [{"path": folder, "uri": f"file:{folder}"}], call.name
    remark = _ON_THE_HOST
    if _is_listed(host_path, manifest.trusted_files):
        cause = f"the program writes to {host_path}, which is trusted, and so can only be read"
        remark = f"Take it out of {TRUSTED}. {remark}"
    elif _is_readable(host_path):
        cause = f"the manifest does not allow the program to write to {host_path}"
    else:  # The name of a file that does not exist may be the program's data.
        host_path = (posixpath.dirname(host_path) or ".") + "/"
        cause = f"the manifest does not allow the program to create a file in {host_path}"
        remark = f"If the file's name is always the same, allow only that file. {remark}"
    add[ALLOWED] = [f"file:{host_path}"]
    return Suspect(subject=host_path, cause=cause, add=add, remark=remark, can_be_tried=False)


def _changed_file(host_path: str) -> Suspect | None:
    if not _is_readable(host_path):
        return None
    return Suspect(
        subject=host_path,
        cause=f"the trusted file {host_path} has changed since the manifest was made",
        rehash=os.path.normpath(host_path),
        remark="If you expected that change, run gramine-manifest and gramine-sgx-sign again.",
    )


def _system_call(name: str) -> Suspect | None:
    if name in _CALLS_WITH_A_FALLBACK:
        return None
    cause = f"{LACKS_CALL} {name}"
    if name == "flock":
        return Suspect(
            subject=name,
            cause="the manifest does not turn on the system call flock",
            set={"sys.experimental__enable_flock": True},
            remark="Such a lock holds only among the enclave's own processes.",
        )
    if name in (*_CALLS_TO_MOCK, *_UNCHECKED_CALLS_TO_MOCK):
        return Suspect(
            subject=name,
            cause=cause,
            add={_MOCKS: [{"name": name, "return": 0}]},
            remark="A mocked call reports success and does nothing, so rely on none for security.",
            is_usually_harmless=name in _UNCHECKED_CALLS_TO_MOCK,
        )
    remark = "No line of the manifest provides it. Turn off the feature that makes this call."
    return Suspect(subject=name, cause=cause, remark=remark, can_be_tried=False)


def _limit(call: RefusedCall, manifest: Manifest) -> Suspect:
    if call.kind == "threads":
        return Suspect(
            subject=call.kind,
            cause="the enclave has too few threads (sgx.max_threads)",
            set={"sgx.max_threads": 2 * manifest.max_threads},
        )
    if call.kind == "descriptors":
        limit = manifest.get("sys.fds.limit", _DEFAULT_DESCRIPTORS)
        return Suspect(
            subject=call.kind,
            cause="the enclave has too few file descriptors (sys.fds.limit)",
            set={"sys.fds.limit": 4 * limit},
        )
    return Suspect(
        subject=call.kind,
        cause="the program starts a process, which the manifest forbids",
        set={"sys.disallow_subprocesses": False},
    )


def _memory(call: RefusedCall, manifest: Manifest, limits: SizeLimits) -> Suspect:
    """Proposes an enclave that is surely larger than the last. A search can then narrow it down."""
    size_bytes = manifest.enclave_bytes
    is_piecemeal = is_small_request(call.size_bytes, enclave_bytes=size_bytes)
    size_bytes = 4 * size_bytes if is_piecemeal else size_bytes + call.size_bytes
    if call.name in (AT_START, LOADING):
        size_bytes = max(size_bytes, _ROOMY_START_BYTES)
    size_bytes = power_of_two_above(size_bytes)
    most_bytes = limits.free_bytes
    if is_piecemeal and limits.piecemeal_bytes:
        most_bytes = min(most_bytes, limits.piecemeal_bytes)
    if manifest.enclave_bytes < most_bytes and is_piecemeal:
        size_bytes = min(size_bytes, max(_power_of_two_in(most_bytes), 2 * manifest.enclave_bytes))

    # With EDMM, addresses that are only reserved take none of the host's memory.
    is_free = call.is_reservation and not is_piecemeal and size_bytes <= _MOST_EDMM_BYTES
    keys: dict[str, Any] = {SIZE: manifest_size(size_bytes)}
    remark = ""
    if not limits.has_edmm and (manifest.edmm or (is_free and size_bytes > most_bytes)):
        # No search narrows this size down, so it has room wherever the program is loaded.
        roomy_bytes = power_of_two_above(manifest.enclave_bytes + 2 * call.size_bytes)
        keys[SIZE] = manifest_size(max(size_bytes, min(roomy_bytes, _MOST_EDMM_BYTES)))
        keys |= {EDMM: True, "sgx.use_exinfo": True}
        if manifest.find("sgx.preheat_enclave") is not None:
            keys["sgx.preheat_enclave"] = False
        remark = _PRICE_OF_EDMM
    elif size_bytes > limits.free_bytes and not is_free:
        remark = f"This machine has only {format_size(limits.free_bytes)} free."
    return Suspect(
        subject=MEMORY,
        cause="the enclave has too little memory (sgx.enclave_size)",
        set=keys,
        remark=remark,
        # malloc does without a thread's arena, and a program may make do with less than it wanted.
        is_usually_harmless=call.name in (ARENA, LOADING) or (call.made_do and not is_piecemeal),
        can_be_tried=is_free or size_bytes <= most_bytes,
        shortage="enclave",
    )


def _host_memory(call: RefusedCall) -> Suspect:
    return Suspect(
        subject="host",
        cause="the host refused memory",
        remark="gramine-direct has no enclave to fill. Check the free RAM and `ulimit -v`.",
        is_usually_harmless=call.name in (ARENA, LOADING) or call.made_do,
        can_be_tried=False,
        shortage="host",
    )


def is_small_request(request_bytes: int, *, enclave_bytes: int) -> bool:
    """Says whether a refused request is only the last of many, and says little about the need."""
    return request_bytes <= enclave_bytes * _SMALL_REQUEST_SHARE


def _power_of_two_in(size_bytes: int) -> int:
    return 1 << (size_bytes.bit_length() - 1)
