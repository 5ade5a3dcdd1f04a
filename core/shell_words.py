"""Splits a line for the shell into words and operators, without running it."""

import re
from pathlib import PurePath

REDACTED = "(redacted)"  # stands for words that are not stored
GRAMINE_LAUNCHERS = ("gramine-sgx", "gramine-direct", "graphene-sgx", "pal_loader")
LAUNCHERS = (*GRAMINE_LAUNCHERS, "occlum")

_QUOTED = r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\""""
# A token is a word, or all the spaces and operators between two words.
TOKEN = re.compile(
    r"(?:\\\n|(?!\(redacted\))[\s;&|<>()`])+"
    rf"""|(?P<word>(?:\(redacted\)|[^\s;&|<>()`'"\\]|{_QUOTED})+)""",
    re.DOTALL,
)


def unquoted(word: str) -> str:
    return re.sub(_QUOTED, lambda part: part[1] or part[2] or part[3] or "", word, flags=re.DOTALL)


def base_name(word: str) -> str:
    """Returns the name of the program that a word would run. An assignment runs none."""
    return "" if "=" in word else PurePath(word).name


def main_command(line: str) -> str:
    """Returns the command in a line that runs the program, without redirections or a comment."""
    commands: list[list[str]] = [[]]
    at, is_redirection = 0, False
    while (token := TOKEN.match(line, at)) and not token[0].startswith("#"):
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
    launching = [words for words in commands if any(base_name(w) in LAUNCHERS for w in words)]
    by_path = [words for words in commands if words[0].startswith(("./", "/"))]
    # Where it cannot be told, the first may be `echo PASSWORD`.
    unknown = commands[0] if len(commands) == 1 else commands[0][:1]
    return " ".join([*launching, *by_path, unknown][0])
