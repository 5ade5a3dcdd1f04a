"""An installed Gramine: its version, its build type and its tools."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import RunError, SgxprofError
from ..core.facts import Build, Gramine
from .manifest import Manifest

BUILD_GUIDE = "https://gramine.readthedocs.io/en/stable/devel/building.html"

# No flag shows the build type, but only a debug loader has the profiler's messages.
_DEBUG_MARK = b"Profile data written to"
_LAUNCHER_BYTES = 1 << 16

# Turns a path of the install into one that sgxprof can open, which differs for an install in a
# container. The result has no symbolic links. It may raise OSError.
Locate = Callable[[Path], Path]


@dataclass(frozen=True)
class Install:
    launcher: Path  # gramine-sgx or gramine-direct
    loader: Path
    version: str | None
    build: Build

    @classmethod
    def at(cls, launcher: Path, locate: Locate = Path.resolve) -> Install | None:
        """None unless the file is Gramine's launcher script."""
        try:
            with locate(launcher).open(errors="replace") as file:
                script = file.read(_LAUNCHER_BYTES)
            command = re.search(r"^PAL_CMD=(.+)$", script, re.MULTILINE)
            if not command:
                return None
            loader = Path(command[1].strip("'\""))
            build = _build_of(loader, locate)
            launcher = locate(launcher)
        except OSError:
            return None
        return cls(launcher, loader, _version(script, launcher), build)

    @classmethod
    def of_loader(cls, loader: Path, locate: Locate) -> Install | None:
        """The install that a running enclave came from."""
        found = (cls.at(folder / "bin" / "gramine-sgx", locate) for folder in loader.parents)
        return next((install for install in found if install and install.loader == loader), None)

    @classmethod
    def on_path(cls, name: str = "gramine-sgx", path: str | None = None) -> Install | None:
        found = shutil.which(name, path=path)
        return cls.at(Path(found)) if found else None

    @classmethod
    def debug_at(cls, prefix: Path) -> Install:
        places = (prefix / "bin" / "gramine-sgx", prefix / "gramine-sgx", prefix)
        install = next(filter(None, map(cls.at, places)), None)
        if not install:
            raise SgxprofError(
                f"{prefix} has no bin/gramine-sgx. Give --debug-gramine the --prefix that Gramine "
                "was installed with."
            )
        if install.build != "debug":
            raise SgxprofError(
                f"{prefix} holds a release build of Gramine. --debug-gramine needs one built with "
                f"--buildtype=debugoptimized: {BUILD_GUIDE}"
            )
        return install

    @property
    def summary(self) -> Gramine:
        return Gramine(version=self.version, build=self.build)

    def tool(self, name: str) -> Path:
        return self.launcher.with_name(name)

    def run_tool(self, name: str, *arguments: str | Path, cwd: Path | None = None) -> None:
        """Run one of this install's Python tools, with this install's graminelibos."""
        packages = [str(path.parent) for path in _python_packages(self.launcher)]
        search = os.pathsep.join(filter(None, [*packages, os.environ.get("PYTHONPATH")]))
        try:
            done = subprocess.run(
                [self.tool(name), *arguments],
                env={**os.environ, "PYTHONPATH": search, "PYTHONDONTWRITEBYTECODE": "1"},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            reason = f"{self.tool(name)} cannot be run ({error.strerror})"
            raise RunError(reason, "Install Gramine's Python tools too.") from None
        if done.returncode:
            lines = (done.stderr or done.stdout).strip().splitlines() or ["no message"]
            remedy = "Make it work on your own manifest first."
            raise RunError(f"{self.tool(name)} failed", remedy, said=lines[-1])

    def adopt(self, manifest: Manifest) -> Manifest:
        """Point a manifest at this install's LibOS. Only a debug LibOS reports what is mapped."""
        libos = self.loader.parent.parent / "libsysdb.so"
        uri, digest = f"file:{libos}", hashlib.sha256(libos.read_bytes()).hexdigest()
        if isinstance(manifest.find("loader.entrypoint"), dict):
            return manifest.changed({"loader.entrypoint": {"uri": uri, "sha256": digest}})
        # Up to 1.7 the LibOS is named by a string, and is a trusted file like any other.
        trusted = manifest.get("sgx.trusted_files", list[object]())
        if uri not in manifest.trusted_files:
            trusted = [*trusted, {"uri": uri, "sha256": digest}]
        return manifest.changed({"loader.entrypoint": uri, "sgx.trusted_files": trusted})


def _build_of(loader: Path, locate: Locate) -> Build:
    sgx_loader = loader.parent.parent / "sgx" / loader.name
    with contextlib.suppress(FileNotFoundError):
        if _DEBUG_MARK in locate(sgx_loader).read_bytes():
            return "debug"
    return "release"


def _python_packages(launcher: Path) -> list[Path]:
    return sorted(launcher.parent.parent.glob("lib*/python3*/*-packages/graminelibos"))


def _version(script: str, launcher: Path) -> str | None:
    if match := re.search(r'echo "Gramine (\S+)', script):
        return match[1]
    # Launchers before 1.6 have no --version.
    for package in _python_packages(launcher):
        source = (package / "__init__.py").read_text(errors="replace")
        if match := re.search(r"^__version__ = ['\"](\d[^'\"]*)", source, re.MULTILINE):
            return match[1]
    return None
