"""`make advice`: follows the first three pieces of advice for each example, one at a time, and
measures what each saves. usage: python -m tests.benchmarks.advice [CASE...]
SGXPROF_CALIBRATIONS names a folder that keeps the calibration, so that cases can be run in batches.
"""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from sgxprof.collectors.running.outputs import digest
from sgxprof.core.statistics import difference
from sgxprof.manifests.manifest import Manifest

from .. import rig
from ..arms import interleave
from ..enclaves import newest
from .accuracy import NO_TSC, SETTINGS
from .advice_cases import CASES

ROUNDS = int(os.environ.get("SGXPROF_ROUNDS", "3"))
DELAYS = SETTINGS["middle"]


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
    if changes := case.rewritten.get(piece["function"]) or case.rewritten.get(piece["id"]):
        return replace(case, **changes)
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
    serving += ["--requests", case.requests] if case.requests else []
    command = ["gramine-sgx", case.example, *shlex.split(case.arguments)]
    machine.record(folder, *serving, *options, "--", *command, knobs=DELAYS | case.knobs)


def judge(machine, case, calibration):
    folder = machine.example(case.example, changes=case.changes)
    native = ["--native", case.native] if case.native else []
    record(machine, case, folder, "--repeat=1", *native, *case.options)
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
    if not pieces:
        yield "none is given | | |", None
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


def calibrate(machine, folder):
    path = Path(os.environ.get("SGXPROF_CALIBRATIONS", folder)).resolve() / "advice.json"
    if not path.exists():
        argv = [rig.SGXPROF, "calibrate", "-o", path]
        machine.run(argv, folder, knobs=DELAYS | NO_TSC, check=True)
    return path


def main(wanted, folder):
    machine = rig.Rig("release", folder / "release")
    calibration = calibrate(machine, folder)
    verdicts = []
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
