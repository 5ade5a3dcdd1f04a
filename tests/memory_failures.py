"""Programs for real Gramine that fail for want of memory, and some that only seem to."""

import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from .failure_cases import LIBRARIES, PYTHON, TMP, Case, SetUp
from .runtimes import JDKS

SOURCES = Path(__file__).parent / "programs/hungry"
SIZE = "sgx.enclave_size"
JDK = JDKS[-1] if JDKS else Path("/no-jdk")
JDK_FILES = (
    *("lib/jvm.cfg", "lib/modules", "lib/libjli.so", "lib/libjava.so", "lib/libjimage.so"),
    *("lib/libzip.so", "lib/libnio.so", "lib/libnet.so", "lib/server/"),
)
JVM_LIBRARIES = ("libz.so.1", "libstdc++.so.6", "libgcc_s.so.1")


@dataclass(frozen=True)
class Shortage:
    command: str  # `{built}` stands for the folder of the programs.
    size: str
    says: tuple = ()  # what the report must say
    keys: dict = field(default_factory=dict)
    trusted: tuple = ()
    compiler: str = "cc"


def _threads(count):
    return {"sgx.max_threads": count + 4}


SMALL_JVM = "-XX:CompressedClassSpaceSize=32m -XX:ReservedCodeCacheSize=32m"
HUNGRY = "{built}/hungry"
JAVA = Shortage(
    f"{JDK}/bin/java -Xmx64m -cp {{built}} Hungry 4",
    "512M",
    ("JVM", "CompressedClassSpaceSize"),
    _threads(40)
    | {
        "sgx.use_exinfo": True,
        "loader.env.LD_LIBRARY_PATH": f"{JDK}/lib/server:{JDK}/lib:{JDK}/../lib:/lib:{LIBRARIES}",
    },
    (*(f"{JDK}/{name}" for name in JDK_FILES), *(f"{LIBRARIES}/{name}" for name in JVM_LIBRARIES)),
    compiler="javac",
)
SHORT = {
    "too_small": Shortage(f"{HUNGRY} table 100", "64M", ("100 MiB", "load_table")),
    "arenas": Shortage(f"{HUNGRY} arenas", "256M", ("arenas", "MALLOC_ARENA_MAX"), _threads(8)),
    "stacks": Shortage(
        f"{HUNGRY} stacks",
        "128M",
        ("stacks", "sys.stack.size", "start_workers"),
        _threads(24) | {"sys.stack.size": "8M"},
    ),
    "fragmentation": Shortage(f"{HUNGRY} holes", "128M", ("fragmented", "make_holes")),
    "jvm": JAVA,
    "go": Shortage("{built}/hungry-go", "256M", ("Go",), _threads(12), compiler="go"),
    "leak": Shortage(f"{HUNGRY} leak", "32M", ("leak", "remember_request")),
    "child": Shortage(f"{HUNGRY} child", "64M", ("child process", "load_table"), _threads(2)),
    "edmm": Shortage(
        f"{HUNGRY} table 300",
        "256M",
        ("load_table",),
        {"sgx.edmm_enable": True, "sgx.use_exinfo": True},
    ),
    "python": Shortage(
        "/usr/bin/python3 -S {built}/hungry.py", "128M", ("load_model",), trusted=PYTHON
    ),
}
FURTHER = {
    "no_start": Shortage(f"{HUNGRY} table 1", "4M"),
    "brk": Shortage(f"{HUNGRY} table 40", "256M", ("brk",), {"sys.brk.max_size": "224M"}),
    "tmpfs": Shortage(f"{HUNGRY} tmpfs", "32M", ("Gramine's own",)),
    "slow_leak": Shortage(f"{HUNGRY} leak 300", "64M", ("leak", "remember_request")),
    "java_heap": replace(
        JAVA,
        command=f"{JDK}/bin/java {SMALL_JVM} -cp {{built}} Hungry 300",
        size="1G",
        says=("heap",),
    ),
    "beyond_ram": Shortage(f"{HUNGRY} sparse 100000", "64M", ("sgx.edmm_enable",)),
}
# Each is refused memory, gets over that, and then fails for a reason of its own.
INNOCENT = {
    "makes_do": Shortage(f"{HUNGRY} make-do 100", "64M"),
    "makes_do_with_far_less": Shortage(f"{HUNGRY} make-do 4000000", "64M"),
    "no_arenas": Shortage(f"{HUNGRY} arenas-and-bug", "64M", keys=_threads(4)),
}
_BUILD = {
    "cc": ["cc", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-ohungry", "hungry.c"],
    "go": ["go", "build", "-o", "hungry-go", "hungry.go"],
    "javac": [JDK / "bin/javac", "Hungry.java"],
}


def lacks_compiler(shortage):
    return not shutil.which(_BUILD[shortage.compiler][0])


def set_up(machine, shortage, folder):
    """Builds the program, and signs its manifest in `folder`."""
    built = shutil.copytree(SOURCES, Path(folder) / "built")
    subprocess.run(_BUILD[shortage.compiler], cwd=built, check=True)
    shared = [built, JDK] if shortage.compiler == "javac" else [built]
    case = Case(
        shortage.command.format(built=built),
        trusted=(f"{built}/", *shortage.trusted),
        keys={SIZE: shortage.size} | shortage.keys,
        mounts=(TMP, *({"path": str(path), "uri": f"file:{path}"} for path in shared)),
    )
    return SetUp(machine, case, folder)
