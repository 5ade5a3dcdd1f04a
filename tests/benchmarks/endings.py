"""Ends a program that keeps writing an encrypted file, and counts how often the file still opens.

Each ending is made at one random moment with sgxprof, and at the same moment without it.
"""

import argparse
import collections
import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time

from .. import effects, rig

SIGNALS = {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM, "SIGKILL": signal.SIGKILL}
ENDINGS = ("timeout", *SIGNALS, "full disk")
PROGRAM = ["gramine-sgx", "effects"]
FILE = "/vault/file"
DISK_MIB = 64
TIMEOUT_S = 2  # long enough for the enclave to start, and to write the file once
GRACE_S = 1  # between SIGTERM and SIGKILL without sgxprof, as `timeout -k 1` gives


@contextlib.contextmanager
def small_disk(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MIB}m", "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_disk(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
            time.sleep(0.005)


def end_alone(process, ending):
    """Gramine swallows a signal that the manifest does not let in, so SIGKILL has to follow."""
    process.send_signal(SIGNALS.get(ending, signal.SIGTERM))
    try:
        process.wait(GRACE_S)
    except subprocess.TimeoutExpired:
        process.kill()


def file_survives(machine, folder, *, action, ending, delay_s, profiled):
    effects.fresh_data(folder)
    argv = [*PROGRAM, action, FILE]
    if profiled:
        timeout = ["--timeout", str(TIMEOUT_S + delay_s)] if ending == "timeout" else []
        argv = [rig.SGXPROF, "record", *timeout, "--", *argv]
    with subprocess.Popen(
        argv,
        cwd=folder,
        env=machine.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        process.stdout.readline()
        time.sleep(delay_s)
        if ending == "full disk":
            fill_disk(folder / "filler")
        if not profiled:
            end_alone(process, ending)
        elif ending in SIGNALS:
            process.send_signal(SIGNALS[ending])
        process.stdout.read()  # which ends when the program does
    (folder / "filler").unlink(missing_ok=True)
    return machine.run([*PROGRAM, "read", FILE], folder).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    count = parser.parse_args().count
    if problem := rig.missing("release"):
        raise SystemExit(f"Cannot run: {problem}.")
    if os.geteuid():
        raise SystemExit(
            "The full disk is a small tmpfs. Run this as root, or under `unshare -rm`."
        )
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    moments, opened, made = random.Random(1), collections.Counter(), collections.Counter()
    with tempfile.TemporaryDirectory() as disk, small_disk(disk):
        machine = rig.Rig("release", disk)
        programs = [
            ("write", effects.in_gramine(machine)),
            (
                "write-until-asked",
                effects.in_gramine(machine, changes={"sys.enable_sigterm_injection": True}),
            ),
        ]
        for number in range(count):
            ending, (action, folder) = ENDINGS[number % len(ENDINGS)], programs[number % 2]
            delay_s = moments.uniform(0, 0.3)
            made[ending] += 1
            for profiled in (True, False):
                opened[ending, profiled] += file_survives(
                    machine,
                    folder,
                    action=action,
                    ending=ending,
                    delay_s=delay_s,
                    profiled=profiled,
                )
    print(f"{'The file opens after':22}{'endings':>8}{'with sgxprof':>14}{'without':>9}")
    for ending in ENDINGS:
        print(f"{ending:22}{made[ending]:8}{opened[ending, True]:14}{opened[ending, False]:9}")
    if any(opened[ending, True] < opened[ending, False] for ending in ENDINGS):
        raise SystemExit("The file opened less often with sgxprof.")


if __name__ == "__main__":
    main()
