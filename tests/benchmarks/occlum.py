"""`make occlum`: what recording Occlum costs and what its advice gains, in simulation mode.

usage: python -m tests.benchmarks.occlum [each_call] [advice] [bowtie2]

`bowtie2` needs Gramine, and in SGXPROF_OCCLUM_BOWTIE2 a bowtie2-align-s that was built for Occlum.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from sgxprof.core import Recording

from .. import occlum_rig, rig
from ..arms import interleave
from .targets import main_without_gramine, report

RUN = (occlum_rig.OCCLUM, "run")
WRITES = 500_000
ROUNDS = 3
# Both enclaves of Bowtie2 have about 512 MiB.
BOWTIE2_SETTINGS = {
    "resource_limits": {"user_space_size": "464MB", "max_num_of_threads": 8},
    "process": {"default_stack_size": "8MB"},
}
BOWTIE2_MANIFEST = {"sgx.enclave_size": "512M", "loader.env.MALLOC_ARENA_MAX": "1"}


def output_of(folder, *argv):
    done = subprocess.run(
        list(map(str, argv)), cwd=folder, capture_output=True, text=True, check=True, timeout=300
    )
    return done.stdout


def record(instance, *arguments):
    """Returns the folder of a new recording."""
    folder = Path(tempfile.mkdtemp(dir=instance.parent)) / "recording"
    output_of(instance, rig.SGXPROF, "record", "-o", folder, "--repeat=1", *arguments)
    return folder


def explain(folder):
    return json.loads(output_of(folder, rig.SGXPROF, "explain", folder, "--format=json"))


def ocalls(instance, *arguments):
    return explain(record(instance, "--", *RUN, "/bin/calls", *arguments))["counts"]["ocalls"]


def each_call(scratch):
    instance = occlum_rig.with_calls(scratch / "each_call")
    times = {"timing": [], "probe": []}
    for passes in interleave(list(times), 7):
        command = (*RUN, "/bin/calls", "append", WRITES, "/host/log")
        folder = record(instance, "--passes", passes, "--", *command)
        times[passes].append(Recording.load(folder).facts.runs[0].wall_s)
    bare_s = statistics.median(times["timing"])
    added_us = (statistics.median(times["probe"]) - bare_s) / WRITES * 1e6
    report(f"{WRITES:,} writes to a host's file", f"{bare_s:.2f} s")
    report("`probe` adds to an OCALL", f"{added_us:.2f} µs", "under 0.2 µs", added_us < 0.2)


def advice(scratch):
    """Follows the advice on encrypted files, and counts the OCALLs before and after."""
    instance = occlum_rig.with_calls(scratch / "advice")
    # Building deletes the files, so each round writes the one of 2 MiB that it then reads.
    workloads = (
        ("fill", 512, "/root/file"),
        ("reread", 50, "/root/file"),
        ("fill", 4096, "/tmp/file"),
    )
    _, *before = (ocalls(instance, *workload) for workload in workloads)

    path = instance / "Occlum.json"
    settings = json.loads(path.read_text())
    _, writable_layer = settings["mount"][0]["options"]["layers"]
    writable_layer["options"] = {"cache_size": "8MB"}
    settings["mount"].append({"target": "/tmp", "type": "ramfs"})
    settings["resource_limits"]["kernel_space_heap_size"] = "96MB"
    path.write_text(json.dumps(settings))
    occlum_rig.build(instance)
    _, *after = (ocalls(instance, *workload) for workload in workloads)

    titles = ("2 MiB read 50 times, with `cache_size`", "16 MiB written, to `ramfs`")
    for title, old, new in zip(titles, before, after, strict=True):
        report(title, f"{old:,} OCALLs, then {new:,}", "under half", new < old / 2)


def _bowtie2_instance(folder, example):
    """Makes an instance with the files of Gramine's example, under the same relative names."""
    occlum_rig.new(folder, BOWTIE2_SETTINGS)
    shutil.copy(os.environ["SGXPROF_OCCLUM_BOWTIE2"], folder / "image/bin/bowtie2-align-s")
    for path in (*example.glob("*.bt2"), example / "reads.fq"):
        shutil.copy(path, folder / "image")
    return occlum_rig.build(folder)


def _alignments(sam):
    return [line for line in sam.splitlines() if not line.startswith("@")]


def _report_medians(title, results):
    figures = []
    for cause in ("startup", "transitions", "crypto"):
        seconds = [row["seconds"] for it in results for row in it["causes"] if row["id"] == cause]
        if seconds:
            figures.append(f"{cause} {statistics.median(seconds):.3f} s")
    counts = sorted(result["counts"]["ocalls"] for result in results)
    kinds = ", ".join(f"{row['kind']} {row['count']:,}" for row in results[0]["ocalls_by_kind"][:4])
    report(f"{title}: OCALLs", f"{statistics.median(counts):,} ({counts[0]:,} to {counts[-1]:,})")
    report(f"{title}: most frequent", kinds)
    report(f"{title}: forecast", ", ".join(figures))


def bowtie2(scratch):
    if problem := rig.missing("release"):
        sys.exit(f"Cannot compare: {problem}.")
    if "SGXPROF_OCCLUM_BOWTIE2" not in os.environ:
        sys.exit("Cannot compare: set SGXPROF_OCCLUM_BOWTIE2 to a bowtie2-align-s for Occlum.")
    gramine = rig.Rig("release", scratch / "gramine")
    example = gramine.example("bowtie2", changes=BOWTIE2_MANIFEST)
    instance = _bowtie2_instance(scratch / "bowtie2", example)
    reads = ("--quiet", "-x", "lambda", "-U", "reads.fq")
    in_occlum, in_gramine = (
        (*RUN, "/bin/bowtie2-align-s", *reads),
        ("gramine-sgx", "bowtie2", *reads),
    )

    native = _alignments(output_of(example, "bowtie2-align-s", *reads))
    are_equal = native == _alignments(output_of(instance, *in_occlum))
    are_equal &= native == _alignments(gramine.run(in_gramine, example, check=True).stdout)
    report("Alignments equal to the native ones", f"{len(native):,}", "all", are_equal)

    for threads in (1, 2):
        options = ("-p", threads, "-S", "/dev/null")
        of_occlum, of_gramine = [], []
        for _ in range(ROUNDS):
            of_occlum.append(explain(record(instance, "--", *in_occlum, *options)))
            gramine.record(example, "--emulate", "--", *in_gramine, *options, emulated=False)
            of_gramine.append(gramine.explain(example))
        _report_medians(f"Occlum, -p {threads}", of_occlum)
        _report_medians(f"Gramine, -p {threads}", of_gramine)


if __name__ == "__main__":
    main_without_gramine(occlum_rig.missing(), each_call, advice, bowtie2)
