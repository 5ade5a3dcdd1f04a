"""Programs in five languages, each with a planted owner of most of its memory."""

import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from sgxprof.core.units import MIB

from .builders import PROGRAMS

# The system's folders are allowed and not hashed, so that one manifest suits any runtime.
TEMPLATE = """libos.entrypoint = "{program}"
loader.env.LD_LIBRARY_PATH = "/gramine:{libraries}:/usr/lib/x86_64-linux-gnu"
loader.env.HOME = "/tmp"
loader.insecure__use_cmdline_argv = true
fs.start_dir = "/work"
fs.mounts = [
  {{ path = "/gramine", uri = "file:{{{{ gramine.runtimedir() }}}}" }},
  {{ path = "/lib64", uri = "file:{{{{ gramine.runtimedir() }}}}" }},
  {{ path = "/usr", uri = "file:/usr" }},
  {{ path = "/etc", uri = "file:/etc" }},
  {{ path = "/tmp", type = "tmpfs" }},
  {{ path = "/work", uri = "file:." }},
]
sgx.max_threads = 40
sgx.use_exinfo = true
sgx.file_check_policy = "allow_all_but_log"
"""
DEFAULT_KEYS = {"sys.stack.size": "2M", "loader.env.MALLOC_ARENA_MAX": "1"}


@dataclass(frozen=True)
class Case:
    command: str
    size: str
    build: str = "true"
    keys: dict = field(default_factory=dict)  # A value of None removes one of DEFAULT_KEYS.

    def changed(self, *, flags="", size=None, keys=None):
        program, _, arguments = self.command.partition(" ")
        command = f"{program} {flags} {arguments}"
        return replace(self, command=command, size=size or self.size, keys=self.keys | (keys or {}))


@dataclass(frozen=True)
class Planted:
    case: Case
    name: str  # The function or the flag.
    mib: int

    def found_bytes(self, memory):
        """The bytes that the first owner gives to it, or 0 if another function comes first."""
        owner = memory["owners"][0]
        if owner["flag"] == self.name:
            return owner["bytes"]
        return sum(item["bytes"] for item in owner["culprits"][:1] if item["function"] == self.name)

    def error(self, memory):
        return self.found_bytes(memory) / (self.mib * MIB) - 1


C = Case("./table", "1G", build="cc -O2 -g -pthread -o table table.c")
PYTHON = Case("/usr/bin/python3 table.py", "2G", keys={"loader.env.OPENBLAS_NUM_THREADS": "1"})
JAVA = Case("java -cp . Table", "4G", build="javac Table.java")
NODE = Case("node table.js", "4G")
GO = Case("./table", "4G", build="CGO_ENABLED=0 go build -o table table.go")
THREADS = replace(C, command="./table threads", size="2G").changed(
    keys={"loader.env.MALLOC_ARENA_MAX": None, "sys.stack.size": "16M"}
)
SMALL_JVM = "-XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=64m"

PLANTED = {
    "C": Planted(C, "build_table", 300),
    "Python with numpy": Planted(PYTHON, "load_matrices", 400),
    "Java": Planted(JAVA.changed(flags=f"-Xmx512m {SMALL_JVM}", size="2G"), "-Xmx", 512),
    "Node, buffers": Planted(replace(NODE, command="node table.js buffers"), "loadBuffers", 800),
    "Node, arrays": Planted(replace(NODE, command="node table.js arrays"), "loadArrays", 800),
    "Go": Planted(GO, "main.loadTable", 1280),
}


def signed(machine, folder, case):
    """Builds and signs the case in a new folder, and returns the arguments of `gramine-sgx app`."""
    shutil.copytree(PROGRAMS / "memory_owners", folder)
    subprocess.run(case.build, shell=True, cwd=folder, check=True)
    name, *arguments = case.command.split()
    program = Path("/work", name) if name.startswith("./") else Path(shutil.which(name)).resolve()
    text = TEMPLATE.format(program=program, libraries=program.parents[1] / "lib")
    for key, value in (DEFAULT_KEYS | {"sgx.enclave_size": case.size} | case.keys).items():
        if value is not None:
            text += f"{key} = true\n" if value is True else f'{key} = "{value}"\n'
    (folder / "app.manifest.template").write_text(text)
    for command in (
        "gramine-manifest app.manifest.template app.manifest",
        "gramine-sgx-gen-private-key -f key.pem",
        "gramine-sgx-sign -k key.pem -m app.manifest -o app.manifest.sgx",
    ):
        machine.run(command.split(), folder, emulated=False, check=True)
    return arguments


def recorded(machine, folder, case):
    """Returns the JSON report of a run with the memory pass alone."""
    arguments = signed(machine, folder, case)
    options = ["--passes=memory", "--repeat=1", "--timeout=90", "-o", "run"]
    machine.record(folder, *options, "--", "gramine-sgx", "app", *arguments, check=False)
    return machine.explain(folder, "run")
