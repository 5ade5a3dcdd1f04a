"""The phases of a run add up to the run, and no part of it exceeds the whole."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explanation, weights
from sgxprof.analyzers.runtimes.aligned_timeline import AlignedTimeline
from sgxprof.analyzers.views import TITLES
from sgxprof.core import Recording, SgxprofError
from sgxprof.core.notes import failed_run
from sgxprof.core.timeline import TimeRange
from sgxprof.tools import reports

from ..builders import saved, small_writes
from ..goldens import FORMAT_1, FORMAT_2
from ..rig import ROOT

SCORING = "examples/python_scoring/recording"
SDK = "tests/formats/2/sdk"
SERVER = "tests/formats/2/probe_server"
STORED = [
    str(path.parent.relative_to(ROOT))
    for pattern in ("tests/formats/*/*", "examples/recording", SCORING)
    for path in sorted(ROOT.glob(f"{pattern}/recording.json"))
]


@cache
def load(name):
    return Recording.load(ROOT / name)


@cache
def explained(name):
    return explanation.build(load(name))


WITH_TIMELINE = [name for name in STORED if AlignedTimeline.of(load(name))]


def phase_edges(result):
    return [result.phases[0].start_s, *(phase.end_s for phase in result.phases)]


def seconds_by_cause(*parts):
    seconds = Counter()
    for part in parts:
        seconds.update({cause.id: cause.seconds for cause in part.causes})
    return dict(seconds)


def ocalls_by_kind(*parts):
    counts = Counter()
    for part in parts:
        counts.update({entry.kind: entry.count for entry in part.ocalls_by_kind})
    return +counts


def drawable_views(name, **options):
    for view in TITLES:
        try:
            yield weights.for_view(load(name), view, **options)
        except SgxprofError:
            continue


def test_the_stored_recordings_cover_both_formats_and_both_runtimes():
    assert {SCORING, SDK, SERVER} <= set(WITH_TIMELINE)
    assert {path.name for path in (FORMAT_1, FORMAT_2)} <= {name.split("/")[-2] for name in STORED}


@pytest.mark.parametrize("name", STORED)
def test_no_part_of_an_explanation_exceeds_its_whole(name):
    result = explained(name)
    assert bool(result.phases) == (name in WITH_TIMELINE)
    for part in (result, *result.phases):
        for cause in part.causes:
            assert sum(cause.parts.values()) == pytest.approx(cause.seconds)
            assert cause.low_s <= cause.seconds <= cause.high_s
            assert cause.seconds <= (result.wall_s.sgx or np.inf)
            assert sum(culprit.share for culprit in cause.culprits) <= 1 + 1e-9
        assert sum(hotspot.share for hotspot in part.hotspots) <= 1 + 1e-9
    by_process = [row.ocalls for row in result.processes if row.ocalls is not None]
    assert sum(by_process) <= (result.counts.ocalls or 0) or result.counts.ocalls is None


@pytest.mark.parametrize("name", WITH_TIMELINE)
def test_the_phases_add_up_to_the_run(name):
    result = explained(name)
    phases = result.phases
    assert [phase.start_s for phase in phases[1:]] == [phase.end_s for phase in phases[:-1]]
    assert sum(phase.wall_s for phase in phases) == pytest.approx(result.wall_s.sgx)
    assert seconds_by_cause(*phases) == pytest.approx(seconds_by_cause(result))
    assert ocalls_by_kind(*phases) == ocalls_by_kind(result)
    for event in ("ocalls", "ecalls", "aex", "traps"):
        in_phases = sum(getattr(phase.counts, event) or 0 for phase in phases)
        assert in_phases == (getattr(result.counts, event) or 0), event
    for phase in phases:
        assert sum(cause.seconds for cause in phase.causes) <= phase.wall_s + 1e-9
        for piece in phase.advice:
            saving_in_run_s = max(
                (whole.saving_s or 0 for whole in result.advice if whole.id == piece.id),
                default=phase.wall_s,
            )
            assert (piece.saving_s or 0) <= min(phase.wall_s, saving_in_run_s) + 1e-9


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("name", WITH_TIMELINE)
def test_the_graphs_of_the_phases_add_up_to_that_of_the_run(name, by_time):
    views = list(drawable_views(name, by_time=by_time))
    assert views
    for whole in views:
        parts = np.array([part.weights for part in whole.divided(phase_edges(explained(name)))])
        assert parts.min() >= -1e-6, whole.view
        assert parts.sum(axis=0) == pytest.approx(whole.weights), whole.view


@pytest.mark.parametrize("name", WITH_TIMELINE)
def test_slices_add_up_to_the_run_and_agree_with_a_range(name):
    result = explained(name)
    edges_s = np.linspace(result.phases[0].start_s, result.phases[-1].end_s, 13).tolist()
    slices = explanation.slices(load(name), edges_s)
    assert sum(piece.wall_s for piece in slices) == pytest.approx(result.wall_s.sgx)
    assert all(sum(piece.causes.values()) <= piece.wall_s + 1e-9 for piece in slices)

    middle = slices[3:10]
    part = explanation.build(load(name), time_range=TimeRange(edges_s[3], edges_s[10]))
    assert part.wall_s.sgx == pytest.approx(sum(piece.wall_s for piece in middle))
    assert part.wall_s.sgx == pytest.approx(sum(phase.wall_s for phase in part.phases))
    assert ocalls_by_kind(part) == sum(
        (Counter(piece.ocalls_by_kind) for piece in middle), Counter()
    )
    assert sum(cause.seconds for cause in part.causes) <= part.wall_s.sgx + 1e-9
    waited = {wait.kind: wait.seconds for wait in result.waits}
    assert all(wait.seconds <= waited[wait.kind] + 1e-9 for wait in part.waits)


def test_a_range_that_covers_the_run_has_the_runs_figures(cli):
    whole = explained(SCORING)
    part = explanation.build(load(SCORING), time_range=TimeRange())
    assert (part.wall_s.sgx, part.overhead_s) == pytest.approx((whole.wall_s.sgx, whole.overhead_s))
    assert part.counts.ocalls == whole.counts.ocalls
    for view in TITLES:
        arguments = ("flame", ROOT / SCORING, "--view", view, "--format=folded")
        assert cli(*arguments, "--from=0").out == cli(*arguments).out != ""


def test_a_phases_graph_has_as_many_ocalls_as_its_counts():
    result = explained(SCORING)
    whole = weights.for_view(load(SCORING), "ocalls")
    between_runs = abs(sum(whole.weights) - result.counts.ocalls)
    for phase, part in zip(result.phases, whole.divided(phase_edges(result)), strict=True):
        # The count of each stack is rounded to a whole number.
        rounding = sum(
            0 < own < all_ for own, all_ in zip(part.weights, whole.weights, strict=True)
        )
        assert abs(sum(part.weights) - phase.counts.ocalls) <= between_runs + rounding


def test_the_start_up_and_the_shutdown_are_named():
    titles = [phase.title for phase in explained(SCORING).phases]
    assert titles == [
        "start-up: building the enclave",
        "start-up: loading",
        "main",
        "shutting down",
    ]
    assert explained("tests/formats/2/probe_python").phases[-1].stage == "shutdown"


def test_an_enclave_that_is_being_built_asks_for_no_pass():
    building = explained(SCORING).phases[0]
    time_range = TimeRange(building.start_s, building.end_s)
    for stacks in drawable_views(SCORING, time_range=time_range):
        assert not any(stacks.weights), stacks.view
        assert stacks.why_empty().startswith("Nothing has run inside the enclave yet")


def test_a_phases_advice_has_the_price_and_the_figures_of_the_runs():
    result = explained(SDK)
    of_run = {(piece.id, piece.price) for piece in result.advice}
    building, feeding, _ = result.phases
    assert {(piece.id, piece.price) for piece in (*building.advice, *feeding.advice)} <= of_run
    assert "0 bytes" not in building.advice[0].text
    assert feeding.advice[0].function == "feed_readings"
    assert feeding.advice[0].saving_s <= feeding.causes[0].seconds


def test_a_servers_start_can_be_explained_too():
    start = TimeRange(end_s=explained(SERVER).phases[0].start_s)
    result = explanation.build(load(SERVER), time_range=start)
    assert (result.window, result.causes[0].id) == ("whole", "startup")
    assert sum(weights.for_view(load(SERVER), "ocalls", time_range=start).weights) > 100


@pytest.mark.parametrize("name", [name for name in STORED if "formats/1" in name])
def test_a_forecast_speaks_of_no_run_on_sgx(name):
    result = explained(name)
    if result.kind != "forecast":
        assert load(name).runs_as("timed")
        return
    assert "start" not in ocalls_by_kind(result)
    sentences = []
    for view in TITLES:
        try:
            stacks = weights.for_view(load(name), view)
        except SgxprofError as error:
            sentences.append(str(error))
        else:
            sentences.append(weights.note_on_count(stacks, result) or "")
            if not stacks.kind and not any(stacks.weights):
                sentences.append(stacks.why_empty(result.counts.traps))
    for phrase in ("timed one", "No sample fell", "record -- gramine-sgx"):
        assert phrase not in " ".join(sentences)


def test_the_processes_have_the_ocalls_of_the_counts():
    result = explained("examples/recording")
    assert [row.ocalls for row in result.processes] == [result.counts.ocalls]


def test_an_explanation_cannot_be_changed():
    with pytest.raises(AttributeError):
        explained(SCORING).advice = []


@pytest.mark.parametrize("hint", ["", "Look at its output."])
@pytest.mark.parametrize("stored_as", [str, lambda note: note], ids=["sentence", "note"])
def test_a_failure_is_one_warning_however_it_was_stored(stored_as, hint):
    made = small_writes()
    made.runs_as("timed")[0].status = 3
    made.warn(stored_as(failed_run(3, hint)))
    warnings = explanation.build(Recording.load(saved(made, "run"))).warnings
    sentence = f"The program exited with status 3, so this is a failed run. {hint}".strip()
    assert warnings.of_kind("failure") == [sentence]
    assert sum("failed run" in text for text in warnings) == 1


def test_where_the_causes_exceed_the_overhead_no_range_has_more_than_the_run():
    recording = Recording.load(ROOT / "tests/formats/2/probe_python")
    slowest_s = max(run.wall_s for run in recording.runs_as("timed"))
    for run in recording.runs_as("native"):
        run.wall_s = 0.95 * slowest_s
    whole = explanation.build(recording)
    assert whole.unexplained_s < 0
    for end_s in np.linspace(0, whole.phases[-1].end_s, 6)[1:-1]:
        for time_range in (TimeRange(0, end_s), TimeRange(end_s, whole.phases[-1].end_s)):
            part = explanation.build(recording, time_range=time_range)
            assert 0 <= part.overhead_s <= whole.overhead_s


def test_a_range_of_pure_overhead_does_not_ask_for_a_native_command():
    result = explanation.build(load(SCORING), time_range=TimeRange(0, 0.2))
    result = replace(
        result, wall_s=replace(result.wall_s, native=0.0), overhead_s=result.wall_s.sgx
    )
    assert "all of which is overhead" in " ".join(
        reports.render("text", result, False).decode().split()
    )
