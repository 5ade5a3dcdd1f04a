"""Builds programs with Intel's SDK: for its simulation mode, or for hardware, which is emulated."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.runtimes.gramine import emulator

from .rig import ROOT

PREFIX = Path(os.environ.get("SGX_SDK") or "/opt/sgxsdk")
ENVIRONMENT = {"SGX_SDK": str(PREFIX), "LD_LIBRARY_PATH": str(PREFIX / "lib64")}
SIGNER = PREFIX / "bin/x64/sgx_sign"
HARDWARE = "SGX_MODE=HW"  # for the `variables` of the functions that build
_HARDWARE_LIBRARIES = ("libsgx_trts.a", "libsgx_urts.so.2", "libsgx_enclave_common.so.1")
_EXAMPLE = ROOT / "examples/sdk_tally"
_SMALL_ENCLAVE = """<EnclaveConfiguration>
  <StackMaxSize>0x8000</StackMaxSize>
  <HeapMaxSize>0x10000</HeapMaxSize>
  <TCSNum>4</TCSNum>
  <TCSPolicy>1</TCSPolicy>
</EnclaveConfiguration>
"""


def missing():
    return None if SIGNER.is_file() else f"needs Intel's SDK in {PREFIX}, or in SGX_SDK"


def missing_hardware():
    """Why programs in hardware mode cannot be run here, or None."""
    for name in _HARDWARE_LIBRARIES:
        if not (PREFIX / "lib64" / name).is_file():
            return f"needs the SDK's {name} for hardware mode in {PREFIX / 'lib64'}"
    return missing() or emulator.problem()


needs_hardware_mode = pytest.mark.skipif(bool(missing_hardware()), reason=str(missing_hardware()))


def hardware_environment(**knobs):
    """The variables that put a command on the emulator. The knobs lack their prefix, SOFTSGX_."""
    variables = ENVIRONMENT | {f"SOFTSGX_{name}": str(value) for name, value in knobs.items()}
    emulator.preload(variables, emulator.library())
    return variables


def read_ledger(path):
    """The emulator's count for each cause, summed over the processes."""
    lines = [json.loads(line)["causes"] for line in Path(path).read_text().splitlines()]
    return {cause: sum(line[cause]["count"] for line in lines) for cause in lines[0]}


def make(folder, *variables):
    command = ["make", "-C", folder, "SGX_MODE=SIM", *variables]
    done = subprocess.run(
        command, env=os.environ | ENVIRONMENT | {"CFLAGS": ""}, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return folder


def example(folder, *variables):
    built = shutil.ignore_patterns("app", "*.so", "*_[tu].[ch]", "sgxprof-runs")
    return make(shutil.copytree(_EXAMPLE, folder, ignore=built), *variables)


def mixed(folder, *variables):
    shutil.copytree(ROOT / "tests/programs/sdk_mixed", folder)
    for name in ("Makefile", "Enclave.config.xml"):
        shutil.copy(_EXAMPLE / name, folder)
    make(
        folder,
        "HOST_LIBS=-Wl,--whole-archive -lsgx_uswitchless -Wl,--no-whole-archive",
        "ENCLAVE_LIBS=-lsgx_tswitchless",
        *variables,
    )
    shutil.copy(folder / "enclave.signed.so", folder / "second.signed.so")
    return folder


def sample(name, folder, *variables):
    return make(shutil.copytree(PREFIX / "SampleCode" / name, folder), *variables)


def unruly(folder):
    """Builds `host` and `plugin.so` from programs/sdk_unruly, beside the enclaves of `mixed`."""
    mixed(folder)
    # A simulated enclave is ordinary memory, so a large one makes each fork slow.
    (folder / "Enclave.config.xml").write_text(_SMALL_ENCLAVE)
    make(folder, "enclave.signed.so")
    sources, libraries = ROOT / "tests/programs/sdk_unruly", PREFIX / "lib64"
    compiler = ["cc", "-g", "-O1", "-Wall", "-Wextra", "-Werror"]
    plugin = [*compiler, "-shared", "-fPIC", "-o", "plugin.so", sources / "plugin.c"]
    host = [*compiler, "-o", "host", sources / "host.c", "mixed_u.c", "-I.", f"-I{PREFIX}/include"]
    host += ["-pthread", "-rdynamic", f"-L{libraries}", f"-Wl,-rpath-link,{libraries}"]
    host += ["-lsgx_uswitchless", "-lsgx_urts_sim", "-ldl"]
    subprocess.run(plugin, cwd=folder, check=True)
    subprocess.run(host, cwd=folder, check=True)
    return folder


def deep(folder):
    shutil.copytree(ROOT / "tests/programs/sdk_deep", folder)
    shutil.copy(_EXAMPLE / "Makefile", folder)
    return make(folder)


def hardware(folder):
    """Builds programs/sdk_hardware, which traps, pages and grows."""
    shutil.copytree(ROOT / "tests/programs/sdk_hardware", folder)
    shutil.copy(_EXAMPLE / "Makefile", folder)
    return make(folder, HARDWARE, "CFLAGS=-Wextra -Werror")
