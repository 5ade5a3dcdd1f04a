"""The suites that are our own kernels, and users' modules."""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....analyzers.causes.malloc_arena import ARENA_BYTES
from ....analyzers.runtimes.gramine.figures import HEADROOM
from ....analyzers.runtimes.gramine.forecast.memory import CHECKPOINT_BYTES
from ....core.errors import SgxprofError
from ....core.units import GIB, KIB, MIB, PAGE_BYTES, manifest_size
from .. import kernel_programs
from ..sdk_kernels import TRUSTED
from .folder import (
    BenchmarkCase,
    BenchmarkFolder,
    BenchmarkGroup,
    Measured,
    Missing,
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
_BLOCKS = (256, 4 * KIB, 64 * KIB, MIB)


@dataclass(frozen=True)
class Module:
    name: str
    parameter: str = ""  # what is swept
    values: Sequence[int] = (0,)
    quick: Sequence[int] = ()  # the values in the quick set
    kernel: str = ""  # if it has another name
    file: str = ""
    bytes_per_op: int | None = 0  # None: the parameter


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
    """On a file of this size, where it needs one."""
    return Module(name, values=(64,), quick=(64,))


# Each suite's program, and its modules.
SUITES = {
    "crypto": (
        "crypto",
        [
            Module("sha256", "size", (64, KIB, 16 * KIB, MIB), (16 * KIB,), bytes_per_op=None),
            Module("rsa_keygen", "bits", (1024, 2048)),
            Module("rsa_encrypt", "bits", (1024, 2048, 3072)),
            Module("rsa_sign", "bits", (1024, 2048, 3072)),
            Module("ecdh", "bits", (256, 384, 521)),
            Module("ecdsa", "bits", (256, 384, 521), (256,)),
            Module("dna", "size", (KIB, 16 * KIB, 256 * KIB), bytes_per_op=None),
        ],
    ),
    "cpu": (
        "cpu",
        [
            Module("sort", "size", (32 * KIB,), (32 * KIB,)),
            Module("fourier", "terms", (32,), (32,)),
            Module("huffman", "size", (8 * KIB,), (8 * KIB,)),
            Module("lu", "order", (64,), (64,)),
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
    """Cases with the same number of threads, which one process runs in turn."""

    def __init__(
        self,
        suite: str,
        cases: list[BenchmarkCase],
        program: Program,
        lab: BenchmarkFolder,
        window_ms: int,
    ) -> None:
        super().__init__(suite, cases)
        self._program, self._lab, self._window_ms = program, lab, window_ms

    @property
    def is_portable(self) -> bool:
        return self._program.portable is not None

    def measure(self, way: BenchmarkRunner, cases: list[BenchmarkCase]) -> Iterator[Measured]:
        threads = f"-t{cases[0].threads}"
        while cases:
            arguments = [f"-w{self._window_ms}", threads, *(case.argument for case in cases)]
            result, output = self._lab.run(way, self._program, arguments)
            readings = kernel_programs.parse(output)
            for case in (case for case in cases if case.argument in readings):
                operation_s, batch_s = readings[case.argument][0]
                fixed = [
                    f"-b{max(math.ceil(_RECORDED_S / batch_s), case.threads)}",
                    threads,
                    case.argument,
                ]
                yield Measured(
                    case, 1 / operation_s, self._lab.record_command(way, self._program, fixed)
                )
            # The first that is missing ended the process. The others get another one.
            cases = [case for case in cases if case.argument not in readings]
            never_began = result.run.stopped and not readings  # and would hang for each of them
            for case in cases if never_began else cases[:1]:
                yield Measured(case, None, failure(result, output) or "it printed no result")
            cases = [] if never_began else cases[1:]


def _values(module: Module, suite: str, settings: Settings) -> Sequence[int]:
    if settings.sweep and module.parameter and (module.quick or not settings.quick):
        return settings.sweep
    if settings.quick:
        return module.quick
    epc = settings.epc_bytes or 0
    if suite == "memory" and 0 < epc <= _LARGEST_EXCEEDED_EPC_BYTES:
        return sorted(
            {*module.values, *(epc * quarters // 4 // MIB * MIB or MIB for quarters in (3, 5, 8))}
        )
    return module.values


def _case(module: Module, value: int, threads: int) -> BenchmarkCase:
    shown = manifest_size(value) if module.parameter == "size" and value else value
    parts = (
        f"file={module.file}" * bool(module.file),
        f"{module.parameter}={shown}" * bool(module.parameter),
    )
    argument = f"{module.kernel or module.name}:{value}:{module.file}".rstrip(":")
    size = value if module.bytes_per_op is None else module.bytes_per_op
    return BenchmarkCase(module.name, " ".join(filter(None, parts)), threads, size, argument)


def _experiments(
    suite: str, path: Path, modules: list[Module], settings: Settings, lab: BenchmarkFolder
) -> Iterator[BenchmarkGroup]:
    for threads in settings.threads or [1]:
        chosen = [
            (module, value)
            for module in modules
            for value in _values(module, suite, settings)
            if threads == 1 or module.name != "fork"
        ]
        if not chosen:
            continue
        sizes = (value for module, value in chosen if module.parameter in ("size", "parameter"))
        needed = _OWN_BYTES + round(HEADROOM * max(sizes, default=0) * threads)
        needed += ARENA_BYTES * (threads + 1) * (threads > 1)
        if suite == "module" or any(module.name == "fork" for module, _ in chosen):
            needed += CHECKPOINT_BYTES
        name = f"{path.name if suite == 'module' else suite}-t{threads}"
        program = Program(
            name,
            path,
            needed,
            2 * threads,
            [kernel_programs.TRUSTED_FILE],
            portable=TRUSTED.get(suite),
        )
        cases = [_case(module, value, threads) for module, value in chosen]
        yield Kernels(suite, cases, program, lab, settings.window_ms)


def suite(name: str, settings: Settings, lab: BenchmarkFolder) -> Iterator[BenchmarkGroup]:
    program, modules = SUITES[name]
    if name == "crypto" and not kernel_programs.has_header("openssl/evp.h"):
        raise Missing("OpenSSL's headers are missing. Install libssl-dev.")
    return _experiments(name, lab.build(program), modules, settings, lab)


def build_modules(sources: list[Path], folder: Path) -> dict[str, Path]:
    built: dict[str, Path] = {}
    for source in sources:
        name = re.sub(r"[^A-Za-z0-9]+", "_", source.stem).strip("_")[:40] or "module"
        if name in built:
            raise SgxprofError(f"Two modules are called {name}. Rename one.")
        built[name] = kernel_programs.build_module(source, folder / f"module-{name}")
    return built


def own_modules(
    built: dict[str, Path], settings: Settings, lab: BenchmarkFolder
) -> Iterator[BenchmarkGroup]:
    for name, program in built.items():
        path = Path(shutil.copy(program, lab.folder))
        module = Module(name, "parameter" * bool(settings.sweep), kernel="module")
        yield from _experiments("module", path, [module], settings, lab)
