"""Bug reports: what `import` and `explain` make of each, and whether they find its known cause.

The public reports are read in place, beside the checkout. The small ones here are of the same
kinds, with model-labelled causes, and have the figures that the public ones mostly lack.
"""

from pathlib import Path
from typing import NamedTuple

import pytest
import tomli

from .. import rig
from ..casebook import Grade, grade

CASEBOOK = rig.SHARED / "casebook"
needs_casebook = pytest.mark.skipif(
    not CASEBOOK.exists(), reason="the casebook is not beside the checkout"
)


class Outcome(NamedTuple):
    sized: tuple[str, ...] = ()  # causes, the largest first
    hinted: tuple[str, ...] = ()  # not judged, but with a sign in the evidence
    advice: tuple[str, ...] = ()
    hotspot: str | None = None


def outcome_of(result):
    return Outcome(
        tuple(cause["id"] for cause in result["causes"]),
        tuple(cause["id"] for cause in result["unjudged"] if cause["hint"]),
        tuple(piece["id"] for piece in result["advice"]),
        next((spot["function"] for spot in result["hotspots"]), None),
    )


NOTHING_TO_IMPORT = None
ONLY_THE_SIZE = Outcome(("startup",), advice=("enclave_size",))
A_PIECE_OF_TRACE = Outcome(hinted=("debug_build",), advice=("log_level",))
# Their notes say that the program took the times itself.
AFTER_START = ("pytorch-translation-", "sqlite-", "llama-", "rust-", "pytorch-training-")
PUBLIC = {
    "ci-workloads-edmm-timeouts": Outcome(hinted=("edmm",), advice=("edmm_exinfo",)),
    "debug-build-with-trace-log": A_PIECE_OF_TRACE,
    "enclave-load-kernel-profile": Outcome(
        hinted=("startup",), hotspot="sgx_ioc_enclave_add_pages"
    ),
    "encrypted-files-per-node-io": NOTHING_TO_IMPORT,
    "fork-exec-4g-enclave": ONLY_THE_SIZE._replace(hinted=("epc_paging",)),
    "go-web-server-raw-syscalls": A_PIECE_OF_TRACE,
    "llama-cpp-1581x-slower": Outcome(),
    "mariadb-hammerdb-futex": Outcome(hinted=("libos",), hotspot="libos_syscall_futex"),
    "mariadb-libos-malloc-lock": NOTHING_TO_IMPORT,
    "mmap-768m-on-128m-epc": Outcome(hinted=("epc_paging",)),
    "nginx-trusted-file-sha256": NOTHING_TO_IMPORT,
    "openvino-setaffinity-lock": Outcome(hotspot="[not shown]"),
    "pytorch-first-touch-faults": ONLY_THE_SIZE,
    "pytorch-libgomp-raw-futex": NOTHING_TO_IMPORT,
    "pytorch-training-thread-churn": Outcome(hinted=("emulation",)),
    "pytorch-translation-exitless-backfires": Outcome(
        hinted=("transitions",), advice=("exitless_off",)
    ),
    "pytorch-translation-libgomp": Outcome(),
    "redis-azure-icelake": Outcome(),
    "redis-exitless": Outcome(),
    "rust-rocket-malloc-arenas": Outcome(),
    "server-with-500-forks": Outcome(),
    "sqlite-kvtest-host-file": Outcome(),
    "trusted-file-4g-open-hash": Outcome(),
}

# What each case must reach, by what its files show. A case that is not listed must stay open,
# since its files hold nothing but times, sizes and settings that bear on no cause.
REQUIRED = {
    "ci-workloads-edmm-timeouts": Grade.NAMED,
    "debug-build-with-trace-log": Grade.NAMED,
    "enclave-load-kernel-profile": Grade.NAMED,
    "fork-exec-4g-enclave": Grade.SIZED,
    "mariadb-hammerdb-futex": Grade.NAMED,
    "mmap-768m-on-128m-epc": Grade.NAMED,
    "pytorch-translation-exitless-backfires": Grade.NAMED,
    # The files of these three show a lesser cause, and nothing of the known one: a trace log, the
    # size of the enclave, and the warning of a raw SYSCALL.
    "go-web-server-raw-syscalls": Grade.OTHER_FIRST,
    "pytorch-first-touch-faults": Grade.OTHER_FIRST,
    "pytorch-training-thread-churn": Grade.OTHER_FIRST,
}
# The report's own notes accept this cause too, since its time includes building the parent.
ALSO_FAIR = {"fork-exec-4g-enclave": ["startup"]}


def explained(cli, *arguments):
    outcome = cli("import", *arguments)
    assert outcome.status == 0, outcome.err
    assert cli("explain").status == 0
    return cli("explain", "--format", "json").json


@needs_casebook
def test_every_public_case_is_pinned():
    assert {path.parent.name for path in CASEBOOK.glob("*/case.toml")} == PUBLIC.keys()


@needs_casebook
@pytest.mark.parametrize("name", PUBLIC)
def test_public_case(cli, name):
    folder = CASEBOOK / name
    case = tomli.loads((folder / "case.toml").read_text())
    options = [
        f"--{side}-seconds={case[f'{side}_s']}"
        for side in ("native", "direct", "sgx")
        if f"{side}_s" in case
    ]
    options += [f"--epc={case['epc_mib']}M"] if "epc_mib" in case else []
    options += [f"--threads={case['threads']}"] if "threads" in case else []
    if name.startswith(AFTER_START):
        options.append("--after-start")
    files = [path for path in folder.iterdir() if path.name not in ("case.toml", "time-after.txt")]
    if PUBLIC[name] is NOTHING_TO_IMPORT:
        assert cli("import", *options, *files).status == 2
        return
    result = explained(cli, *options, *sorted(files))
    assert outcome_of(result) == PUBLIC[name]
    known_causes = [case["cause"], *ALSO_FAIR.get(name, [])]
    assert grade(result, known_causes) == REQUIRED.get(name, Grade.OPEN)
    assert all(cause["high_s"] <= case.get("sgx_s", float("inf")) for cause in result["causes"])


def answer(sized=(), signs=(), unjudged=()):
    """Build the JSON for a run of 10 s. `sized` has each cause with the low end of its range."""
    return {
        "wall_s": {"sgx": 10},
        "causes": [{"id": name, "low_s": low_s} for name, low_s in sized],
        "unjudged": [
            {"id": name, "command": "sgxprof record", "hint": "a sign" if name in signs else None}
            for name in (*signs, *unjudged)
        ],
    }


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (answer(sized=[("fork", 6), ("startup", 1)]), Grade.SIZED),
        (answer(signs=["fork", "edmm"]), Grade.NAMED),
        (answer(unjudged=["edmm", "fork"]), Grade.OPEN),
        (answer(signs=["edmm", "fork"]), Grade.OTHER_FIRST),
        (answer(sized=[("startup", 0)], signs=["fork"]), Grade.OTHER_FIRST),
        (answer(sized=[("startup", 6)], unjudged=["fork"]), Grade.WRONG),
        (answer(unjudged=["edmm"]), Grade.WRONG),
    ],
)
def test_leaving_a_cause_open_is_not_finding_it(result, expected):
    assert grade(result, ["fork"]) == expected


def test_the_manual_counts_the_cases_as_they_are_graded():
    page = (rig.ROOT / "docs/measurements.md").read_text().partition("### Public reports")[2]
    imported = [name for name, outcome in PUBLIC.items() if outcome is not NOTHING_TO_IMPORT]
    grades = [REQUIRED.get(name, Grade.OPEN) for name in imported]
    for title, wanted in (
        ("Sized", Grade.SIZED),
        ("Named first, without a size", Grade.NAMED),
        ("A lesser cause comes first", Grade.OTHER_FIRST),
        ("Left open, with what to collect", Grade.OPEN),
        ("Wrong", Grade.WRONG),
    ):
        assert f"| {title} | {grades.count(wanted)} |" in page


@needs_casebook
def test_public_outputs(cli):
    outputs = CASEBOOK / "outputs"
    results = {
        path.name: explained(cli, path) for path in [*outputs.glob("*.txt"), *outputs.glob("*.log")]
    }
    assert results["helloworld-stats-and-perf-stat.txt"]["counts"]["ocalls"] == 192
    assert results["loading-time-helloworld.log"]["causes"][0]["seconds"] == 0.412964
    assert outcome_of(results["perf-report-ocall-outer.txt"]).hotspot == "sgx_ocall_open"


def loading(seconds):
    return f"----- SGX enclave loading time = {round(seconds * 1e6):10} microseconds -----\n"


def statistics(ocalls, traps=0, pid=7):
    return (
        f"----- Total SGX stats for process {pid} -----\n  # of EENTERs: {ocalls + traps}\n"
        f"  # of EEXITs: {ocalls}\n  # of AEXs: {traps + 100}\n  # of sync signals: {traps}\n"
        "  # of async signals: 0\n"
    )


def faults(count):
    return f"\tMinor (reclaiming a frame) page faults: {count}\n"


def manifest(size, more=""):
    return f'libos.entrypoint = "/app"\nsgx.enclave_size = "{size}"\n{more}'


SMALL_EPC = "SGX1 (ECREATE, EENTER, ...): true\nSGX2 (EAUG, ...): false\nEPC size: 0x5d80000\n"
RAW_SYSCALL = "Emulating a raw syscall instruction. This degrades performance\n"
STRACE = "% time seconds usecs/call calls errors syscall\n99.00 1.000000 1 1000000 pwrite64\n"
TRACE = "[P1:T1:app] trace: ---- getpid() = 0x1\n"


# Each has 1 s of native time. The last figure is what the known cause took: stated in the files,
# or the count times a cost that was published for such a machine (core/costs.toml).
@pytest.mark.parametrize(
    ("cause", "files", "sgx_s", "known_s"),
    [
        ("startup", [loading(7.5)], 9, 7.5),
        ("startup", [manifest("1G"), SMALL_EPC], 10, 7.9),
        ("fork", [loading(0.5) * 9], 6, 8 * 0.5),
        ("transitions", [statistics(1_000_000), SMALL_EPC], 6, 1e6 * 4.1e-6),
        ("transitions", [STRACE, SMALL_EPC], 6, 1e6 * 4.1e-6),
        ("emulation", [RAW_SYSCALL + statistics(2000, 500_000), SMALL_EPC], 7, 5e5 * 9.2e-6),
        ("epc_paging", [faults(2_000_000), manifest("256M"), SMALL_EPC], 28, 2e6 * 11.8e-6),
        ("first_touch", [loading(0.1) + faults(15_000), manifest("64M"), SMALL_EPC], 1.3, 0.12),
        ("edmm", [faults(400_000), manifest("4G", "sgx.edmm_enable = true\n")], 7, 4e5 * 12e-6),
        ("debug_build", [TRACE * 20_000, SMALL_EPC], 1.1, 2e4 * 4.1e-6),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_the_known_cause_is_sized_where_the_files_allow(cli, cause, files, sgx_s, known_s):
    for number, text in enumerate(files):
        Path(str(number)).write_text(text)
    result = explained(cli, "--native-seconds=1", f"--sgx-seconds={sgx_s}", *range(len(files)))
    top = result["causes"][0]
    assert top["id"] == cause
    assert top["seconds"] == pytest.approx(known_s, rel=0.2)
    assert top["high_s"] <= sgx_s


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Outcome()),
        (RAW_SYSCALL, Outcome(hinted=("emulation",))),
        ("sgx.edmm_enable = true\n", Outcome(hinted=("edmm",))),
        (
            "  - 61.00% libos_syscall_futex\n",
            Outcome(hinted=("libos",), hotspot="libos_syscall_futex"),
        ),
        (
            "sgx.max_threads = 4\nsgx.insecure__rpc_thread_num = 2\n",
            Outcome(hinted=("transitions",), advice=("exitless_off",)),
        ),
    ],
)
def test_a_sign_is_never_turned_into_seconds(cli, text, expected):
    Path("report").write_text(text)
    result = explained(cli, "--native-seconds=1", "--sgx-seconds=9", "report")
    assert outcome_of(result) == expected
