"""Gives the advice that needs no run, on Open Enclave's .conf file and on EGo's enclave.json.

A TCS (thread control structure) is the slot that one thread needs to run in the enclave. The EPC is
the part of RAM that the CPU keeps for enclaves. In a piece of advice, `set` has the settings to
change, and `price` is what the user gives up by that.
"""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from ....core.units import GIB, MIB, counted, format_size
from ....manifests.open_enclave import conf, ego, findings, sizes
from ....manifests.open_enclave.conf_values import MAX_TCS, UUID_KEYS
from ....manifests.open_enclave.sizes import EGO_TCS, ConfiguredSizes
from ....manifests.settings_file import Settings
from ...causes import epc_paging, startup
from ...result import Advice

# At the published costs in docs/costs.md, an enclave of this size takes seconds to build.
_LARGE_ENCLAVE_BYTES = 4 * GIB
# A stack's pages are also measured, unlike the heap's, and so cost more each.
_LARGE_STACKS_BYTES = 1 * GIB
# Fewer spare stacks than this add too little to the start to be worth a change.
_MIN_SPARE_BYTES = 64 * MIB
# This is all the address space that Linux gives a process on x86-64.
_ADDRESS_SPACE_BYTES = 2**47
# EGo's manual asks for the first. Above the second, `ego sign` needs another build of the program.
_EGO_MIN_HEAP_MIB = 512
_EGO_MAX_HEAP_MIB = 16384
# EGo keeps two TCSs from Go's threads, and two of those threads from running Go code.
_EGO_MAX_THREADS = EGO_TCS - 2
_EGO_MAX_PROCS = EGO_TCS - 4
_RESULT_OF_ZERO = {
    "NumTCS": "no thread can enter the enclave",
    "NumHeapPages": "there is no room for the arguments of a call",
    "NumStackPages": "a thread has no stack",
}


def check(settings: Settings, threads: int | None, epc_bytes: int | None) -> Iterator[Advice]:
    """Yields all the advice on a file's settings. `threads` is how many run inside, if known."""
    for finding in findings.stored_in(settings):
        yield Advice(
            id=finding.id,
            cause=startup.ID,
            text=finding.text,
            set=finding.set,
            price=finding.price,
            error=finding.error,
            file=file_name(settings),
        )
    if file_name(settings) == ego.NAME:
        pieces = _on_ego_json(settings, threads, epc_bytes)
    else:
        pieces = _on_conf(settings, threads, epc_bytes)
    for advice in pieces:
        yield replace(advice, file=file_name(settings))


def file_name(settings: Settings) -> str:
    """Returns the name of the kind of file that the settings are from."""
    return ego.NAME if settings.get("file") == ego.NAME else conf.NAME


def _on_conf(settings: Settings, threads: int | None, epc_bytes: int | None) -> Iterator[Advice]:
    configured = sizes.of(settings)
    for key, result in _RESULT_OF_ZERO.items():
        if settings.get(key) == 0:
            text = f"Raise {key}: with 0, {result}."
            yield Advice(id="cannot_start", cause=startup.ID, text=text, error=True)
    if threads:
        yield from _tcs_for_threads(configured, threads)
    keys = "NumHeapPages"
    if configured.threads_bytes > (configured.heap_bytes or 0):
        keys = "NumStackPages or NumTCS"
    yield from _size_at_start(configured, epc_bytes, keys=keys)

    if settings.get("Debug"):
        yield _no_debug(key="Debug", off=0, also=" The host must not pass OE_ENCLAVE_FLAG_DEBUG.")
    if "ExecutableHeap" in settings:
        text = "Sign with the oesign of Edgeless RT or EGo. Open Enclave's refuses ExecutableHeap."
        yield Advice(id="other_signer", cause=startup.ID, text=text)
    if settings.get("ExecutableHeap"):
        yield _no_executable_heap(key="ExecutableHeap")
    if "StartAddress" in settings and not settings.get("CreateZeroBaseEnclave"):
        text = "oesign ignores StartAddress without CreateZeroBaseEnclave=1."
        yield Advice(id="no_effect", cause=startup.ID, text=text)
    if uuid_keys := [key for key in UUID_KEYS if key in settings]:
        yield Advice(
            id="needs_kss",
            cause=startup.ID,
            text=f"With {' and '.join(uuid_keys)}, the enclave starts only on a CPU that has Key "
            "Separation and Sharing (KSS).",
        )


def _tcs_for_threads(configured: ConfiguredSizes, threads: int) -> Iterator[Advice]:
    if configured.tcs is None:
        return
    counts = f"NumTCS is {configured.tcs}, for {counted(threads, 'thread')}"
    if threads > MAX_TCS:
        text = f"Let fewer threads into the enclave: {counts}, and can be at most {MAX_TCS}."
        yield Advice(id="more_tcs", cause=startup.ID, text=text, error=True)
    elif threads > configured.tcs:
        yield Advice(
            id="more_tcs",
            cause=startup.ID,
            text=f"Add TCSs: {counts}. A call that finds none free fails with OE_OUT_OF_THREADS. "
            "Each worker for switchless ECALLs needs one more.",
            set={"NumTCS": threads},
            price=f"each adds {format_size(configured.bytes_per_thread)} to the enclave.",
            error=True,
        )
    spare_bytes = (configured.tcs - threads) * configured.bytes_per_thread
    if _MIN_SPARE_BYTES <= spare_bytes < _ADDRESS_SPACE_BYTES:
        yield Advice(
            id="fewer_tcs",
            cause=startup.ID,
            text=f"Lower NumTCS: the spare stacks take {format_size(spare_bytes)}, which is built "
            "and measured at each start.",
            set={"NumTCS": threads},
            evidence=counts,
            price="any further thread fails with OE_OUT_OF_THREADS, also a worker for switchless "
            "ECALLs or a thread that a language's runtime starts.",
        )


def _on_ego_json(
    settings: Settings, threads: int | None, epc_bytes: int | None
) -> Iterator[Advice]:
    if threads and threads > EGO_TCS:
        yield Advice(
            id="more_tcs",
            cause=startup.ID,
            text=f"ego sign always gives {EGO_TCS} TCSs, which is too few for {threads} threads. "
            "Goroutines need none of their own. For more, sign again with ego-oesign and an "
            "enclave.conf that has a larger NumTCS.",
            price="each adds 4 MiB to the enclave.",
            error=True,
        )
    yield from _limits_on_go_threads(settings)
    yield from _size_at_start(sizes.of(settings), epc_bytes, keys="heapSize")
    heap_mib = sizes.number(settings, "heapSize")
    if heap_mib and heap_mib < _EGO_MIN_HEAP_MIB:
        yield Advice(
            id="small_heap",
            cause=startup.ID,
            text=f"If the program runs out of memory, raise heapSize to the {_EGO_MIN_HEAP_MIB} "
            "that EGo recommends. A build with the tag ego_largeheap is refused with less.",
            evidence=f"the heap has {heap_mib} MiB, for Go's runtime and the files in memory too",
            price="a larger enclave starts more slowly, and may not fit the EPC.",
        )
    elif heap_mib and heap_mib > _EGO_MAX_HEAP_MIB:
        text = (
            f"ego sign refuses a heapSize above {_EGO_MAX_HEAP_MIB}, unless the program was built "
            "with `ego-go build -tags ego_largeheap`."
        )
        yield Advice(id="large_heap", cause=startup.ID, text=text)
    if settings.get("debug"):
        yield _no_debug(key="debug", off=False)
    if settings.get("executableHeap"):
        yield _no_executable_heap(key="executableHeap")


def _limits_on_go_threads(settings: Settings) -> Iterator[Advice]:
    max_threads = sizes.number(settings, "env.EGOMAXTHREADS") or _EGO_MAX_THREADS
    if max_threads > EGO_TCS:
        yield Advice(
            id="too_many_threads",
            cause=startup.ID,
            text=f"Lower EGOMAXTHREADS in env to {_EGO_MAX_THREADS}. It lets Go start "
            f"{max_threads} threads, and those beyond {EGO_TCS} fail with OE_OUT_OF_THREADS.",
        )
    procs = sizes.number(settings, "env.GOMAXPROCS") or 0
    if procs > max_threads:
        yield Advice(
            id="too_many_threads",
            cause=startup.ID,
            text=f"Lower GOMAXPROCS in env, or leave it to EGo, which gives at most "
            f"{_EGO_MAX_PROCS}. Go may start only {max_threads} threads, so {procs} only adds work "
            "for its scheduler.",
        )


def _size_at_start(
    configured: ConfiguredSizes, epc_bytes: int | None, *, keys: str
) -> Iterator[Advice]:
    """Advises on the heap and the stacks. `keys` are the settings that make up most of them."""
    if configured.built_bytes >= _ADDRESS_SPACE_BYTES:
        text = f"Lower {keys}: the enclave would be larger than a process's address space."
        yield Advice(id="cannot_start", cause=startup.ID, text=text, error=True)
        return
    size = format_size(configured.built_bytes)
    parts = []
    if configured.heap_bytes:
        parts.append(f"the heap has {format_size(configured.heap_bytes)}")
    if configured.tcs and configured.stack_bytes:
        stacks = counted(configured.tcs, "stack")
        parts.append(f"the threads have {stacks} of {format_size(configured.stack_bytes)}")
    price = "an enclave cannot grow, so the program fails if the heap or a stack is too small."

    if epc_bytes and configured.built_bytes > epc_bytes:
        yield Advice(
            id="larger_than_epc",
            cause=epc_paging.ID,
            text=f"Lower {keys} if you can: the enclave takes {size}, and the EPC has "
            f"{format_size(epc_bytes)}. Pages are evicted already while it is built.",
            evidence=", and ".join(parts),
            price=price,
        )
    elif (
        configured.built_bytes >= _LARGE_ENCLAVE_BYTES
        or configured.threads_bytes >= _LARGE_STACKS_BYTES
    ):
        yield Advice(
            id="enclave_size",
            cause=startup.ID,
            text=f"Check that the enclave needs {size}: all of it is built at each start. If not, "
            f"lower {keys}.",
            evidence=", and ".join(parts),
            price=price,
        )


def _no_debug(*, key: str, off: int | bool, also: str = "") -> Advice:
    return Advice(
        id="debug_enclave",
        cause=startup.ID,
        text=f"Turn {key} off for production: the host can read and change all the memory of an "
        f"enclave that runs in debug mode.{also}",
        set={key: off},
        price="no debugger or profiler can then look inside the enclave.",
    )


def _no_executable_heap(*, key: str) -> Advice:
    return Advice(
        id="executable_heap",
        cause=startup.ID,
        text=f"Keep {key} only if the program compiles code while it runs. It lets an attacker "
        "who can write to the heap run code there.",
        price="without it, a just-in-time compiler crashes.",
    )
