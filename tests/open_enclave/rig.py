"""Builds programs with Open Enclave."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..builders import PROGRAMS

PREFIX = Path(os.environ.get("SGXPROF_OPEN_ENCLAVE") or "/opt/openenclave")
OESIGN = PREFIX / "bin/oesign"
SAMPLES = PREFIX / "share/openenclave/samples"
needs_open_enclave = pytest.mark.skipif(
    not OESIGN.is_file(), reason=f"needs Open Enclave in {PREFIX}, or in SGXPROF_OPEN_ENCLAVE"
)
_WARNINGS = ("-Wall", "-Wextra", "-Werror")


def run(*command, cwd=None):
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(PREFIX / "share/pkgconfig"),
        "PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}",
        "CFLAGS": "",
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


def _flags(package, *options):
    return run("pkg-config", f"{package}-gcc", *options).split()


def sample(name, folder):
    """Builds one of Open Enclave's own samples, with its own makefile."""
    shutil.copytree(SAMPLES / name, folder / name)
    shutil.copy(SAMPLES / "config.mk", folder)
    run("make", "build", "CC=gcc", "CXX=g++", "OE_CRYPTO_LIB=mbedtls", cwd=folder / name)
    return folder / name


def record(folder, output, *command, options=(), environment=None):
    """Runs `sgxprof record` in a folder, and returns the process once it has succeeded."""
    sgxprof = Path(sys.executable).with_name("sgxprof")
    done = subprocess.run(
        [sgxprof, "record", "-o", output, *options, "--", *command],
        cwd=folder,
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done


def counts(result):
    return {call["name"]: call["count"] for call in result["calls"]}


def callers(result):
    calls = [call for call in result["calls"] if call["culprits"]]
    return {call["name"]: call["culprits"][0]["function"] for call in calls}


def advice(result):
    return {piece["id"]: piece for piece in result["advice"]}


def link_host(folder, name, *options):
    run("gcc", *options, "-o", name, "host.o", "mixed_u.o", *_flags("oehost", "--libs"), cwd=folder)


def mixed(folder):
    """Builds `host` and `enclave.signed` from programs/open_enclave_mixed."""
    shutil.copytree(PROGRAMS / "open_enclave_mixed", folder)
    run("oeedger8r", "mixed.edl", "--search-path", PREFIX / "include", cwd=folder)
    for package, own, generated in (
        ("oehost", "host.c", "mixed_u.c"),
        ("oeenclave", "enclave.c", "mixed_t.c"),
    ):
        compiler = ["gcc", "-g", "-c", *_flags(package, "--cflags")]
        if package == "oehost":
            compiler.append("-fPIC")
        run(*compiler, *_WARNINGS, own, cwd=folder)
        run(*compiler, generated, cwd=folder)
    link_host(folder, "host")
    libraries = [*_flags("oeenclave", "--libs"), *_flags("oeenclave", "--variable=mbedtlslibs")]
    run("gcc", "-o", "enclave", "enclave.o", "mixed_t.o", *libraries, cwd=folder)
    run("openssl", "genrsa", "-out", "key.pem", "-3", "3072", cwd=folder)
    run("oesign", "sign", "-e", "enclave", "-c", "mixed.conf", "-k", "key.pem", cwd=folder)
    return folder
