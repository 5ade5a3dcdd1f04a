"""Writes a Gramine manifest template for a program, from the trace of a native run of it.

The template runs the same command with the same paths. It trusts the files that the run read, which
Gramine then checks against hashes, and allows those that the run wrote, which it does not check.
A template is TOML with Jinja's markup, which `gramine-manifest` expands.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import PurePath

from .....core.secrets import REDACTED, lacks_words
from .....core.trace import Trace
from .....core.units import manifest_size
from .....manifests.manifest import HELPER_THREADS, Manifest
from . import memory
from .files import PathClassifier, is_under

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


def render(trace: Trace, program: str, command: list[str], is_server: bool) -> str:
    """Returns the template's text. `program` is the absolute path of the command's first word."""
    no_manifest = Manifest({})
    paths = PathClassifier(trace, no_manifest)
    executables = [program, *(image.path for image in trace.images)]
    trusted_paths = _trusted_paths(trace, paths, executables=executables)
    libraries = [path for path in trusted_paths if _SHARED_LIBRARY.fullmatch(PurePath(path).name)]
    threads = max(process.threads for process in trace.processes)
    enclave_bytes = memory.enclave_bytes(max(memory.peaks(trace, no_manifest)))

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
    mounts = ['{ path = "' + _RUNTIME_MOUNT_POINT + '", uri = "file:{{ gramine.runtimedir() }}" }']
    if not any(is_under(path, ["/tmp"]) for path in paths.written_paths):
        mounts.append('{ path = "' + _SCRATCH_MOUNT_POINT + '", type = "tmpfs" }')
        lines += [
            "# A program that sees less memory here may begin to use temporary files.",
            f'loader.env.TMPDIR = "{_SCRATCH_MOUNT_POINT}"',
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
    if allowed_paths := _allowed_paths(paths):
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


def _allowed_paths(paths: PathClassifier) -> list[str]:
    """Returns the files and folders that the run wrote. A folder ends with a slash."""
    allowed = set()
    for path in paths.written_paths:
        if paths.treatment(path) != "allowed" or "/__pycache__" in path:
            continue
        kind = paths.stat(path).kind
        if kind == "folder":
            allowed.add(f"{path}/")
        elif kind == "missing":
            # A file that is gone was a temporary one, and may have another name next time.
            allowed.add(str(PurePath(path).parent).rstrip("/") + "/")
        else:
            allowed.add(path)
    folders = [path for path in allowed if path.endswith("/")]
    return sorted(
        path
        for path in allowed
        if not any(path != folder and path.startswith(folder) for folder in folders)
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
    return [f"{key} = [", *(f"  {entry}," for entry in entries), "]"]
