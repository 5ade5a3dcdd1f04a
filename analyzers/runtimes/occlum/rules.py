"""Advice on Occlum.json, from the source of Occlum 0.31."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from ....core.units import format_size
from ....manifests.occlum_json import KEYS, NAME, size_bytes
from ...advice.context import AdviceContext
from ...causes import epc_paging, startup, transitions
from ...result import Advice

NETWORK = ("sendto", "recvfrom", "sendmsg", "recvmsg", "accept", "accept4", "connect")
_USER, _MOST_USER = "resource_limits.user_space_size", "resource_limits.user_space_max_size"
_HEAP, _STACK = "resource_limits.kernel_space_heap_size", "resource_limits.kernel_space_stack_size"
_THREADS, _EDMM, _RINGS = (
    "resource_limits.max_num_of_threads",
    "feature.enable_edmm",
    "feature.io_uring",
)
_REQUIRED = (_USER, _HEAP, _STACK, _THREADS)
_MOST_RINGS = 16

Settings = Mapping[str, Any]


def _mistake(name: str, text: str, settings: dict[str, Any] | None = None) -> Advice:
    return Advice(name, startup.ID, text, settings or {}, error=True, file=NAME)


def _user_bytes(settings: Settings) -> int:
    return max(size_bytes(settings.get(key)) or 0 for key in (_USER, _MOST_USER))


def built_bytes(settings: Settings) -> int | None:
    """Without EDMM, all that may ever be used is built at the start."""
    heap, stack = (size_bytes(settings.get(key)) for key in (_HEAP, _STACK))
    threads, user = settings.get(_THREADS), _user_bytes(settings)
    return (
        user + heap + stack * threads
        if user and heap and stack and isinstance(threads, int)
        else None
    )


def _refused(settings: Settings) -> Iterator[Advice]:
    for key, value in settings.items():
        if key not in KEYS:
            close = difflib.get_close_matches(key, KEYS, 1, 0.85)
            yield _mistake(
                "unknown_key",
                f"Occlum ignores {key}." + "".join(f" Did you mean {c}?" for c in close),
            )
        elif key.endswith("_size") and size_bytes(value) is None:
            yield _mistake(
                "bad_value", f'Write {key} as a whole number with KB, MB or GB, such as "32MB".'
            )
        elif key.endswith("_threads") and (type(value) is not int or value < 1):
            yield _mistake("bad_value", f"Write {key} as a number above 0, without quotes.")
    for key in (key for key in _REQUIRED if key not in settings):
        yield _mistake("missing_key", f"Occlum needs {key}.")
    if isinstance(rings := settings.get(_RINGS), int) and rings > _MOST_RINGS:
        yield _mistake(
            "bad_value", f"Occlum has at most {_MOST_RINGS} rings.", {_RINGS: _MOST_RINGS}
        )


def check(settings: Settings, threads: int | None, epc_bytes: int | None) -> Iterator[Advice]:
    yield from _refused(settings)
    each = sum(
        size_bytes(settings.get(f"process.default_{n}_size")) or 0 for n in ("stack", "heap")
    )
    if each >= _user_bytes(settings) > 0:
        text = f"Raise {_USER}: a process's stack and heap alone take {format_size(each)}."
        yield _mistake("no_room", text)
    if threads and isinstance(slots := settings.get(_THREADS), int) and slots < threads:
        yield _mistake(
            "more_threads", f"There are {slots} slots for {threads} threads.", {_THREADS: threads}
        )
    whole = built_bytes(settings)
    if whole and epc_bytes and whole > epc_bytes and not settings.get(_EDMM):
        yield Advice(
            "larger_than_epc",
            epc_paging.ID,
            f"Lower {_USER} if you can: the enclave takes {format_size(whole)}, and the EPC has "
            f"{format_size(epc_bytes)}.",
            evidence="pages are evicted already while the enclave is built",
            file=NAME,
        )


def from_a_run(
    case: AdviceContext, settings: Settings, calls: Mapping[str, int]
) -> Iterator[Advice]:
    """No saving is promised, since none has been measured."""
    if case.is_large(case.seconds(startup.BUILDING)) and not settings.get(_EDMM):
        yield Advice(
            "enclave_size",
            startup.ID,
            f"Lower {_USER} to what the program uses, or on a CPU with SGX2 let the enclave grow.",
            {_EDMM: True},
            evidence=case.because(startup.BUILDING),
            price="each page that is added later costs more than one that is built at the start.",
            file=NAME,
        )
    ocalls, count = case.observations.tally.ocalls, sum(calls.get(name, 0) for name in NETWORK)
    share = min(count / ocalls.value, 1) if ocalls and ocalls.value else 0
    if case.is_large(share * case.seconds(transitions.OCALLS)) and not settings.get(_RINGS):
        yield Advice(
            "io_uring",
            transitions.ID,
            "Let a ring carry the network's traffic, which then needs no OCALLs.",
            {_RINGS: 1},
            evidence=f"{count:,} calls on sockets",
            price="a thread of the kernel polls, and the host's kernel must allow io_uring.",
            file=NAME,
        )
