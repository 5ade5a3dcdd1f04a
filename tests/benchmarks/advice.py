"""`make advice`: follows the first three pieces of advice for each example, one at a time, and
measures what each saves. usage: python -m tests.benchmarks.advice [CASE...]
"""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from sgxprof.collectors.running.outputs import digest
from sgxprof.core.statistics import difference
from sgxprof.manifests.manifest import Manifest

from .. import rig
from ..arms import interleave
from ..enclaves import newest
from .accuracy import BOWTIE2, FIVE_ARENAS, NO_TSC, SETTINGS

ROUNDS = int(os.environ.get("SGXPROF_ROUNDS", "3"))
DELAYS = SETTINGS["middle"]


@dataclass(frozen=True)
class Case:
    example: str
    arguments: str
    # By the function that a piece names, or its id: the words that make the program follow it.
    mended: dict = field(default_factory=dict)
    changes: dict = field(default_factory=dict)
    knobs: dict = field(default_factory=dict)
    port: int = 0
    load: str = ""


def fixed(example, arguments, *names, **details):
    return Case(example, arguments, dict.fromkeys(names, "fixed"), **details)


CASES = {
    "small_writes": fixed("small_writes", "120000", "append_log"),
    "thread_pool": fixed("thread_pool", "120000", "log_item"),
    "hot_clock": fixed("hot_clock", "120000 clock", "fewer_time_queries", knobs=NO_TSC),
    "hot_cpuid": fixed("hot_cpuid", "50000", "cache_cpuid"),
    "raw_syscalls": fixed("raw_syscalls", "50000", "libc_syscalls"),
    "openmp": Case("openmp", "20000"),
    "forking": fixed("forking", "5", "avoid_fork"),
    "pipeline": fixed("pipeline", "job.sh", "shell_builtins"),
    "trusted_reads": fixed("trusted_reads", "10000", "lookup_record"),
    "encrypted_file": fixed("encrypted_io", "3000 file", "encrypted_files"),
    "pipe": fixed("encrypted_io", "3000 pipe", "pipes"),
    "malloc_arenas": Case("malloc_arenas", "60"),
    "big_table": Case("big_table", "96 4"),
    "healthy": Case("healthy", "2000000"),
    "oversized": Case("healthy", "100000", changes={"sgx.enclave_size": "2G"}),
    "bowtie2": Case("bowtie2", BOWTIE2, changes=FIVE_ARENAS),
    "python": Case("python", "job.py 10000 0"),
    "python_scoring": fixed("python_scoring", "score.py 10000", "audit_log"),
    "java_ledger": fixed("java_ledger", "-Xmx1g -cp classes Ledger 200000", "Ledger.appendJournal"),
    "node_etl": fixed("node_etl", "etl.js 20000", "appendAudit"),
    "rust_csv": fixed("rust_csv", "20000", "main::emit_row"),
    "go_quotes": Case(
        "go_quotes",
        "18392",
        {"main.loadRates": "cached", "main.auditRequest": "buffered"},
        port=18392,
        load="ab -q -n 3000 -c 2 http://127.0.0.1:18392/",
    ),
}


def with_unchecked_bytecode(manifest, folder):
    """The keys for copies of Python's folders, compiled as the advice says."""
    mounts, trusted = manifest.find("fs.mounts"), manifest.find("sgx.trusted_files")
    for number, mount in enumerate(mounts):
        source = folder / mount.get("uri", "").removeprefix("file:")
        if not (re.search(r"python3\.\d+$|packages$", str(source)) and source.is_dir()):
            continue
        copy = shutil.copytree(source, folder / f"compiled{number}", ignore_dangling_symlinks=True)
        compileall = [
            "/usr/bin/python3",
            "-m",
            "compileall",
            "-qq",
            "-f",
            "-j0",
            "--invalidation-mode",
        ]
        subprocess.run([*compileall, "unchecked-hash", copy])
        trusted = [entry for entry in trusted if not entry["uri"].startswith(mount["uri"] + "/")]
        trusted += [
            {"uri": f"file:{p}", "sha256": digest(p)} for p in copy.rglob("*") if p.is_file()
        ]
        mount["uri"] = f"file:{copy}"
    return {"fs.mounts": mounts, "sgx.trusted_files": trusted}


def following(case, piece, folder):
    """The case with that advice applied, or None where this machine or this program cannot."""
    if word := case.mended.get(piece["function"]) or case.mended.get(piece["id"]):
        return replace(case, arguments=f"{case.arguments} {word}")
    if piece["arguments"]:
        kept = (
            re.sub(r"-Xmx\S+", "", case.arguments)
            if "-Xmx" in piece["arguments"][0]
            else case.arguments
        )
        return replace(case, arguments=f"{shlex.join(piece['arguments'])} {kept}")
    if piece["id"] == "python_pyc":
        manifest = Manifest.load(folder / f"{case.example}.manifest.sgx")
        return replace(case, changes=case.changes | with_unchecked_bytecode(manifest, folder))
    if piece["id"] == "newer_cpu":
        return replace(case, knobs={})
    if piece["id"] == "keep_alive":
        return replace(case, load=case.load.replace("ab ", "ab -k "))
    return replace(case, changes=case.changes | piece["set"]) if piece["set"] else None


def record(machine, case, folder, *options):
    serving = ["--port", case.port, "--load", case.load] if case.load else []
    command = ["gramine-sgx", case.example, *shlex.split(case.arguments)]
    machine.record(folder, *serving, *options, "--", *command, knobs=DELAYS | case.knobs)


def judge(machine, case, calibration):
    folder = machine.example(case.example, changes=case.changes)
    record(machine, case, folder, "--repeat=1")
    pieces = machine.explain(folder, "--calibration", calibration)["advice"][:3]
    cases = [
        case,
        *(following(case, piece, folder) if piece["saving_s"] else None for piece in pieces),
    ]
    folders = {
        number: folder
        if variant.changes == case.changes
        else machine.example(variant.example, changes=variant.changes)
        for number, variant in enumerate(cases)
        if variant
    }
    times = {number: [] for number in folders}
    for number in interleave(list(times), ROUNDS if len(times) > 1 else 0):
        record(machine, cases[number], folders[number], "--once")
        times[number].append(newest(folders[number]).facts.runs[0].wall_s)
    for number, piece in enumerate(pieces, 1):
        what, promised_s = (
            " in ".join(filter(None, (piece["id"], piece["function"]))),
            piece["saving_s"],
        )
        if number not in times:
            promise = f"{promised_s:.2f} | | cannot be applied here" if promised_s else "none | |"
            yield f"{what} | {promise}", None
            continue
        gained_s = statistics.median(times[0]) - statistics.median(times[number])
        is_slower = difference(times[number], times[0]).low > 0
        verdict = "slower" if is_slower else "" if gained_s >= promised_s / 2 else "missed"
        yield f"{what} | {promised_s:.2f} | {gained_s:.2f} | {verdict}", verdict


def main(wanted, folder):
    machine, calibration, verdicts = (
        rig.Rig("release", folder / "release"),
        folder / "costs.json",
        [],
    )
    machine.run(
        [rig.SGXPROF, "calibrate", "-o", calibration], folder, knobs=DELAYS | NO_TSC, check=True
    )
    print("| Example | Advice | Promised (s) | Gained (s) | |\n|---|---|---|---|---|")
    for name in wanted or CASES:
        for row, verdict in judge(machine, CASES[name], calibration):
            print(f"| {name} | {row} |", flush=True)
            verdicts += [] if verdict is None else [verdict]
    kept = verdicts.count("")
    print(f"\n{kept} of {len(verdicts)} gained half of their promise or more.")
    return kept < 0.9 * len(verdicts) or "slower" in verdicts


if __name__ == "__main__":
    if problem := rig.missing("release"):
        sys.exit(f"Cannot measure the advice: {problem}.")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))
