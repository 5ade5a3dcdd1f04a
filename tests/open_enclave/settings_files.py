"""Writes Open Enclave's and EGo's settings, and lints them."""

import json
from pathlib import Path

_CONF = {
    "Debug": 0,
    "NumHeapPages": 16,
    "NumStackPages": 4,
    "NumTCS": 2,
    "ProductID": 1,
    "SecurityVersion": 1,
}
_EGO = {"exe": "app", "key": "signer.pem", "heapSize": 512, "productID": 1, "securityVersion": 1}


def conf(**changes):
    """Returns a file with nothing to advise on. A key that is changed to None is left out."""
    values = _CONF | changes
    return "".join(f"{key}={value}\n" for key, value in values.items() if value is not None)


def ego(**changes):
    values = {key: value for key, value in (_EGO | changes).items() if value is not None}
    return json.dumps(values, indent=2) + "\n"


def lint(cli, name, text, *options):
    Path(name).write_bytes(text.encode())
    return cli("lint", name, "--format", "json", *options).json["advice"]


def ids(advice):
    return [piece["id"] for piece in advice]
