"""Gives advice on Occlum.json, the file that configures an enclave of the Occlum library OS.

The rules follow the source of Occlum 0.31. Settings are given by dotted keys. EDMM lets an enclave
grow while it runs, and the EPC is the part of RAM that the CPU keeps for enclaves. In a piece of
advice, `set` has the settings to change, and `price` is what the user gives up by that.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from ....core.units import format_size
from ....manifests.occlum_json import KEYS, NAME, size_bytes
from ...advice.context import AdviceContext
from ...causes import epc_paging, startup, transitions
from ...result import Advice

# These are the system calls on sockets. Occlum leaves the enclave for each, unless it has io_uring.
NETWORK = ("sendto", "recvfrom", "sendmsg", "recvmsg", "accept", "accept4", "connect")

_USER_SPACE_SIZE = "resource_limits.user_space_size"
_USER_SPACE_MAX_SIZE = "resource_limits.user_space_max_size"
_KERNEL_HEAP_SIZE = "resource_limits.kernel_space_heap_size"
_KERNEL_STACK_SIZE = "resource_limits.kernel_space_stack_size"
_MAX_THREADS = "resource_limits.max_num_of_threads"
_ENABLE_EDMM = "feature.enable_edmm"
_IO_URING_COUNT = "feature.io_uring"
_REQUIRED_KEYS = (_USER_SPACE_SIZE, _KERNEL_HEAP_SIZE, _KERNEL_STACK_SIZE, _MAX_THREADS)
_MAX_IO_URINGS = 16
# This ratio of difflib's is high, since keys in one section are alike by their prefix alone.
_MIN_SIMILARITY = 0.85

Settings = Mapping[str, Any]


def _error(advice_id: str, text: str, changes: dict[str, Any] | None = None) -> Advice:
    return Advice(
        id=advice_id, cause=startup.ID, text=text, set=changes or {}, error=True, file=NAME
    )


def _size_of(settings: Settings, key: str) -> int:
    """Returns a size in bytes, or 0 if it is absent or invalid."""
    return size_bytes(settings.get(key)) or 0


def _user_space_bytes(settings: Settings) -> int:
    return max(_size_of(settings, _USER_SPACE_SIZE), _size_of(settings, _USER_SPACE_MAX_SIZE))


def built_bytes(settings: Settings) -> int | None:
    """Returns the size of the enclave that is built without EDMM, if the settings give it."""
    user_space_bytes = _user_space_bytes(settings)
    heap_bytes = _size_of(settings, _KERNEL_HEAP_SIZE)
    stack_bytes = _size_of(settings, _KERNEL_STACK_SIZE)
    threads = settings.get(_MAX_THREADS)
    if not (user_space_bytes and heap_bytes and stack_bytes and isinstance(threads, int)):
        return None
    return user_space_bytes + heap_bytes + stack_bytes * threads


def _invalid_settings(settings: Settings) -> Iterator[Advice]:
    for key, value in settings.items():
        if key not in KEYS:
            text = f"Occlum ignores {key}."
            if matches := difflib.get_close_matches(key, KEYS, n=1, cutoff=_MIN_SIMILARITY):
                text += f" Did you mean {matches[0]}?"
            yield _error("unknown_key", text)
        elif key.endswith("_size") and size_bytes(value) is None:
            text = f'Write {key} as a whole number with KB, MB or GB, such as "32MB".'
            yield _error("bad_value", text)
        elif key.endswith("_threads") and (type(value) is not int or value < 1):
            yield _error("bad_value", f"Write {key} as a number above 0, without quotes.")
    for key in _REQUIRED_KEYS:
        if key not in settings:
            yield _error("missing_key", f"Occlum needs {key}.")
    rings = settings.get(_IO_URING_COUNT)
    if isinstance(rings, int) and rings > _MAX_IO_URINGS:
        text = f"Occlum has at most {_MAX_IO_URINGS} rings."
        yield _error("bad_value", text, changes={_IO_URING_COUNT: _MAX_IO_URINGS})


def check(settings: Settings, threads: int | None, epc_bytes: int | None) -> Iterator[Advice]:
    """Yields the advice that needs no run. `threads` is how many the program has, if known."""
    yield from _invalid_settings(settings)
    process_bytes = _size_of(settings, "process.default_stack_size")
    process_bytes += _size_of(settings, "process.default_heap_size")
    if 0 < _user_space_bytes(settings) <= process_bytes:
        yield _error(
            "no_room",
            f"Raise {_USER_SPACE_SIZE}: a process's stack and heap alone take "
            f"{format_size(process_bytes)}.",
        )
    slots = settings.get(_MAX_THREADS)
    if threads and isinstance(slots, int) and slots < threads:
        text = f"There are {slots} slots for {threads} threads."
        yield _error("more_threads", text, changes={_MAX_THREADS: threads})
    enclave_bytes = built_bytes(settings)
    if enclave_bytes and epc_bytes and enclave_bytes > epc_bytes and not settings.get(_ENABLE_EDMM):
        yield Advice(
            id="larger_than_epc",
            cause=epc_paging.ID,
            text=f"Lower {_USER_SPACE_SIZE} if you can: the enclave takes "
            f"{format_size(enclave_bytes)}, and the EPC has {format_size(epc_bytes)}.",
            evidence="pages are evicted already while the enclave is built",
            file=NAME,
        )


def from_a_run(
    context: AdviceContext, settings: Settings, calls: Mapping[str, int]
) -> Iterator[Advice]:
    """Yields the advice that rests on a run, whose system calls are counted by name in `calls`.

    No saving is promised, since none has ever been measured under Occlum.
    """
    if context.is_large(context.seconds(startup.BUILDING)) and not settings.get(_ENABLE_EDMM):
        yield Advice(
            id="enclave_size",
            cause=startup.ID,
            text=f"Lower {_USER_SPACE_SIZE} to what the program uses, or on a CPU with SGX2 let "
            "the enclave grow.",
            set={_ENABLE_EDMM: True},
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
            text="Let a ring carry the network's traffic, which then needs no OCALLs.",
            set={_IO_URING_COUNT: 1},
            evidence=f"{socket_calls:,} calls on sockets",
            price="a thread of the kernel polls, and the host's kernel must allow io_uring.",
            file=NAME,
        )
