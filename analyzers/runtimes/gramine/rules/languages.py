"""Gives advice on the runtimes of Python, Java, JavaScript and Go under Gramine.

Each rule looks for a runtime's own functions in the sampled call stacks. A row (`Samples`) is one
distinct stack with the number of times it was sampled. Several rules are about reserving memory,
which is free on Linux but slow here, because Gramine zeroes every mapping in full.
"""

from collections.abc import Iterator

from .....core.units import GIB, MIB, format_size, format_time, power_of_two_above
from ....advice.context import total_seconds
from ....budget import culprits
from ....causes import first_touch, libos, startup, transitions
from ....observations.samples import Samples
from ....observations.uses import Weighted
from ....result import Advice
from .context import GramineAdviceContext

# A size follows each of these options of the JVM.
_HEAP_FLAG = "-Xmx"
_CLASS_SPACE_FLAG = "-XX:CompressedClassSpaceSize="
_CODE_CACHE_FLAG = "-XX:ReservedCodeCacheSize="
# These sizes are ample, as a class takes about 1 KiB, and a compiled method some 10 KiB.
# The keys are the ids of those areas in reservations.toml.
AMPLE_JVM_BYTES = {"jvm_class_space": 64 * MIB, "jvm_code_cache": 64 * MIB}
# An area is advised to hold this many times what was seen in use, since another run may need more.
_JVM_MARGIN = 4
# By default HotSpot reserves 1 GiB of class space, with the JDK's archive of classes in front of it.
_DEFAULT_CLASS_SPACE_BYTES = range(GIB + 1, GIB + 128 * MIB)
_DEFAULT_CODE_CACHE_BYTES = 240 * MIB
# The functions of HotSpot's garbage collectors begin with these.
_JVM_COLLECTOR_PREFIXES = ("G1", "GangWorker::", "WorkerThread::", "ConcurrentGCThread::")
# Up to this many cores, the JVM starts only the two compiler threads that it needs.
_MAX_CORES_FOR_TWO_COMPILERS = 3
# V8 lets a semi-space grow to 16 MiB by itself. Its young generation takes three times that.
_ADVISED_SEMI_SPACE_MIB = 4 * 16
_ADVISED_YOUNG_GENERATION_BYTES = 3 * _ADVISED_SEMI_SPACE_MIB * MIB


def advised_jvm_bytes(area_id: str, *, used_bytes: int) -> int:
    """Returns the size for one of the areas of AMPLE_JVM_BYTES, of which so much was used."""
    return max(power_of_two_above(_JVM_MARGIN * used_bytes), AMPLE_JVM_BYTES[area_id])


def _under_functions(seconds_by_stack: Weighted, *prefixes: str) -> Weighted:
    """Keeps the stacks that have a function whose name begins with one of the prefixes."""
    return [
        (row, seconds)
        for row, seconds in seconds_by_stack
        if any(frame.function.startswith(prefixes) for frame in row.outwards())
    ]


def python_imports(context: GramineAdviceContext) -> Iterator[Advice]:
    """Names the line of source that adds most to start-up, which in Python is an import.

    Only the user knows whether every run needs the module, so no saving is promised.
    """
    cause = context.causes.get(startup.ID)
    if not cause:
        return
    culprit = next((culprit for culprit in cause.culprits if culprit.file), None)
    if culprit and context.is_large(seconds := culprit.share * cause.seconds):
        yield Advice(
            id="python_imports",
            cause="startup",
            text=f"{culprits.place(culprit)} adds {format_time(seconds)} to each start. If some "
            "runs do without it, import it in the function that needs it.",
            evidence=context.evidence(startup.HASHING, startup.LOADING),
        )


def blas_threads(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises one thread for OpenBLAS, if its threads cost more time than they work.

    As NumPy loads it, OpenBLAS starts a thread for each core, and maps a buffer for each.
    """
    cores = context.observations.machine.cores or 1
    if cores == 1 or any(map(context.manifest.env, ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"))):
        return
    overhead = [pair for cause in context.causes for pair in context.seconds_by_stack(cause)]
    # The set-up for one of the threads remains.
    cost_s = total_seconds(_under_functions(overhead, "blas_thread_init")) * (1 - 1 / cores)
    cost_s += total_seconds(_under_functions(overhead, "blas_thread_server"))
    # A worker thread is idle while it is in Gramine, or in OpenBLAS's own loop that waits for work.
    stacks = context.observations.stacks
    computing = [
        (row, row.count * stacks.period_s)
        for row in stacks.time
        if not row.in_runtime and "blas_" not in row.leaf.function
    ]
    worked_s = total_seconds(_under_functions(computing, "blas_thread_server"))
    if cost_s > worked_s:
        yield Advice(
            id="blas_threads",
            cause="startup" if context.seconds(startup.ID) else "libos",
            text="Give OpenBLAS one thread: it starts one for each core, and they hardly work "
            "here.",
            set={"loader.env.OPENBLAS_NUM_THREADS": "1"},
            saving_s=cost_s - worked_s,
            evidence=f"its threads cost {format_time(cost_s)}, and worked for "
            f"{format_time(worked_s)}",
            price="large matrices are no longer multiplied in parallel.",
        )


def _jvm_flag_for_reservation(row: Samples) -> str | None:
    """Returns the option of the JVM that limits the memory which this stack reserves.

    The reservation is told by HotSpot's functions, or by its size where they have no symbols.
    """
    size_bytes = round(row.mean_request_bytes)
    functions = " ".join(frame.function for frame in row.frames)
    if "CodeCache::" in functions or size_bytes == _DEFAULT_CODE_CACHE_BYTES:
        return _CODE_CACHE_FLAG
    if "Metaspace::reserve" in functions or size_bytes in _DEFAULT_CLASS_SPACE_BYTES:
        return _CLASS_SPACE_FLAG
    if "::reserve_heap" in functions:
        return _HEAP_FLAG
    return None


def jvm_reservations(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises limits on the JVM's heap, class space and code cache, where they at least halve it."""
    if "java" not in context.languages:
        return
    observations = context.observations
    peak_heap_bytes = max((run.heap_bytes or 0 for run in observations.runs.all), default=0)
    advised_bytes = {}
    if peak_heap_bytes and not observations.program.unfinished:
        advised_bytes[_HEAP_FLAG] = power_of_two_above(peak_heap_bytes)
    advised_bytes[_CLASS_SPACE_FLAG] = AMPLE_JVM_BYTES["jvm_class_space"]
    advised_bytes[_CODE_CACHE_FLAG] = AMPLE_JVM_BYTES["jvm_code_cache"]

    saving_s = 0.0
    reserved_bytes: dict[str, float] = {}
    for row, seconds in context.seconds_by_stack(startup.RESERVING):
        flag = _jvm_flag_for_reservation(row)
        size_bytes = row.mean_request_bytes
        if flag and flag in advised_bytes and advised_bytes[flag] <= size_bytes / 2:
            saving_s += seconds * (1 - advised_bytes[flag] / size_bytes)
            reserved_bytes[flag] = max(size_bytes, reserved_bytes.get(flag, 0))
    if not reserved_bytes:
        return

    arguments = [
        f"{flag}{size // MIB}m" for flag, size in advised_bytes.items() if flag in reserved_bytes
    ]
    text = (
        f"Start Java with {' '.join(arguments)}: it reserves "
        f"{format_size(sum(reserved_bytes.values()))}, and Gramine zeroes all of that."
    )
    if _HEAP_FLAG in reserved_bytes:
        text += f" Its heap never grew beyond {format_size(peak_heap_bytes)}."
    yield Advice(
        id="jvm_reservations",
        cause="startup",
        text=f"{text} The enclave can then be smaller too.",
        saving_s=saving_s,
        evidence=context.evidence(startup.RESERVING),
        price="a larger input or program may run out of that memory.",
        arguments=arguments,
    )


def jvm_threads(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises the serial garbage collector, if the threads of a parallel one cause overhead."""
    if "java" not in context.languages:
        return
    overhead = context.seconds_by_stack(transitions.ID, libos.ID, first_touch.ID)
    # A stack with a function of the program's is one of its threads, and not the collector's.
    in_collector = _under_functions(overhead, *_JVM_COLLECTOR_PREFIXES)
    collector_s = sum(seconds for row, seconds in in_collector if not row.blamed)
    if not collector_s:
        return
    arguments = ["-XX:+UseSerialGC"]
    has_spare_compilers = (context.observations.machine.cores or 1) > _MAX_CORES_FOR_TWO_COMPILERS
    if has_spare_compilers and _under_functions(overhead, "CompileBroker::"):
        arguments.append("-XX:CICompilerCount=2")
    yield Advice(
        id="jvm_threads",
        cause="transitions",
        text=f"Start Java with {' '.join(arguments)}: its collector's threads keep waking each "
        "other, and mapping memory.",
        saving_s=collector_s,
        evidence=f"{format_time(collector_s)} of overhead in the collector",
        price="longer pauses with a large heap.",
        arguments=arguments,
    )


def v8_heap(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises a larger young generation for Node.js, if collecting it touches many new pages."""
    if "javascript" not in context.languages:
        return
    collecting = _under_functions(
        context.seconds_by_stack(first_touch.ID),
        "v8::internal::Heap::Scavenge",
        "v8::internal::Scavenge",
    )
    if seconds := total_seconds(collecting):
        arguments = [
            f"--min-semi-space-size={_ADVISED_SEMI_SPACE_MIB}",
            f"--max-semi-space-size={_ADVISED_SEMI_SPACE_MIB}",
        ]
        yield Advice(
            id="v8_heap",
            cause="first_touch",
            text=f"Start Node with {' '.join(arguments)}: objects outlive its young generation, "
            "and each page that they move to is zeroed first.",
            saving_s=seconds,
            evidence=context.evidence(first_touch.ID),
            price=f"{format_size(_ADVISED_YOUNG_GENERATION_BYTES)} more of the enclave.",
            arguments=arguments,
        )


def go_reservations(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises starting a Go program less often, since nothing makes its start shorter."""
    seconds = context.seconds(startup.RESERVING)
    if "go" in context.languages and context.is_large(seconds):
        yield Advice(
            id="go_reservations",
            cause="startup",
            text="Give one process many tasks: Go reserves over 1 GiB at each start, which takes "
            f"Gramine {format_time(seconds)} to zero, and no setting changes that.",
            evidence=context.evidence(startup.RESERVING),
        )
