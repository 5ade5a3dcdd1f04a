"""Works out what Gramine would do for the system calls that a traced native run made on files.

The results are added to a `Demand`: OCALLs (calls from the enclave to the host), and bytes that are
hashed, encrypted or copied. A trusted file is hashed in full when it is first used, and each chunk
of it again whenever that is read. An allowed file is passed through unchecked.

Throughout, `account` is the part of the overhead that a call's OCALLs are booked to, and `row` is
the call stack that made the call. A count is multiplied by `FIRM` if it follows from Gramine's
code, and by the wider range `LOOSE` if it also depends on timing or layout.
"""

from __future__ import annotations

import importlib.util
import math
from pathlib import PurePath

from .....core.statistics import Estimate
from .....core.trace import CHUNK_BYTES, TracedCall
from .....core.units import PAGE_BYTES
from ....causes import crypto, fork, startup
from ....observations.samples import Samples
from ....observations.uses import Account
from ..figures import FIRM, LOOSE
from .demand import Demand
from .files import OPEN_SYSCALLS, PathClassifier

READ_SYSCALLS = ("read", "pread64", "readv", "preadv")
WRITE_SYSCALLS = ("write", "pwrite64", "writev", "pwritev")

# Gramine looks up each name that is new to it with an open, an fstat and a close.
_OCALLS_PER_LOOKUP = 3
# Each of these system calls on an open file makes one OCALL.
_OCALL_BY_DESCRIPTOR_SYSCALL = {
    "close": "close",
    "fsync": "fsync",
    "fdatasync": "fsync",
    "ftruncate": "ftruncate",
}
_OCALL_BY_PATH_SYSCALL = {
    "unlink": "delete",
    "unlinkat": "delete",
    "rename": "rename",
    "renameat": "rename",
}
# Gramine lists a folder through a buffer of 1 KiB (DIRBUF_SIZE in its pal_files.c), and an entry
# with a short name takes 32 bytes of that.
_ENTRIES_PER_GETDENTS = 30
# An encrypted file is a tree of nodes of one page each. A node that is overwritten is read first,
# and the nodes above it change too.
_OCALLS_PER_WRITTEN_NODE = Estimate(low=1, value=2, high=2.5)


def hashing_account(account: Account, otherwise: Account = crypto.FIRST_HASHING) -> Account:
    """Returns the account for a call's hashing, which stays with start-up or a fork during those."""
    if account.cause == startup.ID:
        return startup.HASHING
    if account.cause == fork.ID:
        return fork.HASHING
    return otherwise


def _python_source(path: str) -> str | None:
    """Returns the path of the source that a .pyc file belongs to, and None for any other file."""
    try:
        return importlib.util.source_from_cache(path)
    except ValueError:
        return None


class FileCallReplay:
    """Is given a trace's calls on files in order, and remembers what Gramine would have cached."""

    def __init__(
        self,
        demand: Demand,
        paths: PathClassifier,
        *,
        maps_trusted_files: bool,
        prices_file_writes: bool,
    ) -> None:
        """Set `maps_trusted_files` for a Gramine before 1.8.

        Those versions hash a trusted file when it is opened, and map it, so that reading it takes
        no OCALL. Later ones hash it as soon as it is looked up, and fetch each chunk by an OCALL.
        Set `prices_file_writes` if a write to a host's file has a unit cost beyond its OCALL's.
        """
        self._prices_file_writes = prices_file_writes
        self._demand = demand
        self._paths = paths
        self._maps_trusted_files = maps_trusted_files
        # These hold pairs of a process id and a path, since each process has its own caches.
        self._hashed: set[tuple[int, str]] = set()
        self._looked_up: set[tuple[int, str]] = set()

    def add(self, call: TracedCall, account: Account, row: Samples) -> None:
        """Adds the work for one traced call, which stands for all that share its stack and file."""
        path = call.target
        pid = call.stack.pid
        count = call.stack.samples
        if self._paths.treatment(path) in ("runtime", "internal"):
            return
        if call.name in (*READ_SYSCALLS, "mmap", "sendfile"):
            self._read(call, account, row)
        elif call.name in WRITE_SYSCALLS:
            self._write(call, account, row)
        elif call.name == "getdents64":
            self._list_folder(call, account, row)
        elif kind := _OCALL_BY_DESCRIPTOR_SYSCALL.get(call.name):
            self._demand.add_ocalls(account, kind, FIRM * count, row=row)
        elif call.failed:
            # Gramine does not remember that a file is missing, and looks for it each time.
            self.look_up(pid, str(PurePath(path).parent), account, row=row)
            self._demand.add_ocalls(account, "open", FIRM * count, row=row)
        else:
            self.look_up(pid, path, account, row=row, is_opened=call.name in OPEN_SYSCALLS)
            if call.name in OPEN_SYSCALLS:
                self._open(call, account, row)
            elif kind := _OCALL_BY_PATH_SYSCALL.get(call.name):
                self._demand.add_ocalls(account, kind, FIRM * count, row=row)
                # The file is opened for the change, and has to be looked up again afterwards.
                opens = (_OCALLS_PER_LOOKUP + 1) * count
                self._demand.add_ocalls(account, "open", FIRM * opens, row=row)

    def mark_as_cached(self, pid: int, path: str) -> None:
        """Notes that a process used a file before the part of the run that is replayed."""
        self._remember_names(pid, path)
        self._hashed.add((pid, path))

    def look_up(
        self,
        pid: int,
        path: str,
        account: Account,
        *,
        row: Samples | None = None,
        is_opened: bool = False,
    ) -> None:
        """Adds the work of finding a path, and of hashing a trusted file at its first use."""
        new_names = self._remember_names(pid, path)
        lookups = _OCALLS_PER_LOOKUP * len(new_names)
        self._demand.add_ocalls(account, "open", FIRM * lookups, row=row)
        if self._maps_trusted_files:
            is_first_use = is_opened and (pid, path) not in self._hashed
        else:
            is_first_use = path in new_names
        if not is_first_use or not self._paths.is_trusted_file(path):
            return
        self._hashed.add((pid, path))
        account = hashing_account(account)
        if not self._maps_trusted_files:
            self._demand.add_ocalls(account, "open", FIRM * _OCALLS_PER_LOOKUP, row=row)
        self._hash_whole_file(path, account, row)

    def add_hashing(
        self, account: Account, *, chunks: float, size_bytes: float, row: Samples | None = None
    ) -> None:
        """Adds the work of fetching and hashing chunks of trusted files."""
        if not self._maps_trusted_files:
            self._demand.add_ocalls(account, "pread", FIRM * chunks, row=row)
        self._demand.add(account, "hash_byte", FIRM * size_bytes, row=row)

    def _hash_whole_file(self, path: str, account: Account, row: Samples | None) -> None:
        size_bytes = self._paths.stat(path).size_bytes
        chunks = math.ceil(size_bytes / CHUNK_BYTES)
        self.add_hashing(account, chunks=chunks, size_bytes=size_bytes, row=row)

    def _remember_names(self, pid: int, path: str) -> list[str]:
        """Caches a path and the folders above it, and returns those that are new to the process."""
        names = map(str, (PurePath(path), *PurePath(path).parents))
        new_names = [name for name in names if (pid, name) not in self._looked_up and name != "/"]
        self._looked_up.update((pid, name) for name in new_names)
        return new_names

    def _open(self, call: TracedCall, account: Account, row: Samples) -> None:
        kinds = ["open", "fstat"]
        if self._maps_trusted_files and self._paths.is_trusted_file(call.target):
            kinds += ["mmap_untrusted", "munmap_untrusted"]
        for kind in kinds:
            self._demand.add_ocalls(account, kind, FIRM * call.stack.samples, row=row)
        if source := _python_source(call.target):
            # Gramine gives every file the time 0, so Python rejects the bytecode. It then finds,
            # reads and compiles the source, which the native run did not.
            self._demand.add_ocalls(account, "open", LOOSE * (2 * _OCALLS_PER_LOOKUP), row=row)
            self._hash_whole_file(source, hashing_account(account, crypto.TRUSTED_READS), row)
            compiling = Account(cause=account.cause, part=startup.RECOMPILING.part)
            source_bytes = self._paths.stat(source).size_bytes
            self._demand.add(compiling, "compile_byte", FIRM * source_bytes, row=row)

    def _read(self, call: TracedCall, account: Account, row: Samples) -> None:
        treatment = self._paths.treatment(call.target)
        count = call.stack.samples
        size_bytes = call.stack.request_bytes
        if treatment == "encrypted":
            self._use_encrypted_file(size_bytes, row, is_write=False)
        elif treatment == "allowed":
            # A call with a vector of buffers makes an OCALL for each, and `pieces` counts them.
            ocalls = call.pieces if call.name.endswith("v") else count
            self._demand.add_ocalls(account, "pread", FIRM * ocalls, row=row)
            self._demand.add(account, "ocall_byte", FIRM * size_bytes)
        else:
            # Each read fetches and hashes the whole chunks that it touches, and `pieces` counts
            # them. The last chunk ends with the file.
            file_bytes = self._paths.stat(call.target).size_bytes or CHUNK_BYTES
            chunks = min(call.pieces, count * math.ceil(file_bytes / CHUNK_BYTES))
            hashed_bytes = min(chunks * CHUNK_BYTES, max(count * file_bytes, size_bytes))
            account = hashing_account(account, crypto.TRUSTED_READS)
            self.add_hashing(account, chunks=chunks, size_bytes=hashed_bytes, row=row)

    def _write(self, call: TracedCall, account: Account, row: Samples) -> None:
        size_bytes = call.stack.request_bytes
        if self._paths.treatment(call.target) == "encrypted":
            self._use_encrypted_file(size_bytes, row, is_write=True)
            return
        ocalls = call.pieces if call.name.endswith("v") else call.stack.samples
        self._demand.add_ocalls(account, "pwrite", FIRM * ocalls, row=row)
        self._demand.add(account, "ocall_byte", FIRM * size_bytes)
        # This cost is known only from writes of one page. So a smaller write gets its share of it,
        # and a larger one gets it once.
        page_writes = min(ocalls, size_bytes / PAGE_BYTES)
        if self._prices_file_writes:
            self._demand.add(account, "file_write", FIRM * page_writes, row=row)

    def _use_encrypted_file(self, size_bytes: int, row: Samples, *, is_write: bool) -> None:
        nodes = size_bytes / PAGE_BYTES
        if is_write:
            cost = "encrypt_byte"
            kind = "pwrite"
            ocalls = _OCALLS_PER_WRITTEN_NODE * nodes
        else:
            cost = "decrypt_byte"
            kind = "pread"
            ocalls = LOOSE * nodes
        self._demand.add(crypto.ENCRYPTED_FILES, cost, FIRM * size_bytes, row=row)
        self._demand.add_ocalls(crypto.ENCRYPTED_FILES, kind, ocalls, row=row, within=cost)

    def _list_folder(self, call: TracedCall, account: Account, row: Samples) -> None:
        """Adds the work of a listing. The first one looks up every entry, which may hash it."""
        pid = call.stack.pid
        folder = self._paths.stat(call.target)
        # Natively a listing takes two calls, of which the last returns nothing.
        listings = call.stack.samples / 2
        ocalls_per_listing = folder.entries // _ENTRIES_PER_GETDENTS + 2
        ocalls = LOOSE * (ocalls_per_listing * listings)
        self._demand.add_ocalls(account, "getdents", ocalls, row=row)
        is_first_listing = bool(self._remember_names(pid, f"{call.target}/*"))
        if not is_first_listing:
            return
        lookups = _OCALLS_PER_LOOKUP * folder.entries
        self._demand.add_ocalls(account, "open", FIRM * lookups, row=row)
        if self._paths.is_trusted_folder(call.target) and not self._maps_trusted_files:
            account = hashing_account(account)
            self._demand.add_ocalls(account, "open", LOOSE * lookups, row=row)
            # On average, the last chunk of a file is half full.
            size_bytes = max(folder.entry_chunks - folder.entries / 2, 0) * CHUNK_BYTES
            self.add_hashing(account, chunks=folder.entry_chunks, size_bytes=size_bytes, row=row)
            self._looked_up.update((pid, path) for path in self._paths.paths_used_in(call.target))
