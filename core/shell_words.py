"""Splits a shell's command line into words and operators, without running it.

A "launcher" is a program that starts an application in an enclave, such as `gramine-sgx`.
"""

import re
from pathlib import PurePath

# In a stored command, this takes the place of words that may be secret.
REDACTED = "(redacted)"
GRAMINE_LAUNCHERS = ("gramine-sgx", "gramine-direct", "graphene-sgx", "pal_loader")
LAUNCHERS = (*GRAMINE_LAUNCHERS, "occlum", "ego", "erthost")

# This matches an escaped character, a text in single quotes, or a text in double quotes.
_QUOTED = r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\""""
# A token is a word, or all the spaces and operators between two words.
TOKEN = re.compile(
    r"(?:\\\n|(?!\(redacted\))[\s;&|<>()`])+"
    rf"""|(?P<word>(?:\(redacted\)|[^\s;&|<>()`'"\\]|{_QUOTED})+)""",
    re.DOTALL,
)


def unquoted(word: str) -> str:
    """Removes a word's quotes, and the backslashes outside them."""
    return re.sub(_QUOTED, lambda part: part[1] or part[2] or part[3] or "", word, flags=re.DOTALL)


def base_name(word: str) -> str:
    """Returns the name of the program that a word would run, or "" for an assignment."""
    return "" if "=" in word else PurePath(word).name


def _simple_commands(line: str) -> list[list[str]]:
    """Returns the words of each command in a line, without redirections or a comment."""
    commands: list[list[str]] = [[]]
    position = 0
    in_redirection = False
    while (token := TOKEN.match(line, position)) and not token[0].startswith("#"):
        text = token[0]
        position = token.end()
        if token["word"]:
            is_descriptor = text.isdigit() and line.startswith(("<", ">"), position)
            # A lone dollar sign is what remains of `$(`.
            if not (in_redirection or is_descriptor or text == "$"):
                commands[-1].append(text)
        elif operator := text.strip():
            in_redirection = bool(re.search(r"[<>][&(|]?$", operator))
            commands.append([])
    return [words for words in commands if words]


def main_command(line: str) -> str:
    """Returns the command in a line that runs the user's program.

    That is the first command with a launcher, or else the first that names its program by a path.
    """
    commands = _simple_commands(line)
    if not commands:
        return ""
    for words in commands:
        if any(base_name(word) in LAUNCHERS for word in words):
            return " ".join(words)
    for words in commands:
        if words[0].startswith(("./", "/")):
            return " ".join(words)
    if len(commands) == 1:
        return " ".join(commands[0])
    # The first of several commands may be `echo PASSWORD`, so its arguments are left out.
    return commands[0][0]
