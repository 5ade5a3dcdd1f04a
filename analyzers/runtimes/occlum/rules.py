"""Gives advice on Occlum.json, the file that configures an enclave of the Occlum library OS.

The rules follow the source of Occlum 0.31. Settings are given by dotted keys. EDMM lets an enclave
grow while it runs, and the EPC is the part of RAM that the CPU keeps for enclaves. In a piece of
advice, `set` has the settings to change, and `price` is what the user gives up by that.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from ....core.units import GIB, format_size
from ....manifests.occlum_json import KEYS, NAME, size_bytes
from ....manifests.settings_file import EXCERPT, REPEATED
from ...advice.context import AdviceContext
from ...causes import epc_paging, startup, transitions
from ...result import Advice
from . import sizes
from .sizes import KERNEL_HEAP, USER_SPACE

# These are the system calls on sockets. Occlum leaves the enclave for each, unless it has io_uring.
NETWORK = ("sendto", "recvfrom", "sendmsg", "recvmsg", "accept", "accept4", "connect")

_IO_URING_COUNT = "feature.io_uring"
_REQUIRED_KEYS = (USER_SPACE.key, KERNEL_HEAP.key, sizes.KERNEL_STACK_SIZE, sizes.MAX_THREADS)
# At the published costs in docs/costs.md, an enclave of this size takes seconds to build.
_LARGE_ENCLAVE_BYTES = 4 * GIB
_MAX_IO_URINGS = 16
# This ratio of difflib's is high, since keys in one section are alike by their prefix alone.
_MIN_SIMILARITY = 0.85

Settings = Mapping[str, Any]


def _error(advice_id: str, text: str, changes: dict[str, Any] | None = None) -> Advice:
    return Advice(
        id=advice_id, cause=startup.ID, text=text, set=changes or {}, error=True, file=NAME
    )


def _invalid_setting(key: str, value: Any) -> Iterator[Advice]:
    if key not in KEYS:
        text = f"Occlum ignores {key}."
        if matches := difflib.get_close_matches(key, KEYS, n=1, cutoff=_MIN_SIMILARITY):
            text += f" Did you mean {matches[0]}?"
        yield _error("unknown_key", text)
    elif value == REPEATED:
        text = f"{key} is set more than once, so `occlum build` refuses the file. Keep only one."
        yield _error("repeated_key", text)
    elif key.endswith("_size") and size_bytes(value) is None:
        text = f'Write {key} as a whole number with KB, MB or GB, such as "32MB".'
        yield _error("bad_value", text)
    elif key.endswith("_threads") and (type(value) is not int or value < 1):
        yield _error("bad_value", f"Write {key} as a number above 0, without quotes.")
    elif key.startswith("feature.enable_") and not isinstance(value, bool):
        yield _error("bad_value", f"Write {key} as true or false, without quotes.")
    elif key == _IO_URING_COUNT and isinstance(value, int) and value > _MAX_IO_URINGS:
        text = f"Occlum has at most {_MAX_IO_URINGS} rings."
        yield _error("bad_value", text, changes={_IO_URING_COUNT: _MAX_IO_URINGS})


def _invalid_settings(settings: Settings) -> Iterator[Advice]:
    for key, value in settings.items():
        if key != EXCERPT:
            yield from _invalid_setting(key, value)
    for key in _REQUIRED_KEYS:
        if key not in settings and EXCERPT not in settings:
            yield _error("missing_key", f"Occlum needs {key}.")
    # Without EDMM, the maximum of the kernel's heap replaces its size, even if it is smaller.
    areas = (USER_SPACE, KERNEL_HEAP) if sizes.has_edmm(settings) else (USER_SPACE,)
    for area in areas:
        if sizes.size_of(settings, area.key) > area.limit_bytes(settings):
            yield _error("bad_value", f"{area.key} must not be larger than {area.max_key}.")
    initial_threads = sizes.count_of(settings, sizes.INITIAL_THREADS)
    if sizes.has_edmm(settings) and initial_threads > sizes.thread_limit(settings):
        text = f"{sizes.INITIAL_THREADS} must not be larger than {sizes.MAX_THREADS}."
        yield _error("bad_value", text)


def check(settings: Settings, threads: int | None, epc_bytes: int | None) -> Iterator[Advice]:
    """Yields the advice that needs no run. `threads` is how many the program has, if known."""
    yield from _invalid_settings(settings)
    process_bytes = sizes.size_of(settings, "process.default_stack_size")
    process_bytes += sizes.size_of(settings, "process.default_heap_size")
    if 0 < USER_SPACE.limit_bytes(settings) <= process_bytes:
        key = USER_SPACE.max_key if USER_SPACE.max_key in settings else USER_SPACE.key
        text = f"Raise {key}: a process's stack and heap alone take {format_size(process_bytes)}."
        yield _error("no_room", text)
    slots = sizes.thread_limit(settings)
    if threads and 0 < slots < threads:
        text = f"There are {slots} slots for {threads} threads."
        yield _error("more_threads", text, changes={sizes.MAX_THREADS: threads})
    yield from _size_at_start(settings, epc_bytes)


def _size_at_start(settings: Settings, epc_bytes: int | None) -> Iterator[Advice]:
    """Advises on the memory that is built each time the enclave starts."""
    enclave_bytes = sizes.built_bytes(settings)
    if not enclave_bytes:
        return
    key = sizes.key_to_lower(settings)
    if epc_bytes and enclave_bytes > epc_bytes:
        yield Advice(
            id="larger_than_epc",
            cause=epc_paging.ID,
            text=f"Lower {key} if you can: the enclave takes {format_size(enclave_bytes)} at its "
            f"start, and the EPC has {format_size(epc_bytes)}.",
            evidence="pages are evicted already while the enclave is built",
            file=NAME,
        )
    elif sizes.has_edmm(settings) and enclave_bytes >= _LARGE_ENCLAVE_BYTES:
        yield Advice(
            id="initial_size",
            cause=startup.ID,
            text=f"Lower {key}: even with EDMM, {format_size(enclave_bytes)} is built at each "
            "start. The enclave grows beyond that by itself.",
            price="each page that is added later costs more than one that is built at the start.",
            file=NAME,
        )


def from_a_run(
    context: AdviceContext, settings: Settings, calls: Mapping[str, int]
) -> Iterator[Advice]:
    """Yields the advice that rests on a run, whose system calls are counted by name in `calls`.

    No saving is promised, since both changes have costs that only hardware would show.
    """
    if context.is_large(context.seconds(startup.BUILDING)) and not sizes.has_edmm(settings):
        yield Advice(
            id="enclave_size",
            cause=startup.ID,
            text=f"Lower {sizes.key_to_lower(settings)} to what the program uses, or on a CPU "
            "with SGX2 let the enclave grow.",
            set={sizes.ENABLE_EDMM: True},
            evidence=context.evidence(startup.BUILDING),
            price="each page that is added later costs more than one that is built at the start.",
            file=NAME,
        )
    # An OCALL is a call from the enclave to the host.
    ocalls = context.observations.tally.ocalls
    if not ocalls or not ocalls.value or settings.get(_IO_URING_COUNT):
        return
    socket_calls = sum(calls.get(name, 0) for name in NETWORK)
    socket_share = min(socket_calls / ocalls.value, 1)
    if context.is_large(socket_share * context.seconds(transitions.OCALLS)):
        yield Advice(
            id="io_uring",
            cause=transitions.ID,
            text="With Occlum 0.31 or later, let a ring carry the network's traffic, which then "
            "needs no OCALLs. Earlier versions ignore this setting.",
            set={_IO_URING_COUNT: 1},
            evidence=f"{socket_calls:,} calls on sockets",
            price="a thread of the kernel polls, and the host's kernel must allow io_uring.",
            file=NAME,
        )
