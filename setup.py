"""Lists the packages, and builds the C extension and the libraries that sgxprof preloads.

Everything else about the distribution is in pyproject.toml.
"""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = "collectors/native"
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fvisibility=hidden"]
# Buffers are in Python's stable interface since 3.11, so one build serves every later version.
IS_STABLE = sys.version_info >= (3, 11)
STABLE_FLAGS = ["-DPy_LIMITED_API=0x030B0000"] if IS_STABLE else []


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path().glob(pattern))


def call_probe_folders() -> list[str]:
    """Returns the names of the folders in probe/ that count the calls of one runtime by name."""
    sources = Path("probe").glob("*/*.[ch]")
    include = '#include "../calls/'
    return sorted({path.parent.name for path in sources if include in path.read_text()})


def call_probe(runtime: str) -> Extension:
    folders = ("probe/common", "probe/calls", f"probe/{runtime}")
    return Extension(
        f"sgxprof.collectors._{runtime}_probe",
        sources=files(*(f"{folder}/*.c" for folder in folders)),
        depends=files(*(f"{folder}/*.h" for folder in folders)),
        libraries=["dl", "pthread", "rt"],
        extra_compile_args=FLAGS,
        extra_link_args=["-Wl,-z,now", "-Wl,-z,defs"],
    )


class WithAssembly(build_ext):
    """Builds extensions that may have assembly sources, for the stable ABI where there is one."""

    def finalize_options(self) -> None:
        for extension in self.distribution.ext_modules:
            extension.py_limited_api = IS_STABLE
        super().finalize_options()

    def build_extensions(self) -> None:
        self.compiler.src_extensions.append(".S")
        super().build_extensions()


setup(
    packages=[
        ".".join(["sgxprof", *path.parent.parts])
        for folder in ("analyzers", "collectors", "core", "kernels", "manifests", "tools")
        for path in sorted(Path(folder).rglob("__init__.py"))
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_STABLE else {},
    cmdclass={"build_ext": WithAssembly},
    ext_modules=[
        Extension(
            "sgxprof.collectors._native",
            sources=files(f"{NATIVE}/**/*.c"),
            depends=files(f"{NATIVE}/**/*.h", "probe/*/shared.h"),
            libraries=["dw", "elf"],
            extra_compile_args=[*FLAGS, *STABLE_FLAGS],
        ),
        # These are preloaded, never imported. The loader's threads cannot take part in lazy binding.
        Extension(
            "sgxprof.collectors._probe",
            sources=files("probe/common/*.c", "probe/gramine/*.c"),
            depends=files("probe/common/*.h", "probe/gramine/*.h", "probe/libos/notices.h"),
            libraries=["dl", "pthread", "rt"],
            extra_compile_args=FLAGS,
            extra_link_args=["-Wl,-z,now", "-Wl,-z,defs"],
        ),
        *map(call_probe, call_probe_folders()),
        # This one is preloaded into the program itself, whichever C library that has.
        Extension(
            "sgxprof.collectors._heap",
            sources=files("probe/heap/*.c"),
            depends=files("probe/heap/*.h"),
            extra_compile_args=[*FLAGS, "-fno-builtin", "-fno-stack-protector"],
            extra_link_args=["-nostdlib", "-Wl,-z,now"],
        ),
        # This one is copied into Gramine's LibOS, which has no C library and relocates nothing of it.
        Extension(
            "sgxprof.collectors._libos_helper",
            sources=files("probe/libos/*.[cS]"),
            depends=files("probe/libos/*.h"),
            extra_compile_args=[*FLAGS, "-ffreestanding", "-fno-stack-protector"],
            extra_link_args=["-nostdlib", "-Wl,-z,defs", "-Wl,-z,max-page-size=4096"],
        ),
        # The emulator is preloaded too. Its signal handlers start with the enclave's FS base,
        # so it can have no stack protector and no lazy binding.
        Extension(
            "sgxprof.collectors._softsgx",
            sources=files("emulator/*.[cS]", f"{NATIVE}/tracer/instruction.c"),
            depends=files("emulator/*.h", f"{NATIVE}/tracer/instruction.h", f"{NATIVE}/kernel.h"),
            libraries=["dl", "pthread", "rt"],
            extra_compile_args=[
                *FLAGS,
                "-fno-strict-aliasing",
                "-fno-stack-protector",
                "-fcf-protection=none",
                "-maes",
                "-mfsgsbase",
                "-mxsave",
            ],
            extra_link_args=["-Wl,-z,now", "-Wl,-z,defs"],
        ),
    ],
)
