"""The probe's own sampler and timer, without a loader, and what the analysis makes of them."""

import subprocess

import pytest

from sgxprof.analyzers.budget import culprits
from sgxprof.analyzers.observations import samples
from sgxprof.analyzers.runtimes.gramine.symbols import SYMBOLS
from sgxprof.collectors.stacks.weights import top_up, trim
from sgxprof.core.stacks import Frame, Profile, Stack, Support

from ..builders import PROGRAMS
from ..rig import ROOT, SANITIZED

PROBE = ROOT / "probe"
RUNS = 10_000
FRAMES = [Frame(name, "app", "application", "app.c", 1) for name in ("often", "seldom", "once")]


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True, timeout=120).stdout


def build(folder, name, *sources):
    paths = [PROGRAMS / f"{name}.c", *(PROBE / source for source in sources)]
    output(*SANITIZED, f"-I{PROBE}", "-o", folder / name, *paths)
    return folder / name


@pytest.fixture(scope="module")
def simulated_runs(tmp_path_factory):
    program = build(tmp_path_factory.mktemp("sampler"), "one_call", "common/sampler.c")
    return [list(map(int, line.split())) for line in output(program, str(RUNS)).splitlines()]


def named_in(run, *, keeps_counts):
    calls, stacks = run[0], []
    for caller in range(len(FRAMES)):
        read, weight, squares = run[1 + 3 * caller : 4 + 3 * caller]
        if read:
            support = Support(stacks=read, weight=weight, weight_squares=squares)
            stacks.append(Stack((caller,), weight, support=support if keeps_counts else None))
    top_up(stacks, calls)
    rows = samples.read(Profile(frames=FRAMES, stacks=stacks), SYMBOLS)
    return {culprit.function: culprit for culprit in culprits.among(rows)}


def test_a_caller_with_one_ocall_is_never_named(simulated_runs):
    assert len(simulated_runs) == RUNS
    found = [named_in(run, keeps_counts=True) for run in simulated_runs]
    assert sum("once" in named for named in found) == 0
    assert all("often" in named for named in found)
    # The simulation does hold the runs in which its one stack stands for many calls.
    assert sum("once" in named_in(run, keeps_counts=False) for run in simulated_runs) > 0


def test_the_interval_holds_the_true_share_in_95_of_100_runs(simulated_runs):
    intervals = [named_in(run, keeps_counts=True)["often"].interval for run in simulated_runs]
    assert sum(interval.low <= 0.8 <= interval.high for interval in intervals) >= 0.95 * RUNS


def test_weights_above_the_exact_count_are_trimmed_and_no_stack_is_lost():
    stacks = [Stack((0,), 901, host_s=9.01), Stack((1,), 301), Stack((2,), 1), Stack((3,), 0)]
    trim(stacks, 1003)
    assert [stack.samples for stack in stacks] == [751, 251, 1, 0]
    assert stacks[0].host_s == pytest.approx(7.51)
    trim(stacks, 0)  # Ticks have no exact count.
    assert [stack.samples for stack in stacks] == [751, 251, 1, 0]


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relay")
    return build(folder, "sampled_relay", "common/sampler.c", "common/thinning.c")


@pytest.mark.parametrize("stack_ns", [20_000, 500_000])
def test_many_threads_share_one_budget_and_a_rare_call_keeps_its_stack(relay, stack_ns):
    held, _, often, seldom, rare = map(float, output(relay, "300", str(stack_ns)).split())
    assert held < 0.05
    assert often + seldom == pytest.approx(1, abs=0.05)
    assert seldom / (often + seldom) == pytest.approx(0.25, abs=0.02)
    assert rare == 1


@pytest.mark.parametrize("threads", ["1", "8"])
def test_a_few_threads_lose_no_stack_to_thinning(relay, threads):
    _, thinned, *_ = map(float, output(relay, threads, "100000").split())
    assert thinned == 0


@pytest.fixture(scope="module")
def ticking(tmp_path_factory):
    return build(
        tmp_path_factory.mktemp("ticks"), "probe_ticks", "gramine/ticks.c", "common/sampler.c"
    )


def test_a_loop_that_sleeps_gets_ticks_by_its_cpu_time(ticking):
    of_ticks, of_time, ticks_over_time = map(float, output(ticking, "shares").split())
    assert of_ticks == pytest.approx(of_time, abs=0.02)
    assert ticks_over_time == pytest.approx(1, abs=0.01)


def test_a_sleep_is_neither_ended_by_the_timer_nor_counted_as_cpu_time(ticking):
    held_back, held_back_again, result, ticks = map(int, output(ticking, "blocked").split())
    assert (held_back, held_back_again, result) == (1, 0, 0)
    assert ticks < 50  # of the 500 periods that it lasted
