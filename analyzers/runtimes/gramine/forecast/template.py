"""Writes a Gramine manifest template for a program, from the trace of a native run of it.

The template runs the same command with the same paths. It trusts the files that the run read, which
Gramine then checks against hashes, and allows those that the run wrote, which it does not check.
Temporary files go to a tmpfs or an encrypted mount, as `temporary` chooses.
A template is TOML with Jinja's markup, which `gramine-manifest` expands.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import PurePath

from .....core.memory import MemoryProfile
from .....core.secrets import REDACTED, lacks_words
from .....core.trace import Trace
from .....core.units import manifest_size
from .....manifests.manifest import HELPER_THREADS, Manifest
from . import memory, memory_table
from .files import PathClassifier
from .temporary import SYSTEM_FOLDERS, TemporaryFolder, temporary_folders

_RUNTIME_MOUNT_POINT = "/gramine-runtime"
_SCRATCH_MOUNT_POINT = "/gramine-scratch"
# The host's copies of these are not needed, as Gramine's own come first on the library path.
_GLIBC_LIBRARY = re.compile(r"lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|nss_(files|dns))\.so\.\d+")
_SHARED_LIBRARY = re.compile(r"lib.*\.so(\.\d+)*")
# JSON does not escape these, but to Jinja a brace begins markup, and TOML forbids DEL.
_NEEDS_ESCAPE = re.compile(r"[{\x7f]")
_GRAMINE_FILES = ('"file:{{ gramine.libos }}"', '"file:{{ gramine.runtimedir() }}/"')
# Gramine 1.7 needs this key as a string, which 1.9 refuses, and templates are given no version.
_LIBOS_ENTRYPOINT_LINES = """\
# Before 1.8, Gramine needs to be told its LibOS. Only its PAL shows a template which one this is.
{% set pal = gramine.pkglibdir.glob("*/libpal.so") | first %}
{% if pal and "entrypoint.uri".encode() not in pal.read_bytes() %}
loader.entrypoint = "file:{{ gramine.libos }}"
{% endif %}"""


def render(
    trace: Trace,
    program: str,
    command: list[str],
    is_server: bool,
    *,
    native_memory: MemoryProfile | None = None,
) -> str:
    """Returns the template's text. `program` is the absolute path of the command's first word.

    `native_memory`, whose stacks must have the native size, sizes the enclave more exactly.
    """
    no_manifest = Manifest({})
    paths = PathClassifier(trace, no_manifest)
    executables = [program, *(image.path for image in trace.images)]
    trusted_paths = _trusted_paths(trace, paths, executables=executables)
    libraries = [path for path in trusted_paths if _SHARED_LIBRARY.fullmatch(PurePath(path).name)]
    threads = max(process.threads for process in trace.processes)
    if native_memory:
        needed_bytes = memory_table.needed_bytes(native_memory, trace, no_manifest)
    else:
        needed_bytes = max(memory.peaks(trace, no_manifest))
    enclave_bytes = memory.enclave_bytes(needed_bytes)

    lines = [
        "# A start, from what one native run did. Check the results: it may need other files or "
        "memory.",
        f"libos.entrypoint = {_quoted(program)}",
        "# To take arguments from the command line, set loader.insecure__use_cmdline_argv instead.",
    ]
    if lacks_words(command):
        lines.append(f"# Put your arguments, each in quotes, in place of {REDACTED}.")
    lines += [
        f"loader.argv = [{', '.join(map(_argument, command))}]",
        f"loader.env.LD_LIBRARY_PATH = {_search_path([_RUNTIME_MOUNT_POINT, *_folders(libraries)])}",
        f"loader.env.PATH = {_search_path(_folders(executables))}",
    ]
    if threads > 1:
        lines += [
            "# glibc would otherwise want 64 MiB of the enclave for each thread.",
            'loader.env.MALLOC_ARENA_MAX = "1"',
        ]
    temporaries = temporary_folders(trace)
    scratch_folder, temporary_mounts = _temporary_mounts(temporaries)
    mounts = [
        '{ path = "' + _RUNTIME_MOUNT_POINT + '", uri = "file:{{ gramine.runtimedir() }}" }',
        *temporary_mounts,
    ]
    lines += [
        "# A program that sees less memory here may begin to use temporary files.",
        f"loader.env.TMPDIR = {_quoted(scratch_folder)}",
    ]
    if any(call.name == "flock" for call in trace.calls):
        lines += [
            "# The program calls flock, which Gramine offers only as an experiment.",
            "sys.experimental__enable_flock = true",
        ]
    if is_server:
        lines += ["# This lets the host stop the server.", "sys.enable_sigterm_injection = true"]
    spare_threads = (threads + 1) // 2
    lines += [
        "",
        "# Paths are the host's, and only the files that are listed below can be opened.",
        'fs.root.uri = "file:/"',
        f"fs.start_dir = {_quoted(trace.folder)}",
        *_list_lines("fs.mounts", mounts),
        "",
        f'sgx.enclave_size = "{manifest_size(enclave_bytes)}"',
        f"# {threads} of the program's, {HELPER_THREADS} of Gramine's, and some for those that are "
        "starting.",
        f"sgx.max_threads = {threads + HELPER_THREADS + spare_threads}",
        f'sys.stack.size = "{manifest_size(trace.stack_bytes)}"',
        "",
        *_list_lines("sgx.trusted_files", [*_GRAMINE_FILES, *map(_file_uri, trusted_paths)]),
    ]
    if allowed_paths := _allowed_paths(paths, trace=trace, temporaries=temporaries):
        lines += [
            "",
            "# INSECURE: the host can read and change these. Move them to an encrypted mount.",
            *_list_lines("sgx.allowed_files", map(_file_uri, allowed_paths)),
        ]
    return "\n".join([*lines, "", _LIBOS_ENTRYPOINT_LINES]) + "\n"


def _trusted_paths(trace: Trace, paths: PathClassifier, *, executables: list[str]) -> list[str]:
    """Returns the files that the run only read. The first executable is always among them."""
    used_paths = {call.target for call in trace.calls if not call.failed} | set(executables)
    return [
        path
        for path in sorted(used_paths)
        if (path == executables[0] or paths.is_trusted_file(path))
        and not _GLIBC_LIBRARY.fullmatch(PurePath(path).name)
    ]


def _temporary_mounts(temporaries: list[TemporaryFolder]) -> tuple[str, list[str]]:
    """Returns the folder for TMPDIR, and the entries of fs.mounts for temporary files."""
    scratch_folder = _SCRATCH_MOUNT_POINT
    scratch_mount = [_tmpfs_mount(_SCRATCH_MOUNT_POINT)]
    mounts = []
    for folder in temporaries:
        if folder.gets_mount:
            mounts += _safe_mount(folder, mount_point=folder.path)
            if folder.other_entries:
                mounts.append("# That would hide these from the program.")
            for path in folder.other_entries:
                mounts.append(f"{{ path = {_quoted(path)}, uri = {_file_uri(path)} }}")
            if folder.why_not_tmpfs:
                scratch_folder, scratch_mount = folder.path, []
        elif folder.is_systems and folder.has_changing_names and scratch_mount:
            scratch_mount = [
                f"# The program needs the host's {folder.path}, so only TMPDIR leads its temporary "
                "files here.",
                *_safe_mount(folder, mount_point=_SCRATCH_MOUNT_POINT),
            ]
    return scratch_folder, [*mounts, *scratch_mount]


def _tmpfs_mount(mount_point: str) -> str:
    return f'{{ path = {_quoted(mount_point)}, type = "tmpfs" }}'


def _safe_mount(folder: TemporaryFolder, *, mount_point: str) -> list[str]:
    """Returns a mount for a folder's temporary files, after a comment that says why it is so."""
    if not folder.why_not_tmpfs:
        return ["# Temporary files stay in the enclave's memory.", _tmpfs_mount(mount_point)]
    return [
        f"# Temporary files are encrypted: {folder.why_not_tmpfs}.",
        f'{{ path = {_quoted(mount_point)}, uri = {_file_uri(folder.path)}, type = "encrypted", '
        'key_name = "_sgx_mrenclave" }',
    ]


def _allowed_paths(
    paths: PathClassifier, *, trace: Trace, temporaries: list[TemporaryFolder]
) -> list[str]:
    """Returns the files that the run wrote, and folders, which end with a slash.

    A folder is allowed only if the run made it, or if it needs files of changing names there that
    no mount can take, since Gramine has no patterns for names.
    """
    made_folders = {
        call.target for call in trace.calls if call.name in ("mkdir", "mkdirat") and not call.failed
    }
    # The next run has no use for these names, nor for anything below them.
    changing_paths = {path for folder in temporaries for path in folder.changing_entries}
    allowed = set()
    for path in paths.written_paths:
        if changing_paths.intersection([path, *map(str, PurePath(path).parents)]):
            continue
        if paths.treatment(path) != "allowed" or "/__pycache__" in path:
            continue
        if path in made_folders:
            allowed.add(f"{path}/")
        elif paths.stat(path).kind != "folder":  # O_TMPFILE opens a folder for writing.
            allowed.add(path)
    for folder in temporaries:
        if folder.gets_mount or not folder.has_changing_names:
            continue
        if folder.path not in (*SYSTEM_FOLDERS, "/"):
            allowed.add(f"{folder.path}/")
    return sorted(
        path
        for path in allowed
        if not any(f"{parent}/" in allowed for parent in PurePath(path).parents)
    )


def _quoted(text: str) -> str:
    """Returns a TOML string that Jinja leaves as it is."""
    quoted = json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def _argument(word: str) -> str:
    """Quotes an argument. A redacted one gets no quotes, so that gramine-manifest stops at it."""
    return REDACTED if REDACTED in word else _quoted(word)


def _file_uri(path: str) -> str:
    return _quoted(f"file:{path}")


def _folders(paths: Iterable[str]) -> list[str]:
    return [str(PurePath(path).parent) for path in paths]


def _search_path(folders: Iterable[str]) -> str:
    """Returns the quoted value of a variable such as PATH, with each folder in it once."""
    return _quoted(":".join(dict.fromkeys(folders)))


def _list_lines(key: str, entries: Iterable[str]) -> list[str]:
    """Returns the lines of a TOML array. An entry that begins with # is a comment."""
    lines = (f"  {entry}" if entry.startswith("#") else f"  {entry}," for entry in entries)
    return [f"{key} = [", *lines, "]"]
