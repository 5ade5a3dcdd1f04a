"""Starts, times and ends the process trees of commands, so that nothing outlives sgxprof.

A `Workspace` is sgxprof's temporary folder, together with the *guard*: a small process that stops
whatever still runs, and removes the folder, even if sgxprof is killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from ...core.errors import SgxprofError
from .stopping import sequence

_PR_SET_CHILD_SUBREAPER = 36
# The package is imported by its own name, without sgxprof and the libraries that it needs.
_GUARD_SCRIPT = (
    "import sys; sys.path.append(sys.argv[1]); from stopping.guard import main; main(*sys.argv[2:])"
)
_PR_SET_PTRACER = 0x59616D61
_YAMA_SETTING = Path("/proc/sys/kernel/yama/ptrace_scope")
# The process waits for a line before it becomes the command, so that instruments can attach
# first. If sgxprof dies meanwhile, it just ends.
_HOLD = 'echo >&{fd} && read -r <&{fd} && {unset}exec "$@" {fd}<&-'
_TOOL_WAIT_S = 10  # for strace or perf to write what it has
_REAP_WAIT_S = 60


class Workspace:
    """The temporary folder and its guard. Leaving the `with` block removes the folder."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir(), f"sgxprof-{os.urandom(8).hex()}").resolve()
        self.sessions: set[int] = set()
        self.numbers = itertools.count(1)  # for the names of files
        arguments = [str(Path(__file__).parent), str(self.folder), str(os.getpgid(0))]
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD_SCRIPT, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self.guard_pid = self._guard.pid
        self.folder.mkdir(mode=0o700)  # only now that the guard knows of it
        self.sessions |= {self._guard.pid, os.getsid(0)}
        # Orphans become our children, so that they can be found, read and reaped.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def tell_guard(self, event: str, **details: int | str | None) -> None:
        """Sends one of the messages that stopping/guard.py lists."""
        assert self._guard.stdin
        self._guard.stdin.write(f"{json.dumps({'event': event, **details})}\n".encode())

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *_: object) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        self._guard.communicate(f"{json.dumps({'event': 'finished'})}\n".encode())


def _held_command(argv: Sequence[str], *, gate_fd: int, variables: Mapping[str, str]) -> list[str]:
    """Puts a shell in front that waits for its release, and adds nothing to the environment."""
    added = [name for name in ("PWD", "OLDPWD", "_") if name not in variables]
    unset = f"unset {' '.join(added)} && " if added else ""
    # bash exports SHLVL even after `unset`. `env` would take a name with = for a variable.
    if "SHLVL" not in variables and "=" not in argv[0]:
        argv = ["/usr/bin/env", "-u", "SHLVL", "--", *argv]
    # With -p, bash does not run the file that BASH_ENV names.
    return ["bash", "--norc", "-p", "-c", _HOLD.format(fd=gate_fd, unset=unset), "sgxprof", *argv]


def _in_order(steps: Sequence[Callable[[], object]]) -> Callable[[], None] | None:
    def run_steps() -> None:
        for step in steps:
            step()

    return run_steps if steps else None


class ProcessTree:
    """A command in a session of its own. Leaving the `with` block ends all that it started."""

    def __init__(
        self,
        workspace: Workspace,
        argv: Sequence[str],
        *,
        stdio: tuple[int | None, int | None, int | None],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
        before_exec: Sequence[Callable[[], object]] = (),
        held: bool = False,
        has_tool: bool = False,
    ) -> None:
        """Starts the command. One that is `held` waits for `release`, so that it can be watched.

        With `has_tool`, `argv` begins with a tool, such as strace, that runs the program.
        """
        self._has_tool = has_tool
        self.status: int | None = None  # as a shell reports it
        self.usage: resource.struct_rusage | None = None
        self.started = self.ended = time.monotonic()
        self._workspace = workspace
        self._held = held
        self.seen: set[int] = set()  # every process that `members` has met, also as a zombie
        self.at_exit: list[Callable[[], None]] = []  # called while /proc still shows its figures
        self._daemons: set[int] = set()  # the sessions of members that left this one
        self._done = threading.Event()
        self._earlier_children = (
            {child.pid for child in psutil.Process().children()} if held else set()
        )
        self._gate, theirs = socket.socketpair()
        if held:
            argv = _held_command(argv, gate_fd=theirs.fileno(), variables=env or os.environ)
            pass_fds = [*pass_fds, theirs.fileno()]
        if held and _YAMA_SETTING.exists():
            # Yama lets only an ancestor use ptrace, which the guard needs to stop Gramine safely.
            prctl, guard = ctypes.CDLL(None).prctl, workspace.guard_pid
            before_exec = [lambda: prctl(_PR_SET_PTRACER, guard, 0, 0, 0), *before_exec]
        try:
            self._child = subprocess.Popen(
                argv,
                stdin=stdio[0],
                stdout=stdio[1],
                stderr=stdio[2],
                env=env,
                cwd=cwd,
                pass_fds=pass_fds,
                preexec_fn=_in_order(before_exec),
                start_new_session=True,
            )
        except OSError as error:
            raise SgxprofError(f"Cannot run {error.filename}: {error.strerror}.") from None
        finally:
            theirs.close()
        self.pid = self._child.pid
        workspace.sessions.add(self.pid)
        workspace.tell_guard("started", session=self.pid, has_tool=has_tool)
        if held:
            self._gate.recv(1)
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        # While another thread of ours holds it for a stack, that stop is reported here as well.
        flags = os.WEXITED | os.WNOWAIT
        while (seen := os.waitid(os.P_PID, self.pid, flags)) and seen.si_code == os.CLD_TRAPPED:
            time.sleep(0.001)
        self.ended = time.monotonic()
        for look in self.at_exit:
            look()
        _, status, self.usage = os.wait4(self.pid, 0)
        code = self._child.returncode = os.waitstatus_to_exitcode(status)
        self.status = code if code >= 0 else 128 - code
        self._done.set()

    def release(self) -> None:
        self.started = time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # It has died already, and its status says so.
            self._gate.sendall(b"\n")

    def send(self, number: int) -> None:
        if not self._done.is_set():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, timeout_s: float | None) -> bool:
        return self._done.wait(timeout_s)

    def members(self) -> list[psutil.Process]:
        """Lists the living processes of this command. A held one also owns daemons that left it."""
        found, sessions = [], set()
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                session = os.getsid(process.pid)
                left_it = session not in self._workspace.sessions | self._earlier_children
                if session != self.pid and not (self._held and left_it):
                    continue
                self.seen.add(process.pid)
                sessions.add(session)
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    found.append(process)
                elif process.pid != self.pid:
                    os.waitpid(process.pid, os.WNOHANG)
        self._report_daemons(sessions - {self.pid})
        return found

    def _report_daemons(self, sessions: set[int]) -> None:
        """Tells the guard of sessions that began or ended. An ended one's number can be used again."""
        for session in sessions - self._daemons:
            self._workspace.tell_guard("started", session=session, has_tool=False)
        for session in self._daemons - sessions:
            self._workspace.tell_guard("ended", session=session)
        self._daemons = sessions

    def _all_pids(self) -> list[int]:
        return [member.pid for member in self.members()]

    def program_pids(self) -> list[int]:
        """Lists the living processes, without a tool that stands in front of them."""
        return [pid for pid in self._all_pids() if not (self._has_tool and pid == self.pid)]

    def stop(self, *, after_ctrl_c: bool = False, was_asked: bool = False) -> float:
        """Stops whatever still runs, and returns the seconds for which it worked on when asked."""
        waited_s = 0.0
        if was_asked:
            sequence.kill(self.program_pids)
        elif self.program_pids():
            waited_s = sequence.stop(self.program_pids, after_ctrl_c=after_ctrl_c)
        if self._has_tool and not self.wait(_TOOL_WAIT_S):
            sequence.kill(self._all_pids)
        self.wait(_REAP_WAIT_S)
        return waited_s

    def __enter__(self) -> ProcessTree:
        return self

    def __exit__(self, *_: object) -> None:
        self._gate.close()
        self.stop()
        self._workspace.sessions.discard(self.pid)
        self._workspace.tell_guard("ended", session=self.pid)


def probe(
    *argv: str,
    pass_fds: Sequence[int] = (),
    diagnose: Callable[[str], tuple[str, str] | None] = lambda _: None,
) -> str | None:
    """Tries a tool on something harmless, and returns what went wrong, or None."""
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=pass_fds,
        )
    except OSError:
        return f"{argv[0]} is not installed"
    if not done.returncode:
        return None
    if known := diagnose(done.stderr):
        return known[0]
    lines = [
        line.strip() for line in done.stderr.splitlines() if line.strip() not in ("", "Error:")
    ]
    return f"{argv[0]} does not work here ({lines[0].rstrip('.') if lines else 'no message'})"
