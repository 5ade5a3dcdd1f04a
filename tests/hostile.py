"""Gives one reader texts of hostile shapes, under a limit on its CPU time: hostile.py READER."""

import contextlib
import resource
import sys
from pathlib import Path

from sgxprof.collectors.host import strace, vtune_report
from sgxprof.collectors.imports import (
    epc_size,
    pastes,
    perf_report,
    results_csv,
    safe_text,
    sgx_available,
    time_output,
)
from sgxprof.collectors.running import load_output
from sgxprof.collectors.runtimes.gramine import gramine_log
from sgxprof.core import secrets
from sgxprof.core.errors import SgxprofError
from sgxprof.core.facts import Machine, Run
from sgxprof.core.units import parse_size
from sgxprof.manifests import enclave_config, line_filter, occlum_json, patch, template
from sgxprof.tools.workflows import importing

# A linear reader needs about a second for all shapes. Just under the longest line that is read,
# one quadratic pattern takes 2,000,000,000 steps for a single shape.
CPU_S = 20
LENGTH = 60_000
UNITS = (*" \n.1[-\"'(%$", "1,", "1 ", " \n", "a=b=c ", "1:", "a.")


def _with_file(read):
    def run(text):
        Path("input").write_text(text)
        read(Path("input"))

    return run


def _patch(text):
    changes = {"sgx.debug": True, "loader.env.A": "b"}
    _with_file(lambda path: patch.unified(path, changes))(f"sgx.debug = false\n{text}\n")


# With each reader, openings that lead it as far into its patterns as they can. `{}` is the shape.
READERS = {
    "log": (gramine_log.parse, ["{}", "# of EEXITs: {}", "SGX stats for thread {}", "] ---- {}"]),
    "pastes": (
        lambda text: pastes.Paste("", [text], line_filter.TomlLineFilter()),
        ["{}", "$ {}", "real{}"],
    ),
    "strace": (strace.parse, ["{}", "calls syscall\n{} read"]),
    "time": (
        lambda text: time_output.read(text, Run(pass_name="")),
        ["{}x real user sys elapsed system % cpu", "real {}", "1s user {}\n% cpu"],
    ),
    "perf report": (perf_report.parse, ["{}%", "1.00% a b [.] f{}x", "1.00% {}"]),
    "vtune": (vtune_report.parse, ["Function,CPU Time\nf,{}", "Function,{}\n" + "f\n" * 5000]),
    "the EPC's size": (
        lambda text: epc_size.read_sgx_detect(text, Machine()),
        ["Total EPC size:" * 5000 + "{}", "Total EPC size: 1.0MiB {}"],
    ),
    "the SDK's settings": (enclave_config.is_recognised, ["{}", "<TCSNum>" * 5000 + "{}"]),
    "Occlum's settings": (occlum_json.parse_excerpt, ["{}", '"user_space_size":{}']),
    "is-sgx-available": (
        lambda text: sgx_available.read(text, Machine()),
        ["SGX1 (" * 5000 + "{}", "EPC size: 0x{}"],
    ),
    "load": (
        lambda text: load_output.parse(text, "redis-benchmark", 1),
        [
            "{}",
            "1 requests completed in{}",
            "Complete requests: {}",
            "Type  Ops/sec\nTotals {}\n" + "threads" * 5000,
        ],
    ),
    "results": (
        _with_file(results_csv.read),
        ["runner{}", "suite,module,parameters,runner,threads,ops_per_s\na,b,c,d,1,{}"],
    ),
    "manifest": (
        lambda text: template.parse(text, "").redacted(),
        ["{}\nsgx.debug = true", "sgx.{}a = 1", "sgx.a = {}", 'sgx.enclave_size = "{}"'],
    ),
    "patch": (_patch, ["{}", "a = 1{}#", "a = '''\n[{}\nb{}'''"]),
    "size": (parse_size, ["{}", "1{}x"]),
    "command": (
        lambda text: (secrets.public_command(["sh", "-c", text]), secrets.public_title(text)),
        ["{}=", "A={}"],
    ),
    "keep": (safe_text.keep, ["x{}% cpu", "1{}x", "1 cycles{}x", "# of{}x", "1,,cs{}x"]),
    "import": (
        _with_file(lambda path: importing._Importer().read_text(path)),
        ["Gramine is starting\n1{}x", "{} seconds time elapsed\n{},,page-faults"],
    ),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
    read, openings = READERS[sys.argv[1]]
    for opening in openings:
        for unit in UNITS:
            print(repr(opening[:40]), repr(unit), flush=True)
            with contextlib.suppress(SgxprofError):
                read(opening.replace("{}", unit * (LENGTH // len(unit))))
