"""Lists the causes of an enclave's overhead. Each has a module that recognises and sizes it.

cause.py defines what such a module provides, and docs/method.md gives the formulas.
"""

from . import (
    crypto,
    debug_build,
    edmm,
    emulation,
    epc_paging,
    first_touch,
    fork,
    interrupts,
    libos,
    malloc_arena,
    memory_encryption,
    startup,
    store_bypass,
    teardown,
    transitions,
)
from .cause import CauseDefinition

# The order matters, since a sampled stack goes to the first cause that claims it.
CAUSES: tuple[CauseDefinition, ...] = (
    debug_build.CAUSE,
    fork.CAUSE,
    startup.CAUSE,
    teardown.CAUSE,
    malloc_arena.CAUSE,
    edmm.CAUSE,
    emulation.CAUSE,
    crypto.CAUSE,
    first_touch.CAUSE,
    libos.CAUSE,
    transitions.CAUSE,
    epc_paging.CAUSE,
    interrupts.CAUSE,
    store_bypass.CAUSE,
    memory_encryption.CAUSE,
)
