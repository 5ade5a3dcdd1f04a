"""Starts a real Gramine enclave on sgxprof's SGX emulator, to find out whether it works on this machine."""

from pathlib import Path
from typing import Literal, NamedTuple

from ....core.errors import SgxprofError
from ....manifests import signing
from ....manifests.install import Install
from ....manifests.keys import version_tuple
from ....manifests.manifest import Manifest
from ...running.execution import Job, execute
from ...running.outputs import digest
from ...running.process import Workspace
from . import copies, emulator, gramine_log

# Gramine's own C library is the program, so nothing is compiled: run by its dynamic linker, it
# prints its version. On the way the linker asks CPUID for the layout of XSAVE.
_LINKER = "ld-linux-x86-64.so.2"
_PROGRAM = "libc.so.6"
_GREETING = "GNU C Library"
_TIMEOUT_S = 60
_LOG_BYTES = 4096


class EmulatorCheck(NamedTuple):
    """The result of the trial. It is "untried" if something else kept the enclave from starting."""

    outcome: Literal["works", "fails", "untried"]
    reason: str = ""


def _manifest(runtime: Path, install: Install) -> Manifest:
    files = (runtime / _LINKER, runtime / _PROGRAM)
    keys = {
        "libos.entrypoint": f"/lib/{_LINKER}",
        "loader.entrypoint": {} if version_tuple(install.version) >= (1, 8) else "",
        "loader.argv": [_LINKER, f"/lib/{_PROGRAM}"],
        "fs.mounts": [{"path": "/lib", "uri": f"file:{runtime}"}],
        "sgx.enclave_size": "256M",
        "sgx.max_threads": 4,
        "sgx.trusted_files": [{"uri": f"file:{path}", "sha256": digest(path)} for path in files],
    }
    return install.adopt(Manifest({}).changed(keys))


def _first_error(log: Path) -> str:
    """Returns the first error in a log, since later ones follow from it, or else its last line."""
    with log.open(errors="replace") as file:
        lines = file.read(_LOG_BYTES).strip().splitlines()
    errors = (line for line in lines if "error" in line.lower() or line.startswith("softsgx:"))
    return next(errors, lines[-1] if lines else "no message").strip()


def start_enclave(install: Install | None) -> EmulatorCheck:
    """Signs and runs a tiny enclave of this Gramine on the emulator."""
    if problem := emulator.problem():
        return EmulatorCheck("fails", problem)
    if not install:
        return EmulatorCheck("untried", "Gramine is not installed")
    runtime = install.loader.parent.parent / "runtime" / "glibc"
    if not all((runtime / name).is_file() for name in (_LINKER, _PROGRAM)):
        return EmulatorCheck("untried", "this Gramine was built without its glibc")
    with Workspace() as workspace:
        prefix = workspace.folder / "trial"
        output = workspace.folder / "stdout"
        try:
            signing.sign_copy(_manifest(runtime, install), prefix, install)
        except (SgxprofError, OSError) as error:
            return EmulatorCheck("untried", str(error).rstrip("."))
        with output.open("wb") as sink:
            job = Job(
                "emulated",
                [str(install.launcher), str(prefix)],
                [emulator.Emulator(workspace)],
                stdout=sink.fileno(),
                read_log=gramine_log.read,
                unset=copies.UNSET,
                cwd=workspace.folder,
                timeout_s=_TIMEOUT_S,
            )
            run = execute(job, workspace).run
        if run.stopped == "interrupted":
            raise KeyboardInterrupt
        if run.stopped == "timeout":
            return EmulatorCheck("fails", f"an enclave did not finish in {_TIMEOUT_S} s")
        if run.stopped:
            return EmulatorCheck("untried", "the disk is full")
        if run.status == 0 and _GREETING in output.read_text(errors="replace"):
            return EmulatorCheck("works")
        error_line = _first_error(workspace.folder / "stderr")
        return EmulatorCheck("fails", f"an enclave ended with status {run.status} ({error_line})")
