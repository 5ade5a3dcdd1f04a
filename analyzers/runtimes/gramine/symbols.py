"""Recognises Gramine's functions in call stacks, by the names in the symbols.toml beside this file."""

from pathlib import Path

from msgspec.structs import replace

from ....core.stacks import Profile
from ...observations.tags import Symbols, Tag

SYMBOLS = Symbols(
    table=Path(__file__).with_suffix(".toml"),
    ocall_prefix="ocall_",
    syscall_prefix="libos_syscall_",
)


def without_debug_ocalls(profile: Profile) -> Profile:
    """Drop the stacks of calls out of the enclave (OCALLs) that only Gramine's debug build makes."""
    debug_frames = {
        index for index, frame in enumerate(profile.frames) if SYMBOLS.tags(frame) & Tag.DEBUG_ONLY
    }
    stacks = [stack for stack in profile.stacks if debug_frames.isdisjoint(stack.frames)]
    return replace(profile, stacks=stacks)
