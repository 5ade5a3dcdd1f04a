"""Recognises functions that only pass a request for memory on, such as `xmalloc`.

Most large C programs allocate everything through one of these, so it says nothing as a culprit.
"""

from __future__ import annotations

import re

from ...core.stacks import Frame

_LIBRARIES = ("libjemalloc", "libtcmalloc", "libmimalloc")
# A name must end with the allocating, so that `malloc_test` and `table_alloc` are still blamed.
_WRAPPER = re.compile(
    r"(?:\w*(?:malloc|calloc|realloc|zalloc|memalign|strn?dup|memdup)"
    r"(?:_?(?:usable|zero|raw|nn|n|x|0|2|64|array|internal|extended|or_?die|or_?free))*"
    r"|(?:ngx|apr)_p?n?alloc|(?:re)?palloc0?|lzma_alloc(?:_zero)?|g_slice_alloc0?"
    r"|__r(?:ust|dl)_alloc(?:_zeroed)?|operator new(?:\[\])?)"
    # The compiler adds suffixes such as `.part.0`, and C++ has the types of the arguments.
    r"(?:[.(].*)?",
    re.IGNORECASE,
)


def is_wrapper(frame: Frame) -> bool:
    """Says whether a frame is of an allocator, or of a function that stands in for `malloc`."""
    if frame.language:
        return False
    return frame.module.startswith(_LIBRARIES) or bool(_WRAPPER.fullmatch(frame.function))
