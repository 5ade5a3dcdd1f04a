"""Finds out which command a start script ends in, without letting the script change anything.

A container's entry point is often a shell script that sets some variables, and then replaces itself
with the real program through `exec`. A *rehearsal* runs such a script in bash with only the commands
that are known to be harmless, and stops at the `exec`. rehearsal.bash has the list of those.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .command_line import only_wraps

_SHELLS = ("sh", "bash", "dash")
_SHEBANG = re.compile(r"#! ?\S*/(env +)?(ba|da)?sh\b")
_ASSIGNMENT = re.compile(r"\w+=")
# These wrappers leave the user, the files and the variables of a script as they are.
_PLAIN_WRAPPERS = ("chrt", "ionice", "nice", "numactl", "taskset", "time", "timeout")
# The shell opens the file of a compound command without asking the rehearsal.
_REDIRECTED_BLOCK = re.compile(
    r"(?:(?:^|[;\s])(?:fi|done|esac|\}|\]\])|\))[ \t]*(?:[\d&]?>&?[ \t]*(?:/dev/null|\d)[ \t]*)*"
    r"(?:<[ \t]*\S+[ \t]*)?[\d&]?>(?!&?[ \t]*(?:/dev/null|\d)(?:[\s;]|$))"
)
# The shell sets these by itself.
_SHELLS_VARIABLES = ("_", "SHLVL", "PWD", "OLDPWD", "BASHOPTS", "SHELLOPTS")
_LONGEST_SCRIPT_BYTES = 1 << 16
_LONGEST_REHEARSAL_S = 10


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    """How a script starts its program."""

    command: list[str]  # These are the words after `exec`.
    folder: Path  # The script is in this folder by then.
    # These differ from sgxprof's own environment. None stands for a variable that is unset.
    variables: Mapping[str, str | None]
    skipped_lines: list[int]  # The commands in these lines were not run, and may have any effect.


@dataclass(frozen=True, kw_only=True)
class StartScript:
    """A command line that runs a shell script."""

    wrapper: list[str]  # These words, such as `taskset -c 0`, come before the script or its shell.
    assigned: Mapping[str, str]  # An `env` at the very front sets these.
    path: str
    arguments: list[str]
    text: str

    @classmethod
    def recognise(cls, command: list[str]) -> StartScript | None:
        assigned = {}
        if Path(command[0]).name == "env":
            command = command[1:]
            while command and _ASSIGNMENT.match(command[0]):
                name, _, assigned[name] = command[0].partition("=")
                command = command[1:]
        programs = [index for index, word in enumerate(command) if shutil.which(word)]
        start = next((i for i in programs if Path(command[i]).name not in _PLAIN_WRAPPERS), None)
        if start is None or not only_wraps(command[:start]):
            return None
        has_shell = Path(command[start]).name in _SHELLS
        words = command[start + 1 :] if has_shell else command[start:]
        if not words:
            return None
        path = words[0] if has_shell else shutil.which(words[0]) or words[0]
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113  of any length
            return None
        with Path(path).open("rb") as file:
            data = file.read(_LONGEST_SCRIPT_BYTES + 1)
        text = os.fsdecode(data)
        if len(data) > _LONGEST_SCRIPT_BYTES or not (has_shell or _SHEBANG.match(text)):
            return None
        return cls(
            wrapper=command[:start], assigned=assigned, path=path, arguments=words[1:], text=text
        )

    def rehearse(self) -> Rehearsal | str:
        """Returns what the script will run, or a clause that says why that cannot be told."""
        for number, line in enumerate(self.text.replace("\\\n", " ").split("\n"), 1):
            if not line.lstrip().startswith("#") and _REDIRECTED_BLOCK.search(line):
                return f"a group of commands near line {number} writes to a file"
        if "BASH_REMATCH" in self.text:  # The rehearsal's own patterns overwrite it.
            return "it uses BASH_REMATCH"
        # bash would run the file that BASH_ENV names before the rehearsal begins.
        ours = {name: value for name, value in os.environ.items() if name != "BASH_ENV"}
        words = self._report({**ours, **self.assigned, "BASH_ENV": ""})
        if isinstance(words, str):
            return words
        skipped_lines = []
        while words and words[0] != "exec":
            kind, line, *words = words
            if kind == "needed":
                return f"what it starts may depend on the command in line {line}"
            skipped_lines.append(int(line))
        if not words:
            return "it does not end in an `exec`"
        count = int(words[1])
        folder, *entries = words[2 + count :]
        theirs = dict(entry.split("=", 1) for entry in entries)
        return Rehearsal(
            command=words[2 : 2 + count],
            folder=Path(folder),
            variables={
                name: theirs.get(name)
                for name in (ours.keys() | theirs.keys()) - {"BASH_ENV", *_SHELLS_VARIABLES}
                if theirs.get(name) != ours.get(name)
            },
            skipped_lines=sorted(set(skipped_lines)),
        )

    def _report(self, variables: dict[str, str]) -> list[str] | str:
        """Runs rehearsal.bash on the script, and returns the words of its report."""
        bash, env = shutil.which("bash"), shutil.which("env")
        if not (bash and env):
            return "bash is not installed"
        driver = Path(__file__).with_suffix(".bash").read_text(encoding="utf-8")
        # `.` looks for a bare name in PATH first.
        path = self.path if "/" in self.path else f"./{self.path}"
        with tempfile.TemporaryFile() as report:
            program = f"sgxprof_fd={report.fileno()} sgxprof_env={shlex.quote(env)}\n{driver}"
            with subprocess.Popen(
                [bash, "--norc", "-c", program, path, *self.arguments],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[report.fileno()],
                start_new_session=True,
            ) as shell:
                try:
                    shell.wait(_LONGEST_REHEARSAL_S)
                except subprocess.TimeoutExpired:
                    return "it waits for something before it starts its program"
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(shell.pid, signal.SIGKILL)
            report.seek(0)
            return os.fsdecode(report.read()).split("\0")[:-1]
