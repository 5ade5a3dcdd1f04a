"""Times one program bare and under each of several passes, in interleaved runs."""

import re
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from sgxprof.core.statistics import ratio

from .. import rig
from ..arms import interleave
from ..enclaves import newest
from .accuracy import SETTINGS
from .targets import report

DELAYS = SETTINGS["middle"]


@dataclass(frozen=True)
class Way:
    """A way to run a program: under a pass of `record`, or bare if `passes` is empty."""

    passes: str
    word_ns: int = 0  # Reading a word of the enclave takes this long.
    most: float | None = None  # This is the target for the slowdown.

    def __str__(self):
        slow_words = f", {self.word_ns / 1000:g} µs a word" if self.word_ns else ""
        return f"`{self.passes}`{slow_words}"


BARE = Way("")
GRAMINES_OWN = Way("ocall_inner")


@dataclass(frozen=True, kw_only=True)
class Program:
    """A program that ends by itself. Its figure is its wall time, with the enclave's start."""

    title: str
    folder: Path
    arguments: list
    knobs: dict = field(default_factory=lambda: DELAYS)

    def seconds(self, machine, way):
        if way.passes:
            self.record(machine, way)
            return newest(self.folder).facts.runs[0].wall_s
        started = time.monotonic()
        self._run_bare(machine)
        return time.monotonic() - started

    @property
    def command(self):
        return ["gramine-sgx", *self.arguments]

    def _run_bare(self, machine):
        return machine.run(self.command, self.folder, knobs=self.knobs, check=True)

    def record(self, machine, way, *options):
        argv = [f"--passes={way.passes}", "--repeat=1", *options, "--", *self.command]
        knobs = self.knobs | {"WORD_READ_NS": way.word_ns}
        return machine.record(self.folder, *argv, knobs=knobs)


class Loop(Program):
    """It prints the seconds of each block of its work, and its figure is that of the median block,
    which a spell of the machine does not move."""

    def seconds(self, machine, way):
        done = self.record(machine, way) if way.passes else self._run_bare(machine)
        return statistics.median(map(float, re.findall(r"block (\S+)", done.stdout)))


def measure(machine, program, ways, *, rounds):
    """Returns the seconds of each run, for the bare program and for each way."""
    seconds = {way: [] for way in (BARE, *ways)}
    for way in interleave(list(seconds), rounds):
        seconds[way].append(program.seconds(machine, way))
    return seconds


def compare(machine, program, ways, *, rounds):
    """Reports by how much each way slows the program, and then Gramine's own profiler."""
    seconds = measure(machine, program, ways, rounds=rounds)
    bare = seconds.pop(BARE)
    usual = statistics.median(bare)
    spread = f"{min(bare) / usual - 1:+.0%} to {max(bare) / usual - 1:+.0%}"
    report(f"{program.title}: bare", f"{usual:.3g} s ({spread} in {rounds} runs)")
    for way, own in seconds.items():
        slower = statistics.median(own) / usual - 1
        found = ratio(own, bare)
        figure = f"{slower:+.1%} ({found.low - 1:+.1%} to {found.high - 1:+.1%})"
        if way.most is None:
            report(f"{program.title}: {way}", figure)
        else:
            report(f"{program.title}: {way}", figure, f"under {way.most:.0%}", slower < way.most)
    # It is far slower than any noise, so one run is enough.
    if not rig.missing("debug"):
        slower = program.seconds(machine, GRAMINES_OWN) / usual - 1
        report(f"{program.title}: {GRAMINES_OWN}", f"{slower:+.0%}")
