"""The suites of `bench` that time sgxprof's own kernels, and the kernels that users write.

A *kernel* is a loop in C that repeats one operation, such as hashing a block. A `Module` names one,
and the values of its parameter. Each value gives a *case*, and one process times a group of cases.
"""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....analyzers.causes.malloc_arena import ARENA_BYTES
from ....analyzers.runtimes.gramine.figures import HEADROOM
from ....core.errors import SgxprofError
from ....core.facts import FORK_BUFFER_BYTES
from ....core.units import GIB, KIB, MIB, PAGE_BYTES, manifest_size
from .. import kernel_programs
from ..sdk_kernels import TRUSTED
from .folder import (
    BenchmarkCase,
    BenchmarkFolder,
    BenchmarkGroup,
    CaseResult,
    MissingRequirement,
    Program,
    Settings,
    failure,
)
from .runners import BenchmarkRunner

_OWN_BYTES = 40 * MIB  # Gramine, the libraries and the kernels' small buffers
_LARGEST_EXCEEDED_EPC_BYTES = 2 * GIB
_RECORDED_S = 1  # a command for `record` does about this much work
_MEMORY_SIZES = (
    *(size * KIB for size in (16, 128, 512)),
    *(size * MIB for size in (2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256)),
)
_MESSAGE_SIZES = (64, KIB, 16 * KIB, MIB)
_CURVE_BITS = (256, 384, 521)
_BLOCKS = (256, 4 * KIB, 64 * KIB, MIB)
_LONG_FILE_BYTES = 64 * MIB  # It holds four of IOzone's largest records.


@dataclass(frozen=True)
class Module:
    name: str
    parameter: str = ""  # the name of the parameter that takes each of the values
    values: Sequence[int] = (0,)
    quick: Sequence[int] = ()  # the values that the quick set of benchmarks uses
    kernel: str = ""  # the kernel's name in the C program, where that is not `name`
    file: str = ""  # the kind of Gramine file that it works on
    bytes_per_op: int | None = 0  # None if the parameter is the number of bytes
    buffers: int = 1  # how many it allocates of the size that its parameter gives


def _files() -> Iterator[Module]:
    for order in ("sequential", "random"):
        for kind in ("allowed", "trusted", "encrypted", "tmpfs"):
            for action in ("read",) if kind == "trusted" else ("read", "write"):
                quick = (4 * KIB,) if order == "sequential" else ()
                yield Module(
                    f"{order}_{action}", "size", _BLOCKS, quick, file=kind, bytes_per_op=None
                )


def _memory(name: str, quick: Sequence[int] = (), bytes_per_op: int = PAGE_BYTES) -> Module:
    return Module(name, "size", _MEMORY_SIZES, quick, f"memory_{name}", bytes_per_op=bytes_per_op)


def _call(name: str) -> Module:
    """Describes a system call. One that needs a file gets one of 64 bytes."""
    return Module(name, values=(64,), quick=(64,))


_DNA = Module("dna", "size", (KIB, 16 * KIB, 256 * KIB), bytes_per_op=None)

# Each suite's program, and its modules.
SUITES = {
    "crypto": (
        "crypto",
        [
            Module("sha256", "size", _MESSAGE_SIZES, (16 * KIB,), bytes_per_op=None),
            Module("rsa_keygen", "bits", (1024, 2048)),
            Module("rsa_encrypt", "bits", (1024, 2048, 3072)),
            Module("rsa_sign", "bits", (1024, 2048, 3072)),
            Module("ecdh", "bits", _CURVE_BITS),
            Module("ecdsa", "bits", _CURVE_BITS, (256,)),
            _DNA,
        ],
    ),
    "mbedtls": (
        "mbedtls",
        [
            Module("sha1", "size", _MESSAGE_SIZES, bytes_per_op=None),
            Module("sha256", "size", _MESSAGE_SIZES, bytes_per_op=None),
            Module("aes_gcm", "size", _MESSAGE_SIZES, bytes_per_op=None, buffers=2),
            Module("rsa_keygen", "bits", (1024, 2048)),
            Module("rsa_encrypt", "bits", (1024, 2048)),
            Module("rsa_sign", "bits", (1024, 2048)),
            Module("dh", "bits", (2048, 3072)),
            Module("ec_keygen", "bits", _CURVE_BITS),
            Module("ecdh", "bits", _CURVE_BITS),
            Module("ecdsa", "bits", _CURVE_BITS),
            _DNA,
        ],
    ),
    "cpu": (
        "cpu",
        [
            Module("sort", "size", (32 * KIB,), (32 * KIB,)),
            Module("fourier", "terms", (32,), (32,)),
            Module("huffman", "size", (8 * KIB,), (8 * KIB,)),
            Module("lu", "order", (64,), (64,)),
            Module("string_sort", "size", (8 * KIB,)),
            Module("bitfield", "size", (16 * KIB,), buffers=2),
            Module("float_emulation", "pairs", (1000,)),
            Module("assignment", "order", (101,)),
            Module("idea", "size", (4 * KIB,)),
            Module("neural_net"),
        ],
    ),
    "memory": (
        "probes",
        [
            *map(_memory, ("read", "write", "copy", "zero")),
            _memory("random", (128 * KIB, 4 * MIB, 32 * MIB), 0),
        ],
    ),
    "syscalls": (
        "probes",
        [
            *map(_call, ("getppid", "read", "write", "stat", "fstat", "open", "clock", "futex")),
            Module("work", "steps", (100, 1000, 10_000, 100_000, 1_000_000)),
        ],
    ),
    "crossing": (
        "crossing",
        [
            Module(name, "size", (0, KIB, 16 * KIB, 256 * KIB), bytes_per_op=None)
            for name in ("ecall", "ocall")
        ],
    ),
    "files": ("probes", list(_files())),
    "processes": (
        "probes",
        [
            Module("fork", "size", (0, MIB, 16 * MIB, 64 * MIB)),
            Module("pipe", "size", (64, KIB, 4 * KIB, 16 * KIB), (4 * KIB,), bytes_per_op=None),
            Module("thread", quick=(0,)),
        ],
    ),
}


class Kernels(BenchmarkGroup):
    """A group of cases with the same number of threads, which one process runs in turn."""

    def __init__(
        self,
        suite: str,
        cases: list[BenchmarkCase],
        program: Program,
        work: BenchmarkFolder,
        window_ms: int,
    ) -> None:
        super().__init__(suite, cases)
        self._program, self._work, self._window_ms = program, work, window_ms

    @property
    def is_portable(self) -> bool:
        return self._program.portable is not None

    def measure(self, runner: BenchmarkRunner, cases: list[BenchmarkCase]) -> Iterator[CaseResult]:
        threads = f"-t{cases[0].threads}"
        while cases:
            arguments = [f"-w{self._window_ms}", threads, *(case.argument for case in cases)]
            result, output = self._work.run(runner, self._program, arguments)
            timings = kernel_programs.parse(output)
            for case in (case for case in cases if case.argument in timings):
                operation_s, batch_s = timings[case.argument][0]
                fixed = [
                    f"-b{max(math.ceil(_RECORDED_S / batch_s), case.threads)}",
                    threads,
                    case.argument,
                ]
                yield CaseResult(
                    case=case,
                    ops_per_s=1 / operation_s,
                    record_command=self._work.record_command(runner, self._program, fixed),
                )
            # The first that is missing ended the process. The others get another one.
            cases = [case for case in cases if case.argument not in timings]
            never_began = result.run.stopped and not timings  # and would hang for each of them
            for case in cases if never_began else cases[:1]:
                yield CaseResult(
                    case=case, failure=failure(result, output) or "it printed no result"
                )
            cases = [] if never_began else cases[1:]


def _is_swept(module: Module, siblings: Sequence[Module], settings: Settings) -> bool:
    """Says whether a module takes the values of --sweep. `siblings` are those of its suite."""
    if not module.parameter or (settings.quick and not module.quick):
        return False
    if settings.sweeps_sizes and any(sibling.parameter == "size" for sibling in siblings):
        return module.parameter == "size"
    return True


def _values(
    module: Module, *, suite: str, siblings: Sequence[Module], settings: Settings
) -> Sequence[int]:
    if settings.sweep and _is_swept(module, siblings, settings):
        return settings.sweep
    if settings.quick:
        return module.quick
    epc = settings.epc_bytes or 0
    if suite == "memory" and 0 < epc <= _LARGEST_EXCEEDED_EPC_BYTES:
        return sorted(
            {*module.values, *(epc * quarters // 4 // MIB * MIB or MIB for quarters in (3, 5, 8))}
        )
    return module.values


def file_length(settings: Settings) -> int:
    """Returns the bytes in each file of the suite `files`.

    All blocks of a sweep get files of one length, so that nothing else changes along its curve.
    """
    if max(settings.sweep or _BLOCKS) > kernel_programs.USUAL_FILE_BYTES:
        return _LONG_FILE_BYTES
    return kernel_programs.USUAL_FILE_BYTES


def file_memory(settings: Settings) -> int:
    """Returns the bytes that each thread needs for a long file: its content, and a copy in tmpfs."""
    if file_length(settings) == _LONG_FILE_BYTES:
        return 2 * _LONG_FILE_BYTES
    return 0


def _case(module: Module, value: int, *, threads: int, file_bytes: int) -> BenchmarkCase:
    shown = manifest_size(value) if module.parameter == "size" and value else value
    parts = []
    option = module.file
    if module.file:
        parts.append(f"file={module.file}")
    if file_bytes != kernel_programs.USUAL_FILE_BYTES:
        # With the length in its name, `diff` never sets the case against one on a shorter file.
        parts.append(f"length={manifest_size(file_bytes)}")
        option += f":{file_bytes}"
    if module.parameter:
        parts.append(f"{module.parameter}={shown}")
    argument = f"{module.kernel or module.name}:{value}:{option}".rstrip(":")
    size = value if module.bytes_per_op is None else module.bytes_per_op
    return BenchmarkCase(
        module=module.name,
        parameters=" ".join(parts),
        threads=threads,
        bytes_per_op=size,
        argument=argument,
    )


def _groups(
    suite: str, path: Path, modules: list[Module], settings: Settings, work: BenchmarkFolder
) -> Iterator[BenchmarkGroup]:
    file_bytes = file_length(settings) if suite == "files" else kernel_programs.USUAL_FILE_BYTES
    for threads in settings.threads or [1]:
        chosen = [
            (module, value)
            for module in modules
            for value in _values(module, suite=suite, siblings=modules, settings=settings)
            if threads == 1 or module.name != "fork"
        ]
        if not chosen:
            continue
        sizes = (
            value * module.buffers
            for module, value in chosen
            if module.parameter in ("size", "parameter")
        )
        needed = _OWN_BYTES + round(HEADROOM * max(sizes, default=0) * threads)
        if suite == "files":
            needed += round(HEADROOM * file_memory(settings) * threads)
        if threads > 1:  # glibc's malloc reserves an arena for each thread.
            needed += ARENA_BYTES * (threads + 1)
        if suite == "module" or any(module.name == "fork" for module, _ in chosen):
            needed += FORK_BUFFER_BYTES
        name = f"{path.name if suite == 'module' else suite}-t{threads}"
        program = Program(
            name=name,
            path=path,
            enclave_bytes=needed,
            threads=2 * threads,
            trusted=[kernel_programs.make_trusted_file(work.folder, file_bytes)],
            portable=TRUSTED.get(suite),
        )
        cases = [
            _case(module, value, threads=threads, file_bytes=file_bytes) for module, value in chosen
        ]
        yield Kernels(suite, cases, program, work, settings.window_ms)


def suite(name: str, settings: Settings, work: BenchmarkFolder) -> Iterator[BenchmarkGroup]:
    program, modules = SUITES[name]
    if settings.quick and not any(module.quick for module in modules):
        return iter(())
    if name == "mbedtls" and not (
        kernel_programs.has_header("mbedtls/rsa.h")
        and kernel_programs.has_archive(kernel_programs.MBEDTLS_ARCHIVE)
    ):
        raise MissingRequirement(
            "Mbed TLS's headers or its static library are missing. Install libmbedtls-dev."
        )
    if name == "crypto" and not kernel_programs.has_header("openssl/evp.h"):
        raise MissingRequirement("OpenSSL's headers are missing. Install libssl-dev.")
    return _groups(name, work.build(program), modules, settings, work)


def build_modules(sources: list[Path], folder: Path) -> dict[str, Path]:
    built: dict[str, Path] = {}
    for source in sources:
        name = re.sub(r"[^A-Za-z0-9]+", "_", source.stem).strip("_")[:40] or "module"
        if name in built:
            raise SgxprofError(f"Two modules are called {name}. Rename one.")
        built[name] = kernel_programs.build_module(source, folder / f"module-{name}")
    return built


def own_modules(
    built: dict[str, Path], settings: Settings, work: BenchmarkFolder
) -> Iterator[BenchmarkGroup]:
    for name, program in built.items():
        path = Path(shutil.copy(program, work.folder))
        module = Module(name, parameter="parameter" if settings.sweep else "", kernel="module")
        yield from _groups("module", path, [module], settings, work)
