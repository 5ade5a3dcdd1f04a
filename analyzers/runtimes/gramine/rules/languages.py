"""Advice on the runtimes of Python, Java, JavaScript and Go, where the stacks show their cost."""

from collections.abc import Iterator

from .....core.units import GIB, MIB, format_size, format_time, power_of_two_above
from ....advice.context import total
from ....budget import culprits
from ....causes import first_touch, libos, startup, transitions
from ....observations.samples import Samples
from ....observations.uses import Weighted
from ....result import Advice
from .context import GramineAdviceContext

# Each takes about 1 KiB for a class, and some 10 KiB for a hot method.
_CLASS_SPACE_BYTES = _CODE_CACHE_BYTES = 64 * MIB
# By default, and the former with the JDK's archive of classes in front of it.
_USUAL_CLASS_SPACE, _USUAL_CODE_CACHE = range(GIB + 1, GIB + 128 * MIB), 240 * MIB
_COLLECTORS = ("G1", "GangWorker::", "WorkerThread::", "ConcurrentGCThread::")
_SEMI_SPACE_MIB = 16  # the most that V8 lets it grow to by itself


def _under(shares: Weighted, *starts: str) -> Weighted:
    def is_under(row: Samples) -> bool:
        return any(frame.function.startswith(starts) for frame in row.outwards())

    return [(row, seconds) for row, seconds in shares if is_under(row)]


def python_imports(case: GramineAdviceContext) -> Iterator[Advice]:
    """Only the user knows whether a run needs the module, so nothing is promised."""
    cause = case.causes.get(startup.ID)
    first = next((one for one in cause.culprits if one.file), None) if cause else None
    if cause and first and case.is_large(seconds := first.share * cause.seconds):
        yield Advice(
            "python_imports",
            "startup",
            f"{culprits.place(first)} adds {format_time(seconds)} to each start. If some runs do "
            "without it, import it in the function that needs it.",
            evidence=case.because(startup.HASHING, startup.LOADING),
        )


def blas_threads(case: GramineAdviceContext) -> Iterator[Advice]:
    """OpenBLAS starts a thread for each core as it is loaded, and maps a buffer for each."""
    cores, every = (
        case.observations.machine.cores or 1,
        [p for c in case.causes for p in case.shares(c)],
    )
    if cores == 1 or any(map(case.manifest.env, ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"))):
        return
    saving_s = total(_under(every, "blas_thread_init")) * (1 - 1 / cores)
    saving_s += total(_under(every, "blas_thread_server"))
    rows = [
        (row, row.count * case.observations.stacks.period_s)
        for row in case.observations.stacks.time
        if not row.in_runtime
    ]
    at_work = [(row, seconds) for row, seconds in rows if "blas_" not in row.leaf.function]
    helped_s = total(_under(at_work, "blas_thread_server"))
    if saving_s > helped_s:
        yield Advice(
            "blas_threads",
            "startup" if case.seconds(startup.ID) else "libos",
            "Give OpenBLAS one thread: it starts one for each core, and they hardly work here.",
            {"loader.env.OPENBLAS_NUM_THREADS": "1"},
            saving_s - helped_s,
            evidence=f"its threads cost {format_time(saving_s)}, and worked for {format_time(helped_s)}",
            price="large matrices are no longer multiplied in parallel.",
        )


def _reservation(row: Samples) -> str:
    """By HotSpot's functions, or by its size where they have no symbols."""
    size = round(row.mean_request_bytes)
    names = " ".join(frame.function for frame in row.frames)
    if "CodeCache::" in names or size == _USUAL_CODE_CACHE:
        return "-XX:ReservedCodeCacheSize="
    if "Metaspace::reserve" in names or size in _USUAL_CLASS_SPACE:
        return "-XX:CompressedClassSpaceSize="
    return "-Xmx" if "::reserve_heap" in names else ""


def jvm_reservations(case: GramineAdviceContext) -> Iterator[Advice]:
    heap_bytes = max((run.heap_bytes or 0 for run in case.observations.runs.all), default=0)
    wanted = {
        "-Xmx": power_of_two_above(heap_bytes)
        if heap_bytes and not case.observations.program.unfinished
        else 0,
        "-XX:CompressedClassSpaceSize=": _CLASS_SPACE_BYTES,
        "-XX:ReservedCodeCacheSize=": _CODE_CACHE_BYTES,
    }
    savings, sizes = dict.fromkeys(wanted, 0.0), dict[str, float]()
    for row, seconds in case.shares(startup.RESERVING) if "java" in case.languages else ():
        flag, size = _reservation(row), row.mean_request_bytes
        if 0 < wanted.get(flag, 0) <= size / 2:
            savings[flag] += seconds * (1 - wanted[flag] / size)
            sizes[flag] = max(size, sizes.get(flag, 0))
    if flags := [f"{flag}{wanted[flag] // MIB}m" for flag in wanted if flag in sizes]:
        used = f" Its heap never grew beyond {format_size(heap_bytes)}." * ("-Xmx" in sizes)
        yield Advice(
            "jvm_reservations",
            "startup",
            f"Start Java with {' '.join(flags)}: it reserves {format_size(sum(sizes.values()))}, "
            f"and Gramine zeroes all of that.{used} The enclave can then be smaller too.",
            saving_s=sum(savings.values()),
            evidence=case.because(startup.RESERVING),
            price="a larger input or program may run out of that memory.",
            arguments=flags,
        )


def jvm_threads(case: GramineAdviceContext) -> Iterator[Advice]:
    if "java" not in case.languages:
        return
    shares = case.shares(transitions.ID, libos.ID, first_touch.ID)
    collecting = [part for part in _under(shares, *_COLLECTORS) if not part[0].blamed]
    # Up to three cores, the JVM has only the two compiler threads that it needs.
    many = (case.observations.machine.cores or 1) > 3 and _under(shares, "CompileBroker::")
    flags = ["-XX:+UseSerialGC", *["-XX:CICompilerCount=2"] * bool(many)]
    if seconds := total(collecting):
        yield Advice(
            "jvm_threads",
            "transitions",
            f"Start Java with {' '.join(flags)}: its collector's threads keep waking each other, "
            "and mapping memory.",
            saving_s=seconds,
            evidence=f"{format_time(seconds)} of overhead in the collector",
            price="longer pauses with a large heap.",
            arguments=flags,
        )


def v8_heap(case: GramineAdviceContext) -> Iterator[Advice]:
    """A small young generation is collected often, and what survives that moves to fresh pages."""
    shares = case.shares(first_touch.ID) if "javascript" in case.languages else ()
    if seconds := total(_under(shares, "v8::internal::Heap::Scavenge", "v8::internal::Scavenge")):
        flags = [f"--{end}-semi-space-size={4 * _SEMI_SPACE_MIB}" for end in ("min", "max")]
        yield Advice(
            "v8_heap",
            "first_touch",
            f"Start Node with {' '.join(flags)}: objects outlive its young generation, and each "
            "page that they move to is zeroed first.",
            saving_s=seconds,
            evidence=case.because(first_touch.ID),
            price=f"{format_size(12 * _SEMI_SPACE_MIB * MIB)} more of the enclave.",
            arguments=flags,
        )


def go_reservations(case: GramineAdviceContext) -> Iterator[Advice]:
    if "go" in case.languages and case.is_large(seconds := case.seconds(startup.RESERVING)):
        yield Advice(
            "go_reservations",
            "startup",
            f"Give one process many tasks: Go reserves over 1 GiB at each start, which takes "
            f"Gramine {format_time(seconds)} to zero, and no setting changes that.",
            evidence=case.because(startup.RESERVING),
        )
