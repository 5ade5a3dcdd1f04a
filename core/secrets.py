"""Commands as they may be stored: without credentials and the values of environment variables."""

import itertools
import re
from pathlib import PurePath

from .units import printable

REDACTED = "(redacted)"

_TUNING_VARIABLE = re.compile(
    r"(MALLOC|OMP|GOMP|KMP|MKL)_\w+|OPENBLAS_NUM_THREADS|GLIBC_TUNABLES|GOMAXPROCS"
    r"|LD_PRELOAD|LD_LIBRARY_PATH|PYTHONDONTWRITEBYTECODE|PYTHONPYCACHEPREFIX"
)
# Also as an option's value: --setenv=NAME=value, -eNAME=value.
_ASSIGNMENT = re.compile(r"(?:--[\w-]+=|-[A-Za-z])?(?P<name>\w[\w.-]*)(?:\[\w*\])?\+?=")
_LAUNCHERS = ("gramine-sgx", "gramine-direct", "graphene-sgx", "pal_loader", "occlum")
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
_LINE_FOLLOWS = re.compile(r"-[a-z]{0,8}c")

_QUOTED = r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\""""
_SHELL_TOKEN = re.compile(
    r"(?:\\\n|(?!\(redacted\))[\s;&|<>()`])+"
    rf"""|(?P<word>(?:\(redacted\)|[^\s;&|<>()`'"\\]|{_QUOTED})+)""",
    re.DOTALL,
)
# Only a shell can tell where a word with one of these ends.
_EXPANSION = re.compile(r"""\$[({']|`|=\((?!redacted\))|[<>]\(""")
_DEEPEST_QUOTING = 4
_COMMENT = re.compile(r"#.*")

# How the name of a credential ends, as in --requirepass, apiKey and AWS_SECRET_ACCESS_KEY.
_SECRET = (
    r"(?i:(?<!by)pass(?:w(?:or)?d|phrase|in|out)?|pwd|secret|token|key|auth(?:orization)?"
    r"|credentials?|cookie)"
)
_SECRET_OPTION = re.compile(rf"--?(?!-?no-)[\w.-]{{0,64}}{_SECRET}")
_SECRET_FOLLOWS = re.compile(
    rf"""{_SECRET}["']?[=:]|(?<!\S){_SECRET_OPTION.pattern}\s|://[^\s?]{{0,2048}}\?"""
)
# Where the part before an @ begins: in a URL, or as user:password.
_USER = re.compile(r"://(?=[^/]{0,255}(?:[:@]|$))|(?<![^=\s])(?=[\w.%-]{1,64}:[^\s/])")
_CLIENTS_OPTIONS = {
    **dict.fromkeys(("redis-cli", "redis-benchmark", "memtier_benchmark"), ("-a",)),
    **dict.fromkeys(("mysql", "mysqladmin", "mysqlslap", "mariadb", "sshpass"), ("-p",)),
    "ab": ("-A", "-C", "-P"),
    "curl": ("-u", "--user"),
}


class _Credentials:
    """Takes a command's words in order, since one can make the next a secret."""

    def __init__(self) -> None:
        self.is_next = False
        self._options: tuple[str, ...] = ()

    def hide(self, word: str) -> str:
        is_value = self.is_next
        self.is_next = word in self._options or bool(_SECRET_OPTION.fullmatch(word))
        self._options = _CLIENTS_OPTIONS.get(_program(word), self._options)
        if is_value:
            return REDACTED
        if not self.is_next and word[:2] in self._options:
            return word[:2] + REDACTED
        before, _, host = word.rpartition("@")
        name = _SECRET_FOLLOWS.search(word)
        if (user := _USER.search(before)) and not (name and name.end() <= user.end()):
            word = f"{before[: user.end()]}{REDACTED}@{host}"
            name = _SECRET_FOLLOWS.search(word)
        return word[: name.end()] + REDACTED if name else word


def is_tuning_variable(name: str) -> bool:
    return _TUNING_VARIABLE.fullmatch(name) is not None


def program_name(command: list[str]) -> str:
    """Return a short name for a stored command: the launcher's application, or its program."""
    for word, following in itertools.pairwise(command):
        if _program(word) in _LAUNCHERS:
            return PurePath(following).name
    return PurePath(command[0]).name if command else "program"


def public_command(words: list[str], keep_arguments: bool = False) -> list[str]:
    """Printable words, in which each NAME=value has lost its value, unless NAME is for tuning.

    Any program may be a wrapper, so only what follows an enclave's launcher counts as the
    application's own arguments, which stay unless they look like credentials.
    """
    if keep_arguments:
        return [printable(word) for word in words]
    public, previous, credentials = [], "", _Credentials()
    has_shell = are_arguments = False
    for word in words:
        if has_shell and _LINE_FOLLOWS.fullmatch(previous):
            public.append(_public_line(word, 0))
        else:
            hidden = credentials.hide(word)
            public.append(hidden if are_arguments else _public_word(hidden, 0))
        program, previous = _program(word), word
        has_shell = has_shell or program in _SHELLS
        if program in (*_LAUNCHERS, *_SHELLS, "env"):
            are_arguments = program in _LAUNCHERS
    return list(map(printable, public))


def public_title(text: str) -> str:
    """The same for a command as perf and time quote it: its words, joined by spaces.

    That hides where a value ends, so the words after one go too, up to an evident program.
    """
    public, in_value = [], False
    for word in _public_line(text, 0).split():
        assignment = _ASSIGNMENT.match(word)
        if assignment and is_tuning_variable(assignment["name"]):
            public.append(word)
        elif not in_value or word.startswith("./") or _program(word) in _LAUNCHERS:
            before, in_value = word.partition(REDACTED)[0], REDACTED in word
            public.append(before + REDACTED if in_value else word)
    return printable(main_command(" ".join(public)))


def main_command(line: str) -> str:
    """The one command of a shell's line that runs the program, without its input or a comment."""
    commands: list[list[str]] = [[]]
    at, is_redirection = 0, False
    while (token := _SHELL_TOKEN.match(line, at)) and not token[0].startswith("#"):
        text, at = token[0], token.end()
        if not token["word"]:
            if operator := text.strip():
                is_redirection = bool(re.search(r"[<>][&(|]?$", operator))
                commands.append([])
        elif not (
            is_redirection or text == "$" or (text.isdigit() and line.startswith(("<", ">"), at))
        ):
            commands[-1].append(text)
    commands = list(filter(None, commands)) or [[""]]
    launching = (one for one in commands if any(_program(word) in _LAUNCHERS for word in one))
    by_path = (one for one in commands if one[0].startswith(("./", "/")))
    # Where it cannot be told, the first may be `echo PASSWORD`.
    unknown = commands[0] if len(commands) == 1 else commands[0][:1]
    return " ".join([*launching, *by_path, unknown][0])


def _program(word: str) -> str:
    return "" if "=" in word else PurePath(word).name


def _public_word(word: str, depth: int) -> str:
    assignment = _ASSIGNMENT.match(word)
    if assignment and not is_tuning_variable(assignment["name"]):
        return assignment[0] + REDACTED
    # It may be a line for a shell that we do not know of, as ssh and `env -S` take.
    shown = word.replace(REDACTED, "")
    is_plain = not re.search(r"""[\s;&|(`'"\\]""" if "=" in word else r"\s", shown)
    return word if is_plain else _public_line(word, depth + 1)


def _public_line(line: str, depth: int) -> str:
    """shlex would not do: it cannot give back the rest of a line as it was written."""
    if depth > _DEEPEST_QUOTING:
        return REDACTED
    public: list[str] = []
    at, credentials = 0, _Credentials()
    while token := _SHELL_TOKEN.match(line, at):
        # Deeper down it may be another language, in which # and << mean something else.
        if not depth and (comment := _COMMENT.match(line, at)):
            at = comment.end()
            continue
        text, at = token[0], token.end()
        if not token["word"]:
            if given := re.search("<<<" if depth else "<<+", text):
                return "".join(public) + f"{text[: given.end()]} {REDACTED}"
            if credentials.is_next and "`" in text:
                return "".join(public) + f" {REDACTED}"
            public.append(text)
            continue
        word = re.sub(_QUOTED, lambda part: part[1] or part[2] or part[3] or "", text, flags=re.S)
        changed = _public_word(credentials.hide(word), depth)
        if changed == word:
            public.append(text)
            continue
        public.append(f"'{changed}'" if " " in changed else changed)
        with_next = line[token.start() : at + 2]
        if _EXPANSION.search(with_next) or with_next[len(text) :].startswith(("'", '"', "\\")):
            return "".join(public)
    rest = line[at:]  # from a quote that is never closed
    is_safe = "=" not in rest and (not rest or credentials.hide(rest) == rest)
    return "".join(public) + (rest if is_safe else REDACTED)
