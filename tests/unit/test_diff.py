"""`diff`, on recordings and results that are built here."""

import random
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from scipy.stats import ks_2samp

from sgxprof.analyzers import explain
from sgxprof.analyzers.comparison import verdicts
from sgxprof.core import results
from sgxprof.core.facts import Contention, Load
from sgxprof.core.probed import Calls
from sgxprof.core.results import Row
from sgxprof.core.statistics import Estimate, shift

from .. import rig
from ..benchmarks import spells
from ..builders import (
    HASH,
    SYSCALL,
    WRITE,
    compute,
    probed,
    profile,
    recording,
    saved,
    small_writes,
    stack,
)

FUTEX = f"main;take_lock;c:futex_wait;{SYSCALL};pal:ocall_futex"


@pytest.fixture
def diff(cli, tmp_path_factory):
    def run(before, after, *options):
        folder = tmp_path_factory.mktemp("pair")
        return cli("diff", saved(before, folder / "a"), saved(after, folder / "b"), *options)

    return run


def verdicts_of(result, part):
    return {row["name"]: row["verdict"] for row in result[part]}


def test_no_change_is_a_result(diff):
    outcome = diff(small_writes(), small_writes(300_010), "--fail-over", "ocalls=0")
    assert (outcome.status, outcome.out.splitlines()[0]) == (0, "No detectable change.")


def test_causes_have_the_size_that_explain_measures(diff):
    (expected,) = (c.seconds for c in explain(probed(costs=None)).causes if c.id == "transitions")
    causes = diff(probed(costs=None), probed(costs=None), "--format=json").json["causes"]
    (found,) = (cause for cause in causes if cause["name"] == "transitions")
    assert [found["before"], found["after"], 2.4] == pytest.approx([expected] * 3, rel=0.03)


@pytest.mark.parametrize(("moved", "named"), [(10_000, []), (100_000, ["other (app.c:41)"])])
def test_chance_in_the_probes_stacks_is_no_growth(diff, moved, named):
    def shared(count, **options):
        made, other = probed(**options), WRITE.replace("append_log", "other")
        calls = profile(stack(WRITE, 300_000 - count), stack(other, count))
        made.add_profile("stacks-calls", calls, made.facts.profiles["stacks-calls"])
        return made

    slower = shared(150_000 + moved)
    for run in slower.runs_as("timed"):
        run.wall_s *= 1.5
    result = diff(shared(150_000), slower, "--format=json").json
    assert (result["changed"], [stack["function"] for stack in result["stacks"]]) == (True, named)


def test_more_ocalls_of_another_kind_confirm_no_growth(diff):
    def shared(count, reads):
        made, other = probed(), WRITE.replace("append_log", "other")
        calls = profile(stack(WRITE, 300_000 - count), stack(other, count))
        made.add_profile("stacks-calls", calls, made.facts.profiles["stacks-calls"])
        for run in made.facts.runs:
            if run.probe:
                run.probe.thread_slots[0].calls["pread"] = Calls(count=reads)
        return made

    result = diff(shared(150_000, 1), shared(160_000, 90_000), "--format=json").json
    assert result["changed"]
    assert not [stack for stack in result["stacks"] if stack["function"].startswith("other")]


def test_cannot_tell_has_its_reason(diff):
    outcome = diff(recording(1), recording(1, load_s=()))
    assert row(outcome, "aex").endswith("cannot tell")
    assert re.search(r"Cannot tell for [^:]*aex[^:]*:\s+a\s+recording\s+lacks", outcome.out)


def test_a_regression_is_traced_to_its_cause_and_its_stack(diff):
    result = diff(small_writes(), small_writes(360_000), "--format", "json").json
    assert result["time"]["low"] < 0.48 / 3.15 < result["time"]["high"]
    assert result["counts"][0]["change"] == pytest.approx(0.2)
    assert verdicts_of(result, "causes") == {"transitions": "grew", "startup": "same"}
    assert result["stacks"] == [
        {
            "view": "ocalls",
            "function": "append_log (app.c:41)",
            "stack": ["main", "append_log", "write"],
            "before": 300_000,
            "after": 360_000,
        }
    ]


@pytest.mark.parametrize(
    ("count", "gate", "status"),
    [
        (330_000, "ocalls=5", 1),
        (330_000, "ocalls=15%", 0),
        (330_000, "time=5", 1),
        (330_000, "transitions=5", 1),
        (330_000, "traps=0", 0),
        (330_000, "startup=1", 0),
        (270_000, "ocalls=5", 0),
        (309_000, "time=1", 1),
        (301_000, "ocalls=0.1", 1),
        (330_000, "speed=5", 2),
        (330_000, "ocalls", 2),
        (330_000, "ocalls=nan", 2),
        (330_000, "ocalls=2,5", 2),
    ],
)
def test_gates(diff, count, gate, status):
    assert diff(small_writes(), small_writes(count), "--fail-over", gate).status == status


def test_a_new_cause_trips_its_gate(diff):
    hashing = recording(2, native_s=0.5, aex=[compute(0.5), stack(f"main;load;c:read;{HASH}", 250)])
    before = recording(0.75, native_s=0.5, aex=[compute(0.5)])
    outcome = diff(before, hashing, "--fail-over", "crypto=50")
    assert outcome.status == 1
    assert "crypto is new" in outcome.out
    assert "load (app.c:41)" in outcome.out


def test_a_gate_without_evidence_does_not_pass(diff):
    once = small_writes()
    once.facts.runs = once.facts.runs[4:]
    outcome = diff(once, small_writes(), "--fail-over", "time=5")
    assert outcome.status == 1
    assert "cannot be judged: a single run" in outcome.out
    blind = diff(recording(1, load_s=()), recording(1, load_s=()), "--fail-over", "ocalls=5")
    assert (blind.status, "lacks the evidence" in blind.out) == (1, True)


@pytest.mark.parametrize(
    ("ending", "opening"),
    [
        ({"stopped": "timeout"}, "Nothing can be compared"),
        ({"status": 139}, "The second recording cannot be compared. Failed."),
    ],
)
def test_a_run_that_ended_early_is_no_improvement(diff, ending, opening):
    early = small_writes(1000)
    for run in early.runs_of("timing"):
        for name, value in ending.items():
            setattr(run, name, value)
    outcome = diff(small_writes(), early, "--fail-over", "ocalls=5")
    assert (outcome.status, outcome.out.startswith(opening)) == (1, True)


def test_a_forecast_is_not_gated_against_a_count(cli):
    formats = rig.ROOT / "tests/formats/1"
    outcome = cli("diff", formats / "recording", formats / "forecast", "--fail-over", "ocalls=5")
    assert (outcome.status, "different kinds of evidence" in outcome.out) == (1, True)


def test_an_interval_that_allows_anything_cannot_tell():
    assert verdicts.of_times("", [1, 2], [2, 5], verdicts.DRIFT).verdict == "unknown"


def test_contention_does_not_trip_a_gate(diff):
    def threaded(waits, writes=1000):
        return recording(1, threads=6, ocalls=[stack(WRITE, writes), stack(FUTEX, waits)])

    outcome = diff(threaded(5000), threaded(15000), "--fail-over", "ocalls=5")
    assert (outcome.status, "as threads contend" in outcome.out) == (0, True)
    assert diff(threaded(5000), threaded(5000, 50_000), "--fail-over", "ocalls=5").status == 1


def test_loads_are_compared_request_for_request(diff):
    def served(requests):
        made = recording(
            requests * 1e-4,
            ocalls=[stack(WRITE, 2 * requests, phase="load")],
            timing={"load": Load(ready_s=1, requests=requests)},
        )
        made.facts.window = "load"
        made.facts.runs[-1].pass_name, made.facts.runs[-1].load = (
            "ocall_inner",
            Load(ready_s=1, requests=requests),
        )
        return made

    assert diff(served(10_000), served(30_000), "--format", "json").json["changed"] is False


def server(wall_s, requests, latency_s):
    made = recording(
        wall_s, timing={"load": Load(ready_s=1, requests=requests, latency_s=latency_s)}
    )
    made.facts.window = "load"
    return made


def test_a_server_has_throughput_and_latency(diff):
    """A load of fixed length takes the same time, however fast the server is."""

    def compared(*options):
        return diff(server(10, 6230, 0.016), server(10, 23_470, 0.0043), *options)

    throughput, latency = compared("--format=json").json["load"]
    assert (throughput["name"], throughput["verdict"]) == ("throughput", "grew")
    assert (throughput["before"], throughput["after"]) == pytest.approx((623, 2347))
    assert (latency["name"], latency["verdict"], latency["after"]) == ("latency", "shrank", 0.0043)
    assert row(compared(), "throughput").split()[1:4] == ["623/s", "2,347/s", "+276.7%"]
    assert row(compared("--format=markdown"), "| latency").startswith("| latency | 16 ms | 4.3 ms")


def test_latency_alone_is_a_change(diff):
    outcome = diff(server(10, 1000, 0.002), server(10, 1000, 0.004))
    assert outcome.out.startswith("Changed: latency grew +100.0%")


def test_a_figure_that_no_load_gave_is_not_made_up(diff):
    result = diff(server(10, None, None), server(10, 1000, None), "--format=json").json
    assert [(figure["name"], figure["before"], figure["verdict"]) for figure in result["load"]] == [
        ("throughput", None, "unknown")
    ]
    assert diff(small_writes(), small_writes(), "--format=json").json["load"] == []


def test_a_native_server_is_not_judged_against_an_enclave(diff):
    native = server(1, 1000, 0.001)
    native.facts.runtime = "native"
    result = diff(native, server(3, 1000, 0.003), "--format=json").json
    assert verdicts_of(result, "load") == {"throughput": "unknown", "latency": "unknown"}


def test_manifests_and_machines(diff):
    keys = {"sgx.enclave_size": "1G", "sgx.allowed_files": ["file:a", "file:b"]}
    before = small_writes(keys={"sgx.allowed_files": ["file:a"]})
    result = diff(before, small_writes(keys=keys, machine={"cpu": "i7"}), "--format=json").json
    assert result["manifest"] == [
        {"key": "sgx.allowed_files", "before": [], "after": ["file:b"]},
        {"key": "sgx.enclave_size", "before": "256M", "after": "1G"},
    ]
    assert "CPU was Xeon, is i7" in result["warnings"][0]


def test_a_busy_machine_is_noted(diff):
    crowded = Contention(running_s=1, queued_s=1, machine_s=4, stolen_s=0, throttled_s=0)
    slowed = recording(2, cpu_s=1, timing={"contention": crowded})
    for pair, label in (((recording(1), slowed), "second"), ((slowed, recording(1)), "first")):
        assert f"Note: In the {label} recording: The machine was busy" in diff(*pair).out
    assert "busy" not in diff(recording(1), recording(2)).out


def test_markdown_keeps_text_as_text(diff):
    name = "<img src=x>|[a](b) *c*"
    after = small_writes(ocalls=[stack(WRITE.replace("append_log", name), 400_000)])
    text = diff(small_writes(), after, "--format", "markdown").out
    page = MarkdownIt().enable("table").render(text)
    assert "<td>&lt;img src=x&gt;|[a](b) *c* (app.c:41)" in page


def timed(*times_s):
    """After a first run, which is left out where there are enough."""
    made = recording(1)
    first, others = made.runs_of("timing")[0], made.runs_of("ocall_outer")
    made.facts.runs = [first, *(replace(first, wall_s=wall_s) for wall_s in times_s), *others]
    return made


@pytest.mark.parametrize("lucky_s", [1.04, 1.0, 0.9])
def test_one_lucky_run_hides_no_regression(diff, lucky_s):
    outcome = diff(timed(*[1.0] * 10), timed(*[1.5] * 9, lucky_s), "--fail-over", "time=10")
    assert outcome.status == 1
    assert "Gate time=10 FAILED: time grew by 50.0%" in outcome.out


def test_a_likely_regression_in_too_few_runs_passes_no_gate(diff):
    outcome = diff(timed(1, 1.01, 0.99, 1), timed(1.5, 1.51, 1.49, 0.98), "--fail-over", "time=10")
    assert outcome.status == 1
    assert "cannot be judged: time seems to have grown by 49" in outcome.out


def row(outcome, name):
    return next(line for line in outcome.out.splitlines()[1:] if line.startswith(name))


@pytest.mark.parametrize(("factor", "word"), [(1.03, "grew a little"), (0.97, "shrank a little")])
def test_a_small_change_in_time_is_not_called_noise(diff, factor, word):
    steady = [1 + n / 1000 for n in range(6)]
    outcome = diff(timed(*steady), timed(*(factor * s for s in steady)))
    assert outcome.out.startswith(f"Only small changes: time {factor - 1:+.1%}")
    assert row(outcome, "time, median").endswith(word)
    result = diff(timed(*steady), timed(*(factor * s for s in steady)), "--format=json").json
    assert (result["changed"], result["time"]["verdict"]) == (False, "same")
    assert result["time"]["small"] is True


def test_noise_is_only_what_an_interval_around_zero_holds():
    pick = random.Random(1)
    for factor in (0.79, 0.9, 0.97, 1, 1.03, 1.1, 1.5) * 10:
        before, after = ([f * pick.gauss(1, 0.04) for _ in range(7)] + [0.8] for f in (1, factor))
        found = verdicts.of_times("", before, after, verdicts.DRIFT)
        assert (found.verdict == "same" and not found.small) == (found.low <= 0 <= found.high)


def test_small_changes_in_counts_and_causes_are_not_called_noise(diff):
    assert row(diff(small_writes(), small_writes(301_000)), "ocalls").endswith("grew a little")
    before, after = (recording(10, ocalls=[stack(WRITE, count)]) for count in (50_000, 60_000))
    outcome = diff(before, after, "--fail-over", "transitions=10")
    assert row(outcome, "transitions").endswith("grew, by little of the run")
    assert "passed: transitions grew, but by too little of the run to count" in outcome.out


def test_a_difference_that_is_not_judged_says_why(diff):
    outcome = diff(recording(1, faults=10_000), recording(1, faults=18_000))
    assert row(outcome, "aex").endswith("timer ticks may explain it")
    outcome = diff(recording(1, load_s=[0.25]), recording(1, load_s=[0.5]))
    assert row(outcome, "startup").endswith("no time or count confirms it")


@pytest.mark.parametrize("spell", spells.SPELLS.values(), ids=spells.SPELLS)
def test_false_alarms_and_power_on_a_machine_with_spells(spell):
    pick = random.Random(1)
    unchanged, slower = (spells.compared(pick, spell, factor) for factor in (1, 1.1))
    assert sum(change.verdict != "same" for change in unchanged) / len(unchanged) <= 0.05
    assert sum(change.verdict == "grew" for change in slower) / len(slower) >= 0.9


@pytest.mark.parametrize("odd_s", [0.7, 0.93, 2])
def test_one_odd_run_is_no_change(odd_s):
    usual = [1.07, 1.07, 1.08, 1.08, 1.09]
    found = verdicts.of_times("", [odd_s, *usual[1:]], usual, verdicts.DRIFT)
    assert (found.before, found.after, found.low <= 0 <= found.high) == (1.08, 1.08, True)


@pytest.mark.parametrize("runs", [(4, 4), (5, 14), (12, 12)])
def test_the_interval_ends_where_the_test_starts_to_reject(runs):
    pick = random.Random(1)
    before, after = ([pick.lognormvariate(0, 0.1) for _ in range(count)] for count in runs)
    found = shift(after, before)
    ends = (end * near for end in (found.low, found.high) for near in (1 - 1e-9, 1 + 1e-9))
    rejected = [ks_2samp(before, [s / end for s in after]).pvalue <= 0.05 for end in ends]
    assert rejected == [True, False, False, True]


def test_very_many_runs_are_not_all_paired():
    before = [1 + n / 1e7 for n in range(200_000)]
    assert shift([1.2 * s for s in before], before).value == pytest.approx(1.2)


def test_the_interval_holds_for_a_program_that_varies_by_itself():
    pick = random.Random(1)
    pairs = ([[pick.lognormvariate(0, 0.3) for _ in range(9)] for _ in "ab"] for _ in range(1000))
    intervals = [shift(*pair, verdicts.CONFIDENCE) for pair in pairs]
    assert 0.95 <= sum(interval.low <= 1 <= interval.high for interval in intervals) / 1000 < 1


def table(folder, write_rate, kernel="6.1"):
    rows = [
        Row(
            suite="syscalls",
            module=module,
            parameters="",
            runner="gramine-sgx",
            threads=1,
            ops_per_s=rate * (1 + n / 500),
            kernel=kernel,
        )
        for module, rate in (("getppid", 9_000_000.5), ("write", write_rate))
        for n in range(5)
    ]
    results.write(Path(folder), rows)
    return Path(folder) / results.FILE


def test_a_folder_whose_name_is_not_utf8(cli):
    recorded, measured = saved(small_writes(), "caf\udce9"), table("th\udce9", 1.5)
    for path, shown in ((recorded, r"caf\udce9"), (measured, r"th\udce9/results.csv")):
        result = cli("diff", path, path, "--format", "json").json
        assert (result["before"], result["after"]) == (shown, shown)


def test_bench_results(cli):
    before, after = table("a", 100_000.5), table("b", 80_000.5, "6.8")
    result = cli("diff", "a", after, "--format", "json").json
    assert verdicts_of(result, "benchmarks") == {
        "syscalls getppid, gramine-sgx": "same",
        "syscalls write, gramine-sgx": "grew",
    }
    assert "kernel was 6.1, is 6.8" in result["warnings"][0]
    gated = (
        cli("diff", before, after, "--fail-over", g) for g in ("time=20", "time=30", "ocalls=5")
    )
    assert [outcome.status for outcome in gated] == [1, 0, 2]
    assert cli("diff", before, saved(small_writes(), "run")).status == 2


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("ops_per_s", "Ops per s") + "Total,,,,10,99.5,,,,,,\n",
        lambda text: (
            "Before the upgrade\n\n" + "".join(f"  {line}\n" for line in text.splitlines())
        ),
        lambda text: text + "$ echo done\n,,,,,,,,,,,\n",
    ],
)
def test_results_as_spreadsheets_save_them(cli, save):
    before, after = table("a", 100_000.5), table("b", 80_000.5)
    clean = cli("diff", before, after, "--format", "json").json["benchmarks"]
    before.write_text(save(before.read_text()), newline="")
    assert cli("diff", before, after, "--format", "json").json["benchmarks"] == clean


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "has no results"),
        ("cpu;lu;;native;1;1,234", "decimal marks or could group"),
        ("cpu;lu;;native;1;fast", "line 2"),
        ("cpu;lu;;native;1;0", "line 2"),
        ("cpu;lu;;native;many;5", "line 2"),
        ("cpu;lu;;native", "4 cells for 6 titles"),
        ("cpu;lu;;native;1;5", "share no benchmark"),
    ],
)
def test_bad_results(cli, rows, message):
    Path("bad.csv").write_text(f"suite;module;parameters;runner;threads;ops_per_s\n{rows}\n")
    outcome = cli("diff", "bad.csv", table("a", 1.5))
    assert (outcome.status, message in outcome.err) == (1, True), outcome.err


def test_a_large_difference_between_overlapping_ranges_is_not_called_noise():
    change = verdicts.of_ranges("ocalls", Estimate(50, 100, 150), Estimate(30, 61, 90), 5, 5)
    assert change.verdict == "same"
    assert change.note.startswith("cannot tell")


def test_a_remainder_that_explain_doubts_is_no_cause_in_diff(diff):
    def run_of_length(wall_s):
        writes = [stack(WRITE, 300_000)]
        return recording(wall_s, native_s=1.5, costs=None, aex=[compute(2)], ocalls=writes)

    before, after = run_of_length(3), run_of_length(4)
    assert "memory_encryption" not in [cause.id for cause in explain(after).causes]
    causes = diff(before, after, "--format=json").json["causes"]
    assert "memory_encryption" not in [cause["name"] for cause in causes]
