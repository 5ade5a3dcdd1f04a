"""Removes possible secrets from commands and environment variables before they are stored.

A word is "public", and is stored, only if a rule here names it as safe. Each sequence of other
words becomes REDACTED. A "launcher" starts an application in an enclave, as `gramine-sgx` does.
docs/secrets.md gives the same list to users.
"""

import itertools
import os
import re
import shlex
from pathlib import PurePath

from .shell_words import GRAMINE_LAUNCHERS, LAUNCHERS, REDACTED, TOKEN, base_name, unquoted
from .units import printable

__all__ = [
    "REDACTED",
    "command_text",
    "is_tuning_setting",
    "is_tuning_variable",
    "is_variable_name",
    "lacks_words",
    "program_name",
    "public_command",
    "public_line",
    "public_title",
]

_NUMBER = r"\d{1,8}"
_DURATION = r"\d{1,8}(?:\.\d{1,3})?[smhd]?"
_CPUS = r"(?:all|\d{1,4}(?:[,:-]\d{1,4})*)"
_LOCAL_HOST = r"(?:localhost|127\.0\.0\.1)"
_LOCAL_URL = rf"https?://{_LOCAL_HOST}(?::\d{{1,5}})?(?:/(?:index\.html)?)?"

# The variables that tune a program, each with the values that it may keep.
_TUNING_VARIABLES = {
    r"MALLOC_(?:ARENA_MAX|ARENA_TEST|(?:MMAP_THRESHOLD|MMAP_MAX|TRIM_THRESHOLD|TOP_PAD)_)"
    r"|(?:OMP|MKL|OPENBLAS)_NUM_THREADS|OMP_THREAD_LIMIT|(?:OMP|GOMP|KMP)_STACKSIZE|GOMAXPROCS"
    r"|GOMP_(?:SPINCOUNT|CPU_AFFINITY)|KMP_(?:BLOCKTIME|AFFINITY)|(?:OMP|MKL)_DYNAMIC"
    r"|OMP_(?:WAIT_POLICY|PROC_BIND|PLACES|SCHEDULE)|PYTHONDONTWRITEBYTECODE": (
        r"(?i:(?:-?\d{1,12}(?!\d)[kmgb]?|true|false|active|passive|infinite|infinity|close|spread"
        r"|cores|threads|sockets|static|dynamic|guided|auto|compact|scatter|none|verbose"
        r"|granularity=fine)[, ]?){0,16}"
    ),
    "GLIBC_TUNABLES": r"(?:glibc\.[a-z_.]{1,60}=(?:0x[0-9a-f]{1,16}|\d{1,20}):?){0,32}",
    "LD_PRELOAD|LD_LIBRARY_PATH|PYTHONPYCACHEPREFIX": r"[^=@?]*",  # These hold paths.
}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_PROGRAM_PATH = re.compile(r"[\w./+~][\w./+-]*")

# Programs that run the rest of their command line, each with the options that it may keep.
# A pattern matches one word, or two with a space between them.
_WRAPPERS = {
    "env": r"-i|-|--ignore-environment",
    "exec": r"-c",
    "nohup": r"--",
    "setsid": r"-[cfw]",
    "sudo": r"-[EHn]",
    "nice": r"-n ?-?\d{1,2}|-\d{1,2}",
    "ionice": r"-[cn] ?\d",
    "chrt": r"-[bfior]",
    "stdbuf": r"-[ioe] ?[L0]",
    "setarch": r"-R",
    "taskset": r"-a?c|--cpu-list",
    "numactl": (
        rf"-l|--localalloc|-[CNmip] ?{_CPUS}"
        rf"|--(?:cpunodebind|physcpubind|membind|interleave|preferred)[= ]{_CPUS}"
    ),
    "timeout": rf"--foreground|--preserve-status|-k {_DURATION}|-s (?:SIG)?(?:INT|TERM|KILL)",
    "time": r"-[pv]",
    "perf": rf"-[adg]|-[rF] ?{_NUMBER}",
    "strace": r"-[cCfqw]{1,5}",
}
# The one word that some wrappers take besides their options.
_OPERANDS = {
    "chrt": r"\d{1,2}",
    "perf": r"stat|record",
    "setarch": r"x86_64",
    "taskset": rf"{_CPUS}|(?:0x)?[0-9a-f]{{1,16}}",
    "timeout": _DURATION,
}
# A wrapper's options whose value is not kept, but after which the program can still be found.
_OPTIONS_WITH_A_VALUE = {
    "env": ("-u", "-C"),
    "sudo": ("-u", "-g"),
    "time": ("-f", "-o"),
    "perf": ("-e", "-o"),
    "strace": ("-e", "-o"),
}
_REDIS_ADDRESS = rf"-p \d{{1,5}}|-h {_LOCAL_HOST}"
# Load generators and clients, with the options that say how much load there was.
_CLIENTS = {
    "wrk": rf"-[tcdR] ?{_DURATION}|--latency|{_LOCAL_URL}",
    "hey": rf"-[ncqz] {_DURATION}|{_LOCAL_URL}",
    "ab": rf"-[nct] ?{_NUMBER}|-[kq]|{_LOCAL_URL}",
    "curl": rf"-[fsS]{{1,3}}|{_LOCAL_URL}",
    "redis-benchmark": (
        rf"{_REDIS_ADDRESS}|-[cdnPr] {_NUMBER}|-t (?:(?:[lr]?push|set|get),?)+|-q|--csv"
    ),
    "redis-cli": rf"{_REDIS_ADDRESS}|shutdown|nosave",
    "memtier_benchmark": rf"-p \d{{1,5}}|-s {_LOCAL_HOST}|-[tcdn] {_NUMBER}",
}
# Interpreters, with the options that may stand before the script, and the script's name.
_SHELL = r"(?:a|ba|da|k|z)?sh"
_INTERPRETERS = {
    r"python[\d.]*|pypy3?": (r"-[BEIOSsu]{1,4}", r"[\w./+-]+\.py|-m [A-Za-z_][\w.]*"),
    r"node|nodejs": (r"--jitless", r"[\w./+-]+\.[cm]?js"),
    r"java": (r"-Xm[sx]\d{1,6}[kKmMgG]|-Xss\d{1,6}[kKmM]", r"-jar [\w./+-]+\.jar"),
    r"ruby|perl|php|lua|Rscript": (r"-w", r"[\w./+-]+\.(?:rb|pl|php|lua|R)"),
    _SHELL: (r"-[eux]{1,3}", r"[\w./+-]+\.sh"),
}
_LINE_FOLLOWS = re.compile(r"-[elux]{0,4}c")
_DEEPEST_SHELL = 4  # This limits the nesting of `sh -c` inside `sh -c`.
_MOST_WORDS = 1000  # The words of a command beyond this number are not stored.

_SEPARATORS = ("&&", "||", ";", "|", "&")
_REDIRECTIONS = ("<", ">", ">>", ">&", "&>")
_STANDARD_STREAM = re.compile(r"/dev/null|[012]")
# Only a shell can tell where a word with one of these ends.
_EXPANSION = re.compile(r"\$[({'\[]|`")


def is_variable_name(name: str) -> bool:
    return _VARIABLE_NAME.fullmatch(name) is not None


def is_tuning_variable(name: str) -> bool:
    return any(re.fullmatch(names, name) for names in _TUNING_VARIABLES)


def is_tuning_setting(name: str, value: str) -> bool:
    """Says whether a variable of the environment may be stored with this value."""
    return any(
        re.fullmatch(names, name) and re.fullmatch(values, value)
        for names, values in _TUNING_VARIABLES.items()
    )


def lacks_words(words: list[str]) -> bool:
    """Says whether anything was removed from a stored command."""
    return any(REDACTED in word for word in words)


def command_text(words: list[str]) -> str:
    """Returns a stored command as a line. REDACTED is not quoted, so that a shell refuses it."""
    shown = []
    for word in words:
        is_bare = re.fullmatch(rf"(?:\w+=)?{re.escape(REDACTED)}", word)
        shown.append(word if is_bare else shlex.quote(word))
    return " ".join(shown)


def program_name(command: list[str]) -> str:
    """Returns a short name for a stored command: the launcher's application, or its program."""
    for word, following in itertools.pairwise(command):
        if base_name(word) in LAUNCHERS:
            return PurePath(following).name
    return PurePath(command[0]).name if command else "program"


def public_command(words: list[str], keep_arguments: bool = False) -> list[str]:
    """Returns the words of a command as they may be stored."""
    if not keep_arguments:
        words = _CommandFilter(words).public_words()
    return [printable(word) for word in words]


def public_line(line: str, keep_arguments: bool = False) -> str:
    """Returns a line for the shell as it may be stored."""
    return printable(line if keep_arguments else _public_line(line, depth=0))


def public_title(text: str) -> str:
    """Returns a command from a pasted text as it may be stored.

    perf and time print a command without its quotes, so the words after an assignment may still
    be a part of its value.
    """
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    return printable(" ".join(_CommandFilter(words, quotes_are_lost=True).public_words()))


def _is_program(word: str) -> bool:
    """Says whether a word is safe to store as the name of a program.

    A process can put any text in place of its name, so an unusual name has to be a real file's.
    """
    if _PROGRAM_PATH.fullmatch(word):
        return True
    files = [f"{word}.manifest", f"{word}.manifest.sgx"]
    if "/" in word:
        files.append(word)
    return any(map(os.path.isfile, files))


def _interpreter(name: str) -> tuple[str, str] | None:
    """Returns the patterns of an interpreter's options and of its script."""
    for names, patterns in _INTERPRETERS.items():
        if re.fullmatch(names, name):
            return patterns
    return None


class _CommandFilter:
    """Goes through a command from left to right, and keeps or withholds each word.

    A word that no rule names may be an option that takes the next word as its value. So after such
    a word, only an enclave's launcher is still recognised.
    """

    def __init__(self, words: list[str], depth: int = 0, quotes_are_lost: bool = False) -> None:
        self._unread = words[:_MOST_WORDS]
        self._is_cut = len(words) > _MOST_WORDS
        self._public: list[str] = []
        self._depth = depth
        self._quotes_are_lost = quotes_are_lost

    def public_words(self) -> list[str]:
        self._keep_wrappers()
        if not self._keep_launcher():
            self._keep_program()
            while self._unread and not self._keep_launcher(with_folder=False):
                self._withhold()
        while self._unread:
            self._withhold()
        if self._is_cut:
            self._mark_gap()
        return self._public

    def _keep(self, count: int = 1) -> None:
        self._public += self._unread[:count]
        del self._unread[:count]

    def _mark_gap(self) -> None:
        """Notes that words are missing here. One mark stands for any number of them."""
        if self._public[-1:] != [REDACTED]:
            self._public.append(REDACTED)

    def _withhold(self) -> None:
        del self._unread[:1]
        self._mark_gap()

    def _keep_match(self, pattern: str) -> bool:
        """Keeps the next two words, or the next one, if the pattern matches them."""
        for count in (2, 1):
            words = self._unread[:count]
            if len(words) == count and re.fullmatch(pattern, " ".join(words)):
                self._keep(count)
                return True
        return False

    def _keep_matches(self, pattern: str) -> None:
        while self._keep_match(pattern):
            pass

    def _keep_wrappers(self) -> None:
        """Keeps the assignments and the wrappers, such as `env`, in front of the program."""
        while self._unread:
            name, equals, value = self._unread[0].partition("=")
            wrapper = base_name(self._unread[0])
            if equals and is_tuning_setting(name, value):
                self._keep()
            elif equals and is_variable_name(name):
                self._unread[0] = f"{name}={REDACTED}"
                self._keep()
                if self._quotes_are_lost:
                    self._skip_rest_of_value()
            elif wrapper in _WRAPPERS and _is_program(self._unread[0]):
                self._keep()
                self._keep_options_of(wrapper)
            else:
                return

    def _skip_rest_of_value(self) -> None:
        """Drops words up to the first that is evidently no part of a variable's value."""
        while self._unread:
            word = self._unread[0]
            name, _, value = word.partition("=")
            is_program = base_name(word) in LAUNCHERS or _interpreter(word) is not None
            if is_program or word.startswith("./") or is_tuning_setting(name, value):
                return
            del self._unread[0]

    def _keep_options_of(self, wrapper: str) -> None:
        self._keep_matches(_WRAPPERS[wrapper])
        if wrapper in _OPERANDS and self._keep_match(_OPERANDS[wrapper]):
            self._keep_matches(_WRAPPERS[wrapper])
        while len(self._unread) > 1 and self._unread[0] in _OPTIONS_WITH_A_VALUE.get(wrapper, ()):
            self._keep()
            self._withhold()
            self._keep_matches(_WRAPPERS[wrapper])
        self._keep_match("--")

    def _keep_launcher(self, with_folder: bool = True) -> bool:
        """Keeps an enclave's launcher and its application, if they come next."""
        name = base_name(self._unread[0]) if self._unread else ""
        has_verb = name in ("occlum", "ego") and self._unread[1:2] in (["run"], ["exec"])
        if name not in GRAMINE_LAUNCHERS and not has_verb:
            return False
        if not (with_folder and _is_program(self._unread[0])):
            self._unread[0] = name
        self._keep(2 if has_verb else 1)
        self._keep_program()
        return True

    def _keep_program(self) -> None:
        """Keeps the next word as a program's name, with those arguments that are known as safe."""
        if not self._unread or not _is_program(self._unread[0]):
            return
        name = base_name(self._unread[0])
        self._keep()
        if name in _CLIENTS:
            self._keep_matches(_CLIENTS[name])
        elif re.fullmatch(_SHELL, name) and self._has_shell_line():
            self._unread[1] = _public_line(self._unread[1], self._depth + 1)
            self._keep(2)
        elif patterns := _interpreter(name):
            options, script = patterns
            self._keep_matches(options)
            self._keep_match(rf"(?!-[^jm])(?:{script})")

    def _has_shell_line(self) -> bool:
        """Says whether the next two words are a shell's `-c` and the line that it is to run."""
        return len(self._unread) > 1 and _LINE_FOLLOWS.fullmatch(self._unread[0]) is not None


def _public_line(line: str, depth: int) -> str:
    """Filters each simple command of a shell's line. `depth` counts the enclosing `sh -c`.

    In some constructs, such as `case` or `$(...)`, the first word of a command need not be a
    program. The line is withheld from the first of those on.
    """
    if depth > _DEEPEST_SHELL:
        return REDACTED
    parts: list[str] = []
    words: list[str] = []
    redirections: list[str] = []

    def end_command() -> None:
        if words:
            parts.append(command_text(_CommandFilter(words, depth).public_words()))
        parts.extend(redirections)
        words.clear()
        redirections.clear()

    position = 0
    awaits_target = False  # This is true between a redirection and the name of its file.
    line = line.strip()
    while token := TOKEN.match(line, position):
        text = token[0]
        if token["word"]:
            is_compound = text in ("case", "[[", "{", "function")
            is_opening = line.startswith(("(", "`"), token.end())
            if text.startswith("#") or _EXPANSION.search(text) or is_compound or is_opening:
                break
            if awaits_target:
                redirections[-1] += text if _STANDARD_STREAM.fullmatch(text) else f" {REDACTED}"
                awaits_target = False
            elif text in ("1", "2") and line.startswith(">", token.end()):
                redirections.append(text)
            else:
                words.append(unquoted(text))
        else:
            gap = text.replace("\\\n", "")
            operator = gap.strip()
            if not operator and "\n" in gap:
                operator = ";"
            if operator in _REDIRECTIONS:
                descriptor = redirections.pop() if redirections[-1:] in (["1"], ["2"]) else ""
                redirections.append(descriptor + operator)
                awaits_target = True
            elif operator in _SEPARATORS:
                end_command()
                parts.append(operator)
            elif operator:
                break
        position = token.end()
    end_command()
    public = "".join(part if part == ";" else f" {part}" for part in parts).strip()
    if (
        position < len(line)
        and not line.startswith("#", position)
        and not public.endswith(REDACTED)
    ):
        return f"{public} {REDACTED}".strip()
    if line.startswith("#", position) and "\n" in line[position:]:
        return f"{public}; {REDACTED}" if public else REDACTED
    return public
