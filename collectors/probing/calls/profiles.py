"""Turns the stacks that were read from a host program into profiles of time, calls and traps.

Each stack was read for an event, which is the id of an ECALL or OCALL, TICK for a sample of time, or
a higher number for an exception. Only some events get a stack, so each has a weight (`samples`), the
events that it stands for.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from ....core.facts import EvidenceKind
from ....core.stacks import NOT_JOINED, STANDARD, Frame, Profile, ProfileBuilder, Stack
from ....core.statistics import Estimate
from ..._native import Unwinder
from ...stacks.naming import NamedStack, Namer
from ...stacks.weights import lost_weight, top_up
from .exceptions import TRAPS_BY_EVENT
from .runtime import RuntimeCode
from .sampler import PERIOD_S, TICK

# A runtime generates source files with these endings from the enclave's interface file (EDL).
_GENERATED_FILES = ("_t.c", "_u.c")
# Frames in sgxprof's own preloaded library are left out of the profiles.
_PROBE_MODULE = re.compile(r"libsgxprof|_\w+_probe\.")


def build_profiles(
    unwinder: Unwinder,
    *,
    code: RuntimeCode,
    call_names: list[str],
    enclave_files: set[str],
    exact: Mapping[int, int],
    asked: Mapping[int, int],
    traps: int,
    in_load: bool,
) -> tuple[dict[EvidenceKind, Profile], dict[int, int]]:
    """Return the profiles, and the index that each of the unwinder's stacks has in its profile.

    `call_names` has a name such as `ecall add` for each id. For each event, `exact` has its count
    and `asked` sums the weights of the stacks that were due. `traps` counts the traps of all kinds.
    Those three cover the load on a server if `in_load`, and otherwise the whole run.
    """
    namer = Namer(unwinder, with_lines=True)
    stacks = list(namer.every_stack())
    # Where no stack could be read at all, as in a production enclave, there is no profile.
    if not stacks:
        return {}, {}
    stacks += _match_counts(namer, stacks, exact=exact, asked=asked, in_load=in_load)
    counted = [named for named in stacks if (named.stack.phase == "load") == in_load]
    top_up([named.stack for named in counted if named.event in TRAPS_BY_EVENT], traps)

    all_frames = namer.builder.build().frames
    runtime_sources = code.own_sources({frame.file for frame in all_frames})
    call_functions = {name.rpartition(" ")[2].rpartition(":")[2] for name in call_names}
    builders: dict[EvidenceKind, ProfileBuilder] = defaultdict(ProfileBuilder)
    stack_indexes = {}
    for index, named in enumerate(stacks):
        frames = _assign_owners(
            [all_frames[number] for number in named.stack.frames],
            code=code,
            runtime_sources=runtime_sources,
            call_functions=call_functions,
            enclave_files=enclave_files,
        )
        stack = named.stack
        if named.event < TICK:
            builder = builders["calls"]
            frames.append(Frame(function=call_names[named.event], module="", owner="pal"))
        elif named.event == TICK:
            builder = builders["time"]
            if frames[-1].module not in enclave_files and frames[-1].function != NOT_JOINED:
                # The tick found the thread in an ECALL, but on its way into or out of the enclave.
                frames.append(Frame(function="[transition]", module="", owner="pal"))
        else:
            # An exception that asks for a page is kept with the traps, but is none.
            builder = builders["traps"]
            trap = TRAPS_BY_EVENT.get(named.event, "")
            stack = replace(stack, by_trap=bool(trap), trap=trap)
        numbers = tuple(builder.frame(frame) for frame in frames)
        stack_indexes[index] = builder.add(replace(stack, frames=numbers, cut=False))

    profiles = {}
    for kind, builder in builders.items():
        profile = namer.described(builder.build())
        profile.live = True
        if kind == "time":
            profile.period_s = PERIOD_S
            profile.sample_s = Estimate.exact(PERIOD_S)
        profiles[kind] = profile
    return profiles, stack_indexes


def _match_counts(
    namer: Namer,
    stacks: list[NamedStack],
    *,
    exact: Mapping[int, int],
    asked: Mapping[int, int],
    in_load: bool,
) -> list[NamedStack]:
    """Make the weights add up to the exact counts, and return unknown stacks for the lost ones."""
    by_event = defaultdict(list)
    for named in stacks:
        if (named.stack.phase == "load") == in_load:
            by_event[named.event].append(named.stack)
    unknown_stacks = []
    for event in sorted(by_event.keys() | asked.keys()):
        lost = lost_weight(by_event[event], asked=asked.get(event, 0))
        if lost:
            frame = namer.builder.frame(Frame(function=NOT_JOINED, module="", owner="unknown"))
            unknown = Stack(
                frames=(frame,),
                samples=lost,
                pid=stacks[0].stack.pid,
                phase="load" if in_load else "run",
            )
            unknown_stacks.append(NamedStack(stack=unknown, depth=1, event=event, file=0))
            by_event[event].append(unknown)
        top_up(by_event[event], exact.get(event, 0))
    return unknown_stacks


def _assign_owners(
    frames: list[Frame],
    *,
    code: RuntimeCode,
    runtime_sources: set[str],
    call_functions: set[str],
    enclave_files: set[str],
) -> list[Frame]:
    """Mark each frame of a stack, from the outermost, as the user's code or as the runtime's.

    Each call has a generated proxy, which has the name of the user's function and sits on
    the side that makes the call. On the other side, a bridge calls the user's real function.
    Enclave code without source information is the user's only within such a function.
    """
    marked = []
    is_in_users_ecall = False
    is_in_c_library = False
    caller = ""
    for frame in frames:
        is_real_function = caller == code.ecall_bridge_prefix + frame.function
        caller = frame.function
        is_in_enclave = frame.module in enclave_files
        is_in_users_ecall = is_in_enclave and (is_in_users_ecall or is_real_function)
        is_in_c_library = is_in_enclave and (is_in_c_library or frame.function in code.c_library)
        if _PROBE_MODULE.match(frame.module):
            continue
        is_proxy = frame.function in call_functions and not frame.file and not is_real_function
        is_trusted_runtime = is_in_enclave and frame.named and not (is_in_users_ecall or frame.file)
        if (
            is_proxy
            or is_trusted_runtime
            or frame.file in runtime_sources
            or is_in_c_library
            or frame.file.endswith(_GENERATED_FILES)
            or frame.function.startswith(code.function_prefixes)
            or frame.module.startswith(code.library_prefixes)
        ):
            marked.append(replace(frame, owner="library", package=STANDARD))
        elif is_in_enclave:
            marked.append(replace(frame, owner="application"))
        else:
            marked.append(frame)
    return marked
