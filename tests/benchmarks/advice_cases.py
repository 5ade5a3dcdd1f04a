"""The runs of the examples on which `make advice` follows the advice.

Every folder of examples/ is the `example` of a case, or else is in `EXCUSED`.
"""

from dataclasses import dataclass, field

from .accuracy import BOWTIE2, FIVE_ARENAS, NO_TSC

REDIS_LOAD = "redis-benchmark -p 16379 -t set,get -n 10000 -c 4"
MEMCACHED_LOAD = "python3 load.py 11311 19200"


@dataclass(frozen=True)
class Case:
    example: str
    arguments: str
    # By the function that a piece names, or its id: the words that make the program follow it.
    mended: dict = field(default_factory=dict)
    changes: dict = field(default_factory=dict)
    knobs: dict = field(default_factory=dict)
    port: int = 0
    load: str = ""
    requests: int = 0  # for a load that does not say how many it made
    native: str = ""  # for a cause that is found only beside a native run
    options: tuple = ()  # further options of `record`, for the run that gives the advice
    # As `mended`, where following the advice takes other values for the fields above.
    rewritten: dict = field(default_factory=dict)


def fixed(example, arguments, *names, **details):
    return Case(example, arguments, dict.fromkeys(names, "fixed"), **details)


CASES = {
    "small_writes": fixed("small_writes", "120000", "append_log"),
    "thread_pool": fixed("thread_pool", "120000", "log_item"),
    "hot_clock": fixed("hot_clock", "120000 clock", "fewer_time_queries", knobs=NO_TSC),
    "hot_cpuid": fixed("hot_cpuid", "50000", "cache_cpuid"),
    "raw_syscalls": fixed("raw_syscalls", "50000", "libc_syscalls"),
    "openmp": Case("openmp", "20000"),
    "forking": fixed("forking", "5", "avoid_fork"),
    "pipeline": fixed("pipeline", "job.sh", "shell_builtins", options=("--memory",)),
    "trusted_reads": fixed("trusted_reads", "10000", "lookup_record"),
    "encrypted_file": fixed("encrypted_io", "3000 file", "encrypted_files"),
    "pipe": fixed("encrypted_io", "3000 pipe", "pipes"),
    "malloc_arenas": Case("malloc_arenas", "60"),
    "big_table": Case("big_table", "96 4"),
    "healthy": Case("healthy", "2000000"),
    "oversized": Case("healthy", "100000", changes={"sgx.enclave_size": "2G"}),
    "bowtie2": Case("bowtie2", BOWTIE2, changes=FIVE_ARENAS),
    "python": Case("python", "job.py 3000 0", {"sqlite_wal": "wal"}),
    "python_scoring": fixed("python_scoring", "score.py 10000", "audit_log"),
    "java_ledger": fixed("java_ledger", "-Xmx1g -cp classes Ledger 200000", "Ledger.appendJournal"),
    "node_etl": fixed("node_etl", "etl.js 20000", "appendAudit"),
    "rust_csv": fixed("rust_csv", "20000", "main::emit_row"),
    "go_quotes": Case(
        "go_quotes",
        "18392",
        {"main.loadRates": "cached", "main.auditRequest": "buffered"},
        port=18392,
        load="ab -q -n 3000 -c 2 http://127.0.0.1:18392/",
    ),
    "histogram": Case(
        "histogram",
        "count",
        native="./histogram count",
        rewritten={"count_keys": {"arguments": "count8"}},
    ),
    "phases": Case("phases", "", {"load_index": "read_ahead", "checkpoint": "one_write"}),
    "scaling": Case("scaling", "8"),
    "redis": Case(
        "redis",
        "",
        port=16379,
        load=REDIS_LOAD,
        rewritten={"redis_pipeline": {"load": f"{REDIS_LOAD} -P 16"}},
    ),
    "memcached": Case(
        "memcached",
        "",
        port=11311,
        load=MEMCACHED_LOAD,
        requests=19200,
        rewritten={"memcached_batches": {"load": f"{MEMCACHED_LOAD} 16"}},
    ),
    "lighttpd": Case(
        "lighttpd", "", port=18080, load="ab -q -n 3000 -c 8 http://127.0.0.1:18080/page.txt"
    ),
}

# The folders of examples/ that have no case, each with the reason.
EXCUSED = {
    "iozone": "It has no program of its own, and runs the suite `files` of `sgxprof bench`.",
    "nbench": "It has no program of its own, and runs the suite `cpu` of `sgxprof bench`.",
    "sgxometer": "It has no program of its own, and runs the suite `mbedtls` of `sgxprof bench`.",
    "hang": "It never ends, so it has no time to save. `make hangs` checks its verdicts.",
    "recording": "It is a stored recording of small_writes, and no program.",
    "sdk_tally": "The SDK's simulation mode makes no real transitions, so there is none to save.",
    "port_or_shim": "It is slow from memory encryption, which no emulator has and no setting removes.",
}
