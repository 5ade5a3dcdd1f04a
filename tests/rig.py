"""Real Gramine for tests and benchmarks: where it is, and how to run things with it."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from sgxprof.collectors.runtimes.gramine import emulator
from sgxprof.core import Recording

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
SGXPROF = str(Path(sys.executable).with_name("sgxprof"))
PREFIXES = {
    build: Path(os.environ.get(f"SGXPROF_GRAMINE_{build.upper()}", f"/opt/gramine-{build}"))
    for build in ("debug", "release")
}
# Optional: a release build of Gramine 1.7, the last with the older manifest syntax and trusted files.
OLD_PREFIX = Path(os.environ.get("SGXPROF_GRAMINE_OLD", "/opt/gramine-old"))
# Another emulator to run Gramine on: its library, or a launcher that preloads it into a command.
OTHER_EMULATOR = os.environ.get("SGXPROF_EMULATOR", "")
# The emulator's settings for `Rig.calibration`.
CALIBRATED = {
    "ROUND_TRIP_NS": 8000,
    "AEX_NS": 5000,
    "FIRST_TOUCH": 1,
    "EPC_MIB": 64,
    "EPC_FAULT_NS": 10000,
}

SANITIZED = [
    os.environ.get("CC", "cc"),
    "-O1",
    "-g",
    "-std=gnu11",
    "-D_GNU_SOURCE",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
]


def missing(*builds):
    """Why enclaves cannot be run here, with those builds or with both, or None."""
    for build in builds or PREFIXES:
        if not (PREFIXES[build] / "bin" / "gramine-sgx").exists():
            return f"no {build} build of Gramine (set SGXPROF_GRAMINE_{build.upper()})"
    return emulator.problem()


@functools.cache
def emulator_library():
    """Return the library that stands in for SGX hardware."""
    if not OTHER_EMULATOR:
        return emulator.library()
    named = ROOT / OTHER_EMULATOR
    assert named.is_file(), f"SGXPROF_EMULATOR names {named}, which is no file"
    if ".so" in named.suffixes:
        return named
    variables = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    preloaded = subprocess.check_output([named, "printenv", "LD_PRELOAD"], env=variables, text=True)
    return Path(preloaded.strip())


def missing_old():
    """Why the older Gramine cannot be run here, or None."""
    if not (OLD_PREFIX / "bin" / "gramine-sgx").exists():
        return "no build of Gramine 1.7 (set SGXPROF_GRAMINE_OLD)"
    if not any(OLD_PREFIX.glob("lib*/**/gramine/runtime/glibc/libc.so.6")):
        return f"the Gramine in {OLD_PREFIX} has no runtime/glibc (copy that of 1.9 into it)"
    return None


class Rig:
    """One build of Gramine on emulated hardware, with its own copy of the examples."""

    def __init__(self, build, folder):
        self.build, self.folder = build, Path(folder)
        self.prefix = prefix = OLD_PREFIX if build == "old" else PREFIXES[build]
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("SOFTSGX_")} | {
            "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": ":".join(map(str, prefix.glob("lib*/python3*/*-packages"))),
            "XDG_DATA_HOME": str(self.folder / "data"),
        }
        tracked = shutil.ignore_patterns(
            "*.manifest", "*.sgx", "*.sig", "sgxprof-runs", "recording", "results*"
        )
        shutil.copytree(ROOT / "examples", self.folder / "examples", ignore=tracked)

    def example(self, name, *, changes=None, source=None, template=None):
        """The folder of a built and signed example. With `changes` to its template, a new one."""
        folder = self.folder / "examples" / name
        if source:
            folder.mkdir(exist_ok=True)
            (folder / f"{name}.c").write_text(source)
            plain = (ROOT / "examples/hot_cpuid/hot_cpuid.manifest.template").read_text()
            text = plain.replace("hot_cpuid", name).replace("max_threads = 4", "max_threads = 12")
            (folder / f"{name}.manifest.template").write_text(template(text) if template else text)
        self.run(
            ["make", "-s", f"PIP={sys.executable} -m pip", name],
            cwd=folder.parent,
            emulated=False,
            check=True,
        )
        if changes:
            return self._variant(folder, name, changes)
        return folder

    def _variant(self, original, name, changes):
        from sgxprof.manifests import signing
        from sgxprof.manifests.install import Install
        from sgxprof.manifests.manifest import Manifest

        folder = original.with_name(f"{name}-{len(list(original.parent.glob(name + '-*')))}")
        shutil.copytree(original, folder, ignore=shutil.ignore_patterns("sgxprof-runs", "*.c"))
        manifest = Manifest.load(folder / f"{name}.manifest.sgx").changed(changes)
        shutil.copy(original.parent / "example-key.pem", folder / "throwaway-key.pem")
        signing.sign_copy(manifest, folder / name, Install.at(self.prefix / "bin/gramine-sgx"))
        return folder

    @functools.cached_property
    def _planting_library(self):
        """What acts on the knobs that begin with PLANT_, under any emulator."""
        library, source = self.folder / "libplants.so", ROOT / "tests/programs/plants.c"
        flags = ["-O1", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "-pthread", "-o", library, source, "-lrt"], check=True)
        return library

    def environment(self, knobs=None, emulated=True):
        knobs = {"SSBD": 1} | (knobs or {})  # Another emulator may not have this as its default.
        found = self.env | {f"SOFTSGX_{name}": str(value) for name, value in knobs.items()}
        if plants := {name: str(knobs[name]) for name in knobs or {} if name.startswith("PLANT_")}:
            found |= plants | {"LD_PRELOAD": str(self._planting_library)}
        if emulated:
            emulator.preload(found, emulator_library())
        return found

    def run(self, argv, cwd, *, knobs=None, emulated=True, check=False, timeout=600, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            list(map(str, argv)),
            cwd=cwd,
            env=self.environment(knobs, emulated),
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )
        assert not (check and done.returncode), done.stderr + done.stdout
        return done

    def record(self, cwd, *arguments, check=True, **options):
        """The debug build is offered only to the passes that are named, and need one."""
        is_needed = any(re.search(r"\b(aex|ocall_outer|ocall_inner)\b", str(a)) for a in arguments)
        debug = []
        if self.build == "release" and is_needed:
            debug = ["--debug-gramine", PREFIXES["debug"]]
        return self.run([SGXPROF, "record", *debug, *arguments], cwd, check=check, **options)

    def explain(self, cwd, *arguments):
        argv = [SGXPROF, "explain", "--format", "json", *arguments]
        return json.loads(self.run(argv, cwd, emulated=False, check=True).stdout)

    def calibration(self):
        """A file that is made once, with CALIBRATED. The emulator's ledger is beside it, as .jsonl."""
        path = self.folder / "calibration.json"
        if not path.exists():
            script = [sys.executable, ROOT / "tests/calibrate_in_cpu_time.py"]
            argv = [*script, "calibrate", "--epc", f"{CALIBRATED['EPC_MIB']}M", "-o", path]
            knobs = CALIBRATED | {"LEDGER": path.with_suffix(".jsonl")}
            self.run(argv, self.folder, knobs=knobs, check=True)
        return path

    def ledger(self, argv, cwd, knobs=None):
        """The emulator's own counts for one run, summed over processes."""
        path = self.folder / "ledger.jsonl"
        path.unlink(missing_ok=True)
        self.run(argv, cwd, knobs={**(knobs or {}), "LEDGER": path}, check=True)
        return read_ledger(path)

    def probe_and_ledger(self, example, arguments, changes=None):
        """The sum of the probe's lanes and the emulator's counts, both of one run."""
        self.latest, path = self.example(example, changes=changes), self.folder / "ledger.jsonl"
        path.unlink(missing_ok=True)
        command = ["gramine-sgx", example, *arguments.split()]
        self.record(self.latest, "--once", "--", *command, knobs={"LEDGER": path})
        made = max(
            self.latest.glob("sgxprof-runs/*/"), key=lambda folder: folder.stat().st_mtime_ns
        )
        return Recording.load(made).facts.runs[0].probe.whole, read_ledger(path)

    def observe(self, folder, app):
        """With --pid, of a program that prints a line, works between two bytes of input, and ends."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        environment = self.environment({"ROUND_TRIP_NS": 8000})
        with subprocess.Popen(
            ["gramine-sgx", app], cwd=folder, env=environment, **pipes
        ) as enclave:
            enclave.stdout.readline()
            argv = [SGXPROF, "record", "--pid", str(enclave.pid), "--duration", "5"]
            with subprocess.Popen(argv, cwd=folder, env=environment, stderr=subprocess.PIPE) as own:
                wait_until_observing(own)
                enclave.stdin.write(b"x")
                said = own.stderr.read()
            assert own.returncode == 0, said
        return self.explain(folder)


def wait_until_observing(recorder):
    """Reads the standard error of `record --pid` up to the line that says that it is counting."""
    said = b""
    while b"Observing" not in said:
        line = recorder.stderr.readline()
        assert line, said
        said += line


def read_ledger(path):
    lines = list(map(json.loads, path.read_text().splitlines()))
    processes = [line["causes"] for line in lines]

    def total(prefix):
        return sum(
            v["count"] for process in processes for k, v in process.items() if k.startswith(prefix)
        )

    counts = {"ocalls": total("ocall"), "traps": total("trap_"), "processes": len(processes)}
    return counts | {"aex": sum(line["aex"] for line in lines)}
