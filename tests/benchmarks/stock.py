"""The part of `make advice` for programs that their users do not edit: follows each setting that is
advised, as it is worded, and measures what it saves. usage: python -m tests.benchmarks.stock [CASE...]

A case is a function in a module of `stock_cases`, listed in that module's CASES. It is given the
pieces of advice to follow, at first none, and returns the `Setup` that follows them. The manifest
keys that a piece sets are followed here, for every case.
"""

import importlib
import os
import pkgutil
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomlkit

from .. import rig
from ..arms import interleave
from ..enclaves import newest
from . import stock_cases
from .accuracy import NO_TSC, SETTINGS

ROUNDS = int(os.environ.get("SGXPROF_ROUNDS", "3"))
DELAYS = SETTINGS["middle"]
HEADING = (
    "| Program | Advice | Before (s) | Promised (s) | Gained (s) | |\n|---|---|---|---|---|---|"
)


@dataclass(frozen=True)
class Setup:
    """A program with its configuration. In every text, @ stands for the folder that it runs in."""

    argv: list
    # These are written into the folder, by their names, and are trusted.
    files: dict = field(default_factory=dict)
    # These are further files or folders to trust, such as libraries that are loaded by dlopen.
    trusted: list = field(default_factory=list)
    # The folder `data` is for what the program writes. It is an allowed or an encrypted one.
    is_encrypted: bool = False
    # These are further keys of the manifest, by their dotted names.
    keys: dict = field(default_factory=dict)
    # This shell command runs once, outside the enclave, before anything is recorded.
    prepare: str = ""
    port: int = 0
    load: str = ""
    options: list = field(default_factory=list)


def pasted(piece):
    """What a piece of advice gives to paste, which is all that it has between backticks."""
    return re.findall(r"`([^`]+)`", piece["text"])


def manifest_template(setup):
    linked = subprocess.run(["ldd", setup.argv[0]], capture_output=True, text=True).stdout
    libraries = [
        os.path.realpath(Path(p).parent) + f"/{Path(p).name}"
        for p in re.findall(r"=> (/\S+)", linked)
    ]
    trusted = [setup.argv[0], *libraries, *setup.trusted, *(f"@/{name}" for name in setup.files)]
    mounts = [{"path": "/lib", "uri": "file:{{ gramine.runtimedir() }}"}]
    mounts += [{"path": path, "uri": f"file:{path}"} for path in ("/usr", "/etc", "@")]
    mounts.append({"path": "/var/tmp", "type": "tmpfs"})
    keys = {
        "libos.entrypoint": setup.argv[0],
        "loader.argv": setup.argv,
        "loader.env.LD_LIBRARY_PATH": "/lib:/usr/lib/x86_64-linux-gnu",
        "loader.uid": 1000,
        "loader.gid": 1000,
        "sys.enable_sigterm_injection": True,
        "fs.start_dir": "@",
        "fs.mounts": mounts,
        "sgx.enclave_size": "256M",
        "sgx.max_threads": 8,
        "sgx.trusted_files": [f"file:{path}" for path in [*trusted, "{{ gramine.runtimedir() }}/"]],
    }
    if setup.is_encrypted:
        mounts.append({"path": "@/data", "uri": "file:@/data", "type": "encrypted"})
        keys["fs.insecure__keys.default"] = "00" * 16
    else:
        keys["sgx.allowed_files"] = ["file:@/data/"]
    nested = {}
    for key, value in (keys | setup.keys).items():
        *tables, name = key.split(".")
        table = nested
        for part in tables:
            table = table.setdefault(part, {})
        table[name] = value
    return tomlkit.dumps(nested)


def install(machine, setup, folder):
    """Write the program's files and its signed manifest into a new folder."""
    (folder / "data").mkdir(parents=True)
    for name, text in {**setup.files, "app.manifest.template": manifest_template(setup)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(re.sub(r"(?<![\w@])@(?![\w@])", str(folder), text))
    key = machine.folder / "key.pem"
    steps = [] if key.exists() else [["gramine-sgx-gen-private-key", key]]
    steps += [
        ["sh", "-c", setup.prepare.replace("@", str(folder))],
        ["gramine-manifest", "app.manifest.template", "app.manifest"],
        ["gramine-sgx-sign", "--key", key, "--manifest", "app.manifest", "-o", "app.manifest.sgx"],
    ]
    for step in steps:
        machine.run(step, folder, emulated=False, check=True)


def record(machine, setup, folder, *options):
    serving = ["--port", setup.port, "--load", setup.load] if setup.load else []
    arguments = [*serving, *setup.options, *options, "--", "gramine-sgx", "app"]
    machine.record(folder, *arguments, knobs=DELAYS)


def advice_for(machine, setup, folder, calibration):
    record(machine, setup, folder, "--repeat=1")
    return machine.explain(folder, "--calibration", calibration)["advice"]


def following(case, piece):
    """Return the case's setup with one piece of advice followed."""
    setup = case([piece])
    return replace(setup, keys=setup.keys | piece["set"])


def median_times(machine, setups, folder):
    """Time the setups in turns. For a server, that is the time of its load."""
    times = {name: [] for name in setups}
    for name in interleave(list(setups), ROUNDS):
        record(machine, setups[name], folder / name, "--once")
        times[name].append(newest(folder / name).facts.runs[0].wall_s)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def judge(machine, name, case, calibration):
    """Yield a row of the table for each piece of advice, with its verdict or else None."""
    folder, default = machine.folder / name, case([])
    install(machine, default, folder / "default")
    pieces = advice_for(machine, default, folder / "default", calibration)
    if not pieces:
        yield "no advice | | | | missed", "missed"
    setups = {"default": default}
    for piece in pieces:
        if piece["saving_s"] and (setup := following(case, piece)) != default:
            setups[piece["id"]] = setup
            install(machine, setup, folder / piece["id"])
    times = median_times(machine, setups, folder) if len(setups) > 1 else {}
    for piece in pieces:
        advice_id, promised_s = piece["id"], piece["saving_s"]
        if advice_id not in setups:
            # The first piece has to be one that can be followed, or to say that there is none.
            verdict = "missed" if piece is pieces[0] and advice_id != "no_setting" else None
            promise = f"{promised_s:.2f}" if promised_s else "none"
            yield f"{advice_id} | | {promise} | not followed | {verdict or ''}", verdict
            continue
        gained_s = times["default"] - times[advice_id]
        verdict = "" if promised_s / 2 <= gained_s <= 2 * promised_s else "missed"
        later = advice_for(machine, setups[advice_id], folder / advice_id, calibration)
        if any(other["id"] == advice_id for other in later):
            verdict = "advised again"
        figures = f"{times['default']:.2f} | {promised_s:.2f} | {gained_s:.2f}"
        yield f"{advice_id} | {figures} | {verdict}", verdict


def all_cases():
    cases = {}
    for module in pkgutil.iter_modules(stock_cases.__path__):
        cases |= importlib.import_module(f"{stock_cases.__name__}.{module.name}").CASES
    return cases


def main(wanted, folder):
    machine, cases = rig.Rig("release", folder / "release"), all_cases()
    calibration = Path(os.environ.get("SGXPROF_CALIBRATIONS", folder)) / "middle.json"
    if not calibration.exists():
        argv = [rig.SGXPROF, "calibrate", "-o", calibration]
        machine.run(argv, folder, knobs=DELAYS | NO_TSC, check=True)
    print(HEADING)
    verdicts = []
    for name in wanted or cases:
        for row, verdict in judge(machine, name, cases[name], calibration):
            print(f"| {name} | {row} |", flush=True)
            verdicts += [] if verdict is None else [verdict]
    print(f"\n{verdicts.count('')} of {len(verdicts)} gained from half to twice their promise.")
    return any(verdicts)


if __name__ == "__main__":
    if problem := rig.missing("release"):
        sys.exit(f"Cannot measure the advice: {problem}.")
    if kept := os.environ.get("SGXPROF_KEEP"):
        sys.exit(main(sys.argv[1:], Path(kept)))
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))
