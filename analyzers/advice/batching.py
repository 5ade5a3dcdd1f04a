"""Advises on loops that are slow in an enclave because it has no speculative store bypass.

There, each load waits until the addresses of all older stores are known. A loop that loads a batch
of addresses before it stores to any of them waits once for each batch, and not once for each item.
"""

from collections.abc import Iterator

from ..causes import store_bypass
from ..observations.samples import Samples, is_python_interpreter
from ..result import Advice
from .context import AdviceContext, location_of, main_culprit_of, total_seconds

# This share of the cost is promised. It is the least that unrolling won back in the histograms and
# joins of DataManagementLab/sgxv2-analytical-query-processing-benchmarks, on a Xeon Gold 6326.
_SHARE_WON_BACK = 0.7
_MOST_FUNCTIONS = 3
_CURE = "compute about 8 addresses first, then do their 8 stores, unrolled"
_PRICE = "longer code. It helps only where a store's address comes from a load."


def _is_in_users_loop(row: Samples) -> bool:
    """Says whether the running code is the user's own, and not a library's or an interpreter's."""
    leaf = row.leaf
    return leaf.owner == "application" and leaf.named and not is_python_interpreter(leaf.module)


def loads_before_stores(context: AdviceContext) -> Iterator[Advice]:
    """Advises batching in each function that slowed down, with a saving for that function alone."""
    if not context.seconds(store_bypass.ID):
        return
    evidence = context.evidence(store_bypass.ID)
    loops = {
        function: own_stacks
        for function, stacks in context.seconds_by_function(store_bypass.ID).items()
        if function and (own_stacks := [part for part in stacks if _is_in_users_loop(part[0])])
    }
    slowest = sorted(loops, key=lambda function: -total_seconds(loops[function]))
    for function in slowest[:_MOST_FUNCTIONS]:
        location = location_of(main_culprit_of(loops[function]))
        yield Advice(
            id="batch_stores",
            cause=store_bypass.ID,
            text=f"Load a batch before storing it{location}: {_CURE}.",
            saving_s=_SHARE_WON_BACK * total_seconds(loops[function]),
            evidence=evidence,
            price=_PRICE,
            function=function,
        )
    if not loops and context.is_large(context.seconds(store_bypass.ID)):
        yield Advice(
            id="batch_stores",
            cause=store_bypass.ID,
            text="Look for tight loops that store to an address which they have just loaded"
            f"{context.location(store_bypass.ID)}: {_CURE}.",
            evidence=evidence,
            price=_PRICE,
        )
