"""Finds the side effects of a native run, such as changed files, from its system calls.

A native run is one without an enclave. sgxprof wants to run a program several times, and must know
first whether that could harm the user's data. The calls come from sgxprof's own tracer
(`of_trace`), or from strace (`EffectWatcher`).
"""

import os
import re
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from ...core.trace import Trace
from ..running.effects import Effects, is_harmless
from ..running.execution import Instrument, RunResult
from ..running.process import Workspace, probe

# A file can be written only after one of these, so the writes themselves need no watching.
_OPENS = ("open", "openat")
_WRITING_FLAGS = os.O_ACCMODE | os.O_CREAT
_CHANGE_FILES = """
    creat openat2 open_by_handle_at truncate unlink unlinkat rmdir mkdir mkdirat mknod mknodat
    rename renameat renameat2 link linkat symlink symlinkat chmod fchmod fchmodat fchmodat2
    chown fchown lchown fchownat utime utimes utimensat futimesat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
""".split()  # noqa: SIM905
# These calls have effects beyond files. Each key tells the user what the program did.
_REACH_BEYOND_FILES = {
    "signalled a process": "kill rt_sigqueueinfo pidfd_send_signal ptrace process_vm_writev",
    "used message queues or shared memory": "msgsnd msgrcv semop semtimedop shmat mq_open "
    "mq_unlink",
    "used io_uring, whose work sgxprof cannot see": "io_uring_setup",
    "changed the system's settings": "mount umount2 move_mount swapon swapoff settimeofday "
    "clock_settime sethostname setdomainname init_module finit_module delete_module add_key bpf "
    "reboot",
}
_ACTION_BY_CALL = {
    call: action for action, calls in _REACH_BEYOND_FILES.items() for call in calls.split()
}
_SENDS = ("sendto", "sendmsg", "sendmmsg")
# Netlink asks the kernel about the network. A stream was connected or accepted before it is used,
# unless it is one of a pair within the program.
_PRIVATE_PROTOCOLS = ("NETLINK", "UNIX-STREAM")


def _note_change(effects: Effects, *, call: str, path: str) -> None:
    if call in _CHANGE_FILES:
        effects.note_file(path)
    elif call in _ACTION_BY_CALL:
        effects.note_beyond_files(_ACTION_BY_CALL[call])


def _note_open(effects: Effects, *, path: str, for_writing: bool) -> None:
    if for_writing:
        effects.note_file(path)
    elif os.path.exists(path) and Path(path).is_fifo() and not _is_standard_input(path):  # noqa: PTH110
        effects.note_beyond_files("read from a named pipe")


def _is_standard_input(path: str) -> bool:
    return path in ("/dev/stdin", "/dev/fd/0") or is_harmless(path)


def of_trace(trace: Trace) -> Effects:
    """Returns the side effects that the trace of a whole run shows."""
    effects = Effects()
    for call in trace.calls:
        if call.name == "connect":
            # Over the network, a connection that is still being made is reported as a failure.
            # On a Unix socket, a failure means that nobody listens.
            if not (call.failed and call.target.startswith("UNIX")):
                effects.note_socket()
        elif call.failed:
            continue
        elif call.name == "listen" or (
            call.name in _SENDS and call.target not in _PRIVATE_PROTOCOLS
        ):
            effects.note_socket()
        elif call.name in _OPENS:
            for_writing = bool(call.detail & _WRITING_FLAGS)
            _note_open(effects, path=call.target, for_writing=for_writing)
        elif call.name.startswith("syscall_"):
            effects.note_beyond_files("made a system call that sgxprof does not know")
        else:
            _note_change(effects, call=call.name, path=call.target)
    # A file that the program only read, and that is gone now, is an input that it used up.
    opens = [call for call in trace.calls if call.name in _OPENS and not call.failed]
    outputs = {call.target for call in opens if call.detail & _WRITING_FLAGS}
    inputs = (path for path in {call.target for call in opens} - outputs if not is_harmless(path))
    effects.removed_input = effects.changed_files and not all(map(os.path.lexists, inputs))
    return effects


_WATCHED = (*_OPENS, *_CHANGE_FILES, *_ACTION_BY_CALL, "socket", "bind", "connect")
# With --seccomp-bpf the kernel stops the program at the watched calls alone. With ? in front of
# it, a name that this strace does not know is no error. -y adds the path of each descriptor.
_STRACE = ("strace", "-f", "--seccomp-bpf", "-qq", "-y", "-e", "signal=none", "-e")
_TRACE_OPTION = "trace=" + ",".join(f"?{call}" for call in _WATCHED)
_LINE = re.compile(r"\d+ +(?P<call>\w+)\((?P<rest>.*)")
_LAST_STRING = re.compile(r'.*"((?:[^"\\]|\\.)+)"(?:, [^"]*|\).*| <unfinished \.\.\.>)$')
_OPENED_PATH = re.compile(r" = \d+<(/.*)>$")
_FAILURE = re.compile(r"\) += -1 (?!EINPROGRESS)E[A-Z]+ \([^\"]*\)$")
# Gramine's pipes are abstract Unix sockets under this name.
_OWN_ADDRESS = re.compile(r'AF_NETLINK|sun_path=@"/gramine/')


def of_strace_lines(lines: Sequence[str]) -> Effects:
    """Returns the side effects in strace's lines. A call without a result counts as successful."""
    effects = Effects()
    for match in filter(None, map(_LINE.match, lines)):
        call = match["call"]
        rest = match["rest"]
        if _FAILURE.search(rest):
            continue
        path_match = _OPENED_PATH.search(rest) or _LAST_STRING.match(rest)
        path = path_match[1] if path_match else ""
        if call in _OPENS:
            for_writing = re.search(r"\bO_(?:WRONLY|RDWR|CREAT|TRUNC)\b", rest) is not None
            _note_open(effects, path=path, for_writing=for_writing)
        elif call == "socket":  # A socket that is not a stream can send without connecting.
            if not re.search("SOCK_STREAM|AF_NETLINK", rest):
                effects.note_socket()
        elif call in ("bind", "connect"):
            if not _OWN_ADDRESS.search(rest):
                effects.note_socket()
        else:
            _note_change(effects, call=call, path=path)
    return effects


def needs_privileges(argv: Sequence[str]) -> bool:
    """Says whether a command names a program, such as sudo, that would lose its rights if traced."""
    if os.geteuid() == 0:
        return False
    words = (word for argument in argv for word in re.findall(r"[\w./+-]{1,255}", argument))
    programs = filter(None, map(shutil.which, words))
    return any(Path(path).stat().st_mode & (stat.S_ISUID | stat.S_ISGID) for path in programs)


def can_watch(argv: Sequence[str]) -> bool:
    """Says whether strace works here, and can follow this command without changing it."""
    problem = probe(*_STRACE, _TRACE_OPTION, "-o", os.devnull, "true")
    return problem is None and not needs_privileges(argv)


class EffectWatcher(Instrument):
    """Finds side effects with strace. The run is also timed, so only a few calls are stopped."""

    wraps = True

    def __init__(self, workspace: Workspace) -> None:
        self._output = workspace.folder / "effects.txt"

    def wrap(self, argv: list[str]) -> list[str]:
        self._output.write_text("")
        return [*_STRACE, _TRACE_OPTION, "-o", str(self._output), "--", *argv]

    def finish(self, result: RunResult) -> None:
        lines = self._output.read_text(errors="replace").splitlines()
        result.effects = of_strace_lines(lines)
        result.watched_calls = len(lines)

    def close(self) -> None:
        self._output.unlink(missing_ok=True)
