"""Finds an installation of Gramine, tells its version and build type, and runs its tools.

Gramine's commands, gramine-sgx and gramine-direct, are shell scripts, called launchers here. Each
starts a program called the loader, which sets up the enclave and loads Gramine's library operating
system (the LibOS) into it.
"""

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

# No option shows the build type, but only a debug loader contains this message of the profiler.
_DEBUG_ONLY_MESSAGE = b"Profile data written to"
# A launcher has a few kilobytes. No more than this is read of a file that may be anything else.
_MAX_LAUNCHER_BYTES = 1 << 16

# A function of this type turns a path of the installation into one that sgxprof can open. The two
# differ for an installation in a container. The result has no symbolic links, and the function may
# raise OSError.
Locate = Callable[[Path], Path]


@dataclass(frozen=True)
class Install:
    """An installation of Gramine, as seen through one of its launchers."""

    launcher: Path
    loader: Path
    version: str | None
    build: Build

    @classmethod
    def at(cls, launcher: Path, locate: Locate = Path.resolve) -> Install | None:
        """Returns the installation that a launcher belongs to, or None if the file is not one."""
        try:
            with locate(launcher).open(errors="replace") as file:
                script = file.read(_MAX_LAUNCHER_BYTES)
            assignment = re.search(r"^PAL_CMD=(.+)$", script, re.MULTILINE)
            if not assignment:
                return None
            loader = Path(assignment[1].strip("'\""))
            build = _build_type(loader, locate)
            launcher = locate(launcher)
        except OSError:
            return None
        return cls(
            launcher=launcher, loader=loader, version=_version(script, launcher), build=build
        )

    @classmethod
    def of_loader(cls, loader: Path, locate: Locate) -> Install | None:
        """Returns the installation that has this loader, as found in a running enclave process."""
        for folder in loader.parents:
            install = cls.at(folder / "bin" / "gramine-sgx", locate)
            if install and install.loader == loader:
                return install
        return None

    @classmethod
    def on_path(cls, name: str = "gramine-sgx", path: str | None = None) -> Install | None:
        """Looks for a launcher as the shell does, in `path` or else in $PATH."""
        launcher = shutil.which(name, path=path)
        return cls.at(Path(launcher)) if launcher else None

    @classmethod
    def debug_at(cls, prefix: Path) -> Install:
        """Returns the debug build that --debug-gramine names, or raises an error.

        The user may give the installation's prefix, its bin folder, or the launcher itself.
        """
        launchers = (prefix / "bin" / "gramine-sgx", prefix / "gramine-sgx", prefix)
        install = next(filter(None, map(cls.at, launchers)), None)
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
        """The version and the build type, in the form that a recording stores."""
        return Gramine(version=self.version, build=self.build)

    def tool(self, name: str) -> Path:
        """Returns the path of another of this installation's commands."""
        return self.launcher.with_name(name)

    def run_tool(self, name: str, *arguments: str | Path, cwd: Path | None = None) -> None:
        """Runs one of Gramine's Python tools with this installation's package `graminelibos`."""
        search_path = [str(package.parent) for package in _python_packages(self.launcher)]
        if os.environ.get("PYTHONPATH"):
            search_path.append(os.environ["PYTHONPATH"])
        variables = {"PYTHONPATH": os.pathsep.join(search_path), "PYTHONDONTWRITEBYTECODE": "1"}
        try:
            process = subprocess.run(
                [self.tool(name), *arguments],
                env={**os.environ, **variables},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            reason = f"{self.tool(name)} cannot be run ({error.strerror})"
            raise RunError(reason, "Install Gramine's Python tools too.") from None
        if process.returncode:
            lines = (process.stderr or process.stdout).strip().splitlines() or ["no message"]
            remedy = "Make it work on your own manifest first."
            raise RunError(f"{self.tool(name)} failed", remedy, said=lines[-1])

    def adopt(self, manifest: Manifest) -> Manifest:
        """Returns a copy of a manifest that loads this installation's LibOS.

        A manifest names its LibOS by path. Under a debug loader it must name the debug LibOS,
        since only that one reports which files are mapped.
        """
        return with_libos(manifest, self.loader.parent.parent / "libsysdb.so")


def with_libos(manifest: Manifest, libos: Path) -> Manifest:
    """Returns a copy of a manifest that loads the LibOS in this file."""
    uri = f"file:{libos}"
    entry = {"uri": uri, "sha256": hashlib.sha256(libos.read_bytes()).hexdigest()}
    if isinstance(manifest.find("loader.entrypoint"), dict):
        return manifest.changed({"loader.entrypoint": entry})
    # Up to Gramine 1.7 the LibOS is named by a string, and is a trusted file like any other.
    trusted_files = manifest.get("sgx.trusted_files", list[object]())
    if uri not in manifest.trusted_files:
        trusted_files = [*trusted_files, entry]
    return manifest.changed({"loader.entrypoint": uri, "sgx.trusted_files": trusted_files})


def _build_type(loader: Path, locate: Locate) -> Build:
    """Tells a debug build by its SGX loader, since gramine-direct's has no profiler in any build."""
    sgx_loader = loader.parent.parent / "sgx" / loader.name
    with contextlib.suppress(FileNotFoundError):
        if _DEBUG_ONLY_MESSAGE in locate(sgx_loader).read_bytes():
            return "debug"
    return "release"


def _python_packages(launcher: Path) -> list[Path]:
    return sorted(launcher.parent.parent.glob("lib*/python3*/*-packages/graminelibos"))


def _version(script: str, launcher: Path) -> str | None:
    """Reads Gramine's version from the text of its launcher, or else from its Python package."""
    if match := re.search(r'echo "Gramine (\S+)', script):
        return match[1]
    # Launchers before 1.6 have no --version, and so do not contain the version.
    for package in _python_packages(launcher):
        source = (package / "__init__.py").read_text(errors="replace")
        if match := re.search(r"^__version__ = ['\"](\d[^'\"]*)", source, re.MULTILINE):
            return match[1]
    return None
