"""The C extension. Everything else is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("collectors/native")

setup(
    ext_modules=[
        Extension(
            "sgxprof.collectors._native",
            sources=sorted(map(str, NATIVE.glob("*.c"))),
            depends=sorted(map(str, NATIVE.glob("*.h"))),
            libraries=["dw", "elf"],
            define_macros=[("_GNU_SOURCE", "1")],
            extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden"],
        )
    ]
)
