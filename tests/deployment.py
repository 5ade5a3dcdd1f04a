"""Reads the files in deploy/."""

import shlex
import subprocess

import yaml

from . import rig

FOLDER = rig.ROOT / "deploy"


def unit_values(name, key):
    """Return the values of a key in a file for systemd, which may set it many times."""
    lines = (FOLDER / name).read_text().splitlines()
    return [line.partition("=")[2] for line in lines if line.startswith(f"{key}=")]


def unit_arguments(name):
    """Return the arguments that a file for systemd gives to sgxprof."""
    return shlex.split(unit_values(name, "ExecStart")[-1])[1:]


def unit_capabilities():
    """Return the unit's capabilities, spelt as setpriv and setcap do."""
    (names,) = unit_values("sgxprof.service", "AmbientCapabilities")
    return {name.removeprefix("CAP_").lower() for name in names.split()}


def _calls_in(names):
    calls = set()
    for name in names:
        if name.startswith("@"):
            listed = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
            members = [line.strip() for line in listed.splitlines()[1:]]
            calls |= _calls_in(member for member in members if member[:1] not in ("", "#"))
        else:
            calls.add(name)
    return calls


def allowed_calls(*names):
    """Return the system calls that the filters in these files for systemd let through."""
    allowed = set()
    for name in names:
        for value in unit_values(name, "SystemCallFilter"):
            if value.startswith("~"):
                allowed -= _calls_in(value[1:].split())
            else:
                allowed |= _calls_in(value.split())
    return allowed


def kubernetes_objects():
    """Return the objects of the manifest, by their kind."""
    objects = yaml.safe_load_all((FOLDER / "kubernetes.yaml").read_text())
    return {entry["kind"]: entry for entry in objects}
