"""The `bowtie2` suite of `bench`: Debian's DNA aligner on its example data, at several thread counts."""

from __future__ import annotations

import gzip
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ....core.errors import SgxprofError
from ....core.units import MIB
from .folder import (
    BenchmarkCase,
    BenchmarkFolder,
    BenchmarkGroup,
    CaseResult,
    MissingRequirement,
    Program,
    Settings,
    failure,
    find_program,
)
from .runners import NATIVE, BenchmarkRunner

_DATA = Path("/usr/share/doc/bowtie2/examples")
_COPIES = {"small": 1, "large": 5}  # of the example's reads
# With an arena for each thread, start-up would take longer than the work.
_KEYS = {"sys.stack.size": "8M", "loader.env.MALLOC_ARENA_MAX": "1"}
_SUMMARY = re.compile(r"^(\d+) reads; of these:.*?^([\d.]+%) overall", re.MULTILINE | re.DOTALL)


class _Alignment(BenchmarkGroup):
    def __init__(
        self, threads: int, program: Program, work: BenchmarkFolder, summaries: dict[str, str]
    ) -> None:
        cases = [
            BenchmarkCase(
                module="bowtie2", parameters=f"input={name}", threads=threads, argument=f"{name}.fq"
            )
            for name in _COPIES
        ]
        super().__init__("bowtie2", cases, ("edmm",))
        self._program, self._work, self._summaries = program, work, summaries

    def measure(self, runner: BenchmarkRunner, cases: list[BenchmarkCase]) -> Iterator[CaseResult]:
        """An operation is the aligning of one DNA read. A run of a single read gives the start-up."""
        for case in cases:
            arguments = [
                "-p",
                str(case.threads),
                "-x",
                "lambda",
                "-U",
                case.argument,
                "-S",
                "/dev/null",
            ]
            empty, _ = self._work.run(runner, self._program, [*arguments, "-u", "1"])
            result, output = self._work.run(runner, self._program, arguments)
            found = _SUMMARY.search(result.log_text + output)  # Gramine sends stderr to stdout
            seconds = (result.run.wall_s or 0) - (empty.run.wall_s or 0)
            if problem := failure(empty, "") or failure(result, output):
                yield CaseResult(case=case, failure=problem)
            elif not found or self._summaries.setdefault(case.argument, found[0]) != found[0]:
                yield CaseResult(
                    case=case, failure="its alignments differ from those of the first run"
                )
            elif seconds > 0:
                record = self._work.record_command(runner, self._program, arguments)
                yield CaseResult(
                    case=case, ops_per_s=int(found[1]) / seconds, record_command=record
                )


def _example(name: str) -> bytes:
    if not (path := _DATA / f"{name}.gz").exists():
        raise MissingRequirement("bowtie2's example data is missing. Install bowtie2-examples.")
    return gzip.decompress(path.read_bytes())


def suite(settings: Settings, work: BenchmarkFolder) -> Iterator[BenchmarkGroup]:
    path, builder = (find_program(f"bowtie2-{name}-s", "bowtie2") for name in ("align", "build"))
    reads = _example("reads/reads_1.fq")
    (work.folder / "lambda.fa").write_bytes(_example("reference/lambda_virus.fa"))
    for name, copies in _COPIES.items():
        (work.folder / f"{name}.fq").write_bytes(reads * copies)
    indexer = Program(name="indexer", path=builder, enclave_bytes=0, threads=1)
    result, output = work.run(BenchmarkRunner(name=NATIVE), indexer, ["lambda.fa", "lambda"])
    if problem := failure(result, output):
        raise SgxprofError(f"bowtie2 could not index its example: {problem}. Install it again.")
    trusted = sorted(file.name for end in ("bt2", "fq") for file in work.folder.glob(f"*.{end}"))
    most, summaries = 2 * len(os.sched_getaffinity(0)), dict[str, str]()
    for threads in settings.threads or [1 << power for power in range(most.bit_length())]:
        size_bytes = (256 + 64 * threads) * MIB
        program = Program(
            name=f"bowtie2-t{threads}",
            path=path,
            enclave_bytes=size_bytes,
            threads=threads + 2,
            trusted=trusted,
            keys=_KEYS,
        )
        yield _Alignment(threads, program, work, summaries)
