"""Whether a planted mapping has its stack and size, and what following mappings costs."""

import re
import statistics

from sgxprof.core import Recording
from sgxprof.core.units import MIB, format_size

from ...builders import PROGRAMS
from ...memory_owners import Case, signed
from ..targets import report

COPY = f"cp {PROGRAMS}/planted_mappings/* {PROGRAMS}/plants_memory.c ."
JVM = "-Xmx64m -XX:CompressedClassSpaceSize=32m -XX:ReservedCodeCacheSize=32m -XX:-UsePerfData"
C = Case("./plants owners", "512M", build=f"{COPY} && cc -O2 -g -pthread -o plants plants_memory.c")
# Each entry has a program, its planted function, and the MiB that this maps.
PLANTED = {
    "C": (C, "half_used", 32),
    "Python": (Case("/usr/bin/python3 planted.py", "256M", build=COPY), "plant", 48),
    "Java": (
        Case(f"java {JVM} -cp . Planted", "1G", build=f"{COPY} && javac Planted.java"),
        "Planted.plant",
        48,
    ),
    "Node": (Case("node planted.js", "1G", build=COPY), "plant", 48),
    "Go": (
        Case("./planted", "2G", build=f"{COPY} && CGO_ENABLED=0 go build planted.go"),
        "main.plant",
        48,
    ),
}
CHURNS = 300_000
REPEATS = 3


def _record(machine, folder, arguments, name="run"):
    options = ["--passes=memory", "--repeat=1", "-o", name]
    done = machine.record(folder, *options, "--", "gramine-sgx", "app", *arguments)
    return done, Recording.load(folder / name)


def planted_mappings(machine, temporary):
    for language, (case, function, mib) in PLANTED.items():
        folder = temporary / f"mapping-{language}"
        _, recording = _record(machine, folder, signed(machine, folder, case))
        profile = recording.memory_profile()
        peak = profile.processes[0].peak
        found = max(
            (
                region.bytes
                for region in peak.regions
                if any(profile.frames[index].function == function for index in region.frames)
            ),
            default=0,
        )
        error = found / (mib * MIB) - 1
        figure = f"{format_size(found)} of {mib} MiB, {error:+.2%}"
        report(f"{language}: the mapping of `{function}`", figure, "10%", abs(error) <= 0.1)
        gap = sum(region.bytes for region in peak.regions) / peak.total_bytes - 1
        report(f"{language}: regions against the total", f"{gap:+.2%}", "2%", abs(gap) <= 0.02)


def _loop_s(done):
    return float(re.search(r"^([\d.]+) s$", done.stdout, re.MULTILINE)[1])


def busy_mapper(machine, temporary):
    folder = temporary / "busy-mapper"
    signed(machine, folder, C)
    arguments = ["churns", str(CHURNS)]
    plain_s, followed_s = [], []
    for number in range(REPEATS):
        plain_s.append(_loop_s(machine.run(["gramine-sgx", "app", *arguments], folder, check=True)))
        done, long_run = _record(machine, folder, arguments, f"run-{number}")
        followed_s.append(_loop_s(done))
    plain, followed = statistics.median(plain_s), statistics.median(followed_s)
    figure = f"{followed:.2f} s against {plain:.2f} s"
    report(f"{CHURNS:,} mmaps and munmaps", figure, "under twice", followed < 2 * plain)
    size = (long_run.path / "memory.json.gz").stat().st_size
    report("Their memory profile", format_size(size), "under 20 KiB", size < 20 << 10)


PARTS = (planted_mappings, busy_mapper)
