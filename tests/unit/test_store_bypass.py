"""The cause `store_bypass`, from recordings that are built by hand."""

import pytest
from msgspec.structs import replace

from sgxprof.analyzers import explain
from sgxprof.analyzers.causes import store_bypass
from sgxprof.analyzers.observations.uses import OWN_TIME, Charge
from sgxprof.analyzers.priced import price
from sgxprof.collectors.host import perf_record, ssbd
from sgxprof.collectors.running.execution import RunResult
from sgxprof.core.facts import Load, Run, Source
from sgxprof.core.statistics import ZERO, Estimate, total
from sgxprof.tools.reports import advice_wording
from sgxprof.tools.workflows import ssbd_trial

from ..builders import profile, recording, stack, with_ssbd

BEFORE = (stack("main;parse", 800), stack("main;count", 200))
AFTER = (stack("main;parse", 800), stack("main;count", 700))
SLOWER = (1.49, 1.5, 1.51)


def near(value):
    return pytest.approx(value, rel=0.03)


def with_profiles(made, before=BEFORE, after=AFTER):
    for kind, stacks in (("native_time", before), ("ssbd_time", after)):
        made.add_profile(kind, profile(*stacks, period_s=0.001), Source(kind=kind))
    return made


def on_sgx(own_s):
    """Natively the program takes 1 s. All that it takes longer in the enclave is in `count`."""
    samples = [stack("main;parse", 160), stack("main;count", round((own_s - 0.8) * 200))]
    return recording(own_s + 0.25, native_s=1.0, aex=samples)


def plain(*seconds, **details):
    made = recording(1, load_s=())
    made.facts.runtime, made.facts.command = "native", ["./app"]
    made.facts.runs = [
        Run(pass_name="timing", role="timed", wall_s=each, cpu_s=each, system_s=0, **details)
        for each in seconds
    ]
    return made


def causes(made):
    return {cause.id: cause for cause in explain(made).causes}


def unjudged(made):
    return {cause.id: cause for cause in explain(made).unjudged}


@pytest.mark.parametrize("made", [lambda: on_sgx(1.5), lambda: plain(0.99, 1, 1.01)])
def test_the_function_that_slows_down_is_named_and_not_the_hottest(made):
    result = explain(with_profiles(with_ssbd(made(), *SLOWER)))
    cause = result.causes[0]
    assert (cause.id, cause.seconds, cause.basis) == ("store_bypass", near(0.5), "measured")
    assert [(each.function, each.share) for each in cause.culprits] == [("count", near(1))]
    assert "on this CPU" in cause.evidence[0]
    assert "memory_encryption" not in [cause.id for cause in result.causes]
    advice = result.advice[0]
    assert (advice.id, advice.function, advice.saving_s) == ("batch_stores", "count", near(0.35))
    assert "count (app.c:41)" in advice.text


def test_memory_encryption_gets_only_what_lies_beyond():
    made = with_profiles(with_ssbd(on_sgx(3), *SLOWER))
    found = causes(made)
    assert found["store_bypass"].seconds == near(0.5)
    assert found["memory_encryption"].seconds == near(1.5)
    assert explain(made).unexplained_s == pytest.approx(0, abs=0.03)


def test_an_enclave_whose_code_is_no_slower_is_not_charged():
    assert "store_bypass" not in causes(with_ssbd(on_sgx(1), *SLOWER))


@pytest.mark.parametrize(
    ("own", "charged"),
    [
        (Estimate(0.9, 1.01, 1.1), ZERO),
        (Estimate(1.1, 1.2, 1.3), Estimate(0.1, 0.2, 0.3)),
        (Estimate(1.4, 1.5, 1.6), Estimate(0.49, 0.5, 0.51)),
    ],
)
def test_the_chance_error_of_the_enclaves_samples_is_not_charged(own, charged):
    observations = price(with_ssbd(on_sgx(1.5), *SLOWER)).observations
    own_time = Charge(account=OWN_TIME, cpu=own, basis="measured", evidence="")
    charges = store_bypass.adjust([own_time], observations)
    found = total(charge.cpu for charge in charges if charge is not own_time)
    assert [found.low, found.value, found.high] == pytest.approx(
        [charged.low, charged.value, charged.high], abs=0.04
    )


def test_slower_code_is_not_blamed_on_memory_before_store_bypass_is_measured():
    made = on_sgx(3)
    assert "may be all of it" in causes(made)["memory_encryption"].evidence[0]
    assert "--native" in unjudged(made)["store_bypass"].command
    assert "locality" not in [advice.id for advice in explain(made).advice]

    made.facts.always_ssbd = True  # The baseline has paid for it too.
    assert "locality" in [advice.id for advice in explain(made).advice]


def test_without_a_native_run_the_program_is_not_called_healthy():
    made = recording(10.06, load_s=(0.06,), aex=[stack("main;count", 2000)])
    assert "memory_encryption" not in causes(made)
    assert "--native 'CMD'" in unjudged(made)["store_bypass"].command
    assert "store_bypass is not judged" in advice_wording.closing_words(explain(made))


def test_noise_is_no_cost_and_is_not_zero_either():
    made = with_ssbd(plain(1, 1.3, 0.9), 1.5, 1, 1.4)
    assert "store_bypass" not in causes(made)
    assert "--repeat 10" in unjudged(made)["store_bypass"].command
    assert not ssbd_trial.is_settled(made)


def test_equal_times_rule_the_cause_out_after_three_runs():
    made = with_ssbd(plain(1, 1.01, 0.99), 1.01, 1)
    assert not ssbd_trial.is_settled(made)
    assert ssbd_trial.is_settled(with_ssbd(made, 0.99))
    assert "store_bypass" in explain(made).negligible


def test_the_kernels_time_is_not_the_enclaves():
    made = with_ssbd(plain(0.99, 1, 1.01), *SLOWER, system_s=0.5)
    assert "store_bypass" in explain(made).negligible


def test_time_that_only_moved_from_the_kernel_to_the_program_is_no_cost():
    made = plain(0.99, 1, 1.01)
    made.facts.runs = [replace(run, system_s=0.5) for run in made.facts.runs]
    assert "store_bypass" not in causes(with_ssbd(made, 0.99, 1, 1.01))


def test_a_long_program_needs_its_profiles_as_a_second_pair_of_times():
    made = with_ssbd(plain(1.005), 1.505)
    assert "store_bypass" not in causes(made)
    assert "may be noise" in unjudged(made)["store_bypass"].hint
    assert causes(with_profiles(made))["store_bypass"].seconds == near(0.5)


def test_threads_share_the_cost():
    made = with_ssbd(plain(0.99, 1, 1.01), *SLOWER)
    for run in made.runs_as("ssbd"):
        run.wall_s = 1 + (run.cpu_s - 1) / 4
    assert causes(made)["store_bypass"].seconds == near(0.125)


def test_a_function_is_not_given_what_many_others_lost():
    before = [stack("main;count", 100), *(stack(f"main;f{n}", 10) for n in range(90))]
    after = [stack("main;count", 240), *(stack(f"main;f{n}", 14) for n in range(90))]
    result = explain(with_profiles(with_ssbd(plain(0.99, 1, 1.01), *SLOWER), before, after))
    assert [(each.function, each.share) for each in result.causes[0].culprits] == [
        ("count", near(0.28))
    ]
    assert result.advice[0].saving_s == near(0.7 * 0.14)


def test_the_line_that_slows_down_is_named_and_not_the_hottest():
    def lines(**samples):
        sample = "7 \n\t 10 count (/app)\n  app.c:{}\n\t 20 main (/app)\n  app[20]\n\n"
        text = "".join(sample.format(line[1:]) * count for line, count in samples.items())
        return replace(perf_record.parse_script(text.splitlines(keepends=True)), period_s=0.001)

    made = with_ssbd(plain(0.99, 1, 1.01), *SLOWER)
    made.add_profile("before", lines(L10=900, L20=100), Source(kind="native_time"))
    made.add_profile("after", lines(L10=900, L20=600), Source(kind="ssbd_time"))
    (culprit,) = causes(made)["store_bypass"].culprits
    assert (culprit.function, culprit.file, culprit.line) == ("count", "app.c", 20)


def test_the_advice_names_the_loop_and_not_a_helper_that_is_inlined_into_it():
    samples = [stack("main;parse", 160), stack("main;count", 40), stack("main;count;hash", 100)]
    made = with_profiles(with_ssbd(recording(1.75, native_s=1.0, aex=samples), *SLOWER))
    inside = made.profile("aex")
    inside.frames = [replace(each, inlined=each.function == "hash") for each in inside.frames]
    pieces = [piece for piece in explain(made).advice if piece.id == "batch_stores"]
    assert [(piece.function, piece.saving_s) for piece in pieces] == [("count", near(0.35))]


def test_no_saving_is_promised_in_a_librarys_loop():
    before, after = [stack("main;c:qsort", 1000)], [stack("main;c:qsort", 1500)]
    result = explain(with_profiles(with_ssbd(plain(0.99, 1, 1.01), *SLOWER), before, after))
    assert [piece.saving_s for piece in result.advice if piece.id == "batch_stores"] == [None]


def test_nobody_is_told_to_unroll_an_interpreter():
    made = with_ssbd(plain(0.99, 1, 1.01), *SLOWER)
    for kind, samples in (("native_time", 1000), ("ssbd_time", 1500)):
        text = ["7 10 _PyEval_EvalFrameDefault (/usr/bin/python3.11)\n"] * samples
        made.add_profile(kind, perf_record.parse_script(text), Source(kind=kind))
    pieces = [piece for piece in explain(made).advice if piece.cause == "store_bypass"]
    assert [(piece.id, piece.saving_s) for piece in pieces] == [("less_interpreted_code", None)]


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_load_of_fixed_length_is_compared_by_its_requests(is_counted):
    made = with_ssbd(plain(0.99, 1, 1.01), 0.99, 1, 1.01)
    made.facts.window = "load"
    for run in made.facts.runs:
        requests = 500 if run.role == "ssbd" else 1000
        run.load = Load(ready_s=0.1, requests=requests if is_counted else None)
    if is_counted:
        assert causes(made)["store_bypass"].seconds == near(1)
    else:
        assert "--requests" in unjudged(made)["store_bypass"].command


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("thread force mitigated", "already disabled by force"),
        ("globally mitigated", "already disabled on the whole machine"),
        ("not vulnerable", "this CPU offers no way"),
        ("vulnerable", "the kernel does not let"),
        ("", "the kernel does not let"),
    ],
)
def test_a_kernel_that_offers_no_choice_is_named(monkeypatch, state, words):
    monkeypatch.setattr(ssbd, "state_of", lambda pid: state)
    reason, _ = ssbd.problem()
    assert words in reason
    assert ssbd.is_disabled_already() == ("already" in words)


def test_a_run_that_the_kernel_did_not_confirm_is_rejected():
    result = RunResult(Run(pass_name="ssbd"))
    ssbd.DisabledStoreBypass().finish(result)
    assert "does not let" in result.problem[0]
