"""The OCALLs, hashing and encryption behind the calls that a native run made on files."""

from __future__ import annotations

import importlib.util
import math
from pathlib import PurePath

from .....core.statistics import Estimate
from .....core.trace import CHUNK_BYTES, TracedCall
from .....core.units import PAGE_BYTES
from ....causes import (
    crypto,
    fork,
    startup,
)
from ....observations.samples import Samples
from ....observations.uses import Account
from ..figures import FIRM, LOOSE
from .demand import Demand
from .files import OPENS, Files

READS = ("read", "pread64", "readv", "preadv")
WRITES = ("write", "pwrite64", "writev", "pwritev")

_LOOKUP_OCALLS = 3  # open, fstat and close, for each name that is new
_ON_DESCRIPTORS = {
    "close": "close",
    "fsync": "fsync",
    "fdatasync": "fsync",
    "ftruncate": "ftruncate",
}
_CHANGING = {"unlink": "delete", "unlinkat": "delete", "rename": "rename", "renameat": "rename"}
_ENTRIES_AT_A_TIME = 30  # of a folder, in each getdents OCALL


class FileCalls:
    """`usual` is where a call's OCALLs belong, unless it is start-up's or a fork's."""

    def __init__(self, demand: Demand, files: Files, maps_trusted: bool) -> None:
        """With `maps_trusted`, a trusted file is hashed when it is opened, and not when it is looked
        up, and is read without an OCALL."""
        self._demand, self._files, self._maps_trusted = demand, files, maps_trusted
        self._hashed: set[tuple[int, str]] = set()
        self._known: set[tuple[int, str]] = set()  # each process looks its paths up anew

    def _ocalls(self, account: Account, kind: str, count: Estimate, row: Samples | None) -> None:
        self._demand.add(account, "ocall", count, row, kind=kind)

    def hash(self, account: Account, chunks: float, size_bytes: float, row: Samples | None) -> None:
        if not self._maps_trusted:
            self._ocalls(account, "pread", FIRM * chunks, row)
        self._demand.add(account, "hash_byte", FIRM * size_bytes, row)

    def _hash_whole(self, size_bytes: int, usual: Account, row: Samples | None) -> None:
        account = hashing(usual)
        if not self._maps_trusted:
            self._ocalls(account, "open", FIRM * _LOOKUP_OCALLS, row)
        self.hash(account, math.ceil(size_bytes / CHUNK_BYTES), size_bytes, row)

    def note(self, pid: int, path: str) -> list[str]:
        """The names on a path that this process meets for the first time."""
        names = map(str, (PurePath(path), *PurePath(path).parents))
        new = [name for name in names if (pid, name) not in self._known and name != "/"]
        self._known.update((pid, name) for name in new)
        return new

    def skip(self, pid: int, path: str) -> None:
        """It was used before the part of the run that is replayed."""
        self.note(pid, path)
        self._hashed.add((pid, path))

    def _is_trusted(self, path: str) -> bool:
        return self._files.facts(path).kind == "file" and self._files.kind(path) == "trusted"

    def look_up(
        self, pid: int, path: str, usual: Account, row: Samples | None, opens: bool = False
    ) -> None:
        new = self.note(pid, path)
        self._ocalls(usual, "open", FIRM * (_LOOKUP_OCALLS * len(new)), row)
        first = opens and (pid, path) not in self._hashed if self._maps_trusted else path in new
        if first and self._is_trusted(path):
            self._hashed.add((pid, path))
            self._hash_whole(self._files.facts(path).size_bytes, usual, row)

    def add(self, call: TracedCall, usual: Account, row: Samples) -> None:
        name, path, pid, count = call.name, call.target, call.stack.pid, call.stack.samples
        if self._files.kind(path) in ("runtime", "internal"):
            return
        if name in (*READS, "mmap", "sendfile"):
            self._read(call, usual, row)
        elif name in WRITES:
            self._write(call, usual, row)
        elif name == "getdents64":
            self._list(call, usual, row)
        elif name in _ON_DESCRIPTORS:
            self._ocalls(usual, _ON_DESCRIPTORS[name], FIRM * count, row)
        elif call.failed:  # a missing file is looked for each time
            self.look_up(pid, str(PurePath(path).parent), usual, row)
            self._ocalls(usual, "open", FIRM * count, row)
        else:
            self.look_up(pid, path, usual, row, opens=name in OPENS)
            if name in OPENS:
                self._open(call, usual, row)
            elif name in _CHANGING:  # the file is opened for it, and is looked for again later
                self._ocalls(usual, _CHANGING[name], FIRM * count, row)
                self._ocalls(usual, "open", FIRM * ((_LOOKUP_OCALLS + 1) * count), row)

    def _open(self, call: TracedCall, usual: Account, row: Samples) -> None:
        mapped = self._maps_trusted and self._is_trusted(call.target)
        for kind in ("open", "fstat", *("mmap_untrusted", "munmap_untrusted") * mapped):
            self._ocalls(usual, kind, FIRM * call.stack.samples, row)
        if source := python_source(call.target):
            # Every file's time is 0, so Python rejects the bytecode and compiles the source.
            size_bytes = self._files.facts(source).size_bytes
            chunks, account = (
                math.ceil(size_bytes / CHUNK_BYTES),
                Account(usual.cause, startup.RECOMPILING.part),
            )
            self._ocalls(usual, "open", LOOSE * (2 * _LOOKUP_OCALLS), row)
            self.hash(hashing(usual, crypto.TRUSTED_READS), chunks, size_bytes, row)
            self._demand.add(account, "compile_byte", FIRM * size_bytes, row)

    def _read(self, call: TracedCall, usual: Account, row: Samples) -> None:
        kind, count, size_bytes = (
            self._files.kind(call.target),
            call.stack.samples,
            call.stack.request_bytes,
        )
        if kind == "encrypted":
            self._encrypted("pread", "decrypt_byte", size_bytes, row)
        elif kind == "allowed":
            self._ocalls(usual, "pread", FIRM * (call.pieces if "v" in call.name else count), row)
            self._demand.add(usual, "ocall_byte", FIRM * size_bytes)
        else:
            # Each read fetches and hashes the whole chunks around it, which end with the file.
            file_bytes = self._files.facts(call.target).size_bytes or CHUNK_BYTES
            chunks = min(call.pieces, count * math.ceil(file_bytes / CHUNK_BYTES))
            hashed = min(chunks * CHUNK_BYTES, max(count * file_bytes, size_bytes))
            self.hash(hashing(usual, crypto.TRUSTED_READS), chunks, hashed, row)

    def _write(self, call: TracedCall, usual: Account, row: Samples) -> None:
        if self._files.kind(call.target) == "encrypted":
            self._encrypted("pwrite", "encrypt_byte", call.stack.request_bytes, row)
            return
        count = call.pieces if call.name.endswith("v") else call.stack.samples
        self._ocalls(usual, "pwrite", FIRM * count, row)
        self._demand.add(usual, "ocall_byte", FIRM * call.stack.request_bytes)

    def _encrypted(self, kind: str, cost: str, size_bytes: int, row: Samples) -> None:
        """A node that is overwritten is read first, and the tree above the nodes changes too."""
        account, nodes = crypto.ENCRYPTED_FILES, size_bytes / PAGE_BYTES
        self._demand.add(account, cost, FIRM * size_bytes, row)
        ocalls = Estimate(1, 2, 2.5) if kind == "pwrite" else LOOSE
        self._demand.add(account, "ocall", ocalls * nodes, row, kind=kind, within=cost)

    def _list(self, call: TracedCall, usual: Account, row: Samples) -> None:
        """Gramine looks up every entry, and with that hashes the trusted ones."""
        pid, folder = call.stack.pid, self._files.facts(call.target)
        batches = folder.entries // _ENTRIES_AT_A_TIME + 2
        self._ocalls(usual, "getdents", LOOSE * (batches * call.stack.samples / 2), row)
        if not self.note(pid, f"{call.target}/*"):
            return
        self._ocalls(usual, "open", FIRM * (_LOOKUP_OCALLS * folder.entries), row)
        if self._files.trusts_all_in(call.target) and not self._maps_trusted:
            account = hashing(usual)
            self._ocalls(account, "open", LOOSE * (_LOOKUP_OCALLS * folder.entries), row)
            size_bytes = (folder.entry_chunks - folder.entries / 2) * CHUNK_BYTES
            self.hash(account, folder.entry_chunks, max(size_bytes, 0), row)
            self._known.update((pid, path) for path in self._files.used_in(call.target))


def hashing(usual: Account, otherwise: Account = crypto.FIRST_HASHING) -> Account:
    return {startup.ID: startup.HASHING, fork.ID: fork.HASHING}.get(usual.cause, otherwise)


def python_source(path: str) -> str | None:
    try:
        return importlib.util.source_from_cache(path)
    except ValueError:
        return None
