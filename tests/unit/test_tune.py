"""`tune`: its decisions on scripted times, its patches, and the whole of it against Gramine."""

import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.runtimes.gramine import suggestions, tuning
from sgxprof.analyzers.runtimes.gramine.tuning import Candidate, Tuning
from sgxprof.collectors.running.execution import RunResult
from sgxprof.collectors.running.outputs import STDOUT
from sgxprof.collectors.runtimes.gramine.launcher import GramineLauncher
from sgxprof.core.facts import Contention
from sgxprof.core.units import MIB
from sgxprof.manifests import patch
from sgxprof.manifests.install import Install
from sgxprof.manifests.manifest import Manifest
from sgxprof.manifests.preloading import Preload
from sgxprof.tools import reports
from sgxprof.tools.workflows.engine.runner import Runner
from sgxprof.tools.workflows.plan import Options, Plan
from sgxprof.tools.workflows.tune import search, session
from sgxprof.tools.workflows.tune.outputs import ExpectedOutputs
from sgxprof.tools.workflows.tune.variant import Attempt, OutOfTime, TuningContext

from ..builders import compute, manifest, recording, run_of
from ..commands import SEALED
from ..scenes import ARENAS, SIZE

EDMM = {"sgx.edmm_enable": True, "sgx.use_exinfo": True}


@pytest.fixture
def tuned(monkeypatch):
    """Searches from a 4G enclave. `behave` gives a run's changes from the usual, by manifest."""

    def run(
        behave=lambda manifest: {},
        peak_mib=6,
        most_runs=math.inf,
        keys=None,
        advice=None,
        serving=None,
        enclaves=1,
        suggested=(),
    ):
        """`advice` stands for that of the first recording, and may be insecure."""
        runs = run.runs = []
        start = {SIZE: "4G"} | (keys or {})
        if advice:
            first = iter([advice])
            monkeypatch.setattr(tuning, "advised", lambda _: next(first, []))

        monkeypatch.setattr(suggestions, "suggest", lambda *_: suggested)

        class Scripted:
            def __init__(self, context, adjustments):
                original = Manifest(manifest(start))
                self.adjustments, self.changes = adjustments, adjustments.manifest_keys(original)
                self.manifest = original.changed(self.changes)
                self.manifest.cpus = adjustments.cpus

            def run(self, timeout_s):
                runs.append(self.changes)
                if len(runs) > most_runs:
                    raise OutOfTime
                factor = 2 if self.manifest.find("sgx.preheat_enclave") else 1
                wall_s = (1 + factor * self.manifest.enclave_bytes / 2**30) * (
                    1 + len(runs) % 3 / 200
                )
                usual = {"wall_s": wall_s, "whole_s": wall_s, "digests": {STDOUT: "right"}}
                return Attempt(**usual | behave(self.manifest))

        def record(self, folder):
            gib = self.best_manifest.enclave_bytes / 2**30
            keys = dict(self.best_manifest.items())
            load_s = [gib / enclaves] * enclaves
            return explain(
                recording(1 + gib, load_s=load_s, peak_mib=peak_mib, keys=keys, aex=[compute(1)])
            )

        monkeypatch.setattr(search, "Variant", Scripted)
        monkeypatch.setattr(search.Search, "_record", record)
        plan, result = (
            SimpleNamespace(options=SimpleNamespace(serving=serving), passes=[]),
            Tuning(schema=1, command=[]),
        )
        context = TuningContext(plan=plan, runner=None, deadline=math.inf, timeout_s=60)
        searching = search.Search(
            context,
            result,
            version=(1, 9),
            allow_insecure=bool(advice),
            equipment=suggestions.Equipment(),
        )
        searching.start()
        searching.run(Path("recording"))
        return result

    return run


def outcomes(result):
    return [(*trial.set.values(), trial.outcome) for trial in result.trials]


def below(mib, **behaviour):
    return lambda manifest: behaviour if manifest.enclave_bytes < mib * MIB else {}


def test_a_gain_is_kept_and_a_loss_is_not(tuned):
    result = tuned()
    assert outcomes(result) == [("32M", "kept"), (True, "rejected")]
    kept = result.trials[0]
    assert kept.low_s < 4 - 1 / 32 < kept.high_s
    assert kept.predicted_s == pytest.approx(kept.measured_s, rel=0.02)
    assert result.before_s / result.after_s == pytest.approx(5 / (1 + 1 / 32), rel=0.02)


@pytest.mark.parametrize(
    "trouble", [{"failure": "exited with status 1"}, {"digests": {STDOUT: "wrong"}}, {"wall_s": 50}]
)
def test_a_size_that_is_too_small_is_doubled(tuned, trouble):
    result = tuned(below(128, **trouble))
    assert outcomes(result)[:3] == [("32M", "rejected"), ("64M", "rejected"), ("128M", "kept")]
    assert result.set == {SIZE: "128M"}


def test_without_a_peak_the_smallest_size_gets_headroom(tuned):
    assert tuned(below(128, failure="failed"), peak_mib=0).set == {SIZE: "256M"}


def test_a_smaller_size_is_tried_whatever_the_peak_says(tuned):
    result = tuned(below(64, digests={STDOUT: "a child failed"}), peak_mib=3000)
    assert result.set == {SIZE: "128M"}


@pytest.mark.parametrize(("enclaves", "is_shrunk"), [(1, False), (4, True)])
def test_a_server_gets_a_smaller_size_only_for_its_forks(tuned, enclaves, is_shrunk):
    result = tuned(peak_mib=3000, serving=True, enclaves=enclaves)
    assert (SIZE in result.set) == is_shrunk


def test_what_a_kept_change_makes_invalid_is_not_tried(tuned):
    preheat = Candidate(id="preheat_on", changes={"sgx.preheat_enclave": True})
    result = tuned(
        lambda keys: {"wall_s": 1} if keys.find("sgx.preheat_enclave") else {},
        advice=[preheat, Candidate(id="edmm_on", changes=EDMM)],
    )
    assert outcomes(result) == [(True, "kept"), ("32M", "rejected"), (True, True, "skipped")]
    assert not any("sgx.edmm_enable" in keys for keys in tuned.runs)
    result = tuned(advice=[preheat], keys=EDMM)
    assert (outcomes(result), tuned.runs) == ([(True, "skipped")], [{}])
    assert "Gramine refuses to preheat" in result.trials[0].reason


@pytest.mark.parametrize("peak_mib", [6, 0])
def test_no_size_is_tried_that_the_stack_does_not_fit(tuned, peak_mib):
    result = tuned(peak_mib=peak_mib, keys={"sys.stack.size": "64M"})
    assert result.set == {SIZE: "128M" if peak_mib else "256M"}
    assert not {"16M", "32M", "64M"} & {keys.get(SIZE) for keys in tuned.runs}


def allocator(name):
    library = Preload(name=name, role="malloc", path=Path(f"/host/{name}.so"))
    return Candidate(id=name, changes={}, preload=library)


def test_the_fastest_allocator_is_kept_and_each_is_tried_once(tuned):
    times = {"/preload/good.so": 0.8, "/preload/best.so": 0.5, "/preload/fair.so": 0.7}
    result = tuned(
        lambda keys: {"wall_s": times.get(keys.env("LD_PRELOAD"), 1)},
        keys={SIZE: "32M"},
        suggested=[allocator("good"), allocator("best"), allocator("fair")],
    )
    tried = [(trial.id, trial.outcome) for trial in result.trials if trial.preload]
    assert tried == [("good", "kept"), ("best", "kept"), ("fair", "rejected")]
    assert result.set == {"loader.env.LD_PRELOAD": "/preload/best.so"}
    assert result.add["sgx.trusted_files"] == [{"uri": "file:/host/best.so"}]


def test_an_allocator_that_does_not_fit_the_shrunk_enclave_gets_the_original_size(tuned):
    def behave(keys):
        if not keys.env("LD_PRELOAD"):
            return {}
        return {"failure": "failed"} if keys.enclave_bytes < 128 * MIB else {"wall_s": 0.5}

    result = tuned(behave, suggested=[allocator("large")])
    tried = [(trial.set, trial.outcome) for trial in result.trials if trial.preload]
    assert tried == [({}, "rejected"), ({SIZE: "4G"}, "kept")]


def test_a_pinning_is_kept_apart_from_the_manifest(tuned):
    result = tuned(
        lambda keys: {"wall_s": 0.5 if keys.cpus == (1,) else 1},
        keys={SIZE: "32M"},
        suggested=[Candidate(id="pin_cores", changes={}, cpus=cpus) for cpus in ((1,), (0, 1))],
    )
    assert (result.set, result.cpus, result.before_s, result.after_s) == ({}, [1], 1, 0.5)


def test_a_mistake_that_was_there_before_stops_no_trial(tuned):
    assert tuned(keys={"sgx.no_such_thing": 1}).set[SIZE] == "32M"


def test_output_that_varies_by_itself_is_not_compared(tuned):
    numbers = iter(range(999))
    assert tuned(lambda _: {"digests": {STDOUT: str(next(numbers))}}).set == {SIZE: "32M"}


def test_a_program_that_hangs_is_rescued(tuned):
    hang = {"failure": "was cut off", "hung": True}
    result = tuned(lambda manifest: {} if manifest.find(ARENAS) else hang)
    assert (result.before_s, result.set[ARENAS]) == (None, "1")
    assert tuned(lambda _: hang).after_s is None


def test_a_rescue_by_exinfo_is_offered_with_its_price(tuned):
    result = tuned(lambda _: {"failure": "exited with status 1"}, keys={"sgx.edmm_enable": True})
    offer = result.trials[-1]
    assert (offer.set, offer.outcome) == ({"sgx.use_exinfo": True}, "skipped")
    assert "stacks and registers" in offer.reason


def test_one_failure_makes_no_rescue(tuned):
    failures = iter([{}] * 2 + [{"failure": "exited with status 1"}])
    result = tuned(lambda manifest: {"wall_s": 5} | next(failures, {}))
    assert (result.set, result.before_s) == ({}, pytest.approx(5))


def test_each_steady_output_is_compared():
    expected, files = ExpectedOutputs(), {f"file{n}": "a" for n in range(20)}
    expected.learn({STDOUT: "a"} | files)
    expected.learn({STDOUT: "b", "log.2": "a"} | files)
    assert expected.varying == ["log.2", STDOUT]
    assert expected.first_difference(files | {"file7": "b"}) == "file7"


def test_the_budget_ends_the_search_and_nothing_unproven_is_kept(tuned):
    result = tuned(most_runs=3)
    assert (result.set, result.complete) == ({}, False)
    assert outcomes(result) == [("32M", "skipped"), (True, "skipped")]
    assert "time budget" in result.warnings[0]


def test_a_trial_that_the_budget_cuts_short_keeps_its_figures(tuned):
    trial = tuned(most_runs=5).trials[0]
    assert (trial.outcome, trial.runs) == ("skipped", 2)
    assert trial.measured_s == pytest.approx(4, rel=0.05)


def unsteady(wall_s):
    """Runs that scatter by up to a half."""
    return ({"wall_s": wall_s * factor} for factor in itertools.cycle((0.5, 1.5, 0.7, 1.3)))


def text_of(result):
    return reports.render("tune_text", result, False).decode()


def test_a_gain_that_is_neither_shown_nor_ruled_out_is_inconclusive(tuned):
    smaller = unsteady(0.73 * 5)
    result = tuned(lambda keys: next(smaller) if keys.get(SIZE, "") == "32M" else {})
    assert outcomes(result) == [("32M", "rejected"), (True, "rejected")]
    assert [trial.inconclusive for trial in result.trials] == [True, False]
    assert (result.inconclusive, result.set) == (True, {})
    assert text_of(result).startswith("Inconclusive: ")
    assert "\ninconclusive " in text_of(result)


EITHER = [
    Candidate(id="edmm_on", changes=EDMM, cause="startup"),
    Candidate(id="size", changes={SIZE: "32M"}, cause="startup"),
]


def either(smaller, edmm_s):
    """The times of a smaller enclave, and that of EDMM, where the program takes 5 s."""
    return lambda keys: (
        {"wall_s": edmm_s} if keys.edmm else next(smaller) if keys.get(SIZE, "") == "32M" else {}
    )


@pytest.mark.parametrize("peak_mib", [6, 0])
def test_the_smaller_price_goes_first(tuned, peak_mib):
    """Without a peak, the size is searched for after all advice."""
    advice = EITHER if peak_mib else EITHER[:1]
    result = tuned(either(itertools.repeat({}), 1.02), peak_mib=peak_mib, advice=advice)
    assert result.set == {SIZE: "32M"}


def test_a_doubtful_gain_gets_a_second_trial_before_a_larger_price_is_paid(tuned):
    smaller = itertools.chain(itertools.islice(unsteady(4), 12), itertools.repeat({"wall_s": 4}))
    result = tuned(either(smaller, 4), advice=EITHER)
    assert (result.set, result.inconclusive) == ({SIZE: "32M"}, False)
    assert "size measured about as well" in result.trials[2].reason


def test_a_larger_price_is_not_paid_while_a_smaller_may_do(tuned):
    result = tuned(either(unsteady(4), 4), advice=EITHER)
    assert (result.set, result.inconclusive, result.complete) == ({}, True, True)


def test_a_larger_price_is_paid_for_a_larger_gain(tuned):
    assert tuned(either(unsteady(4), 1), advice=EITHER).set == EDMM
    smaller = itertools.chain(itertools.islice(unsteady(4), 12), itertools.repeat({"wall_s": 5}))
    assert tuned(either(smaller, 4), advice=EITHER).set == EDMM


def test_nothing_helps_only_where_every_gain_is_ruled_out(tuned):
    result = tuned(lambda _: {"wall_s": 5})
    assert not result.inconclusive
    assert "no change that was tried makes it faster" in text_of(result)


def test_a_small_or_doubtful_gain_is_not_kept():
    steady = [1.0, 1.001, 0.999, 1.0]
    assert tuning.decide(before=steady, after=[0.97 * s for s in steady]) == (
        "rejected",
        tuning.NO_GAIN,
    )
    assert tuning.decide(before=steady, after=[0.5, 1.1, 0.8, 1.2]) is None
    assert tuning.decide(before=steady[:2], after=[0.1, 0.1]) is None


@pytest.mark.parametrize(
    ("changes", "is_allowed"),
    [
        ({"sgx.insecure__rpc_thread_num": 8}, False),
        ({"sgx.edmm_enable": False}, False),
        ({"sgx.debug": True}, False),
        ({"sgx.allowed_files": ["file:/"]}, False),
        ({"sgx.edmm_enable": True, "sgx.use_exinfo": True}, False),
        ({"sgx.edmm_enable": True}, True),
        ({"sgx.insecure__rpc_thread_num": 0, ARENAS: "1"}, True),
    ],
)
def test_security_is_lowered_only_on_request(changes, is_allowed):
    candidate, plain = Candidate(id="", changes=changes), Manifest({})
    assert (tuning.objection(candidate, plain, allow_insecure=False) is None) == is_allowed
    assert tuning.objection(candidate, plain, allow_insecure=True) is None


def test_exinfo_is_never_set_without_its_price():
    changes, plain = {"sgx.use_exinfo": True}, Manifest({})
    assert "stacks and registers" in tuning.objection(
        Candidate(id="", changes=changes), plain, allow_insecure=False
    )
    plan = SimpleNamespace(target=SimpleNamespace(manifest=plain), sealed=[])
    notes = session._caveats(
        TuningContext(plan=plan, runner=None, deadline=0, timeout_s=0),
        Tuning(schema=1, command=[], before_s=2, after_s=1, set=changes),
    )
    assert any("stacks and registers" in text for text in notes)


def test_seal_keys_never_change():
    candidate, sealed = (
        Candidate(id="", changes={"sgx.use_exinfo": True}),
        Manifest.parse(SEALED % "k", ""),
    )
    assert "seal keys" in tuning.objection(candidate, sealed, allow_insecure=True)


def test_no_patch_rather_than_a_wrong_one():
    assert patch.apply("sgx.debug = false\nloader.env = {{ mine }}\n", {ARENAS: "1"}) is None
    inline = patch.apply('sgx.debug = false\nloader.env = { A = "b" }\n', {ARENAS: "1"})
    assert Manifest.parse(inline, "").data["loader"]["env"] == {"A": "b", "MALLOC_ARENA_MAX": "1"}
    assert (
        patch.apply("sgx.debug = false\nsgx.typo = 1\n", {"sgx.typo": None})
        == "sgx.debug = false\n"
    )


@pytest.mark.parametrize(
    "options", ["-- true", "--emulate -- true", "--once -- true", "--budget 0"]
)
def test_bad_usage(cli, options):
    assert (cli("tune", *options.split()).status, list(Path().iterdir())) == (2, [])


@pytest.fixture
def whole_session(monkeypatch, tmp_path):
    """All of `tune` around scripted runs of 2 s, with nothing to advise."""

    def run(command, **figures):
        install = Install(Path("gramine-sgx"), Path("loader"), None, "release")
        target = GramineLauncher(
            command, "gramine-sgx", install=install, app="app", manifest=Manifest(manifest())
        )
        plan = Plan(options=Options(command), target=target.configured(Options(command)))
        plan.target.files.save(tmp_path)
        monkeypatch.setattr(session, "_plan", lambda _: plan)
        monkeypatch.setattr(
            Runner, "run_pass", lambda *_, **__: RunResult(run_of("timing", 2, 0, **figures))
        )
        monkeypatch.setattr(search.Search, "_record", lambda *_: explain(recording(2)))
        return session.tune(
            plan.options, output=None, allow_insecure=False, check=None, budget_s=600
        )[0]

    return run


def test_a_busy_machine_is_said_first(whole_session):
    crowded = Contention(running_s=1, queued_s=1, machine_s=4, stolen_s=0, throttled_s=0)
    result = whole_session(["gramine-sgx", "app"], cpu_s=1, contention=crowded)
    assert text_of(result).startswith("The machine was busy")
    assert whole_session(["gramine-sgx", "app"]).busy is None


def test_the_stored_command_has_no_secret(whole_session):
    result = whole_session(["env", "TOKEN=hunter2", "OMP_NUM_THREADS=2", "gramine-sgx", "app"])
    assert b"hunter2" not in reports.render("as_json", result)
    assert result.command[2:] == ["OMP_NUM_THREADS=2", "gramine-sgx", "app"]
