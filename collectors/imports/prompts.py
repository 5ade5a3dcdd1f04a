"""The lines of a paste that name a command, and what that command does."""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import NamedTuple

from ...core.shell_words import main_command
from . import time_output

_LAUNCHER = r"(?:gramine-(?:sgx|direct)|graphene-(?:sgx|direct)|pal_loader|occlum run)(?![\w-])"
_ARGUMENT = r"""(?:'[^']{0,500}'|"[^"]{0,500}"|\S{1,500})"""
_TIME = r"(?:command |\\|/usr/bin/|/bin/)?time"
_WRAPPERS = {
    "time": rf"{_TIME}(?: +-[fo] +{_ARGUMENT}| +-\S*){{0,8}}",
    "perf": rf"perf +(?:stat|record)(?: +(?:-[cerxoCDFGI]|--(?:event|repeat|output|call-graph))"
    rf" +{_ARGUMENT}| +-\S*){{0,16}}",
    "strace": rf"strace(?: +-[cfqwC]{{0,5}}[eosSU] +{_ARGUMENT}| +-\S*){{0,16}}",
    "timeout": r"timeout(?: +-[ks] +\S+| +-\S+){0,4} +(?P<limit>\d{1,9})(?P<unit>[smh]?)",
    "other": r"sudo(?: +-[EH]){0,2}|do",
}
_WRAPPER = re.compile(
    r"(?<![^\s(;&|])(?:(?:"
    + "|".join(f"(?P<{name}>{pattern})" for name, pattern in _WRAPPERS.items())
    + rf")(?: +|$)|(?P<program>\./|\S{{0,255}}{_LAUNCHER}))"
)
_ENVIRONMENT = r"(?:\w{1,100}=\S{0,500} +){0,16}"
_PROMPT = re.compile(
    r"[\s`]{0,16}(?:\([\w.-]{1,64}\) ){0,2}(?:"
    r"(?:\[[^\]]{1,255}\] ?[$#%]|[\w.-]{1,64}@[\w.-]{1,64}[: ][^$#%>]{0,255}[$#%>]) *"
    r"|(?:(?:[~/]|\w{1,8}-\d|[A-Za-z][\w.-]{0,63}:[~/])[^\s$#%]{0,255} ?[$#%]"
    r"|(?:[A-Za-z][\w.@-]{0,128}|\W{1,4})?\$|(?:[~/]\S{0,255} )?[\u276f\u03bb]"
    r"|\u279c +\S{1,255}(?: git:\(\S{1,255}\))?(?: \u2717)?|##\[group\]Run) +"
    r")(?P<command>[A-Za-z./(\\~].*)"
)
# These also begin comments, headings and prose, so only an evident command counts after them.
_WEAK_PROMPT = re.compile(
    rf"[\s`]{{0,16}}(?:(?:[A-Za-z][\w.@-]{{0,128}})?[#%]|\+{{1,3}}) +(?P<command>(?:sudo )?{_ENVIRONMENT}"
    rf"(?:{_TIME} +(?! |seconds\b|for |is |of |to |in )|perf [sr]|strace -|hyperfine |\./|{_LAUNCHER}"
    r"|gramine-(?:sgx-sign|manifest) ).*)"
)
_NO_PROMPT = re.compile(
    rf"[\s`]{{0,16}}(?P<command>(?:sudo )?{_ENVIRONMENT}(?:{_TIME}|perf stat|strace)"
    rf" +(?:-\w|\./|{_LAUNCHER}).*)"
)
_TITLE = re.compile(
    r"""Performance counter stats for '(.*?)'(?::| \(|\s*$)|Command being timed: "(.*?)"(?!\S)"""
    r"|^\s*Benchmark #?\d{1,4}: (.*)"
)
_BUILD_STEP = re.compile(
    r"(?:gra[mp]\w+-(?:sgx-\S+|manifest\S*|argv-\S+)|pal-sgx-\S+|sgx_sign|gsc|cmake"
    r"|make(?! (?:run|check|test|start|bench))|ninja|meson"
    r"|configure|g?cc|[gc]\+\+|clang\S*|javac|mvn|gradle|pip3?|apt(?:-get)?|git|sed|vim?|nano"
    r"|(?:cargo|go|docker|podman|npm) (?:build|install|pull)|occlum (?:build|init|new|package))(?: |$)"
)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


class PastedCommand(NamedTuple):
    text: str  # without the tools that measure it; it may hold secrets
    tools: frozenset[str] = frozenset()
    is_repeated: bool = False  # by a loop of the shell
    is_piped: bool = False
    limit_s: int | None = None  # that `timeout` gave it
    input: str = ""  # the name of the file after `<`

    @property
    def words(self) -> list[str]:
        """From the program on, with paths cut to their last part."""
        words = self.text.split()
        launchers = (n for n, word in enumerate(words) if re.search(rf"{_LAUNCHER}$", word))
        programs = (n for n, word in enumerate(words) if "=" not in word and word != "env")
        start = next(launchers, next(programs, 0))
        return [PurePath(word.strip("'\"")).name for word in words[start:]]

    @property
    def application(self) -> list[str]:
        """The program and its arguments, without a launcher."""
        words = self.words
        launcher = re.match(_LAUNCHER, " ".join(words[:2]))
        return words[len(launcher[0].split()) :] if launcher else words

    @property
    def is_build_step(self) -> bool:
        words = [word for word in self.words if "=" not in word]
        return _BUILD_STEP.match(" ".join(words[:2])) is not None

    @property
    def is_client(self) -> bool:
        """The program then runs elsewhere, and its CPU time is not this command's."""
        return self.words[:1] in (["docker"], ["docker-compose"], ["kubectl"], ["ssh"], ["podman"])


def _command(line: str) -> PastedCommand:
    parts, at, tools, limit_s = [], 0, set(), None
    for found in _WRAPPER.finditer(line):
        if found["program"]:
            break
        parts.append(line[at : found.start()])
        at = found.end()
        tools |= {name for name in ("time", "perf", "strace") if found[name]}
        if found["timeout"]:
            limit_s = int(found["limit"]) * _SECONDS[found["unit"]]
    is_repeated = line.startswith(("for ", "while ", "repeat "))
    text = main_command("".join(parts) + line[at:])
    read = re.search(r"(?<!<)< {0,4}([\w./-]{1,255})", line)
    name = PurePath(read[1]).name if read else ""
    return PastedCommand(text, frozenset(tools), is_repeated, "|" in line, limit_s, name)


def typed(line: str) -> PastedCommand | None:
    """At a prompt."""
    found = _PROMPT.match(line) or _WEAK_PROMPT.match(line) or _NO_PROMPT.match(line)
    return _command(found["command"].rstrip("` ")) if found else None


def titled(line: str) -> PastedCommand | None:
    """In the output of perf stat, `time -v`, hyperfine or zsh's `time`."""
    if title := _TITLE.search(line):
        return _command(next(filter(None, title.groups()), "").strip())
    result = time_output.ZSH.search(line) if "% cpu" in line else None
    named = line[: result.start()].strip() if result else ""
    return _command(named) if named else None
