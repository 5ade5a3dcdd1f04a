"""Builds the calibration kernels, describes their enclave, and reads what they print."""

import os
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from ..core.errors import SgxprofError
from ..core.units import KIB
from ..manifests.install import Install
from ..manifests.keys import version_tuple
from ..manifests.manifest import Manifest

PROGRAM = "probes"
CHUNK_BYTES = 16 * KIB  # Gramine hashes trusted files in pieces of this size

_SOURCES = Path(__file__).with_name("native") / "probes"


def build(folder: Path) -> None:
    """Compiled here rather than shipped, since it must suit the glibc that Gramine brings."""
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if not compiler:
        raise SgxprofError("Calibration needs a C compiler. Install gcc, or set CC.")
    sources = sorted(_SOURCES.glob("*.c"))
    done = subprocess.run(
        [compiler, "-O2", "-D_GNU_SOURCE", "-pthread", "-o", folder / PROGRAM, *sources],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise SgxprofError(f"{compiler} failed. Is libc6-dev installed?\n{done.stderr.strip()}")
    for name in ("plain", "vault"):
        (folder / name).mkdir()
    (folder / "trusted.dat").write_bytes(bytes(CHUNK_BYTES))


def manifest(folder: Path, install: Install) -> Manifest:
    """For a run from `folder`. It has no size yet."""
    runtime = install.loader.parent.parent / "runtime" / "glibc"
    mounts = [
        {"path": "/lib", "uri": f"file:{runtime}"},
        {"path": f"/{PROGRAM}", "uri": f"file:{folder / PROGRAM}"},
        {"path": "/trusted.dat", "uri": f"file:{folder}/trusted.dat"},
        {"path": "/vault", "uri": "file:vault", "type": "encrypted"},
    ]
    libraries = (runtime / "ld-linux-x86-64.so.2", runtime / "libc.so.6")
    trusted = (folder / PROGRAM, folder / "trusted.dat", *libraries)
    keys = {
        "libos.entrypoint": f"/{PROGRAM}",
        "loader.entrypoint": {} if version_tuple(install.version) >= (1, 8) else "",
        "loader.env.LD_LIBRARY_PATH": "/lib",
        "loader.insecure__use_cmdline_argv": True,
        "fs.mounts": mounts,
        "fs.insecure__keys.default": os.urandom(16).hex(),
        "sgx.max_threads": 8,
        "sgx.allowed_files": ["file:plain/"],
        "sgx.trusted_files": [f"file:{path}" for path in trusted],
    }
    return install.adopt(Manifest({}).changed(keys))


def parse(output: str) -> dict[str, list[float]]:
    """Seconds for each operation, by kernel and parameter, a value for each round."""
    times = defaultdict(list)
    for line in output.splitlines():
        label, _, seconds = line.partition(" ")
        if label != "failed:" and seconds[:1].isdigit():
            times[label].append(float(seconds))
    return dict(times)
