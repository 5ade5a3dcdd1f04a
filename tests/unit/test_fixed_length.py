"""A load whose requests are unknown may run for a fixed time, and then its times say nothing."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.core.facts import Load
from sgxprof.core.probed import Calls, Probed, ThreadSlot

from ..builders import WRITE, recording, saved, stack


def served(wall_s, native_s=None, requests=None, replies=(), options=None):
    """Build a server's recording. `replies` has the probe's count of sends in each timed run."""
    made = recording(
        wall_s,
        native_s=native_s,
        aex=[stack("main;compute", 80, phase="load")],
        ocalls=[stack(WRITE, 200_000, phase="load")],
    )
    made.facts.window, made.facts.options = "load", options or {"--load": "CMD"}
    for run in made.facts.runs:
        run.load = Load(ready_s=0.9, requests=requests)
    for run, count in zip(made.runs_as("timed"), replies, strict=False):
        run.probe = Probed(
            period_s=0.004,
            thread_slots=[ThreadSlot(pid=1, calls={"send": Calls(count=count, bytes=5 * count)})],
        )
    return made


@pytest.mark.parametrize("replies", [(), (200_000, 201_312, 197_554), (7, 7, 7)])
@pytest.mark.parametrize("wall_s", [1.99, 2.3])
def test_the_slowdown_is_unknown(cli, wall_s, replies):
    made = served(wall_s, native_s=2, replies=replies)
    result = explain(made)
    assert (result.overhead_s, result.wall_s.native, result.baseline) == (None, None, None)
    folder = saved(made, "run")
    for form in ("text", "markdown", "html"):
        text = " ".join(cli("explain", folder, "--format", form, "-o", "-").out.split())
        assert "The slowdown is unknown" in text and "--requests" in text
        assert "Nothing worth tuning" not in text


def test_the_causes_are_still_sized():
    cause = explain(served(2, native_s=2)).causes[0]
    assert (cause.id, cause.seconds) == ("transitions", pytest.approx(1.6, rel=0.1))


@pytest.mark.parametrize(
    ("made", "overhead_s"),
    [
        (served(2, native_s=0.4), 1.6),
        (served(2.2, native_s=2, requests=1000), 0.2),
        (served(2.2, native_s=2, replies=(5000, 5000, 5000)), 0.2),
    ],
    ids=["the times differ", "the requests are known", "each run sent as many replies"],
)
def test_a_load_that_does_fixed_work_keeps_its_slowdown(made, overhead_s):
    assert explain(made).overhead_s == pytest.approx(overhead_s)


def test_a_forecast_does_not_add_less_work_to_the_native_time():
    made = served(2, native_s=2)
    made.facts.forecast = True
    for run in made.runs_as("timed"):
        run.role = "emulated"
    result = explain(made)
    assert (result.kind, result.wall_s.native, result.wall_s.sgx) == ("forecast", None, None)


def gate_on_time(cli, before, after):
    folders = saved(before, "before"), saved(after, "after")
    outcome = cli("diff", *folders, "--fail-over=time=10", "--fail-over=ocalls=5", "--format=json")
    return outcome.status, outcome.out


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (served(2, replies=(9000, 9100, 9050)), served(2, replies=(3000, 3100, 3050))),
        (served(2), served(2.01)),
        (served(2, options={"--duration": "2"}), served(6, options={"--duration": "6"})),
    ],
    ids=["a third of the replies", "no counts", "two windows"],
)
def test_diff_passes_no_gate_on_loads_that_may_differ(cli, before, after):
    status, printed = gate_on_time(cli, before, after)
    assert status != 0
    assert printed.count('"unjudged"') == 2 and "--requests" in printed


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (served(2, replies=[5000] * 3), served(2, replies=[5000] * 3), "passed"),
        (served(2, native_s=0.4), served(2.4, native_s=0.4), "tripped"),
        (served(2), served(4), "tripped"),
    ],
    ids=["the replies agree", "the native times differ", "the times differ"],
)
def test_diff_judges_loads_that_do_fixed_work(cli, before, after, outcome):
    _, printed = gate_on_time(cli, before, after)
    assert f'"{outcome}"' in printed and '"unjudged"' not in printed
