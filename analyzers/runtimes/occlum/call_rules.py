"""Gives advice on the calls that Occlum makes out of its enclave (OCALLs), by what they are for.

The OCALLs are Occlum's own, so the user cannot change one, but only what leads to it: a setting in
Occlum.json, or what the program does. SEFS is Occlum's encrypted file system, which moves nodes of
4 KiB. A saving is promised only where the counts show how many calls would go away.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ....core.probed import Calls, bin_s
from ....core.units import KIB, format_size, format_time
from ....manifests.occlum_json import NAME
from ...advice.context import AdviceContext
from ...causes import transitions
from ...result import Advice
from ..calls.named_calls import NamedCall

# In a PAL (Occlum's library on the host) without symbols, an OCALL is named as in `#45(write)`.
_STRIPPED_NAME = re.compile(r"#\d+\((.+)\)")
_AFFIXES = re.compile(r"^(?:occlum_ocall_|vdso_ocall_|u_sgxprotectedfs_|u_|sgx_)|_ocall$")

# These are the OCALLs for each purpose, by their `short_name` with symbols and without.
_SEFS_READS = ("fread_node", "fread")
_SEFS_WRITES = ("fwrite_node", "fwrite_recovery_node", "fwrite", "fflush")
_HOST_READS = ("pread64", "preadv64")
_HOST_WRITES = ("pwrite64", "pwritev64")
# Occlum writes to the standard streams with the OCALL that also wakes a thread from these waits.
_STREAM_WRITES = ("write", "writev")
_WAITS_FOR_A_WRITE = ("eventfd_poll", "poll_with_eventfd", "syscall,read")
_TIME_QUERIES = ("clock_gettime",)
_LOG_LINES = ("print_log", "gettimeofday,gmtime")
_PROTECTIONS = ("mprotect",)
_YIELDS = ("sched_yield",)
_LOCK_PREFIXES = ("thread_wait", "thread_set")
# Occlum signals one of its threads with this OCALL, and it emulates RDTSC with the other.
INTERRUPTS = ("tkill", "getpid,syscall")
RDTSC = "rdtsc"

_NODE_BYTES = 4 * KIB
# A read or a write that the host finishes within this time has moved a few pages at most. The saving
# is worked out for a buffer that holds this many such requests.
_SMALL_REQUEST_S = 10e-6
_REQUESTS_IN_A_BUFFER = 16


def short_name(ocall: str) -> str:
    """Returns what an OCALL does, such as "write" for both `u_write_ocall` and `#45(write)`."""
    if stripped := _STRIPPED_NAME.fullmatch(ocall):
        return stripped[1]
    return _AFFIXES.sub("", ocall)


class _CallRules:
    """Each public method yields the advice on the OCALLs for one purpose."""

    def __init__(self, context: AdviceContext, calls: Sequence[NamedCall]) -> None:
        self._context = context
        self._calls = calls
        ocall_count = context.event_count(transitions.OCALLS)
        self._each_s = context.seconds(transitions.OCALLS) / (ocall_count or 1)

    def _total(self, short_names: Sequence[str]) -> Calls:
        matching = (call.calls for call in self._calls if short_name(call.name) in short_names)
        return sum(matching, start=Calls())

    def _evidence(self, count: int, purpose: str) -> str:
        return f"{count:,} OCALLs {purpose}, whose transitions take {format_time(count * self._each_s)}"

    def _if_large(
        self, advice_id: str, *, count: int, purpose: str, text: str, price: str = ""
    ) -> Iterator[Advice]:
        """Yields advice without a saving, if this many OCALLs take a large part of the run."""
        if self._context.is_large(count * self._each_s):
            evidence = self._evidence(count, purpose)
            yield Advice(
                id=advice_id, cause=transitions.ID, text=text, evidence=evidence, price=price
            )

    def encrypted_files(self) -> Iterator[Advice]:
        reads = self._total(_SEFS_READS).count
        yield from self._if_large(
            "sefs_cache",
            count=reads,
            purpose=f"read {format_size(reads * _NODE_BYTES)} of encrypted files",
            text="If the program reads a file more than once, give its sefs mount or layer in "
            f'{NAME} "options": {{"cache_size": "8MB"}}, or whatever holds that file. The default '
            "is 192KB. If it reads each only once, read less.",
            price="each open file may take that much of resource_limits.kernel_space_heap_size, and "
            "building the instance again deletes its files in run/.",
        )
        yield from self._if_large(
            "sefs_writes",
            count=self._total(_SEFS_WRITES).count,
            purpose="write encrypted files",
            text=f'Put temporary files on a mount with "type": "ramfs" in {NAME}, and sync the '
            "others less often: Occlum leaves the enclave for each 4 KiB, and again for its journal.",
            price="ramfs takes resource_limits.kernel_space_heap_size and keeps nothing, and "
            "building the instance again deletes its files in run/.",
        )

    def small_requests(self) -> Iterator[Advice]:
        wakeups = self._total(_WAITS_FOR_A_WRITE).count
        for requests, count in (
            ("reads of files on a hostfs mount", self._count_small(_HOST_READS)),
            ("writes to files on a hostfs mount", self._count_small(_HOST_WRITES)),
            ("writes to standard output and error", self._count_small(_STREAM_WRITES) - wakeups),
        ):
            saved_calls = round(count * (1 - 1 / _REQUESTS_IN_A_BUFFER))
            if saved_calls <= 0:
                continue
            yield Advice(
                id="batch_calls",
                cause=transitions.ID,
                text=f"Buffer the {requests}: each is an OCALL, and {_REQUESTS_IN_A_BUFFER} at a "
                f"time make {saved_calls:,} fewer.",
                saving_s=saved_calls * self._each_s,
                evidence=f"{count:,} took the host less than {format_time(_SMALL_REQUEST_S)} each",
                transitions=saved_calls,
            )

    def _count_small(self, short_names: Sequence[str]) -> int:
        histogram = self._total(short_names)
        small = sum(n for index, n in histogram.bins.items() if bin_s(index) <= _SMALL_REQUEST_S)
        # For a server, the counts are scaled to another load and the histogram is not.
        return round(histogram.count * small / (sum(histogram.bins.values()) or 1))

    def log(self) -> Iterator[Advice]:
        if lines := self._total(_LOG_LINES).count:
            yield Advice(
                id="log_level",
                cause=transitions.ID,
                text="Unset OCCLUM_LOG_LEVEL: each line of Occlum's log is an OCALL.",
                saving_s=lines * self._each_s,
                evidence=self._evidence(lines, "print the log"),
                transitions=lines,
            )

    def threads(self) -> Iterator[Advice]:
        locks = [call for call in self._calls if short_name(call.name).startswith(_LOCK_PREFIXES)]
        yield from self._if_large(
            "contention",
            count=sum(call.calls.count for call in locks),
            purpose="put threads to sleep or wake them",
            text="Use fewer threads, or let them share less: to sleep on a lock and to wake another "
            "thread are both OCALLs.",
        )
        yield from self._if_large(
            "yielding",
            count=self._total(_YIELDS).count,
            purpose="yield the CPU",
            text="Wait on a lock or a condition, and not in a loop of sched_yield: each is an OCALL.",
        )

    def clock(self) -> Iterator[Advice]:
        yield from self._if_large(
            "fewer_time_queries",
            count=self._total(_TIME_QUERIES).count,
            purpose="read the clock",
            text="Read the clock less often: on this CPU and kernel, Occlum asks the host each time.",
        )

    def memory(self) -> Iterator[Advice]:
        yield from self._if_large(
            "keep_memory",
            count=self._total(_PROTECTIONS).count,
            purpose="change the protection of pages",
            text="Keep memory and use it again, rather than map and unmap it: Occlum has the host "
            "protect the pages each time.",
        )


def advise(context: AdviceContext, calls: Sequence[NamedCall]) -> Iterator[Advice]:
    """Yields the advice on the OCALLs that a run made."""
    rules = _CallRules(context, calls)
    yield from rules.encrypted_files()
    yield from rules.small_requests()
    yield from rules.log()
    yield from rules.threads()
    yield from rules.clock()
    yield from rules.memory()
