"""The grid of a sweep: its parameters, and a point for every choice of their values.

A parameter is a list for the commands (`-L`), a key of Gramine's manifest (`--set`), or a variable
of the program's environment (`--env`).
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ....analyzers.sweep.curves import number_of
from ....collectors.running.options import Options
from ....core.errors import UsageError
from ....core.secrets import is_tuning_setting, is_variable_name
from ....manifests import redaction
from . import manifest_values, placeholders

MOST_POINTS = 256
# A longer number is more likely an account's or a key than a quantity.
_LONGEST_QUANTITY = 10
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,127}")
_ENCRYPTION_KEYS = "fs.insecure__keys."

Flag = Literal["-L", "--set", "--env"]


@dataclass(frozen=True, kw_only=True)
class SweptParameter:
    flag: Flag
    name: str
    values: list[str]

    @classmethod
    def of_list(cls, flag: Flag, name: str, text: str) -> SweptParameter:
        """Reads values between commas. As in hyperfine, a backslash escapes a comma or itself."""
        is_valid = is_variable_name(name) if flag == "--env" else _NAME.fullmatch(name)
        if not is_valid:
            raise UsageError(f"{flag} needs a name of letters, digits and _ before its values.")
        if not text.strip():
            raise UsageError(f"{flag} {name} has no values. List them with commas, like 1,2,4.")
        values = [""]
        for piece in re.findall(r"\\[\\,]|.", text, flags=re.DOTALL):
            if piece == ",":
                values.append("")
            else:
                values[-1] += piece[-1]
        return cls(flag=flag, name=name, values=[value.strip() for value in values])

    @classmethod
    def of_assignment(cls, flag: Flag, text: str) -> SweptParameter:
        name, equals, values = text.partition("=")
        if not equals:
            example = "sgx.enclave_size=1G,2G" if flag == "--set" else "OMP_NUM_THREADS=1,2"
            raise UsageError(f"{flag} takes a name, = and its values, like {flag} {example}")
        return cls.of_list(flag, name.strip(), values)


@dataclass(frozen=True, kw_only=True)
class GridPoint:
    number: int  # counted from 1
    choice: tuple[int, ...]  # the index of each parameter's value
    options: Options  # the user's, with the values in place
    manifest_keys: dict[str, Any]
    environment: dict[str, str]
    # The values as they are printed, and as they are written to files, without possible secrets.
    shown: dict[str, str]
    stored: dict[str, str]

    @property
    def title(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.shown.items())


def points_of(parameters: Sequence[SweptParameter], options: Options) -> list[GridPoint]:
    """Returns every point. The value of the last parameter changes from each to the next."""
    if not parameters:
        raise UsageError(
            "Name what to vary, with -L, --set or --env: "
            "sgxprof sweep -L threads 1,2,4 -- gramine-sgx app {threads}"
        )
    names = [parameter.name for parameter in parameters]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"{twice} is given twice. List all its values once, with commas.")
    count = math.prod(len(parameter.values) for parameter in parameters)
    if count > MOST_POINTS:
        raise UsageError(
            f"The grid has {count:,} points, and the limit is {MOST_POINTS}. List fewer values, "
            "or sweep one parameter at a time."
        )
    choices = itertools.product(*(range(len(parameter.values)) for parameter in parameters))
    return [
        _point(parameters, options, number=number, choice=choice)
        for number, choice in enumerate(choices, start=1)
    ]


def unused_names(parameters: Sequence[SweptParameter], options: Options) -> list[str]:
    """Lists the parameters of -L that have no placeholder anywhere, and so change nothing."""
    texts = [*options.command, options.native, options.prepare]
    if options.serving:
        texts += [options.serving.load, options.serving.stop]
    for parameter in parameters:
        if parameter.flag != "-L":
            texts += parameter.values
    used = {name for text in texts if text for name in placeholders.names_in(text)}
    listed = [parameter.name for parameter in parameters if parameter.flag == "-L"]
    return [name for name in listed if name not in used]


def _point(
    parameters: Sequence[SweptParameter], options: Options, *, number: int, choice: tuple[int, ...]
) -> GridPoint:
    chosen = list(zip(parameters, choice, strict=True))
    listed = {item.name: item.values[index] for item, index in chosen if item.flag == "-L"}
    values = {
        item.name: placeholders.in_text(item.values[index], {} if item.flag == "-L" else listed)
        for item, index in chosen
    }
    names_of_keys = _names_of_encryption_keys(parameters)
    shown, stored = {}, {}
    for item, index in chosen:
        value, label = values[item.name], f"(value {index + 1})"
        if item.name in names_of_keys:
            shown[item.name] = stored[item.name] = label
        elif options.keep_arguments or _is_public(item, value):
            shown[item.name] = stored[item.name] = value
        else:
            shown[item.name] = value if _varies(item) else label
            stored[item.name] = label
    return GridPoint(
        number=number,
        choice=choice,
        options=_filled(options, values),
        manifest_keys={
            item.name: manifest_values.typed(item.name, values[item.name])
            for item in parameters
            if item.flag == "--set"
        },
        environment={item.name: values[item.name] for item in parameters if item.flag == "--env"},
        shown=shown,
        stored=stored,
    )


def _names_of_encryption_keys(parameters: Sequence[SweptParameter]) -> set[str]:
    names = set()
    for parameter in parameters:
        if parameter.name.startswith(_ENCRYPTION_KEYS):
            names |= {parameter.name, *placeholders.names_in(" ".join(parameter.values))}
    return names


def _varies(parameter: SweptParameter) -> bool:
    return len(parameter.values) > 1 or bool(placeholders.names_in(parameter.values[0]))


def _is_public(parameter: SweptParameter, value: str) -> bool:
    """Says whether a value is known to be safe in the files of a sweep, which people share."""
    if parameter.flag == "-L":  # Its values are the user's own names for the points.
        return True
    if _varies(parameter) and number_of(value) is not None and len(value) <= _LONGEST_QUANTITY:
        return True
    if parameter.flag == "--env":
        return is_tuning_setting(parameter.name, value)
    return redaction.keeps_value(parameter.name, manifest_values.typed(parameter.name, value))


def _filled(options: Options, values: dict[str, str]) -> Options:
    def line(text: str | None, option: str) -> str | None:
        return text and placeholders.in_shell_line(text, values, option=option)

    serving = options.serving
    if serving:
        serving = replace(
            serving, load=line(serving.load, "--load"), stop=line(serving.stop, "--stop")
        )
    return replace(
        options,
        command=placeholders.in_command(options.command, values),
        native=line(options.native, "--native"),
        prepare=line(options.prepare, "--prepare"),
        serving=serving,
    )
