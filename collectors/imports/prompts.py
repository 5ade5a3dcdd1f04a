"""Finds the commands in a pasted terminal session, and works out what each of them runs.

A command appears after a shell's prompt, or in the title of a timer's report. A "launcher" starts
an application in an enclave, as `gramine-sgx` does. A "wrapper" stands in front of the command
that it runs, as `time` and `sudo` do.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import PurePath

from ...core.shell_words import main_command
from . import time_output

_LAUNCHER = (
    r"(?:gramine-(?:sgx|direct)|graphene-(?:sgx|direct)|pal_loader|occlum (?:run|exec)"
    r"|\bego (?:run|marblerun)|erthost)(?![\w-])"
)
_ARGUMENT = r"""(?:'[^']{0,500}'|"[^"]{0,500}"|\S{1,500})"""
_TIME = r"(?:command |\\|/usr/bin/|/bin/)?time"
# Each pattern matches a wrapper together with its options.
_WRAPPERS = {
    "time": rf"{_TIME}(?: +-[fo] +{_ARGUMENT}| +-\S*){{0,8}}",
    "perf": rf"perf +(?:stat|record)(?: +(?:-[cerxoCDFGI]|--(?:event|repeat|output|call-graph))"
    rf" +{_ARGUMENT}| +-\S*){{0,16}}",
    "strace": rf"strace(?: +-[cfqwC]{{0,5}}[eosSU] +{_ARGUMENT}| +-\S*){{0,16}}",
    "timeout": r"timeout(?: +-[ks] +\S+| +-\S+){0,4} +(?P<limit>\d{1,9})(?P<unit>[smh]?)",
    "other": r"sudo(?: +-[EH]){0,2}|do",
}
# This matches a wrapper, or the start of the program, after which no wrapper is looked for.
_WRAPPER_OR_PROGRAM = re.compile(
    r"(?<![^\s(;&|])(?:(?:"
    + "|".join(f"(?P<{name}>{pattern})" for name, pattern in _WRAPPERS.items())
    + rf")(?: +|$)|(?P<program>\./|\S{{0,255}}{_LAUNCHER}))"
)
_ENVIRONMENT = r"(?:\w{1,100}=\S{0,500} +){0,16}"
# This matches the usual prompts of bash, zsh, fish and their themes, and a step of GitHub Actions.
_PROMPT = re.compile(
    r"[\s`]{0,16}(?:\([\w.-]{1,64}\) ){0,2}(?:"
    r"(?:\[[^\]]{1,255}\] ?[$#%]|[\w.-]{1,64}@[\w.-]{1,64}[: ][^$#%>]{0,255}[$#%>]) *"
    r"|(?:(?:[~/]|\w{1,8}-\d|[A-Za-z][\w.-]{0,63}:[~/])[^\s$#%]{0,255} ?[$#%]"
    r"|(?:[A-Za-z][\w.@-]{0,128}|\W{1,4})?\$|(?:[~/]\S{0,255} )?[\u276f\u03bb]"
    r"|\u279c +\S{1,255}(?: git:\(\S{1,255}\))?(?: \u2717)?|##\[group\]Run) +"
    r")(?P<command>[A-Za-z./(\\~].*)"
)
# The prompts #, % and + also begin comments and prose, so only an evident command counts there.
_WEAK_PROMPT = re.compile(
    rf"[\s`]{{0,16}}(?:(?:[A-Za-z][\w.@-]{{0,128}})?[#%]|\+{{1,3}}) +(?P<command>(?:sudo )?{_ENVIRONMENT}"
    rf"(?:{_TIME} +(?! |seconds\b|for |is |of |to |in )|perf [sr]|strace -|hyperfine |\./|{_LAUNCHER}"
    r"|gramine-(?:sgx-sign|manifest) ).*)"
)
# Without any prompt, a line counts only if it evidently measures a program.
_NO_PROMPT = re.compile(
    rf"[\s`]{{0,16}}(?P<command>(?:sudo )?{_ENVIRONMENT}(?:{_TIME}|perf stat|strace)"
    rf" +(?:-\w|\./|{_LAUNCHER}).*)"
)
# perf stat, `time -v` and hyperfine name the command above their figures.
_TITLE = re.compile(
    r"""Performance counter stats for '(.*?)'(?::| \(|\s*$)|Command being timed: "(.*?)"(?!\S)"""
    r"|^\s*Benchmark #?\d{1,4}: (.*)"
)
_BUILD_STEP = re.compile(
    r"(?:gra[mp]\w+-(?:sgx-\S+|manifest\S*|argv-\S+)|pal-sgx-\S+|sgx_sign|oesign|ego sign|ego-go|gsc|cmake"
    r"|make(?! (?:run|check|test|start|bench))|ninja|meson"
    r"|configure|g?cc|[gc]\+\+|clang\S*|javac|mvn|gradle|pip3?|apt(?:-get)?|git|sed|vim?|nano"
    r"|(?:cargo|go|docker|podman|npm) (?:build|install|pull)|occlum (?:build|init|new|package))(?: |$)"
)
_SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}
_INPUT_REDIRECTION = re.compile(r"(?<!<)< {0,4}([\w./-]{1,255})")
_MEASURING_TOOLS = ("time", "perf", "strace")
_REMOTE_CLIENTS = ("docker", "docker-compose", "kubectl", "ssh", "podman")


@dataclass(frozen=True, kw_only=True)
class PastedCommand:
    """A command line from a paste, taken apart."""

    text: str  # The command without its wrappers. It may hold secrets.
    tools: frozenset[str]  # Those of `time`, `perf` and `strace` that measure it.
    is_repeated: bool  # True if it stands in a loop of the shell.
    is_piped: bool
    prints_status: bool  # True for `echo $?`.
    timeout_s: int | None  # The limit that `timeout` gave it.
    input_file: str  # The name of the file after `<`, or "".

    @property
    def words(self) -> list[str]:
        """The words from the launcher or the program on, with each path cut to its last part."""
        words = self.text.split()
        return [PurePath(word.strip("'\"")).name for word in words[_program_index(words) :]]

    @property
    def application(self) -> list[str]:
        """The program and its arguments, without a launcher."""
        words = self.words
        launcher = re.match(_LAUNCHER, " ".join(words[:2]))
        return words[len(launcher[0].split()) :] if launcher else words

    @property
    def is_build_step(self) -> bool:
        """Whether it builds, installs or edits something, so that later runs may differ."""
        words = [word for word in self.words if "=" not in word]
        return _BUILD_STEP.match(" ".join(words[:2])) is not None

    @property
    def runs_elsewhere(self) -> bool:
        """Whether it is a client such as `docker`, whose CPU time is not that of the program."""
        words = self.words
        return bool(words) and words[0] in _REMOTE_CLIENTS


def _program_index(words: list[str]) -> int:
    """Returns the index of the launcher, or else of the first word that sets no variable."""
    for index, word in enumerate(words):
        if re.search(rf"{_LAUNCHER}$", word):
            return index
    for index, word in enumerate(words):
        if "=" not in word and word != "env":
            return index
    return 0


def _parse_command(line: str) -> PastedCommand:
    between_wrappers = []
    position = 0
    tools: set[str] = set()
    timeout_s = None
    for match in _WRAPPER_OR_PROGRAM.finditer(line):
        if match["program"]:
            break
        between_wrappers.append(line[position : match.start()])
        position = match.end()
        tools.update(name for name in _MEASURING_TOOLS if match[name])
        if match["timeout"]:
            timeout_s = int(match["limit"]) * _SECONDS_BY_UNIT[match["unit"]]
    redirection = _INPUT_REDIRECTION.search(line)
    return PastedCommand(
        text=main_command("".join(between_wrappers) + line[position:]),
        tools=frozenset(tools),
        is_repeated=line.startswith(("for ", "while ", "repeat ")),
        is_piped="|" in line,
        prints_status=line.replace('"', "").split() == ["echo", "$?"],
        timeout_s=timeout_s,
        input_file=PurePath(redirection[1]).name if redirection else "",
    )


def command_at_prompt(line: str) -> PastedCommand | None:
    """Returns the command that the user typed on a line, or None if the line is output."""
    match = _PROMPT.match(line) or _WEAK_PROMPT.match(line) or _NO_PROMPT.match(line)
    return _parse_command(match["command"].rstrip("` ")) if match else None


def command_in_title(line: str) -> PastedCommand | None:
    """Returns the command that a line of perf stat, `time -v`, hyperfine or zsh's `time` names."""
    if title := _TITLE.search(line):
        return _parse_command(next(filter(None, title.groups()), "").strip())
    if "% cpu" in line and (times := time_output.ZSH.search(line)):
        command = line[: times.start()].strip()
        return _parse_command(command) if command else None
    return None
