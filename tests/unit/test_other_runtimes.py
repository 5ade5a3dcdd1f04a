"""Intel's SDK with the signature of hardware, and Occlum from what its source prints."""

import json
from pathlib import Path

import pytest

from sgxprof.analyzers import explain, explanation
from sgxprof.core.costs import Costs
from sgxprof.core.facts import FORMAT, Calibration, Facts, Gramine, Machine, Run, Source
from sgxprof.core.probed import Calls, CountedEnclave, Probed, ThreadSlot
from sgxprof.core.recording import Recording
from sgxprof.core.stacks import Frame, ProfileBuilder, Stack
from sgxprof.core.statistics import Estimate
from sgxprof.core.units import MIB
from sgxprof.tools.reports import render

MACHINE = Machine(cores=4, epc_bytes=92 * MIB)
ABOUT_6_US, ABOUT_2_MS = 50, 83  # bins


def calls(count, each_s=6e-6, number=ABOUT_6_US):
    return Calls(count=count, bytes=0, host_s=count * each_s, bins={number: count})


def sdk(made, wall_s=3.0, simulated=False, callers=None, **enclave):
    sizes = {"built_bytes": 66 * MIB, "heap_bytes": 64 * MIB, "stack_bytes": MIB, "slots": 1}
    own = CountedEnclave(
        name="e.so", simulated=simulated, debug=True, created=1, creating_s=0.5, **sizes | enclave
    )
    probe = Probed(period_s=0.005, thread_slots=[ThreadSlot(pid=1, slot=1, calls=made)])
    timed = Run(
        pass_name="probe",
        wall_s=wall_s,
        status=0,
        cpu_s=wall_s,
        role="timed",
        probe=probe,
        enclaves=[own],
    )
    runs = [timed, Run(pass_name="native", wall_s=0.4, status=0, cpu_s=0.4, role="native")]
    recording = Recording(
        Facts(
            format=FORMAT,
            created="",
            runtime="sgx-sdk",
            command=["./app"],
            machine=MACHINE,
            runs=runs,
        )
    )
    if callers:
        builder = ProfileBuilder()
        for key, function in callers.items():
            frames = Frame(function, "app", "application", "a.c", 7), Frame(key, "", "pal")
            builder.add(
                Stack(frames=tuple(map(builder.frame, frames)), samples=made[key].count, pid=1)
            )
        recording.add_profile("calls", builder.build(), Source(kind="calls", run=0))
    return recording


def seconds(result):
    return {cause.id: cause.seconds for cause in result.causes}


def advice(result):
    return {piece.id: piece for piece in result.advice}


def test_hardware_gets_a_measured_budget():
    result = explain(sdk({"ecall add": calls(400_000), "ocall log": calls(100_000)}))
    assert (result.kind, result.counts.ecalls, result.counts.ocalls) == (
        "recorded",
        400_000,
        100_000,
    )
    assert seconds(result) == pytest.approx({"transitions": 1.64 + 0.33, "startup": 0.5})
    assert result.overhead_s == pytest.approx(2.6)
    assert "emulation" in {cause.id for cause in result.unjudged}
    assert b"gramine" not in render("text", result, False).lower()


def test_an_ecall_costs_no_more_than_the_quickest_one_took():
    result = explain(sdk({"ecall add": calls(400_000, 2e-6)}))
    assert seconds(result)["transitions"] == pytest.approx(0.8)
    assert not next(check for check in result.checks if check.id == "ecall_cost").passed


def test_the_simulations_times_price_nothing():
    result = explain(sdk({"ecall add": calls(400_000, 1e-6)}, wall_s=0.9, simulated=True))
    assert (result.kind, result.wall_s.direct) == ("forecast", 0.9)
    assert seconds(result)["transitions"] == pytest.approx(1.64)


@pytest.mark.parametrize(("runtime", "expected_s"), [("gramine", 1.64), ("sgx-sdk", 1.2)])
def test_only_the_sdks_calibration_is_used(runtime, expected_s):
    costs = dict.fromkeys(("ocall", "ecall", "build_gib"), Estimate.exact(3e-6))
    calibration = Calibration(
        format=1, created="", machine=MACHINE, gramine=Gramine(), costs=costs, runtime=runtime
    )
    result = explanation.build(sdk({"ecall add": calls(400_000)}), Costs("skylake", calibration))
    assert seconds(result)["transitions"] == pytest.approx(expected_s)


def test_calls_in_step_are_merged_and_a_long_one_is_left_alone():
    made = {
        "ecall begin": calls(200_000),
        "ecall end": calls(200_000),
        "ocall fetch": calls(90_000, 2e-3, ABOUT_2_MS),
    }
    found = advice(explain(sdk(made, callers=dict.fromkeys(made, "serve"))))
    assert set(found) == {"merge_calls", "switchless"}
    assert (found["merge_calls"].transitions, found["merge_calls"].function) == (200_000, "serve")


def test_switchless_needs_a_spare_core():
    recording = sdk({"ecall add": calls(400_000)})
    recording.facts.machine = Machine(cores=1)
    assert set(advice(explain(recording))) == {"batch_calls"}


def test_only_fallbacks_cross_the_boundary():
    made = {
        "switchless ecall add": calls(1000),
        "ecall sl_run_switchless_tworker": calls(1, 2),
        "switchless ocall log": calls(900),
        "ocall log": calls(100),
    }
    result = explain(sdk(made, switchless_ecalls=(750, 250), switchless_ocalls=(900, 100)))
    counts = result.counts
    assert (counts.ecalls, counts.ocalls, counts.switchless, counts.fallbacks) == (
        251,
        100,
        1650,
        350,
    )
    assert [(call.name, call.count, call.switchless) for call in result.calls[:2]] == [
        ("add", 1000, 750),
        ("log", 1000, 900),
    ]


@pytest.mark.parametrize(("number", "is_advised"), [(ABOUT_6_US, True), (ABOUT_2_MS, False)])
def test_spinning_is_advised_for_short_waits(number, is_advised):
    names = ("sgx_thread_wait_untrusted_event_ocall", "sgx_thread_set_untrusted_event_ocall")
    made = {f"ocall {name}": calls(200_000, number=number) for name in names}
    assert set(advice(explain(sdk(made)))) == ({"spin_first"} if is_advised else set())


def test_memory_is_sized_by_its_use():
    sizes = {"built_bytes": 128 * MIB, "stack_bytes": 8 * MIB, "slots": 8}
    result = explain(sdk({"ecall add": calls(1)}, 1.0, peak_heap_bytes=5 * MIB, **sizes))
    found = advice(result)
    assert found["heap_size"].saving_s == pytest.approx(0.5 * 56 / 128)
    assert found["fewer_tcs"].set == {"TCSNum": 1}
    assert b"<HeapMaxSize>0x800000</HeapMaxSize>" in render("text", result, False)


XML = "<EnclaveConfiguration>\n  <TCSNum>2</TCSNum>\n  <HeapMaxsize>0x1000</HeapMaxsize>\n</EnclaveConfiguration>\n"
LIMITS = {
    "user_space_size": "4GB",
    "kernel_space_heap_size": "32MB",
    "kernel_space_stack_size": "1MB",
    "max_num_of_threads": 2,
}
OCCLUM = json.dumps({"resource_limits": LIMITS, "env": {"default": ["TOKEN=hunter2"]}}, indent=2)
SAVED = [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: "$ cat settings\n" + text.replace("\n", "\n    ") + "\n$ make\n",
]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("text", "runtime", "expected"),
    [
        (XML, "sgx-sdk", {"unknown_key", "more_tcs"}),
        (OCCLUM, "occlum", {"more_threads", "larger_than_epc", "enclave_size"}),
    ],
)
def test_lint(cli, saved, text, runtime, expected):
    Path("file").write_text(saved(text), newline="")
    options = ("file", "--threads=4", "--epc=92M")
    result = cli("lint", *options, "--format=json").json
    assert (result["runtime"], {piece["id"] for piece in result["advice"]}) == (runtime, expected)
    assert "gramine" not in cli("lint", *options).out.lower()


@pytest.mark.parametrize("text", [XML[:-10], XML.replace("2<", "&big;<"), OCCLUM[:-10]])
def test_a_broken_file_is_refused(cli, text):
    Path("file").write_text(text)
    done = cli("lint", "file")
    assert done.status and "Give the whole file" in done.err


def traced(name, times):
    head = f"\x1b[0m[2024-05-01T10:00:00.123Z][TRACE][T1][#7][{name:·>8}][syscall] "
    return f'{head}Syscall {{ num = {name}, buf = "hunter2" }}\x1b[0m\n{head}Retval = 0x1\n' * times


TABLE = """Thread 1:
syscall             % time     seconds     us/call     calls    errors range(us)
------------------- ------ ----------- ----------- --------- --------- -----------
Sendto               60.40    0.000131          26        20         0 [12, 47]
ClockGettime         39.57    0.000009           4         5         0 [4, 4]
Getpid                0.03    0.000009           4        50         0 [4, 4]
HandleException       0.03    0.000009           4         3         0 [4, 4]
------------------- ------ ----------- ----------- --------- --------- -----------
total                  100    0.000158                    78         0
"""
TRACE = "".join(
    map(traced, ("Sendto", "ClockGettime", "Getpid", "HandleException"), (40, 10, 100, 6))
)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("text", [TABLE * 2, TRACE], ids=["table", "trace"])
def test_occlums_own_counts_are_imported(cli, saved, text):
    Path("log").write_text(saved(text), newline="")
    Path("Occlum.json").write_text(OCCLUM)
    assert cli("import", "-o", "out", "log", "Occlum.json").status == 0
    result = cli("explain", "out", "--format=json").json
    assert (result["runtime"], result["counts"]["traps"]) == ("occlum", 6)
    assert result["ocalls_by_kind"] == [
        {"kind": "sendto", "count": 40},
        {"kind": "clock_gettime", "count": 10},
    ]
    assert "gramine" not in cli("explain", "out").out.lower()
    assert not [p for p in Path("out").rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


def test_occlums_interrupts_are_no_traps():
    syscalls = {"rt_sigreturn": 90_000, "tkill": 80_000, "sendto": 300_000}
    runs = [
        Run(pass_name="timing", wall_s=4.0, status=0, cpu_s=4.0, role="timed"),
        Run(pass_name="syscalls", syscalls=syscalls),
    ]
    result = explain(
        Recording(Facts(format=FORMAT, created="", runtime="occlum", machine=MACHINE, runs=runs))
    )
    assert result.counts.traps == 10_000
    assert seconds(result)["interrupts"] == pytest.approx(
        8 * seconds(result)["emulation"], rel=0.01
    )
    assert advice(result)["io_uring"].set == {"feature.io_uring": 1}


def heap_advice(cli, **settings):
    tags = "".join(f"<{key}>{value:#x}</{key}>" for key, value in settings.items())
    Path("Enclave.config.xml").write_text(f"<EnclaveConfiguration>{tags}</EnclaveConfiguration>")
    found = cli("lint", "Enclave.config.xml", "--format", "json").json["advice"]
    return {piece["id"]: piece["text"] for piece in found}


def test_a_heap_grows_only_with_the_first_bit_of_misc_select(cli):
    large = {"HeapMaxSize": 10 << 30}
    assert "MiscSelect" in heap_advice(cli, **large, MiscSelect=0)["enclave_size"]
    assert "MiscSelect" not in heap_advice(cli, **large, MiscSelect=1)["enclave_size"]
    for misc_select, expected in ((0, ["heap_cannot_grow"]), (2, ["heap_cannot_grow"]), (1, [])):
        found = heap_advice(cli, **large, HeapInitSize=1 << 20, MiscSelect=misc_select)
        assert list(found) == expected
