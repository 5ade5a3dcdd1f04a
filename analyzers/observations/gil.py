"""Recognises the stacks in which a thread waits for Python's GIL, or hands it to another.

The GIL (global interpreter lock) lets one thread of a process run Python code at a time. It is the
interpreter's, so no function of the program can hold it for less or split it.
"""

import itertools

from .samples import Samples, is_python_interpreter
from .tags import Tag

# The number of the futex system call on x86-64.
FUTEX_SYSCALL = 202
# glibc's names for the functions of a condition variable begin so, after any underscores.
_CONDITION_PREFIX = "pthread_cond_"


def is_passing(row: Samples) -> bool:
    """Tell whether the stack is in a futex call to wait for the GIL, or to wake one who waits."""
    if row.stack.syscall != FUTEX_SYSCALL:
        return False
    if row.has(Tag.GIL):
        return True
    # A stripped Python has no name for take_gil, which the interpreter's loop calls when it is made
    # to switch threads. But on Linux the GIL is the interpreter's only condition variable: the
    # program's own locks, queues and conditions all wait on semaphores.
    return any(
        callee.function.lstrip("_").startswith(_CONDITION_PREFIX)
        and is_python_interpreter(caller.module)
        for callee, caller in itertools.pairwise(row.outwards())
    )
