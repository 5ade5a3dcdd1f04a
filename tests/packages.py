"""A pytest plug-in for tests that need a package which only `.ci/run` installs.

Such a test is marked `packages("NAME", ...)`. Where one is missing, the test is skipped with the
reason. With `--require-packages`, which `.ci/run` gives, it fails instead.
"""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sgxprof.collectors.host import libraries

FLAMEGRAPH_PL = Path(
    shutil.which("flamegraph.pl") or "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
)


def _has_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") is not None


def _has_libfuzzer():
    if not _has_program("clang"):
        return False
    asked = ["clang", "-print-runtime-dir"]
    folder = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    return any(Path(folder).glob("libclang_rt.fuzzer*.a"))


# How to see that a Debian package, or its like on another system, is installed.
IS_INSTALLED = {
    "apache2-utils": lambda: _has_program("ab"),
    "bowtie2": lambda: _has_program("bowtie2-build-s"),
    "bowtie2-examples": Path("/usr/share/doc/bowtie2/examples/reads").exists,
    "bubblewrap": lambda: _has_program("bwrap"),
    "chromium": lambda: _has_program("chromium"),
    "clang": lambda: _has_program("clang"),
    "firefox-esr": lambda: _has_program("firefox-esr"),
    "libclang-rt-dev": _has_libfuzzer,
    "libdevel-nytprof-perl": FLAMEGRAPH_PL.exists,
    "libmbedtls-dev": Path("/usr/include/mbedtls/rsa.h").exists,
    "libmimalloc2.0": lambda: "libmimalloc.so.2" in libraries.installed(),
    "libssl-dev": Path("/usr/include/openssl/evp.h").exists,
    "libtcmalloc-minimal4": lambda: "libtcmalloc_minimal.so.4" in libraries.installed(),
    "lighttpd": lambda: _has_program("lighttpd"),
    "memcached": lambda: _has_program("memcached"),
    "nghttp2-client": lambda: _has_program("h2load"),
    "prometheus": lambda: _has_program("prometheus") and _has_program("promtool"),
    "prometheus-node-exporter": lambda: _has_program("prometheus-node-exporter"),
    "redis-server": lambda: _has_program("redis-server") and _has_program("redis-benchmark"),
    "systemd": lambda: _has_program("systemd-analyze"),
    "time": Path("/usr/bin/time").exists,
}


@functools.cache
def _is_installed(name):
    return IS_INSTALLED[name]()


def pytest_addoption(parser):
    parser.addoption(
        "--require-packages",
        action="store_true",
        help="fail a test whose package is missing, instead of skipping it",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "packages(*names): needs packages that .ci/run installs")


def pytest_runtest_setup(item):
    names = [name for mark in item.iter_markers("packages") for name in mark.args]
    missing = [name for name in names if not _is_installed(name)]
    if not missing:
        return
    reason = f"needs {', '.join(missing)}, which .ci/run installs"
    if item.config.getoption("--require-packages"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
