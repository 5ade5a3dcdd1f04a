"""Advises on loops that are slow in an enclave because it has no speculative store bypass.

There, each load waits until the addresses of all older stores are known. A loop that loads a batch
of addresses before it stores to any of them waits once for each batch, and not once for each item.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from ..causes import store_bypass
from ..observations.samples import Samples, is_python_interpreter
from ..observations.uses import Weighted
from ..result import Advice
from .context import AdviceContext, location_of, main_culprit_of, total_seconds

# This share of the cost is promised. It is the least that unrolling won back in the histograms and
# joins of DataManagementLab/sgxv2-analytical-query-processing-benchmarks, on a Xeon Gold 6326.
_SHARE_WON_BACK = 0.7
_MOST_FUNCTIONS = 3
_OTHER_INTERPRETERS = ("node", "nodejs", "libnode", "libjvm")
# A caller with less than this share of an inlined function's seconds is no part of the same loop.
_SMALLEST_SHARE_OF_LOOP = 0.05
_CURE = "compute about 8 addresses first, then do their 8 stores, unrolled"
_PRICE = "longer code. It helps only where a store's address comes from a load."


def _is_interpreter(module: str) -> bool:
    return is_python_interpreter(module) or module.partition(".")[0] in _OTHER_INTERPRETERS


def _is_in_users_loop(row: Samples) -> bool:
    """Says whether the running code is the user's own, and not a library's or an interpreter's."""
    leaf = row.leaf
    return leaf.owner == "application" and leaf.named and not _is_interpreter(leaf.module)


def _with_inlined_helpers(stacks_by_function: dict[str, Weighted]) -> dict[str, float]:
    """Returns the seconds of each function that holds a loop, with those of the loop's helpers.

    A function that is inlined into another which slowed down too is taken to be such a helper.
    """
    own_s = {function: total_seconds(stacks) for function, stacks in stacks_by_function.items()}
    loop_s: dict[str, float] = defaultdict(float)
    for function, stacks in stacks_by_function.items():
        for row, seconds in stacks:
            holder = function
            for frame, caller in itertools.pairwise(row.outwards()):
                if not frame.inlined:
                    break
                if own_s.get(caller.function, 0) >= _SMALLEST_SHARE_OF_LOOP * own_s[function]:
                    holder = caller.function
            loop_s[holder] += seconds
    return loop_s


def loads_before_stores(context: AdviceContext) -> Iterator[Advice]:
    """Advises batching in each function that slowed down, with a saving for that function alone."""
    if not context.seconds(store_bypass.ID):
        return
    evidence = context.evidence(store_bypass.ID)
    loops: dict[str, Weighted] = {
        function: own_stacks
        for function, stacks in context.seconds_by_function(store_bypass.ID).items()
        if function and (own_stacks := [part for part in stacks if _is_in_users_loop(part[0])])
    }
    loop_s = _with_inlined_helpers(loops)
    slowest = sorted(loop_s, key=lambda function: -loop_s[function])
    for function in slowest[:_MOST_FUNCTIONS]:
        location = location_of(main_culprit_of(loops[function]))
        yield Advice(
            id="batch_stores",
            cause=store_bypass.ID,
            text=f"Load a batch before storing it{location}: {_CURE}.",
            saving_s=_SHARE_WON_BACK * loop_s[function],
            evidence=evidence,
            price=_PRICE,
            function=function,
        )
    if loops or not context.is_large(context.seconds(store_bypass.ID)):
        return
    culprit = context.main_culprit(store_bypass.ID)
    if culprit and _is_interpreter(culprit.module):
        yield Advice(
            id="less_interpreted_code",
            cause=store_bypass.ID,
            text="The interpreter itself is slower without store bypass: move the hottest loops "
            "into a compiled library, or do less work in them.",
            evidence=evidence,
        )
        return
    yield Advice(
        id="batch_stores",
        cause=store_bypass.ID,
        text="Look for tight loops that store to an address which they have just loaded"
        f"{location_of(culprit)}: {_CURE}.",
        evidence=evidence,
        price=_PRICE,
    )
