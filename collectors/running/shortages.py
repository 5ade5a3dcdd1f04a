"""Recognises the errors that a program prints when it runs out of memory, threads or descriptors.

This module has the messages of languages and libraries. A runtime for enclaves adds its own.
"""

import functools
from collections.abc import Iterable
from typing import Any

import re2

from .runtime_messages import RuntimeMessages

# The name of an error code counts after one of these, and not where it stands in source code.
REPORTED = (
    r"""(?:\w=|\d \(|[:\]] ?|(?i:failed|error|returned|returns|with|status|get|got) [`"']?)"""
)
_NO_MEMORY = r"(?:Cannot allocate|Out of) memory"  # These are glibc's and musl's words for ENOMEM.
_TRY_AGAIN = r"Resource temporarily unavailable"
RUST_ALLOCATION = r"memory allocation of \d+ bytes failed"

# Each pattern matches only the real messages of a runtime or a library. The bare words "out of
# memory" do not count, since the author of a bug report may have been guessing. Nor does the
# message of Linux's OOM killer, which is about the host's memory.
_REFUSED_MEMORY = (
    # C, C++ and the dynamic loader. Another error after the loader's words is no shortage.
    r": [Cc]annot allocate memory\.?\r?$|\b[a-z_]+(?:\(\))?: (?:Out of memory|memory exhausted)\r?$",
    rf"{_NO_MEMORY}(?: \((?:os error:? |errno[ =:]*)?12\)|' \(errno=12\))",
    r"(?:what\(\): +|instance of '|(?i:error|exception): )std::bad_alloc|St9bad_alloc",
    r"failed to map segment from shared object(?:[^:]|$)|cannot map zero-fill pages(?:[^:]|$)",
    rf"Error loading shared library \S+: {_NO_MEMORY}",
    r"cannot allocate (?:TLS data structures|memory for thread-local data)",
    r"x(?:m|re|c)alloc: .*cannot allocate \d|Out of memory, (?:m|re|c)alloc failed",
    r"\((?:12: Cannot allocate memory|12: Out of memory)\)|\(12\)Cannot allocate memory",
    # Python, and libraries for numbers and machine learning.
    r"Error: Unable to allocate \d|^[ \t]*MemoryError\b|\[Errno 12\]",
    r"Allocator: (?:can't allocate|not enough) memory|ArrowMemoryError: ",
    r"OOM when allocating tensor|ran out of memory trying to allocate \S+ \(rounded to",
    r"(?:ResourceExhaustedError|RESOURCE_EXHAUSTED|Resource exhausted): .*"
    r"(?:OOM|[Ff]ailed to allocate|Out of memory)",
    r"Failed to allocate memory for requested buffer of size \d",
    r"OpenBLAS(?: error)? ?: .*(?:Memory allocation (?:still )?failed|too many memory regions)",
    r"Insufficient memory\) Failed to allocate \d|libgomp: Out of memory allocating \d",
    r"ggml\w*: (?:failed to allocate|insufficient memory)",
    # Go, Rust and WebAssembly.
    r"runtime: (?:out of memory|cannot allocate memory)|fatal error: out of memory",
    r"failed to reserve page summary memory|runtime: cannot (?:reserve arena|map pages in arena)",
    RUST_ALLOCATION,
    r"Os \{ code: 12, kind: ",
    r"Insufficient resources: .*(?:memory|mmap)|mmap failed to (?:allocate|reserve) 0x",
    r"WebAssembly\.\w+\(\): (?:Out of memory|could not allocate memory)",
    r"allocate (?:linear )?memory failed",
    # Java, .NET and JavaScript.
    r"insufficient memory for the Java Runtime|Could not reserve enough space for",
    r"Could not allocate (?:compressed class space|metaspace)|error='Not enough space' \(errno=12\)",
    r"Native memory allocation \(\w+\) failed|OutOfMemoryError: Map failed",
    r"(?:CoreCLR, HRESULT:|GC heap initialization failed with error) 0x8007000[Ee]",
    r"System\.OutOfMemoryException[:']|GC: Reserving .* failed|^Out of memory\.\r?$",
    r"Fatal (?:process )?(?:OOM in|out of memory:) |Allocation failed - process out of memory",
    r"RangeError: Array buffer allocation failed|Error: (?:\w+ )?ENOMEM\b",
    # Ruby, Perl, PHP, Lua, R, Julia, Erlang and databases.
    r"\(NoMemoryError\)|\[FATAL\] failed to allocate memory|^Out of memory!",
    r"Fatal error: +Out of memory \(allocated \d|lua[\w.]*: not enough memory",
    r"cannot allocate (?:vector|memory block) of size \d|Out Of Memory allocating \d",
    r"ERROR: (?:LoadError: )?OutOfMemoryError\(\)|Cannot (?:re)?allocate \d+ bytes of memory",
    r"(?:ERROR|FATAL): +out of memory|Out of memory \(Needed \d|Error: out of memory\r?$",
    r"Cannot allocate memory for the buffer pool",
)
_REFUSED_THREAD = (
    r"Error: can't start new thread|failed to create new OS thread|pthread_create failed",
    r"unable to create (?:new )?native thread|libgomp: Thread creation failed",
    rf"(?:pthread_create(?:\(\))?|what\(\)|thread constructor failed): +{_TRY_AGAIN}",
    r"failed to spawn thread: |OS can't spawn (?:a new )?worker thread|can't create Thread: ",
    r"OMP: Error #34: |ThreadPoolBuildError \{ kind: IOError",
    r"creation via pthread_create\(\) failed|Can't create a new thread \(errno",
    r"Assertion .*uv_thread_create.* failed|Assertion failed: .*uv_thread_create",
)
_PATTERNS_BY_KIND: dict[str, tuple[str, ...]] = {
    "refused_memory": _REFUSED_MEMORY,
    # These two say more of a refusal of memory: who was refused, or who may have been.
    "full_libos_heap": (),
    "refused_to_rust": (RUST_ALLOCATION,),
    # Here the host lacks the memory, so a larger enclave would not help.
    "enclave_not_built": (),
    "full_heap": (
        r"JavaScript heap out of memory|Fatal [Jj]ava[Ss]cript (?:OOM|out of memory)",
        r"OutOfMemoryError: (?:Java heap space|GC overhead limit exceeded|Metaspace|Direct buffer)",
        r"Allowed memory size of \d+ bytes exhausted",
    ),
    "refused_thread": _REFUSED_THREAD,
    "no_descriptor": (r"[:\]] [Tt]oo many open files",),
}
# A run stores these kinds as keys of `Log.messages`.
KINDS = frozenset(_PATTERNS_BY_KIND)


@functools.cache
def _compiled(alternatives: tuple[str, ...]) -> Any:
    """Uses RE2, since Python's `re` could not try so many alternatives at the speed of the disk."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    return re2.compile(f"(?m){'|'.join(alternatives)}".encode(), options)


class ShortageSearch:
    """Looks for the messages of any language, and for those of some runtimes and their bases."""

    def __init__(self, runtimes: Iterable[RuntimeMessages] = ()) -> None:
        self._patterns_by_kind = dict(_PATTERNS_BY_KIND)
        for runtime in runtimes:
            self._add(runtime)
        every_pattern = (each for patterns in self._patterns_by_kind.values() for each in patterns)
        self._of_any_kind = tuple(dict.fromkeys(every_pattern))

    def _add(self, runtime: RuntimeMessages) -> None:
        for kind, patterns in runtime.shortages.items():
            self._patterns_by_kind[kind] += tuple(patterns)
        if runtime.built_on:
            self._add(runtime.built_on)

    def kinds_in(self, text: str) -> list[str]:
        """Returns the kinds of shortage that a text has a message of."""
        data = text.encode(errors="replace")
        # Most texts have none of the messages, which one scan shows.
        if not _compiled(self._of_any_kind).search(data):
            return []
        return [
            kind
            for kind, patterns in self._patterns_by_kind.items()
            if patterns and _compiled(patterns).search(data)
        ]
