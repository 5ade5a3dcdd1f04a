"""Cleans up after an sgxprof that was killed. Runs as a script, on the standard library alone.

Each line of its input is a JSON pair: `+` or `-` and a session that starts or ends (`*` for one
that writes profiles into the current folder), or `>` and the folder of a recording. When its input
closes, it ends the sessions that are left, removes their profiles and any half-written file of the
recording, and removes the temporary folder named by its argument.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

_ATTEMPTS = 100


def _kill_members(session: int) -> set[int]:
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, _, _, its_session = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if int(its_session) == session and state != b"Z":
                os.kill(int(entry.name), signal.SIGKILL)
                found.add(int(entry.name))
    return found


def main(folder: str) -> None:
    sessions: dict[int, str] = {}
    recordings = []
    for sign, subject in map(json.loads, sys.stdin):
        if sign == ">":
            recordings.append(Path(subject))
        else:
            sessions[subject] = sign
    for session, kind in sessions.items():
        pids = {session}
        if kind != "-":  # so that no child comes and goes unseen, and leaves its profile
            with contextlib.suppress(OSError):
                os.killpg(session, signal.SIGSTOP)
        for _ in range(_ATTEMPTS if kind != "-" else 0):
            if not (found := _kill_members(session)):
                break
            pids |= found
            time.sleep(0.01)
        for pid in pids if kind == "*" else ():
            for profile in Path().glob(f"sgx-perf-{pid}[-.]*data"):
                profile.unlink(missing_ok=True)
    for recording in recordings:
        for partial in recording.rglob(".*.partial"):
            partial.unlink()
        with contextlib.suppress(OSError):
            recording.rmdir()  # only if nothing was ever saved
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
