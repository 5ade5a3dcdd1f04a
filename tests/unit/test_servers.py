"""Servers, other runtimes, `top` and VTune, without Gramine."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.collectors.host import enclaves
from sgxprof.collectors.running import load_output
from sgxprof.collectors.runtimes import launchers
from sgxprof.collectors.runtimes.gramine import loader
from sgxprof.core import SgxprofError
from sgxprof.core.facts import Load

from ..builders import SYSCALL, WRITE, add_profile, compute, profile, recording, saved, stack


@pytest.mark.parametrize(
    ("text", "command", "reading"),
    [
        (
            "Complete requests:      5000\nTime per request:       1.250 [ms] (mean)\nTime per request:       0.156 [ms] (mean, across all)\n",
            "ab",
            (5000, 0.00125),
        ),
        (
            "  Thread Stats   Avg\n    Latency   635.91us    0.89ms\n  22464 requests in 2.00s, 17.76MB read\n",
            "wrk",
            (22464, 0.00063591),
        ),
        (
            "requests: 20 total, 20 started, 20 done, 20 succeeded, 0 failed, 0 errored, 0 timeout\n"
            "time for request:      114us      1.55ms       228us        85us    85.00%\n",
            "h2load",
            (20, 0.000228),
        ),
        (
            "  100 requests completed in 0.1 seconds\n  latency summary (msec):\n      avg   min\n    0.500  0.1\n"
            * 2,
            "",
            (200, 0.0005),
        ),
        (
            "SET: 16420.36 requests per second, p50=2.5 msec\nGET: 15432.10 requests per second\n",
            "redis-benchmark -q -n 900",
            (1800, None),
        ),
        (
            '"test","rps","avg_latency_ms"\n"SET","99.5","0.250"\n',
            "redis-benchmark --csv",
            (100000, 0.00025),
        ),
        ("SET: 1.0 requests per second\n", "redis-benchmark -q -n $N", (None, None)),
        (
            "Type   Ops/sec   Hits/sec   Avg. Latency   KB/sec\nTotals  1000.50  0.00   1.50000  9.1\n",
            "memtier_benchmark",
            (2001, 0.0015),
        ),
        ("Complete requests: 1000\nComplete requests: 9000\n", "ab; ab", (10000, None)),
        ("done\n", "curl", (None, None)),
    ],
)
def test_load_generators(text, command, reading):
    assert load_output.parse(text, command, 2.0) == pytest.approx(reading)


def test_a_load_of_fixed_length_is_compared_by_its_work(cli):
    """In 2 s the native server did 400,000 requests, SGX 100,000, and the pass with stacks 20,000."""
    ocalls = [
        stack(WRITE, 40_000, phase="load"),
        stack(f"main;c:open;{SYSCALL};pal:ocall_open", 9000),
    ]
    aex = [
        stack("main;compute", 100, phase="load"),
        stack("ld:dl_main;os:memset", 500, phase="startup"),
    ]
    made = recording(2, native_s=2, aex=aex, ocalls=ocalls)
    made.facts.window = "load"
    outer = made.facts.runs[-1]
    outer.log.counters[0].eexit = 200_000
    made.facts.runs += [replace(outer, pass_name=name) for name in ("aex", "ocall_inner")]
    for run in made.facts.runs:
        run.load = Load(
            ready_s=0.9,
            requests={"native": 400_000, "ocall_inner": 20_000}.get(run.pass_name, 100_000),
        )
    result = explain(made)
    assert result.overhead_s == pytest.approx(1.5)
    assert [(cause.id, cause.seconds) for cause in result.causes] == [
        ("transitions", pytest.approx(1.5, rel=0.01))
    ]
    assert result.per_request == pytest.approx(
        {"ocalls": 2, "wall_us": 20, "cpu_us": 20, "overhead_us": 15}
    )
    assert (result.load["sgx"].ready_s, result.load["native"].requests_per_s) == (
        0.9,
        pytest.approx(200_000),
    )
    folder = saved(made, "run")
    assert "dl_main" not in cli("flame", folder, "--format", "folded").out
    assert "dl_main" in cli("flame", folder, "--format", "folded", "--whole").out


def test_table_by_process(cli):
    made = recording(
        2, load_s=(0.2, 0.2), aex=[stack("main", 30, pid=71), stack("work", 90, pid=72)]
    )
    add_profile(
        made,
        "ocall_outer",
        profile(stack("host:sgx_ocall_read", 10, pid=1), stack("host:sgx_ocall_write", 500, pid=2)),
    )
    result = explain(made)
    assert [(row.number, row.ocalls, row.cpu_share) for row in result.processes] == [
        (1, 10, 0.25),
        (2, 500, 0.75),
    ]
    assert result.counts.ocalls == 510
    assert "Process" in cli("explain", saved(made, "run")).out


def test_where_it_was_stuck(cli):
    made = recording(
        5,
        timing={"stopped": "timeout"},
        aex=[compute(0.1)],
        ocalls=[
            stack(f"main;take_lock;c:pthread_mutex_lock;{SYSCALL};pal:ocall_futex", 1),
            stack("os:ipc_worker_main;pal:ocall_poll", 1),
        ],
    )
    made.profile("ocall_inner").stuck = made.profile("ocall_inner").stacks
    text = cli("explain", saved(made, "run")).out
    assert "1 thread blocked in pthread_mutex_lock, from take_lock (app.c:41)" in text
    assert "ipc_worker" not in text


def test_enclaves_are_found_by_their_device():
    maps = (
        "7f0000000000-7f0008000000 rw-s 00000000 00:05 90   /dev/sgx_enclave\n"
        "7f0008000000-7f0010000000 ---s 08000000 00:05 90   /dev/sgx_enclave\n"
        "7f0020000000-7f0020001000 r-xp 00000000 08:01 77   /usr/lib/libsgx_urts.so\n"
        "7f0030000000-7f0030001000 rw-p 00000000 00:00 0\n"
    )
    assert enclaves.mapped_bytes(maps) == 256 << 20
    assert loader.is_loader(["/x/sgx/loader", "/x/sgx/libpal.so", "init", "app"])
    assert not loader.is_loader(["/x/direct/loader", "/x/direct/libpal.so", "init", "app"])


def test_other_runtimes_make_their_ocalls_through_libc():
    made = recording(
        2.35,
        native_s=0.5,
        load_s=(),
        syscalls={"recvfrom": 100_000, "sendto": 100_000, "mprotect": 9000},
    )
    made.facts.runtime, made.facts.manifest, made.facts.enclave_bytes = "sgx", None, 256 << 20
    sizes = {cause.id: cause.seconds for cause in explain(made).causes}
    assert sizes == pytest.approx({"transitions": 0.66, "startup": 0.84 / 4}, rel=0.01), (
        "published costs"
    )


def test_occlum_is_never_built():
    assert launchers.recognise(["env", "occlum", "run", "/bin/app"]).runtime == "occlum"
    with pytest.raises(SgxprofError, match="Only `occlum run`"):
        launchers.recognise(["env", "occlum", "build"])


@pytest.mark.parametrize(
    "report",
    [
        'Function,CPU Time,Module\n"hash(int, int)",3.0,app\nmemset,1.0,libpal.so\n',
        "vtune: Using result path\r\nFunction\tModule\tPrecise Clockticks\r\nhash(int, int)\tapp\t3,000,000\r\nmemset\tlibpal.so\t1,000,000\r\n",
        "Function;Start Address;Anything;Module\nhash(int, int);0x10;0,75;app\nmemset;0x20;0,25;libpal.so\n",
        'Function,Instructions Retired,CPU Time,Module\n"hash(int, int)",1,3.0,app\nmemset,99,1.0,libpal.so\n',
    ],
)
def test_vtune_reports(cli, report):
    Path("report.csv").write_bytes(report.encode())
    assert cli("import", "report.csv").status == 0
    assert cli("explain", "--format", "json").json["hotspots"] == [
        {"function": "hash(int, int)", "module": "app", "share": 0.75},
        {"function": "memset", "module": "libpal.so", "share": 0.25},
    ]
