"""Builds the test programs of `calibrate` and `bench`, writes their manifests, and reads their output.

Each program is made of the C files in `kernels/`. It has *kernels*, which are loops that repeat one
operation, such as a system call, and a harness that times those named on its command line.
"""

from __future__ import annotations

import array
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ... import kernels
from ...collectors.host.libraries import linked_by
from ...collectors.running.outputs import digest
from ...core.errors import SgxprofError
from ...core.units import MIB
from ...manifests.install import Install
from ...manifests.keys import version_tuple
from ...manifests.manifest import Manifest

SOURCES = Path(kernels.__file__).parent
CPU_SOURCES = (
    "cpu",
    "string_sort",
    "bitfield",
    "float_emulation",
    "assignment",
    "idea",
    "neural_net",
)
MBEDTLS_SOURCES = ("mbedtls_symmetric", "mbedtls_keys")
# It is the static library, so that an enclave of Intel's SDK and the other runners run the same code.
MBEDTLS_ARCHIVE = "libmbedcrypto.a"
# Each program's sources beside the harness, and its libraries. Only one links libm or OpenSSL,
# which Gramine would hash at every start.
PROGRAMS = {
    "probes": (("state", "calls", "files", "memory", "processes"), ()),
    "cpu": (("state", *CPU_SOURCES), ("-lm",)),
    "crypto": (("state", "crypto", "dna"), ("-lcrypto",)),
    "mbedtls": (("state", *MBEDTLS_SOURCES, "dna"), (f"-l:{MBEDTLS_ARCHIVE}",)),
    "crossing": (("state", "crossing"), ()),
    "client": (("state", "client"), ()),
    "known": (("state", "known"), ()),
}
TRUSTED_FILE = "trusted.dat"
USUAL_FILE_BYTES = 4 * MIB  # as in files.c
_RESULT = re.compile(r"^result (\S+) (\S+e[-+]\d+) (\S+e[-+]\d+)$", re.MULTILINE)
_LINKER = "ld-linux-x86-64.so.2"


class KernelTiming(NamedTuple):
    """A kernel repeats its operation in batches, and the harness reads the clock between those."""

    operation_s: float
    batch_s: float


def compiler() -> str | None:
    return shutil.which(os.environ.get("CC", "cc"))


def has_header(name: str) -> bool:
    command = [compiler() or "false", "-E", "-x", "c", "-"]
    source = f"#include <{name}>\n".encode()
    return not subprocess.run(command, input=source, capture_output=True).returncode


def has_archive(name: str) -> bool:
    """Says whether the compiler finds a static library. If not, it prints the name as it was given."""
    command = [compiler() or "false", f"-print-file-name={name}"]
    return Path(subprocess.run(command, capture_output=True, text=True).stdout).is_absolute()


def _compile(program: Path, names: Iterable[str], rest: Sequence[str | Path], remedy: str) -> Path:
    """Compiles on the user's machine, since a program must suit the glibc that Gramine brings."""
    if not (cc := compiler()):
        raise SgxprofError("This needs a C compiler. Install gcc, or set CC.")
    sources = [SOURCES / f"{name}.c" for name in ("harness", *names)]
    done = subprocess.run(
        [
            cc,
            "-O2",
            "-g",
            "-D_GNU_SOURCE",
            "-pthread",
            f"-I{SOURCES}",
            "-o",
            program,
            *sources,
            *rest,
        ],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise SgxprofError(
            f"{program.name} does not compile. {remedy}\n{done.stderr.strip()[-4000:]}"
        )
    return program


def build(folder: Path, name: str) -> Path:
    names, libraries = PROGRAMS[name]
    program = folder / name
    return (
        program if program.exists() else _compile(program, names, libraries, "Install libc6-dev.")
    )


def build_module(source: Path, program: Path) -> Path:
    flags = shlex.split(f"{os.environ.get('CFLAGS', '')} {os.environ.get('LDLIBS', '')}")
    remedy = "It must define prepare, run and clean_up. LDLIBS names the libraries that it needs."
    return _compile(
        program, ["module"], [source.resolve(), *flags, "-Wl,--as-needed", "-lm"], remedy
    )


def furnish(folder: Path) -> None:
    """Makes the files and folders that the kernels expect."""
    for name in ("allowed", "encrypted", "tmpfs"):
        (folder / name).mkdir(parents=True)
    make_trusted_file(folder, USUAL_FILE_BYTES)


def make_trusted_file(folder: Path, file_bytes: int) -> str:
    """Makes the trusted file of that length for files.c, unless it is there, and returns its name."""
    name = TRUSTED_FILE if file_bytes == USUAL_FILE_BYTES else f"trusted-{file_bytes}.dat"
    if not (folder / name).exists():
        (folder / name).write_bytes(array.array("Q", range(file_bytes // 8)))
    return name


def manifest(program: Path, folder: Path, trusted: Iterable[str], install: Install) -> Manifest:
    """Returns a Gramine manifest, without a size, for a run from the `folder` of the trusted files."""
    runtime = install.loader.parent.parent / "runtime" / "glibc"
    libraries = linked_by(program)
    own = [runtime / name for name in (_LINKER, *libraries) if (runtime / name).exists()]
    others = {name: path for name, path in libraries.items() if runtime / name not in own}
    # A program in the folder is named as it is there, so that the folder can be moved.
    uri = f"file:{program.name if program.parent == folder else program}"
    mounts = [
        {"path": "/lib", "uri": f"file:{runtime}"},
        *({"path": f"/libraries/{name}", "uri": f"file:{path}"} for name, path in others.items()),
        {"path": f"/{program.name}", "uri": uri},
        {"path": "/encrypted", "uri": "file:encrypted", "type": "encrypted"},
        {"path": "/tmpfs", "type": "tmpfs"},
    ]
    files = {f"file:{path}": path for path in (*own, *others.values())} | {uri: program}
    files |= {f"file:{name}": folder / name for name in trusted}
    keys = {
        "libos.entrypoint": f"/{program.name}",
        "loader.entrypoint": {} if version_tuple(install.version) >= (1, 8) else "",
        "loader.env.LD_LIBRARY_PATH": "/lib:/libraries",
        "loader.insecure__use_cmdline_argv": True,
        # Placed at random, the program splits the enclave, and a large buffer may find no room.
        "loader.insecure__disable_aslr": True,
        "fs.mounts": mounts,
        "fs.insecure__keys.default": os.urandom(16).hex(),
        "sgx.max_threads": 8,
        "sgx.allowed_files": ["file:allowed/"],
        "sgx.trusted_files": [
            {"uri": name, "sha256": digest(path)} for name, path in files.items()
        ],
    }
    return install.adopt(Manifest({}).changed(keys))


def parse(output: str) -> dict[str, list[KernelTiming]]:
    """Maps each kernel, with its parameter as in `write:16`, to all its timings in one run."""
    timings = defaultdict(list)
    for label, operation_s, batch_s in _RESULT.findall(output):
        timings[label].append(KernelTiming(operation_s=float(operation_s), batch_s=float(batch_s)))
    return dict(timings)


def complaint(output: str, log_text: str) -> str:
    """Returns what a program said when it failed."""
    checks = re.findall(r"^failed: (.*)", output, re.MULTILINE)
    return f"a check failed: {checks[0]}" if checks else log_text.strip().rpartition("\n")[2]
