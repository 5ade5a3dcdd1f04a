"""A manifest template that runs the traced command as it is."""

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
from .files import Files, is_under

_RUNTIME, _SCRATCH = "/gramine-runtime", "/gramine-scratch"
# Gramine's own builds of these come first on the library path.
_GLIBC = re.compile(r"lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|nss_(files|dns))\.so\.\d+")
_LIBRARY = re.compile(r"lib.*\.so(\.\d+)*")
_UNSAFE = re.compile(r"[{\x7f]")  # to Jinja and to TOML
_OWN_FILES = ('"file:{{ gramine.libos }}"', '"file:{{ gramine.runtimedir() }}/"')
# Gramine 1.7 needs this key as a string, which 1.9 refuses, and templates are given no version.
_ENTRYPOINT = """\
# Before 1.8, Gramine needs to be told its LibOS. Only its PAL shows a template which one this is.
{% set pal = gramine.pkglibdir.glob("*/libpal.so") | first %}
{% if pal and "entrypoint.uri".encode() not in pal.read_bytes() %}
loader.entrypoint = "file:{{ gramine.libos }}"
{% endif %}"""


def _quoted(text: str) -> str:
    quoted = json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def _argument(word: str) -> str:
    """A word that was not stored is left without quotes, so that gramine-manifest stops at it."""
    return REDACTED if REDACTED in word else _quoted(word)


def _uris(key: str, paths: Iterable[str], *first: str) -> list[str]:
    entries = [*first, *(_quoted(f"file:{path}") for path in paths)]
    return [f"{key} = [", *(f"  {entry}," for entry in entries), "]"]


def _search_path(paths: Iterable[str], *first: str) -> str:
    folders = dict.fromkeys([*first, *(str(PurePath(path).parent) for path in paths)])
    return _quoted(":".join(folders))


def _writable(files: Files) -> list[str]:
    """A file that is gone had a passing name, so its whole folder is needed."""
    paths = set()
    for path in files.written:
        if files.kind(path) == "allowed" and "/__pycache__" not in path:
            kind, parent = files.facts(path).kind, str(PurePath(path).parent).rstrip("/")
            paths.add({"folder": f"{path}/", "missing": f"{parent}/"}.get(kind, path))
    folders = [path for path in paths if path.endswith("/")]
    return sorted(p for p in paths if not any(p != f and p.startswith(f) for f in folders))


def render(trace: Trace, program: str, command: list[str], is_server: bool) -> str:
    """`program` is the absolute path of the command's first word."""
    files, programs = Files(trace, Manifest({})), [program, *(i.path for i in trace.images)]
    used = {call.target for call in trace.calls if not call.failed} | set(programs)
    trusted = [
        path
        for path in sorted(used)
        if path == program or (files.facts(path).kind == "file" and files.kind(path) == "trusted")
        if not _GLIBC.fullmatch(PurePath(path).name)
    ]
    libraries = [path for path in trusted if _LIBRARY.fullmatch(PurePath(path).name)]
    threads = max(process.threads for process in trace.processes)
    size_bytes = memory.enclave_bytes(max(memory.peaks(trace, Manifest({}))))
    lines = [
        "# A start, from what one native run did. Check the results: it may need other files or memory.",
        f"libos.entrypoint = {_quoted(program)}",
        "# To take arguments from the command line, set loader.insecure__use_cmdline_argv instead.",
        f"loader.argv = [{', '.join(map(_argument, command))}]",
        f"loader.env.LD_LIBRARY_PATH = {_search_path(libraries, _RUNTIME)}",
        f"loader.env.PATH = {_search_path(programs)}",
    ]
    if lacks_words(command):
        lines.insert(3, f"# Put your arguments, each in quotes, in place of {REDACTED}.")
    if threads > 1:
        lines += [
            "# glibc would otherwise want 64 MiB of the enclave for each thread.",
            'loader.env.MALLOC_ARENA_MAX = "1"',
        ]
    mounts = [f'{{ path = "{_RUNTIME}", uri = "file:{{{{ gramine.runtimedir() }}}}" }}']
    if not any(is_under(path, ["/tmp"]) for path in files.written):
        mounts.append(f'{{ path = "{_SCRATCH}", type = "tmpfs" }}')
        lines += [
            "# A program that sees less memory here may begin to use temporary files.",
            f'loader.env.TMPDIR = "{_SCRATCH}"',
        ]
    if is_server:
        lines += ["# This lets the host stop the server.", "sys.enable_sigterm_injection = true"]
    lines += [
        "",
        "# Paths are the host's, and only the files that are listed below can be opened.",
        'fs.root.uri = "file:/"',
        f"fs.start_dir = {_quoted(trace.folder)}",
        *("fs.mounts = [", *(f"  {mount}," for mount in mounts), "]"),
        "",
        f'sgx.enclave_size = "{manifest_size(size_bytes)}"',
        f"# {threads} of the program's, {HELPER_THREADS} of Gramine's, and some for those that are starting.",
        f"sgx.max_threads = {threads + HELPER_THREADS + (threads + 1) // 2}",
        f'sys.stack.size = "{manifest_size(trace.stack_bytes)}"',
        "",
        *_uris("sgx.trusted_files", trusted, *_OWN_FILES),
    ]
    if writable := _writable(files):
        lines += [
            "",
            "# INSECURE: the host can read and change these. Move them to an encrypted mount.",
            *_uris("sgx.allowed_files", writable),
        ]
    return "\n".join([*lines, "", _ENTRYPOINT]) + "\n"
