"""Recognises the errors that a program prints when it runs out of memory, threads or descriptors."""

import re

import re2

# Each pattern matches only the real messages of a language's runtime. The bare words "out of
# memory" do not count, since the author of a bug report may have been guessing.
_PATTERN_BY_KIND = {
    "refused_memory": (
        r"Error: Unable to allocate \d|^[ \t]*MemoryError\b|(?:what\(\): +|instance of ')std::bad_alloc"
        r"|runtime: out of memory|\[Errno 12\]|Allocator: can't allocate memory|: Cannot allocate memory$"
        r"|insufficient memory for the Java Runtime|Could not reserve enough space for"
        r"|memory allocation of \d{1,20} bytes failed|Out Of Memory allocating \d"
    ),
    "full_heap": r"JavaScript heap out of memory|OutOfMemoryError: Java heap space",
    "refused_thread": (
        r"Error: can't start new thread|failed to create new OS thread|pthread_create failed"
        r"|unable to create (?:new )?native thread|libgomp: Thread creation failed"
    ),
    "no_descriptor": r"[:\]] [Tt]oo many open files",
}
# A run stores these kinds as keys of `Log.messages`.
KINDS = frozenset(_PATTERN_BY_KIND)
# Most texts have none of the messages, and RE2 finds that out in one quick scan.
_ANY_KIND = re2.compile(f"(?m){'|'.join(_PATTERN_BY_KIND.values())}")


def kinds_in(text: str) -> list[str]:
    """Returns the kinds of shortage that a text has a message of."""
    if not _ANY_KIND.search(text):
        return []
    return [
        kind for kind, pattern in _PATTERN_BY_KIND.items() if re.search(pattern, text, re.MULTILINE)
    ]
