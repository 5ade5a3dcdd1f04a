"""The C code must compile where the headers are older than the kernel, as on RHEL 8."""

import os
import re
import subprocess
from pathlib import Path

from .. import rig

NATIVE = rig.ROOT / "collectors/native"
COMPILE = [os.environ.get("CC", "cc"), "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
SOURCES = [*NATIVE.glob("*/*.c"), *rig.ROOT.glob("emulator/*.c"), *rig.ROOT.glob("probe/**/*.c")]

# Whatever Linux 4.16 and glibc 2.26 lack, in the families that the code draws on.
NEWER = (
    r"MADV_POPULATE_\w+"
    r"|PR_SET_SYSCALL_USER_DISPATCH|PR_SYS_DISPATCH_\w+|TRAP_HWBKPT|MAP_FIXED_NOREPLACE"
    r"|(SYS|__NR)_(clone3|faccessat2|openat2|close_range|pidfd_\w+)"
)
VALUES = """#include <stdio.h>
#include "kernel.h"
#define SHOW(value) printf(#value " %lx\\n", (long)(value));
int main(void) {{ {} }}
"""


def old_headers(folder):
    """Flags for copies of the system's headers, in which the newer names have been renamed."""
    listing = subprocess.check_output([*COMPILE, "-M", *SOURCES], text=True)
    for header in {Path(word) for word in listing.split() if word.startswith("/usr/include/")}:
        text, count = re.subn(rf"\b({NEWER})\b", r"hidden_\1", header.read_text(errors="replace"))
        if count:
            name = re.sub(r"^/usr/include/(x86_64-linux-gnu/)?", "", str(header))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    return ["-isystem", folder]


def test_everything_compiles_and_means_the_same(tmp_path):
    old = old_headers(tmp_path / "include")
    subprocess.run([*COMPILE, *old, "-fsyntax-only", "-maes", *SOURCES], check=True)

    names = re.findall(r"^#define (\w+)", (NATIVE / "kernel.h").read_text(), re.MULTILINE)
    Path("values.c").write_text(VALUES.format(" ".join(f"SHOW({name})" for name in names)))

    def values(flags):
        subprocess.run([*COMPILE, *flags, f"-I{NATIVE}", "values.c"], check=True)
        return subprocess.check_output(["./a.out"], text=True)

    assert values(old) == values([])
    Path("newer.c").write_text("#include <sys/mman.h>\nint advice = MADV_POPULATE_READ;\n")
    assert subprocess.run([*COMPILE, *old, "-c", "newer.c"], capture_output=True).returncode
