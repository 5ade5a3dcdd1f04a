"""Makes the probe's recordings that tests/formats/ holds, with the sgxprof of a release.

usage: python -m tests.make_recordings SGXPROF FOLDER [NAME...]

It needs a release build of Gramine, Intel's SDK, and Debian's python3 and redis-server. Install the
release in a neutral folder, such as /tmp/sgxprof, since stacks name its probe's file. A recording
that FOLDER already has is never replaced, since it shows what its release stored.
"""

import gzip
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from . import rig, sdk_rig
from .commands import free_port
from .enclaves import DELAYS

# Recordings name the folder in which they were made, so its name is fixed and says nothing.
WORK = Path("/tmp/enclaves")


class Recorder:
    """Has one method for each recording, which writes it to `output`."""

    def __init__(self, sgxprof):
        self.sgxprof = sgxprof
        self.machine = rig.Rig("release", WORK)

    def record(self, example, output, arguments, *, status=0, changes=None):
        folder = self.machine.example(example, changes=changes)
        argv = [self.sgxprof, "record", "-o", output, *arguments]
        done = self.machine.run(argv, folder, knobs=DELAYS)
        assert done.returncode == status, done.stderr
        assert list(output.glob("stacks/*")), done.stderr

    def small_writes(self, output, words):
        options = ["--repeat=2", "--native", " ".join(["./small_writes", *words])]
        self.record("small_writes", output, [*options, "--", "gramine-sgx", "small_writes", *words])

    def probe_c(self, output):
        self.small_writes(output, ["60000"])

    def probe_c_fixed(self, output):
        self.small_writes(output, ["60000", "fixed"])

    def probe_python(self, output):
        command = ["gramine-sgx", "python", "job.py", "1500", "0"]
        options = ["--repeat=1", "--native", "/usr/bin/python3 job.py 1500 0"]
        self.record("python", output, [*options, "--", *command])

    def probe_server(self, output):
        port = str(free_port())
        server = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
        load = f"redis-benchmark -h 127.0.0.1 -p {port} -t set,get -n 5000"
        options = ["--repeat=1", "--port", port, "--load", load, "--native", shlex.join(server)]
        arguments = [*options, "--", "gramine-sgx", "redis"]
        self.record("redis", output, arguments, changes={"loader.argv": server})

    def probe_hang(self, output):
        options = ["--timeout=6", "--passes=probe,stacks"]
        self.record("hang", output, [*options, "--", "gramine-sgx", "hang", "deadlock"], status=124)

    def probe_sdk(self, output):
        folder = sdk_rig.example(WORK / "examples/tally")
        argv = [self.sgxprof, "record", "-o", output, "--repeat=1", "--", "./app", "60000"]
        environment = os.environ | sdk_rig.ENVIRONMENT
        subprocess.run(argv, cwd=folder, env=environment, stdin=subprocess.DEVNULL, check=True)

    def probe_pid(self, output):
        folder = self.machine.example("hot_cpuid", changes={"sgx.debug": True})
        command = ["gramine-sgx", "hot_cpuid", "100000000"]
        environment = self.machine.environment(DELAYS)
        with subprocess.Popen(command, cwd=folder, env=environment) as enclave:
            try:
                time.sleep(5)  # until the enclave is built
                argv = [self.sgxprof, "record", "-o", output, "--pid", enclave.pid, "--duration=2"]
                self.machine.run(argv, folder, check=True)
            finally:
                enclave.kill()


def private_words_in(folder):
    """Return the names of this machine and of its folders that a recording holds."""
    private = [f'"{socket.gethostname()}"', f"{Path.home()}/", f"{rig.ROOT.parent}/"]
    found = []
    for path in folder.rglob("*.*"):
        data = path.read_bytes()
        if path.suffix == ".gz":
            data = gzip.decompress(data)
        found += [f"{word} in {path}" for word in private if word.encode() in data]
    return found


def main(sgxprof, destination, names):
    names = names or [name for name in vars(Recorder) if name.startswith("probe_")]
    WORK.mkdir()
    try:
        recorder = Recorder(sgxprof)
        for name in names:
            if (destination / name).exists():
                continue
            getattr(recorder, name)(WORK / name)
            # No command reads the tools' own text again, and it is most of a recording's size.
            shutil.rmtree(WORK / name / "raw", ignore_errors=True)
            if found := private_words_in(WORK / name):
                sys.exit(f"{name} was not kept, since it names this machine: {', '.join(found)}")
            shutil.copytree(WORK / name, destination / name)
            print(f"Made {destination / name}.", flush=True)
    finally:
        shutil.rmtree(WORK)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    if problem := rig.missing("release") or sdk_rig.missing():
        sys.exit(f"Cannot make the recordings: {problem}.")
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), sys.argv[3:])
