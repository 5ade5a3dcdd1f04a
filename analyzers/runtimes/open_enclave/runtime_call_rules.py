"""Gives advice on the OCALLs that Open Enclave makes by itself, for the C library and for buffers.

An OCALL is a call from the enclave to the host. These are in no interface file (EDL) of the user's,
so the advice is about the code that leads to them. `transitions` is the number of them that it saves.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...advice.context import AdviceContext, location_of
from ...causes import transitions
from ...result import Advice
from ..calls import call_rules
from ..calls.call_rules import BATCH_SIZE
from ..calls.named_calls import NamedCall

# Edgeless RT, on which EGo runs, adds calls with the last of these.
_RUNTIME_PREFIXES = ("oe_", "OE_", "ert_")
_ALLOCATE = "OE_OCALL_MALLOC"
_FREE = "OE_OCALL_FREE"
_CLOCKS = ("OE_OCALL_GET_TIME", "ert_clock_gettime_ocall")
_WRITES = ("write", "writev", "pwrite", "send", "sendto", "sendv", "sendmsg")
_READS = ("read", "readv", "pread", "recv", "recvfrom", "recvv", "recvmsg")


def function_of(call: NamedCall) -> str:
    """Returns a call's name without that of its enclave."""
    return call.name.rpartition(":")[2]


def is_runtimes_own(call: NamedCall) -> bool:
    return function_of(call).startswith(_RUNTIME_PREFIXES)


def advise(context: AdviceContext, calls: list[NamedCall]) -> Iterator[Advice]:
    """Yields the advice on those of the runtime's calls that the program can make fewer of."""
    for call in calls:
        if call.kind != "ocall" or not call_rules.is_frequent_and_short(context, call):
            continue
        if function_of(call) == _ALLOCATE:
            yield from _avoid_allocations(context, call, calls)
        elif remedy := _remedy(function_of(call)):
            yield _make_fewer(context, call, *remedy)


def _remedy(function: str) -> tuple[str, str, str] | None:
    """Returns the advice's id, the beginning of its text, and what the user gives up by it."""
    system_call = function.removeprefix("oe_syscall_").removesuffix("_ocall")
    if function in _CLOCKS:
        return "fewer_time_queries", "Ask for the time less often", "times get coarser."
    if system_call in _WRITES:
        return (
            "buffer_writes",
            "Buffer the writes",
            "data waits in a buffer, where a crash loses it.",
        )
    if system_call in _READS:
        return "buffer_reads", "Read in larger pieces", "the buffer takes enclave memory."
    if function == "oe_write_ocall":
        return "buffer_writes", "Print several lines at once", "a crash loses the lines that wait."
    if function == "oe_log_ocall":
        return "log_level", "Log less", "the log says less. OE_LOG_LEVEL sets how much."
    return None


def _make_fewer(
    context: AdviceContext, call: NamedCall, advice_id: str, change: str, price: str
) -> Advice:
    caller = call_rules.main_caller(call)
    saved_calls = round(call.crossings * (1 - 1 / BATCH_SIZE))
    return Advice(
        id=advice_id,
        cause=transitions.ID,
        text=f"{change}{location_of(caller)}: each is an OCALL, and one in place of "
        f"{BATCH_SIZE} makes {saved_calls:,} fewer.",
        saving_s=saved_calls * call_rules.seconds_per_crossing(context, call),
        evidence=call_rules.describe_calls(call),
        price=price,
        function=caller.function if caller else None,
        transitions=saved_calls,
    )


def _avoid_allocations(
    context: AdviceContext, allocate: NamedCall, calls: list[NamedCall]
) -> Iterator[Advice]:
    """Advises on memory that the enclave gets from the host, and gives back, again and again."""
    freed = sum(call.crossings for call in calls if function_of(call) == _FREE)
    saved_calls = 2 * round(min(allocate.crossings, freed))
    if not saved_calls:
        return
    caller = call_rules.main_caller(allocate)
    yield Advice(
        id="host_buffer",
        cause=transitions.ID,
        text=f"Keep one buffer from oe_host_malloc{location_of(caller)}, and pass it as "
        "[user_check]. Allocating and freeing are an OCALL each, and the runtime does both for any "
        "OCALL with over 16 KiB of arguments.",
        saving_s=saved_calls * call_rules.seconds_per_crossing(context, allocate),
        evidence=call_rules.describe_calls(allocate),
        price="the host can change that buffer at any time, so copy from it before checking it.",
        function=caller.function if caller else None,
        transitions=saved_calls,
    )
