"""The published runs on real SGX that can be rerun natively. docs/costs.md lists the sources.

A figure of source 8 is the median of the three runs in sample_results/ccs_sheperding_results.zip of
dimstav23/gramine-tdx-benchmarking, at b887b25.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sgxprof.core.units import GIB

from . import reruns


@dataclass(frozen=True)
class PublishedRun:
    name: str
    source: str
    # The microseconds that SGX added to one operation. With threads, that is to each thread's.
    added_us: float
    rerun: Callable
    # Its Gramine. Source 8's lies between 1.7 and 1.8, and still maps trusted files.
    gramine: str = "1.7"
    platform: str = "icelake"
    # Its EPC, where the source gives one that the enclave can exceed.
    epc_bytes: int | None = None
    # Whether it feeds the fit. One that does not is scored all the same.
    is_fitted: bool = True
    # Whether the figure is only what exitless OCALLs saved, and not all that SGX added.
    is_exitless_gain: bool = False


def by_rate(native_per_s, sgx_per_s):
    return 1e6 / sgx_per_s - 1e6 / native_per_s


def kvtest(name, added_us, *options, tmpfs=False, is_fitted=True):
    rerun = partial(reruns.kvtest, options=options, tmpfs=tmpfs)
    return PublishedRun(f"SQLite kvtest, {name}", "8", added_us, rerun, is_fitted=is_fitted)


def memcached(name, added_us, *, threads):
    rerun = partial(reruns.memcached, threads=threads)
    return PublishedRun(f"memcached, {name}", "8", added_us, rerun)


def lighttpd(name, added_us, **load):
    return PublishedRun(f"lighttpd, {name}", "8", added_us, partial(reruns.lighttpd, **load))


def encrypted(name, kb_per_s, *, size_bytes):
    rerun = partial(reruns.read_encrypted_file, size_bytes=size_bytes)
    return PublishedRun(
        f"A KiB of an encrypted file, {name}", "gramine#1681", 1e6 / kb_per_s, rerun
    )


def fork_and_exec(size, sgx_s):
    rerun = partial(reruns.fork_and_exec, enclave_size=size)
    added_us = (sgx_s - 0.006) * 1e6
    return PublishedRun(
        f"fork and exec, {size}", "6", added_us, rerun, gramine="1.8", epc_bytes=2 * GIB
    )


RUNS = [
    kvtest("read", 15.50 - 2.25),
    kvtest("random", 24.44 - 3.89, "--random"),
    kvtest("update", 228.8 - 49.5, "--update"),
    kvtest("random update", 238.1 - 46.9, "--update", "--random"),
    kvtest("read in tmpfs", 2.42 - 2.14, tmpfs=True),
    kvtest("random in tmpfs", 4.07 - 3.73, "--random", tmpfs=True),
    # Its added time is not that of system calls, which are all that the model has for a tmpfs.
    kvtest("update in tmpfs", 48.7 - 34.5, "--update", tmpfs=True, is_fitted=False),
    PublishedRun("Redis SET", "8", by_rate(91_912, 30_048), partial(reruns.redis, test="set")),
    memcached("1 thread", by_rate(109_797, 28_690), threads=1),
    memcached("4 threads", 4 * by_rate(397_247, 113_671), threads=4),
    lighttpd("100 B, 32 clients", by_rate(102_699, 21_481), size_bytes=100, clients=32),
    lighttpd("100 B, 1 client", by_rate(33_417, 18_469), size_bytes=100, clients=1),
    lighttpd("10 KiB, 32 clients", by_rate(84_914, 9_046), size_bytes=10240, clients=32),
    lighttpd("10 KiB, 1 client", by_rate(27_686, 8_233), size_bytes=10240, clients=1),
    # We do not know how many workers shared the added time, and score it as if there was one.
    PublishedRun(
        "nginx, 10 KiB",
        "gramine#1712",
        by_rate(86_392, 44_146),
        partial(reruns.nginx, size_bytes=10240, clients=32),
        is_fitted=False,
    ),
    PublishedRun(
        "A KiB of a trusted file, at its opening",
        "gramine#1568",
        30.2e6 / (4 << 20),
        reruns.open_trusted_file,
    ),
    encrypted("10 KB", 96_242, size_bytes=10_240),
    encrypted("100 KB", 80_569, size_bytes=102_400),
    fork_and_exec("256M", 0.64),
    fork_and_exec("1G", 1.72),
    fork_and_exec("4G", 12.4),
    # This is the only run on an older CPU, so no cost is fitted to it.
    PublishedRun(
        "Redis SET on Mehlow, saved by exitless",
        "3",
        by_rate(68_120, 43_011),
        partial(reruns.redis, test="set"),
        platform="skylake",
        is_fitted=False,
        is_exitless_gain=True,
    ),
]
